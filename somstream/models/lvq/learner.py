"""What the LVQ rules share: prototypes, their metric, and the reservoir that the scale follows."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.auto import OMEGA_STEPS
from somstream.kernels.lvq.metric import lay_out, new_prototypes, new_query
from somstream.kernels.lvq.step import AGE, CLASSES, PROTOTYPES, TESTED, Training, fill_calibration
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.metric import MetricSpace, prototypes_bytes
from somstream.models.answers.prototype_vote import Ballot, PrototypeClassifier, classes_of
from somstream.models.answers.space import PointSpace, directions
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.learner import Sizes
from somstream.models.lvq.calibration import bins_for, new_bins, new_calibration
from somstream.models.lvq.metric_fit import MAX_RANK, principal_axes, spread_for_metric, spread_of
from somstream.models.reservoir import LabelledReservoir, rows_within
from somstream.models.rounds import RoundLearner
from somstream.models.scaling import Frame, Spread
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.labels import label_array, label_key
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import LvqOptions
from somstream.protocol.samples import Samples

_RESERVOIR_BYTES, _MIN_ROWS = 2**27, 256
_ROUND_SHARE, _MAX_ROUND = 0.25, 2048  # a round's length as a share of the age, and in samples
_ENOUGH_REAL_ROWS = 1024  # to fit the scale to, however many stand-ins are left
_GLITCH_RADII = 8.0  # times the data's radius: beyond it, a sample may be a glitch
_MIN_SAMPLES_TO_JUDGE_GLITCHES = 64  # before, the scale is so rough that a glitch may become a prototype
_PRINCIPAL_AXES_AGE = 1024  # until which a projection of low rank follows the principal axes
_MAX_ENTRY = MAX_RANK**0.5 + 1  # no entry of a projection whose squares add up to its rank is larger
# Losses are compared by their ratio. With this added to each, a version must be better by some points of
# accuracy, which a few errors fewer among very few are not.
_BASE_LOSS = 0.5


class SavedArray(NamedTuple):
    """An array that is saved, and what it may hold."""

    array: Array
    low: float
    high: float
    allows_nan: bool = False


def rank_of(options: LvqOptions, dim: int) -> int | None:
    """Of the metric that a rule learns, if it learns one."""
    learns_metric = options.rule in ("auto", "gmlvq") and options.distance != "cosine"
    return min(dim, MAX_RANK) if learns_metric else None


def _relevances(weights: Floats, matrix: Array, layout: Layout) -> list[float]:
    """Each feature's share of a metric, whose `matrix` has a row for each."""
    # A feature in which all prototypes agree decides nothing, whatever its weight.
    shares = np.square(matrix, dtype=np.float64).sum(1) * (np.ptp(weights, axis=0) > 0)
    if layout.parts is not None:  # A category would otherwise count once for each of its words.
        shares = layout.sum_by_feature(shares) / layout.sum_by_feature(np.ones(layout.width)).clip(1)
    return list(map(float, shares / (shares.sum() or 1)))


class LvqLearner(RoundLearner):
    """The prototypes are float64 in the user's units, so a new frame changes only their images."""

    labels_by_vote = False
    reservoir: LabelledReservoir
    unit_arrays: dict[str, Array]
    """The rule's own arrays that have a value for each prototype, by their keys in a stored state."""

    def __init__(self, options: LvqOptions, layout: Layout) -> None:
        assert options.memory is not None
        self.options, self.layout, self.width, units = options, layout, layout.width, options.units
        self.frame, self.is_cosine = Frame(options, layout), options.distance == "cosine"
        self.rank = rank_of(options, self.width)
        weights = aligned((units, round_up(self.width, STRIDE)), np.float64)
        self.prototypes = new_prototypes(weights, self.width, self.rank, self.is_cosine)
        tally, omega = np.zeros(4, np.int64), aligned(self.prototypes.matrix.shape, np.float32)
        record = np.zeros(1), new_bins(), new_calibration()
        self.training = Training(tally, np.zeros(units, np.int64), omega, *record)
        self.query = new_query(self.prototypes, self.width, units, OMEGA_STEPS if self.rank else 0)
        capacity = self._capacity(units, self.width)
        self.reservoir = LabelledReservoir(capacity, self.width, options.memory, units)
        self._known = np.zeros(self.width, np.uint8)  # which features any sample has had
        self.left = 0
        self._set_projection(np.eye(self.rank or 0, self.width))

    @staticmethod
    @abstractmethod
    def wanted_rows(units: int) -> int:
        """Of the reservoir."""

    @classmethod
    def sizes(cls, options: LvqOptions, dim: int) -> Sizes:
        units, rank, is_cosine = options.units, rank_of(options, dim), options.distance == "cosine"
        prototypes = 8 * units * (round_up(dim, STRIDE) + 4) + prototypes_bytes(units, dim, rank)
        omega, frame = 4 * dim * (MAX_RANK + OMEGA_STEPS) if rank else 0, 48 * dim
        rule = LabelledReservoir.full_bytes(cls._capacity(units, dim), dim) + prototypes + omega + frame
        if rank:
            space = MetricSpace.full_bytes_at_rank(units, dim, rank)
        else:
            space = PointSpace.full_bytes(units, dim, is_cosine)
        return Sizes(dim, rule, space + PrototypeClassifier.full_bytes(units, dim, rank, is_cosine))

    @classmethod
    def _capacity(cls, units: int, dim: int) -> int:
        return rows_within(cls.wanted_rows(units), dim, _RESERVOIR_BYTES, _MIN_ROWS)

    @property
    def size(self) -> int:
        return self.training.tally.item(PROTOTYPES)  # type: ignore[no-any-return]

    @property
    def age(self) -> int:
        return self.training.tally.item(AGE)  # type: ignore[no-any-return]

    @property
    def weights(self) -> Floats:
        return self.prototypes.weights[: self.size, : self.width]

    @property
    def labels(self) -> Array:
        return self.prototypes.labels[: self.size]

    @property
    def credit(self) -> Array:
        return self.prototypes.credit[: self.size]

    @property
    def power(self) -> float | None:
        """Of the vote, or None if the nearest prototype decides."""
        return None

    @property
    def zoom(self) -> float:
        return 1.0 if self.is_cosine else self.frame.zoom

    @property
    def glitch_limit(self) -> float:
        """The distance in the frame beyond which a sample may be a glitch."""
        return math.inf if self.is_cosine else _GLITCH_RADII * self.frame.radius * self.frame.zoom or math.inf

    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        x = samples.values
        if (self.is_cosine or -1 in classes.tolist()) and not (usable := self._usable(x, classes)).all():
            distances[:] = np.nan
            if len(measured := distances[usable]):
                self.learn(Samples(x[usable]), classes[usable], seen, measured)
                distances[usable] = measured
            return
        if not self.left:
            self._begin_round(x[:1])
        self.learn_rounds(x, classes, seen, distances)

    def _usable(self, x: Floats, classes: Array) -> Array:
        """The samples that have a label and, under cosine distance, a direction, which zeros lack."""
        return np.asarray((classes >= 0) & ((np.abs(x) > 0).any(1) if self.is_cosine else True))

    def next_round(self, last: Floats) -> None:
        rows, real = self.reservoir.values, self.remembered_samples()
        # Stand-ins are copies of prototypes, which vary less than samples do, and would give another scale.
        if len(real) < min(len(rows) - len(real), _ENOUGH_REAL_ROWS):
            self._begin_round(rows, self.frame.scale)
        else:
            self._begin_round(real)

    def remembered_samples(self) -> Floats:
        rows, is_real = self.reservoir.values, self.reservoir.times >= 0
        return rows if is_real.all() else rows[is_real]

    def describe(self, classes: list[Any]) -> dict[str, Any] | None:
        if not self.size:
            return None
        projection = self.prototypes.matrix[:, : self.rank].T
        return {
            "distance": self.options.distance,
            "scale": self.frame.scale.copy(),
            "weights": self.weights.copy(),
            "projection": self.rank and projection.astype(np.float64, order="C"),
            "labels": label_array(classes)[self.labels],
            "calibration": self.training.calibration.copy(),
        }

    def live_ballot(self, classes: int) -> Ballot:
        """It shares the rule's arrays, so it holds only until the next change."""
        return Ballot(self.prototypes, self.size, classes, self.power, self.training.calibration)

    def ballot(self, weights: Floats, classes: int) -> Ballot:
        live, copy = self.live_ballot(classes), new_prototypes(weights, self.width, self.rank, self.is_cosine)
        for name in ("labels", "credit", "tiles", "frame", "matrix"):
            getattr(copy, name)[:] = getattr(live.prototypes, name)[: len(getattr(copy, name))]
        return live._replace(prototypes=copy, calibration=self.training.calibration.copy())

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        classes = classes_of(codebook)
        units = np.flatnonzero(classes >= 0)
        weights = np.clip(codebook.weights[units], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        self.training.tally[[PROTOTYPES, CLASSES, AGE]] = len(units), len(codebook.classes), codebook.seen
        self.weights[:] = directions(weights) if self.is_cosine else weights
        self.labels[:] = classes[units]
        self.credit[:] = 1 if codebook.credit is None else codebook.credit[units].clip(0, 100)
        if codebook.calibration is not None:
            self.training.bins[:] = bins_for(codebook.calibration, codebook.seen)
        # Prototypes stand in for the samples that they won, and leave half of the room to real ones.
        hits = codebook.hits[units] / max(2 * codebook.hits.sum(dtype=float) / self.reservoir.slots, 1)
        copies = np.repeat(np.arange(len(units)), np.ceil(hits).astype(int).clip(1))
        copies = np.random.default_rng(0).permutation(copies)
        self.reservoir.start_with(self.weights[copies], self.labels[copies], 0)
        self._known[:] = 1
        self._begin_round(self.reservoir.values, codebook.scale if codebook.seen else None)
        if codebook.projection is not None and len(codebook.projection) == self.rank:
            self._set_projection(codebook.projection.clip(-_MAX_ENTRY, _MAX_ENTRY))

    def relabel(self, new_index: Integers) -> None:
        self.labels[:] = new_index[self.labels]
        self.training.tally[CLASSES] = new_index.max() + 1
        self.reservoir.relabel(new_index)
        self._keep(self.labels >= 0)
        self._lay_out()

    def stats(self, classes: list[Any]) -> dict[str, Any]:
        counts = self.reservoir.by_class.counts[: len(classes)]
        stats: dict[str, Any] = {"prototypes": self.size, "class_counts": counts.tolist()}
        if self.training.tally[TESTED]:
            stats["accuracy"] = float(self.training.accuracy[0])
        if self.rank and self.size:
            stats["relevances"] = _relevances(self.weights, self.prototypes.matrix, self.layout)
        return stats

    def pinned_stats(self, pinned: Encoder, rows: Floats, labels: list[Any]) -> dict[str, Any]:
        book, relevances = pinned.codebook, None
        answers = pinned.classify_columns(self.in_columns_of(pinned, Samples(rows))).label.tolist()
        if book.projection is not None:
            relevances = _relevances(book.weights, book.projection.T, pinned.layout)
            relevances += [0.0] * (self.layout.count - len(relevances))
        right = [
            label_key(answer) == label_key(label)
            for answer, label in zip(answers, labels, strict=True)
            if label is not None
        ]
        return {
            "accuracy": float(np.mean(right)) if right else None,
            "live_accuracy": float(self.training.accuracy[0]) if self.training.tally[TESTED] else None,
            "prototypes": book.units,
            "relevances": relevances,
        }

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        answers = (
            PrototypeClassifier(encoder.space).classify(self.in_columns_of(encoder, samples), False).classes
        )
        return np.where(classes < 0, np.nan, _BASE_LOSS + (answers != classes))

    def set_memory(self, half_life: float) -> None:
        self.reservoir.set_half_life(half_life)
        self.left = min(self.left, self.reservoir.slots)

    def state(self) -> State:
        return {
            "frame": self.frame.state(),
            "memory": self.reservoir.state(),
            "counts": [*self.training.tally[[CLASSES, AGE, TESTED]].tolist(), self.left],
            **{name: saved.array for name, saved in self.saved_arrays().items()},
        }

    def widened(self, state: State, widening: Widening) -> State:
        return state | {
            "frame": self.frame.widened(state["frame"], widening),
            "memory": self.reservoir.widened(state["memory"], widening),
            "weights": widening.padded(state["weights"], widening.starts),
            "known": widening.padded(state["known"], widening.is_word),
            **{name: self._widened_metric(state[name]) for name in ("matrix", "omega")},
        }

    def _widened_metric(self, old: Array) -> Array:
        """A new column gets an axis of its own while there is room, and else a little of every axis."""
        matrix = np.zeros_like(self.prototypes.matrix)
        matrix[: len(old), : old.shape[1]] = old
        for column in range(len(old), len(matrix)):
            if column < MAX_RANK:
                matrix[column, column] = 1
            else:
                matrix[column] = np.random.default_rng(column).choice([-1, 1], MAX_RANK) / np.sqrt(column)
        return matrix

    def restore(self, state: State, classes: int) -> None:
        units = self.options.units
        self.frame.restore(state["frame"])
        used, age, tested, self.left = (whole(count, "a count") for count in state["counts"])
        require(used <= classes <= units, "the number of classes")
        self.reservoir.restore(state["memory"], used)
        size = whole(len(state["weights"]), "the number of prototypes", high=units)
        self.training.tally[[PROTOTYPES, CLASSES, AGE, TESTED]] = size, used, age, tested
        for name, (array, low, high, allows_nan) in self.saved_arrays().items():
            fill(array, state[name], f"the model's {name}", low, high, allows_nan=allows_nan)
        require(not np.isnan(self.reservoir.values).all(1).any(), "the memory")
        self._lay_out()

    def saved_arrays(self) -> dict[str, SavedArray]:
        """By their keys in a stored state."""
        size, training = self.size, self.training
        return {
            "weights": SavedArray(self.weights, -MAX_MAGNITUDE, MAX_MAGNITUDE),
            "labels": SavedArray(self.labels, 0, training.tally[CLASSES] - 1),
            "credit": SavedArray(self.credit, 0, 1e6),
            "matrix": SavedArray(self.prototypes.matrix, -_MAX_ENTRY, _MAX_ENTRY),
            "omega": SavedArray(training.omega, -np.inf, np.inf, allows_nan=True),
            "accuracy": SavedArray(training.accuracy, 0, 1),
            "bins": SavedArray(training.bins, 0, 1e6),
            "known": SavedArray(self._known, 0, 1),
            **{name: SavedArray(array[:size], -1, 1e6) for name, array in self.unit_arrays.items()},
        }

    def _begin_round(self, rows: Floats, scale: Floats | None = None) -> None:
        spread = spread_of(rows)
        if scale is None:
            self.follow_spread(spread)
        spread = spread_for_metric(spread)
        self.frame.refit(spread, scale)
        # Prototypes hold only a placeholder for a feature that no sample had. It is replaced once one has it.
        fresh = ~np.isnan(spread.center) & (self._known == 0)
        self._known |= fresh
        if not self.is_cosine:
            self.weights[:, fresh] = spread.center[fresh]
        if self.age <= _MIN_SAMPLES_TO_JUDGE_GLITCHES and self.options.weights is None and scale is None:
            self._drop_glitches(spread.center)
        if self.rank and self.rank < self.width and self.age <= _PRINCIPAL_AXES_AGE and self.frame.radius:
            self._set_projection(principal_axes(rows, spread.center, self.frame))
        self.left = max(1, min(int(_ROUND_SHARE * self.age), _MAX_ROUND, self.reservoir.slots))
        self._lay_out()

    def follow_spread(self, spread: Spread) -> None:
        """At the start of a round, for whatever else a rule fits to the remembered samples."""

    def _drop_glitches(self, center: Floats) -> None:
        """Drop the prototypes that lie far out, where their class has another that does not."""
        offsets = np.nan_to_num(self.weights - center) / self.frame.scale
        near = np.linalg.norm(offsets, axis=1) * self.zoom <= self.glitch_limit
        if not near.all():
            self._keep(near | ~np.isin(self.labels, self.labels[near]))

    def _keep(self, kept: Array) -> None:
        units = np.flatnonzero(kept)
        for array in (self.weights, self.labels, self.credit, *self.unit_arrays.values()):
            array[: len(units)] = array[units]
        self.training.tally[PROTOTYPES] = len(units)

    def _set_projection(self, projection: Array) -> None:
        if self.rank:
            self.prototypes.matrix[:, : self.rank] = self.training.omega[:, : self.rank] = projection.T
        self._lay_out()

    def _lay_out(self) -> None:
        """Work out all that follows from the prototypes, the frame, the projection and the bins."""
        frame = self.frame
        self.prototypes.frame[0, : self.width] = 0 if self.is_cosine else frame.origin
        self.prototypes.frame[1, : self.width] = self.zoom / frame.scale
        self.training.per_class[:] = np.bincount(self.labels, minlength=len(self.training.per_class))
        run(lay_out, self.prototypes, self.query, self.size)
        run(fill_calibration, self.training)
