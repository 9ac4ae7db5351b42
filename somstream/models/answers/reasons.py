"""Why an LVQ chose a label: each feature's push towards it, and away from the class that came second."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.blend import BY_CURVES, BY_VOTE, COUNT, FLOOR, NEW_UNTIL, TOTAL, Blend
from somstream.kernels.lvq.curves import KNOTS, REACH, add_by_column, first_knot, new_terms
from somstream.kernels.lvq.vote import NEAREST_POWER
from somstream.kernels.vectors.rows import any_floats
from somstream.models.answers.blend import CENTER, IS_WORD
from somstream.models.answers.prototype_vote import Ballot, PrototypeClassifier
from somstream.models.answers.space import directions
from somstream.protocol.arrays import Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.samples import Samples

_VALUES_AT_A_TIME = 2**19
_KNOT_OF_CENTER, _KNOT_OF_WORD = KNOTS // 2, round((1 + REACH) / (2 * REACH) * (KNOTS - 1))
_TINY = 1e-200


def reasons_for(book: Codebook, classifier: PrototypeClassifier, x: Floats) -> Floats:
    """[sample, column], in log odds. A missing value's is 0."""
    ballot, reasons = classifier.ballot, np.zeros(x.shape)
    if ballot.classes < 2:
        return reasons
    by_vote, step = _VoteReasons(book, ballot), max(_VALUES_AT_A_TIME // max(book.units, book.dim), 1)
    for start in range(0, len(x), step):
        part, pushes = x[start : start + step], reasons[start : start + step]
        found = classifier.classify(Samples(part), True)
        assert found.scores is not None
        found.scores[np.arange(len(part)), found.classes] = -1
        pairs = np.column_stack([found.classes.clip(0), np.nan_to_num(found.scores).argmax(1)])
        part = np.ascontiguousarray(directions(part) if book.distance == "cosine" else part, np.float64)
        pushes += by_vote.pushes(part, pairs)
        if (blend := ballot.blend).levels[TOTAL]:
            known = np.minimum(blend.classes[pairs, COUNT].min(1, keepdims=True) / NEW_UNTIL, 1) ** 2
            pushes *= blend.levels[BY_VOTE] + blend.levels[BY_CURVES] * (1 - known)
            if book.curves is not None:
                pushes += blend.levels[BY_CURVES] * known * _by_curves(book, blend, part, pairs)
    return np.where(np.isnan(x), 0, reasons)


def _by_curves(book: Codebook, blend: Blend, x: Floats, pairs: Integers) -> Floats:
    """Beyond what a usual sample gets: one with each number at its center, and the average of the words."""
    curves, frame, pushes = blend.curves, book.curve_frame, np.zeros(x.shape)
    run(add_by_column, curves, new_terms(curves, len(book.classes)), any_floats(x), pairs, pushes)
    knots = curves.table[first_knot(len(curves.paired)) :].reshape(book.dim, KNOTS, -1)
    of_words = frame[CENTER][:, None] * knots[:, _KNOT_OF_WORD]
    usual = np.where(frame[IS_WORD][:, None] > 0, of_words, knots[:, _KNOT_OF_CENTER]).T
    return np.asarray(pushes - (usual[pairs[:, 0]] - usual[pairs[:, 1]]))


class _VoteReasons:
    """The vote between two classes is taken for that of their nearest prototypes, by their squared distances.

    Each column gets its part of the difference between the two, under the metric.
    """

    def __init__(self, book: Codebook, ballot: Ballot) -> None:
        self._labels, self._power = ballot.prototypes.labels[: book.units], book.power or NEAREST_POWER
        self._scale, self._projection = book.scale, book.projection
        weights = directions(book.weights) if book.distance == "cosine" else book.weights
        self._center = np.median(weights, axis=0)
        self._weights = (weights - self._center) / self._scale
        self._images = self._projected(self._weights)

    def _projected(self, rows: Floats) -> Floats:
        return rows if self._projection is None else rows @ self._projection.T

    def pushes(self, x: Floats, pairs: Integers) -> Floats:
        scaled, parts = (x - self._center) / self._scale, []
        images = self._projected(np.nan_to_num(scaled))
        nearness = 2 * images @ self._images.T - np.square(self._images).sum(1)
        for classes in pairs.T:
            nearest = np.where(self._labels == classes[:, None], nearness, -np.inf).argmax(1)
            offsets = np.nan_to_num(scaled - self._weights[nearest])
            pulled = offsets if self._projection is None else self._projected(offsets) @ self._projection
            parts.append(offsets * pulled)
        own, other = (part.sum(1, keepdims=True).clip(0) + _TINY for part in parts)
        log_odds = np.clip(self._power * (np.log(other) - np.log(own)), np.log(FLOOR), -np.log(FLOOR))
        gain = np.divide(log_odds, other - own, out=np.zeros_like(own), where=other != own)
        return np.asarray((parts[1] - parts[0]) * gain)
