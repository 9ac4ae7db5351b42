"""What the LVQ rules share: prototypes, their metric, and the memory that the scale follows."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.metric import lay_out, new_probe
from somstream.kernels.lvq.step import AGE, CLASSES, GRADED, SIZE, Book
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.metric import as_float64, new_layout
from somstream.models.answers.prototype_vote import PrototypeClassifier, classes_of
from somstream.models.answers.space import directions
from somstream.models.learner import Learner
from somstream.models.lvq.calibration import bins_for, calibration_of, new_bins
from somstream.models.lvq.memory import LabelledMemory
from somstream.models.lvq.metric_fit import MOST_RANK, principal_axes, spread_for_metric
from somstream.models.scaling import Frame
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import label_array
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions
from somstream.protocol.samples import Samples

_GROWTH = 0.25  # of the age: the length of a round
_LONGEST_ROUND = 2048
_FAR = 8.0  # times the data's radius: beyond it, a sample may be a glitch
_GULLIBLE = 64  # the age until which the scale is too rough to tell a glitch
_YOUNG = 1024  # the age until which a projection of low rank follows the principal axes
_STEEPEST = MOST_RANK**0.5 + 1  # no entry of a projection whose squares add up to its rank is larger
_LOSS_FLOOR = 0.5  # added to each error, so that a lead of some points is needed, not of some errors


class Bounded(NamedTuple):
    """An array that is saved, and what it may hold."""

    array: Array
    low: float
    high: float
    gaps: bool = False


class PrototypeLearner(Learner):
    """Learns in rounds, which lengthen with age. Between two, the scale is fitted to the memory again."""

    labels_by_vote = False

    def __init__(self, options: LvqOptions, remembers: int, learns_metric: bool) -> None:
        assert options.dim is not None and options.memory is not None
        self.options, self.width, units = options, options.dim, options.units
        cosine = options.distance == "cosine"
        self.rank = min(self.width, MOST_RANK) if learns_metric and not cosine else None
        weights = aligned((units, round_up(self.width, STRIDE)), np.float64)
        self.layout = new_layout(weights, self.width, self.rank, cosine)
        omega = aligned(self.layout.matrix.shape, np.float32)
        self.book = Book(np.zeros(4, np.int64), np.zeros(units, np.int64), omega, np.zeros(1), new_bins())
        self.probe = new_probe(self.layout, self.width, units)
        self.memory = LabelledMemory(remembers, self.width, units, options.memory)
        self.frame = Frame(options, self.width)
        self._known = np.zeros(self.width, np.uint8)
        self._left = 0
        self._set_projection(np.eye(self.rank or 0, self.width))

    @abstractmethod
    def learn_in_round(self, x: Floats, classes: Array, distances: Floats) -> None:
        """Learn labelled samples that end within this round. Distances are the frame's."""

    @abstractmethod
    def traits(self) -> dict[str, Array]:
        """The rule's own arrays that have a value for each prototype."""

    @property
    def size(self) -> int:
        return int(self.book.tally[SIZE])

    @property
    def age(self) -> int:
        return int(self.book.tally[AGE])

    @property
    def weights(self) -> Floats:
        return self.layout.weights[: self.size, : self.width]

    @property
    def labels(self) -> Array:
        return self.layout.labels[: self.size]

    @property
    def zoom(self) -> float:
        return 1.0 if self.layout.cosine else self.frame.zoom

    @property
    def cap(self) -> float:
        """The distance in the frame beyond which a sample may be a glitch."""
        return np.inf if self.layout.cosine else _FAR * self.frame.radius * self.zoom or np.inf

    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        x, start, usable = as_float64(samples.values), 0, classes >= 0
        if self.layout.cosine:
            usable &= (np.abs(x) > 0).any(1)  # zeros have no direction
        if not usable.all():
            distances[:] = np.nan
            if len(measured := distances[usable]):
                self.learn(Samples(x[usable]), classes[usable], seen, measured)
                distances[usable] = measured
            return
        if not self._left:
            self._next_round(x[:1])
        while start < len(x):
            part = slice(start, min(len(x), start + self._left))
            self.learn_in_round(x[part], classes[part], distances[part])
            if self.zoom != 1:
                distances[part] /= self.zoom
            start, self._left = part.stop, self._left - (part.stop - start)
            if self._left:
                continue
            # Prototypes that stand in for samples are smoother than those, and would give another scale.
            if (rows := self.memory.real_values()) is None:
                self._next_round(self.memory.values, self.frame.scale)
            else:
                self._next_round(rows)
        if self.layout.cosine:
            distances[:] = np.square(distances) / 2

    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        if not self.size:
            return None
        return {
            "distance": self.options.distance,
            "scale": self.frame.scale.copy(),
            "weights": self.weights.copy(),
            "projection": self.rank and self.layout.matrix[:, : self.rank].T.astype(np.float64, order="C"),
            "labels": label_array(classes)[self.labels],
            "calibration": calibration_of(self.book.bins),
        }

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        classes = classes_of(codebook)
        units = np.flatnonzero(classes >= 0)
        weights = np.clip(codebook.weights[units], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self.book.tally[[SIZE, CLASSES, AGE]] = len(units), len(codebook.classes), codebook.seen
        self.weights[:], self.labels[:] = (
            directions(weights) if self.layout.cosine else weights,
            classes[units],
        )
        self.layout.credit[: len(units)] = (
            1 if codebook.credit is None else codebook.credit[units].clip(0, 100)
        )
        if codebook.calibration is not None:
            self.book.bins[:] = bins_for(codebook.calibration, codebook.seen)
        # Prototypes stand in for the samples that they won, and leave half of the room to real ones.
        hits = codebook.hits[units] / max(2 * codebook.hits.sum(dtype=float) / self.memory.slots, 1)
        copies = np.random.default_rng(0).permutation(
            np.repeat(np.arange(len(units)), np.ceil(hits).astype(int).clip(1))
        )
        self.memory.start_with(self.weights[copies], self.labels[copies])
        self._known[:] = 1
        self._next_round(self.memory.values, codebook.scale if codebook.seen else None)
        if codebook.projection is not None and len(codebook.projection) == self.rank:
            self._set_projection(codebook.projection.clip(-_STEEPEST, _STEEPEST))

    def remembered(self) -> Floats:
        return self.memory.values

    def relabel(self, new_index: Integers) -> None:
        self.labels[:] = new_index[self.labels]
        self.book.tally[CLASSES] = new_index.max() + 1
        self.memory.relabel(new_index)
        self._keep(self.labels >= 0)
        self._lay_out()

    def stats(self, classes: list[Any]) -> dict[str, Any]:
        stats: dict[str, Any] = {
            "prototypes": self.size,
            "class_counts": self.memory.rows.counts[: len(classes)].tolist(),
        }
        if self.book.tally[GRADED]:
            stats["accuracy"] = float(self.book.accuracy[0])
        if self.rank and self.size:
            # A feature in which all prototypes agree decides nothing, whatever its weight.
            weights = np.square(self.layout.matrix, dtype=np.float64).sum(1) * (
                np.ptp(self.weights, axis=0) > 0
            )
            stats["relevances"] = (weights / (weights.sum() or 1)).tolist()
        return stats

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        answers = PrototypeClassifier(encoder.space).classify(samples, False).classes
        return np.where(classes < 0, np.nan, _LOSS_FLOOR + (answers != classes))

    def set_memory(self, half_life: float) -> None:
        self.memory.set_half_life(half_life)
        self._left = min(self._left, self.memory.slots)

    def state(self) -> State:
        return {
            "frame": self.frame.state(),
            "memory": self.memory.state(),
            "counts": [*self.book.tally[[CLASSES, AGE, GRADED]].tolist(), self._left],
            **{name: saved.array for name, saved in self.arrays().items()},
        }

    def restore(self, state: State, classes: int) -> None:
        units = self.options.units
        self.frame.restore(state["frame"])
        met, age, graded, self._left = (whole(count, "a count") for count in state["counts"])
        require(met <= classes <= units, "the number of classes")
        self.memory.restore(state["memory"], met)
        size = whole(len(state["weights"]), "the number of prototypes", high=units)
        self.book.tally[[SIZE, CLASSES, AGE, GRADED]] = size, met, age, graded
        for name, (array, low, high, gaps) in self.arrays().items():
            fill(array, state[name], f"the model's {name}", low, high, gaps=gaps)
        require(not np.isnan(self.memory.values).all(1).any(), "the memory")
        self._lay_out()

    def arrays(self) -> dict[str, Bounded]:
        """The arrays that are saved, by name."""
        size, book = self.size, self.book
        return {
            "weights": Bounded(self.weights, -MAX_MAGNITUDE, MAX_MAGNITUDE),
            "labels": Bounded(self.labels, 0, book.tally[CLASSES] - 1),
            "credit": Bounded(self.layout.credit[:size], 0, 1e6),
            "matrix": Bounded(self.layout.matrix, -_STEEPEST, _STEEPEST),
            "omega": Bounded(book.omega, -np.inf, np.inf, gaps=True),
            "accuracy": Bounded(book.accuracy, 0, 1),
            "bins": Bounded(book.bins, 0, 1e6),
            "known": Bounded(self._known, 0, 1),
            **{name: Bounded(array[:size], -1, 1e6) for name, array in self.traits().items()},
        }

    def _next_round(self, rows: Floats, scale: Floats | None = None) -> None:
        spread = spread_for_metric(rows)
        self.frame.refit(spread, scale)
        # Until now, prototypes could only guess at a feature that no sample had.
        fresh = ~np.isnan(spread.center) & (self._known == 0)
        self._known |= fresh
        if not self.layout.cosine:
            self.weights[:, fresh] = spread.center[fresh]
        if self.age <= _GULLIBLE and self.options.weights is None and scale is None:
            self._drop_glitches(spread.center)
        if self.rank and self.rank < self.width and self.age <= _YOUNG and self.frame.radius:
            self._set_projection(principal_axes(rows, spread.center, self.frame))
        self._left = max(1, min(int(_GROWTH * self.age), _LONGEST_ROUND, self.memory.slots))
        self._lay_out()

    def _drop_glitches(self, center: Floats) -> None:
        """Drop the prototypes that lie far out, where their class has another that does not."""
        near = (
            np.linalg.norm(np.nan_to_num(self.weights - center) / self.frame.scale, axis=1) * self.zoom
            <= self.cap
        )
        if not near.all():
            self._keep(near | ~np.isin(self.labels, self.labels[near]))

    def _keep(self, kept: Array) -> None:
        units = np.flatnonzero(kept)
        for array in (self.layout.weights, self.layout.labels, self.layout.credit, *self.traits().values()):
            array[: len(units)] = array[units]
        self.book.tally[SIZE] = len(units)

    def _set_projection(self, projection: Array) -> None:
        if self.rank:
            self.layout.matrix[:, : self.rank] = self.book.omega[:, : self.rank] = projection.T
        self._lay_out()

    def _lay_out(self) -> None:
        """Work out all that follows from the prototypes, the frame and the projection."""
        frame = self.frame
        self.layout.frame[0, : self.width] = 0 if self.layout.cosine else frame.origin
        self.layout.frame[1, : self.width] = self.zoom / frame.scale
        self.book.owned[:] = np.bincount(self.labels, minlength=len(self.book.owned))
        run(lay_out, self.layout, self.probe, self.size)
