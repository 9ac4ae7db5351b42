"""Classifying with a map, by the labels of the remembered samples that each unit wins."""

from collections.abc import Sequence

import msgspec
import numpy as np

from somstream.models.answers.space import Space
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.labels import Label, label_array
from somstream.protocol.samples import Samples

_PRIOR_STRENGTHS = 2.0 ** np.arange(-6, 7)


class Predictions(msgspec.Struct):
    """For a sample with no values, the class is -1 and the rest NaN."""

    classes: Integers
    """Indices into the codebook's classes."""
    confidence: Floats
    scores: Floats | None


def count_votes(codes: Integers, classes: Array) -> Floats:
    """A row for each pair of a unit and a class that occurs: the two, and how often."""
    pairs, counts = np.unique(codes.astype(np.int64) << 32 | classes, return_counts=True)
    return np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, counts]).astype(np.float64)


def _tally(votes: Floats) -> tuple[Integers, Floats, Floats, Integers]:
    """The units that have votes, their votes [unit, class], the classes' shares, and each unit's class."""
    units, rows = np.unique(votes[:, 0].astype(np.int64), return_inverse=True)
    table = np.zeros((len(units), int(votes[:, 1].max()) + 1))
    table[rows, votes[:, 1].astype(np.int64)] = votes[:, 2]
    shares = table.sum(0) / max(table.sum(), 1)
    return units, table, shares, (table + shares / 2).argmax(1)


def majority_labels(votes: Floats, units: int, classes: Sequence[Label]) -> Array:
    """Each unit's label: the class with most votes, the commoner on a tie, and None without any."""
    voted, _, _, majority = _tally(votes)
    winners = np.full(units, -1)
    winners[voted] = majority
    return label_array([classes[winner] if winner >= 0 else None for winner in winners.tolist()])


class MapClassifier:
    """Answers with the votes of the nearest unit that has any."""

    def __init__(self, space: Space) -> None:
        book = space.codebook
        voted, table, shares, majority = _tally(book.votes)
        if len(voted) < book.units:
            name = "weights" if book.bases is None else "bases"
            kept = {"hits": book.hits[voted], name: getattr(book, name)[voted]}
            space = type(space)(msgspec.structs.replace(book, **kept))
        self._space = space
        strength = _prior_strength(table, shares)
        smoothed = (table + strength * shares) / (table.sum(1, keepdims=True) + strength)
        # The last row answers for code -1.
        self._classes = np.append(majority, -1)
        self._scores = np.zeros((len(voted) + 1, len(book.classes)))
        self._scores[:-1, : len(shares)], self._scores[-1] = smoothed, np.nan
        self._confidence = self._scores[np.arange(len(self._classes)), self._classes]

    def classify(self, samples: Samples, with_scores: bool) -> Predictions:
        codes = self._space.match(samples)[0]
        scores = self._scores[codes] if with_scores else None
        return Predictions(self._classes[codes], self._confidence[codes], scores)


def _prior_strength(table: Floats, shares: Floats) -> float:
    """How many votes the classes' overall shares count for: what best predicts each vote from the rest."""
    units, classes = np.nonzero(table >= 1)
    counts, totals, strengths = table[units, classes], table.sum(1)[units], _PRIOR_STRENGTHS[:, None]
    likelihood = np.log((counts - 1 + strengths * shares[classes]) / (totals - 1 + strengths)) @ counts
    return float(_PRIOR_STRENGTHS[likelihood.argmax()])
