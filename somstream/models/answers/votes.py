"""Classifying with a map, by the labels of the remembered samples that each unit wins."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from somstream.models.answers.space import Space
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.labels import Label, label_array
from somstream.protocol.results import Classified
from somstream.protocol.samples import Samples

_PRIOR_STRENGTHS = 2.0 ** np.arange(-6, 7)


Prediction = tuple[int, float]
"""One sample's class and confidence, as in `Predictions`."""


class Predictions(msgspec.Struct):
    """For a sample with no values, the class is -1 and the rest NaN."""

    classes: Integers
    """Indices into the codebook's classes."""
    confidence: Floats
    scores: Floats | None


class Labels:
    """Turns indices into classes into the answers that a user gets."""

    def __init__(self, classes: Sequence[Label]) -> None:
        self._classes = classes

    def one(self, found: Prediction, version: str | None, seen: int) -> Classified:
        winner, confidence = found
        return Classified(None if winner < 0 else self._classes[winner], confidence, version, seen)

    def classified(self, found: Predictions, single: bool, version: str | None, seen: int) -> Classified:
        if single:
            result = self.one((found.classes.item(), found.confidence.item()), version, seen)
        else:
            result = Classified(pick(self._array, found.classes), found.confidence, version, seen)
        if found.scores is not None:
            result.scores, result.classes = found.scores[0] if single else found.scores, self._array.copy()
        return result

    @cached_property
    def _array(self) -> Array:
        return label_array(self._classes)


def pick(labels: Array, indices: Integers) -> Array:
    """`labels[indices]`, with None for -1."""
    if len(indices) and indices.min() < 0:
        labels = np.append(labels.astype(object), [None])
    return labels[indices]


def count_votes(codes: Integers, classes: Array) -> Floats:
    """A row for each pair of a unit and a class that occurs: the two, and how often."""
    pairs, counts = np.unique(codes.astype(np.int64) << 32 | classes, return_counts=True)
    return np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, counts]).astype(np.float64)


class _Tally:
    """Votes by unit. There is no table of units by classes, which could take gigabytes."""

    def __init__(self, votes: Floats, classes: int) -> None:
        votes = votes[np.lexsort((votes[:, 1], votes[:, 0]))]
        self.classes, self.counts = votes[:, 1].astype(np.int32), votes[:, 2].copy()
        self.units, self.starts, self.lengths = np.unique(
            votes[:, 0].astype(np.int64), return_index=True, return_counts=True
        )
        """The units that have votes, and where each one's entries lie in `classes` and `counts`."""
        self.totals = np.add.reduceat(self.counts, self.starts)
        self.shares = np.bincount(self.classes, self.counts, classes) / max(self.counts.sum(), 1)
        merit = self.counts + self.shares[self.classes] / 2
        self.winners = np.lexsort((-merit, np.repeat(self.units, self.lengths)))[self.starts]
        """The entry of each unit's class."""

    def table(self, rows: Integers) -> Floats:
        """[row, class]: the votes of some of `units`."""
        lengths, table = self.lengths[rows], np.zeros((len(rows), len(self.shares)))
        entries = np.repeat(self.starts[rows] - lengths.cumsum() + lengths, lengths) + np.arange(
            lengths.sum()
        )
        table[np.repeat(np.arange(len(rows)), lengths), self.classes[entries]] = self.counts[entries]
        return table


def majority_labels(votes: Floats, units: int, classes: Sequence[Label]) -> Array:
    """Each unit's label: the class with most votes, the commoner on a tie, and None without any."""
    tally, winners = _Tally(votes, len(classes)), np.full(units, -1)
    winners[tally.units] = tally.classes[tally.winners]
    return label_array([classes[winner] if winner >= 0 else None for winner in winners.tolist()])


class MapClassifier:
    """Answers with the votes of the nearest unit that has any."""

    def __init__(self, space: Space) -> None:
        book = space.codebook
        tally = self._tally = _Tally(book.votes, len(book.classes))
        if len(voted := tally.units) < book.units:
            name = "weights" if book.bases is None else "bases"
            kept = {"hits": book.hits[voted], name: getattr(book, name)[voted]}
            space = type(space)(msgspec.structs.replace(book, **kept))
        self._space = space
        self._strength = strength = _prior_strength(tally)
        majority, counts = tally.classes[tally.winners].astype(np.int64), tally.counts[tally.winners]
        confidence = (counts + strength * tally.shares[majority]) / (tally.totals + strength)
        # The last place answers for code -1.
        self._classes, self._confidence = np.append(majority, -1), np.append(confidence, np.nan)

    def classify(self, samples: Samples, with_scores: bool) -> Predictions:
        codes = self._space.match(samples)[0]
        scores = self._scores(codes) if with_scores else None
        return Predictions(self._classes[codes], self._confidence[codes], scores)

    def classify_one(self, sample: Samples) -> Prediction:
        code = self._space.match_one(sample)[0]
        return self._classes.item(code), self._confidence.item(code)

    def _scores(self, codes: Integers) -> Floats:
        tally, scores = self._tally, self._tally.table(codes)
        scores += self._strength * tally.shares
        scores /= np.where(codes < 0, np.nan, tally.totals[codes] + self._strength)[:, None]
        return scores


def _prior_strength(tally: _Tally) -> float:
    """How many votes the classes' overall shares count for: what best predicts each vote from the rest."""
    whole, strengths = tally.counts >= 1, _PRIOR_STRENGTHS[:, None]
    counts, totals = tally.counts[whole], np.repeat(tally.totals, tally.lengths)[whole]
    shares = tally.shares[tally.classes[whole]]
    likelihood = np.log((counts - 1 + strengths * shares) / (totals - 1 + strengths)) @ counts
    return float(_PRIOR_STRENGTHS[likelihood.argmax()])
