"""What the SOM's rules share: units in a frame, and the reservoir that the frame follows."""

from typing import Any, ClassVar

import numpy as np

from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.tiles import FARTHEST, PADDING, TILE, clamped, from_tiles, to_tiles
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.space import PointSpace, directions
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.learner import Sizes
from somstream.models.map_rules import lattice_of
from somstream.models.reservoir import Reservoir, rows_within
from somstream.models.rounds import RoundLearner
from somstream.models.scaling import GLITCH_RADII, UNSCALED, Frame, Spread, robust_spread
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import SomOptions
from somstream.protocol.samples import Samples

_RESERVOIR_BYTES, _MIN_ROWS, _MIN_VALUES = 2**28, 2048, 2**14
_DEFAULT_UNITS = 256
_YOUNG = 256  # samples, up to which each round doubles the age
_STAND_INS_PER_UNIT = 8  # of a codebook that has seen no data


class SomLearner(RoundLearner):
    """The units are float32 in the frame, so they are moved along whenever that is fitted again."""

    rows_per_unit: ClassVar[int]
    """Of the reservoir."""
    turnover: ClassVar[float]
    """The greatest share of the reservoir that is renewed in one round."""

    def __init__(self, options: SomOptions, layout: Layout) -> None:
        assert options.memory is not None
        self.options, self.layout, self.width, self.units = options, layout, layout.width, options.unit_count
        self.lattice, self.grid = lattice_of(options)
        self.frame, self.is_cosine = Frame(options, layout), options.distance == "cosine"
        self.reservoir = Reservoir(self._capacity(self.units, self.width), self.width, options.memory)
        self.tiles = to_tiles(np.zeros((self.units, self.width)))
        self.left = self.length = 1
        self._given: Floats | None = None  # the weights that it started from

    @classmethod
    def sizes(cls, options: SomOptions, dim: int) -> Sizes:
        units = options.unit_count
        maps = 4 * round_up(units, TILE) * (dim + 1)
        given, lattice, frame = 8 * units * dim, 8 * units * 16, 48 * dim
        rule = Reservoir.full_bytes(cls._capacity(units, dim), dim) + maps + given + lattice + frame
        # Twice, since a map classifies with a copy of the units that have votes.
        return Sizes(dim, rule, 2 * PointSpace.full_bytes(units, dim, options.distance == "cosine"))

    @classmethod
    def _capacity(cls, units: int, dim: int) -> int:
        # Rows of few features are cheap, and a stream that mostly rests needs many.
        fewest = min(max(_MIN_VALUES // dim, _MIN_ROWS), cls.rows_per_unit * _DEFAULT_UNITS)
        return rows_within(max(cls.rows_per_unit * units, fewest), dim, _RESERVOIR_BYTES, 4 * units)

    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        is_blank = not self.reservoir.size
        if is_blank:
            self._refit(robust_spread(samples.values[:1]))  # every unit starts on the first sample
        self.learn_rounds(samples.values, classes, seen, distances)
        if is_blank:
            distances[0] = np.nan

    def next_round(self, last: Floats) -> None:
        self.end_round()
        spread = robust_spread(self.reservoir.values if self.reservoir.size else last)
        self._refit(spread)
        self.begin_round(spread)

    def end_round(self) -> None:
        """Called before the frame is fitted again."""

    def begin_round(self, spread: Spread) -> None:
        """Called when the frame has been fitted."""
        self.left = self.length = self.round_length()

    def round_length(self) -> int:
        """A share of the age, which is larger while the samples are too few to repay the work between."""
        age, reservoir = self.reservoir.age(), self.reservoir
        growth = 1.0 if age < _YOUNG else 0.5 if age < reservoir.slots else 0.25
        return max(1, int(min(growth * age, self.turnover * reservoir.horizon)))

    def describe(self, classes: list[Any]) -> dict[str, Any]:
        return self.fields_of(from_tiles(self.tiles, self.units), self.frame)

    def fields_of(self, framed: Floats, frame: Frame) -> dict[str, Any]:
        weights = clamped(frame.from_frame(framed), MAX_MAGNITUDE)
        if self._given is not None:
            # What has not moved is reported as it was given, not as float32 rounded it.
            unmoved = framed == frame.to_frame(self._as_learned(self._given)).astype(np.float32)
            unmoved &= unmoved.all(1, keepdims=True) | (not self.is_cosine)
            weights = np.where(unmoved, self._given, weights)
        return {"distance": self.options.distance, "scale": frame.scale.copy(), "weights": weights}

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        self._given = np.clip(codebook.weights, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        rows = self._stand_ins_for(codebook) if remembered is None else remembered
        # Rows that stand for samples once learned must fade as slowly, or a rollback would forget the past.
        is_past = remembered is not None or codebook.seen >= len(rows)
        self.reservoir.start_with(self._as_learned(rows), -1, codebook.seen, real=is_past)
        spread = robust_spread(self.reservoir.values)
        # A feature in which any units differ needs a scale, even if too few rows differ to show it.
        span = np.ptp(self._given, axis=0)
        spread = spread._replace(deviation=np.where(spread.deviation > 0, spread.deviation, span))
        self.frame.refit(spread, codebook.scale if codebook.seen else None)
        self.tiles[:] = to_tiles(self.frame.to_frame(self._as_learned(self._given)))
        self.begin_round(spread)

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        samples = self.in_columns_of(encoder, samples)
        codes, distances, _ = encoder.space.match(samples)
        if self.is_cosine:
            return np.sqrt(distances)
        if ((scale := self._for(encoder, self.frame.scale)) != encoder.codebook.scale).any():
            offsets = samples.values - encoder.codebook.weights.take(codes, axis=0)
            offsets /= scale
            offsets[offsets != offsets] = 0
            distances = np.sqrt(np.einsum("nd,nd->n", offsets, offsets))
        np.fmax(distances, 0, out=distances)  # A row with none of the version's columns has NaN.
        if distances.max(initial=0) <= (limit := self.frame.glitch_limit / self.frame.zoom):
            return distances
        # A glitch counts for little, but when most samples are far they are no glitches.
        median = np.partition(distances, len(distances) // 2)[len(distances) // 2]
        return np.asarray(np.minimum(distances, max(limit, GLITCH_RADII * median)))

    def set_memory(self, half_life: float) -> None:
        self.reservoir.set_half_life(half_life)
        if self.left > self.round_length():
            self.begin_round(robust_spread(self.reservoir.values))

    def state(self) -> State:
        """The keys are those of format 1: "pool" is the reservoir, and "sheets" are the units."""
        return {
            "frame": self.frame.state(),
            "pool": self.reservoir.state(),
            "sheets": [from_tiles(self.tiles, self.units).astype(np.float32)],
            "round": [self.length - self.left, self.length],
            "given": self._given,
        }

    def widened(self, state: State, widening: Widening) -> State:
        return state | {
            "frame": self.frame.widened(state["frame"], widening),
            "pool": self.reservoir.widened(state["pool"], widening),
            "sheets": [widening.padded(sheet, 0) for sheet in state["sheets"]],
            "given": None if state["given"] is None else widening.padded(state["given"], widening.starts),
        }

    def fit_scale(self) -> None:
        if self.reservoir.size:
            self._refit(robust_spread(self.reservoir.values))

    def restore(self, state: State, classes: int) -> None:
        self.frame.restore(state["frame"])
        self.reservoir.restore(state["pool"], classes)
        weights = np.empty((self.units, self.width), np.float32)
        fill(weights, state["sheets"][0], "the weights", -PADDING, PADDING)
        self.tiles[:] = to_tiles(weights)
        elapsed, length = state["round"]
        self.length = whole(length, "the round's length", 1, 2**53)
        self.left = self.length - whole(elapsed, "the place in the round", 0, self.length - 1)
        if state["given"] is not None:
            self._given = np.empty((self.units, self.width))
            fill(self._given, state["given"], "the starting weights", -MAX_MAGNITUDE, MAX_MAGNITUDE)

    def _as_learned(self, rows: Floats) -> Floats:
        return directions(rows) if self.is_cosine else rows

    def _refit(self, spread: Spread) -> None:
        factor, shift = self.frame.refit(spread)
        moved = clamped(self.tiles * factor[:, None] + shift[:, None], FARTHEST)
        np.copyto(self.tiles, moved, "same_kind", self.tiles < PADDING)

    def _stand_ins_for(self, codebook: Codebook) -> Floats:
        """Rows like those that a codebook was learned from: its units by their hits, blurred by its error."""
        assert self._given is not None
        rng = np.random.default_rng(self.options.seed)
        count = min(self.reservoir.slots, max(codebook.seen or _STAND_INS_PER_UNIT * self.units, self.units))
        hits = np.cumsum(codebook.hits + 0.1)
        units = np.searchsorted(hits, (np.arange(count) + 0.5) * hits[-1] / count)
        rows = self._given[rng.permutation(units)]
        if codebook.thresholds is not None and codebook.distance == "euclidean":
            # A usual error is about a third of the novelty threshold, and is shared by all the features.
            error = codebook.thresholds[0] / 3 / np.sqrt(self.width) * codebook.scale
            rows += rng.standard_normal(rows.shape) * np.minimum(error, rows.std(0) / 2)
        rows[:, codebook.scale == UNSCALED] = np.nan  # or its one value would pass for its whole spread
        return np.asarray(rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
