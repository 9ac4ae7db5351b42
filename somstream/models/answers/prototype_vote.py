"""Classifying with labelled prototypes."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from somstream.kernels.jit import bound, run
from somstream.kernels.lvq import blocks
from somstream.kernels.lvq.blend import ODDS, TOTAL, WEIGHT, Blend
from somstream.kernels.lvq.curves import new_terms
from somstream.kernels.lvq.metric import Prototypes, Query, new_query
from somstream.kernels.lvq.vote import NEAREST_DECIDES, classify_rows
from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.rows import any_floats, by_type
from somstream.kernels.vectors.tiles import TILE
from somstream.models.answers.blend import NO_BLEND, blend_of
from somstream.models.answers.cores import in_parts
from somstream.models.answers.metric import parts_of, prototypes_bytes, prototypes_of
from somstream.models.answers.space import Space, directions
from somstream.models.answers.votes import Prediction, Predictions
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import label_keys, places_of
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Samples, require_in_range

_MIN_TRUST = 1e-3  # scores are never flattened fully, which would lose their order
BLOCKS_FROM = 256
"""Samples, from which blocks repay their setting up."""
_NO_ROWS = np.empty((0, 2))
_CLEAR_SHARE = 0.51  # of the vote, which float32's rounding cannot have given to the wrong class

_Answers = tuple[Integers, Floats, Floats]
"""Each sample's class and confidence, and its votes if they are wanted."""


class _OneRow(threading.local):
    def __init__(self) -> None:
        self.answers = np.empty(1, np.int64), np.empty(1), _NO_ROWS


_one_row = _OneRow()


def classes_of(codebook: Codebook) -> Array:
    """Each unit's index into the classes, and -1 where it has no label."""
    index = places_of(codebook.classes)
    labels = [None] * codebook.units if codebook.labels is None else codebook.labels.tolist()
    return np.fromiter(map(index.__getitem__, label_keys(labels)), np.int32, len(labels))


class Ballot(NamedTuple):
    """All that decides a vote."""

    prototypes: Prototypes
    size: int
    classes: int
    power: float | None
    calibration: Floats | None
    blend: Blend = NO_BLEND

    @staticmethod
    def of(book: Codebook) -> "Ballot":
        classes, prototypes = classes_of(book), prototypes_of(book)[0]
        if classes.min() < 0:
            raise BadRequest("every prototype of an lvq codebook needs a label")
        prototypes.labels[: book.units] = classes
        if book.credit is not None:
            prototypes.credit[: book.units] = np.minimum(book.credit, 1e30)
        calibration = None if book.calibration is None else np.array(book.calibration, order="C")
        return Ballot(prototypes, book.units, len(book.classes), book.power, calibration, blend_of(book))


class PrototypeClassifier:
    """Answers by the prototypes' vote or, if the codebook has no `power`, with the nearest one's label.

    A live model gives its own `ballot`, which is laid out already.
    """

    def __init__(self, space: Space, ballot: Ballot | None = None) -> None:
        self.ballot = ballot = ballot or Ballot.of(space.codebook)
        self._space, self._labels, self._vote = space, ballot.prototypes.labels, Vote(ballot)
        # The label must be that of the exact nearest prototype. Preparing the exact search is slow, so the
        # live model, which soon changes, does it only when the vote was close.
        self._always_searches = ballot.power is None and bool(space.codebook.version)
        self.classify_one = (lambda _: None) if self._always_searches else self._vote.count_one
        """One sample's answer, or None if that takes `classify`."""

    @staticmethod
    def full_bytes(units: int, dim: int, rank: int | None, is_cosine: bool) -> int:
        voters = round_up(units, TILE) * (6 * (rank or dim) + 22)
        return prototypes_bytes(units, dim, rank) + voters + 8 * units * dim * is_cosine

    def classify(self, samples: Samples, with_scores: bool) -> Predictions:
        (winners, confidence, votes), is_settled = self._vote.count(samples, with_scores)
        if self._always_searches or not is_settled:
            codes = self._space.match(samples)[0]
            winners = np.where(codes < 0, -1, self._labels[codes]).astype(np.int64)
        return Predictions(
            winners, confidence, self._vote.scores(winners, confidence, votes) if with_scores else None
        )


class Vote:
    """Counts the votes on samples. Any thread may use it, unless it is lent a `query` as scratch space."""

    def __init__(self, ballot: Ballot, query: Query | None = None) -> None:
        self._prototypes, self._is_cosine = ballot.prototypes, ballot.prototypes.cosine
        self._calibration = _NO_ROWS if ballot.calibration is None else ballot.calibration
        self._blend, self._lent_query = ballot.blend, query
        self._scratch: Any = threading.local() if query is None else SimpleNamespace()
        self._classify_rows: Callable[..., float] | None = None
        self._classes = ballot.classes
        self.follow(ballot.size, ballot.power)

    def follow(self, size: int, power: float | None) -> None:
        """Take up what has changed in a live ballot, besides its arrays. It must have the same classes."""
        self._size = size
        self._clear_share = _CLEAR_SHARE if power is None else 0.0
        self._power = NEAREST_DECIDES if power is None else int(power + 0.5) or 1
        self._rules = size, self._classes, self._power, self._calibration, MAX_MAGNITUDE

    def count(self, samples: Samples, with_scores: bool) -> tuple[_Answers, bool]:
        """Also tell whether the winners stand: where the nearest prototype decides, a close vote may not."""
        answers = self._new_answers(len(samples.values), with_scores)
        return answers, self._count_into(samples, answers)

    def scores(self, winners: Integers, confidence: Floats, votes: Floats) -> Floats:
        """From what `count` returned."""
        if not self._blend.levels[TOTAL]:
            return scores_of(winners, confidence, votes)
        if (weights := self._blend.classes[: self._classes, WEIGHT]).min() < weights.max():
            votes *= weights
            votes /= votes.sum(1, keepdims=True)
        return votes

    def count_one(self, sample: Samples) -> Prediction | None:
        """`count` for one sample, with no new arrays. None if its winner may not stand."""
        winner, confidence, _ = answers = _one_row.answers
        return (winner.item(), confidence.item()) if self._count_into(sample, answers) else None

    def _count_into(self, samples: Samples, answers: _Answers) -> bool:
        x = samples.values
        if self._is_cosine:
            require_in_range(samples)
            x = directions(x)
        if len(x) < BLOCKS_FROM:
            least_share = self._vote_by_row(x, answers)
        else:
            cost = self._prototypes.tiles.size + self._prototypes.matrix.size
            least_share = min(in_parts(partial(self._vote_by_block, x, answers), len(x), cost))
        if least_share < 0:
            require_in_range(samples)  # which names the value
        return least_share >= self._clear_share

    def _new_answers(self, count: int, with_scores: bool) -> _Answers:
        votes = np.full((count, self._classes), np.nan) if with_scores else _NO_ROWS
        return np.empty(count, np.int64), np.empty(count), votes

    def _vote_by_block(self, x: Array, answers: _Answers, start: int, stop: int) -> float:
        """Fill in the answers for some rows, and return the least share that a winner had."""
        own, left = [array[start:stop] for array in answers], np.empty(stop - start, np.int64)
        block = blocks.new_block(self._voters, self._blend)
        fixed = self._voters, block, self._blend, self._power, self._calibration, MAX_MAGNITUDE
        count, least_share = run(blocks.classify_blocks, *fixed, any_floats(x[start:stop]), *own, left)
        for part in parts_of(count, x.shape[1]):
            rows = left[:count][part] + start
            found = self._new_answers(len(rows), len(answers[2]) > 0)
            least_share = min(least_share, self._vote_by_row(x[rows], found))
            for array, some in zip(answers, found, strict=True):
                array[rows[: len(some)]] = some
        return float(least_share)

    @cached_property
    def _voters(self) -> blocks.Voters:
        return blocks.to_voters(self._prototypes, self._size, self._classes)

    def _vote_by_row(self, x: Array, answers: _Answers) -> float:
        prototypes, (winners, confidence, votes) = self._prototypes, answers
        try:
            query, blending = self._scratch.both
        except AttributeError:
            query = self._lent_query or new_query(prototypes, x.shape[1], self._classes)
            opinions = np.empty((ODDS + 1, self._classes, 1), np.float32)
            blending = self._blend, new_terms(self._blend.curves, self._classes), opinions
            self._scratch.both = query, blending
        if self._classify_rows is None:
            arguments = prototypes, query, self._rules, blending, any_floats(x), *answers
            self._classify_rows = cast(Callable[..., float], bound(classify_rows, None, *arguments))
        return self._classify_rows(
            prototypes, query, self._rules, blending, by_type(x), winners, confidence, votes
        )


def scores_of(winners: Integers, confidence: Floats, votes: Floats) -> Floats:
    """Shares of the vote, sharpened or flattened until the winner's is the confidence. Their order stays."""
    rows, even = np.arange(len(votes)), 1 / votes.shape[1]
    # The winner leads even where it won on a tie, or by less than float32 can tell.
    votes[rows, winners] = votes.max(1) * (1 + 1e-9)
    shares = votes / votes.sum(1, keepdims=True)
    if votes.shape[1] == 1:
        return np.asarray(shares)
    share, wanted = shares[rows, winners][:, None], confidence[:, None]
    trust = np.clip((wanted - even) / (share - even), _MIN_TRUST, 1)
    scores = trust * shares + (1 - trust) * even
    boost = np.clip((wanted - share) / np.maximum(1 - share, 1e-300), 0, 1)
    scores *= 1 - boost
    scores[rows, winners] += boost[:, 0]
    return np.asarray(scores)
