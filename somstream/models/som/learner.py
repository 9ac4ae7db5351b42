"""What the SOM's rules share: a sheet of units in a frame, and the reservoir that the frame follows."""

from abc import abstractmethod
from typing import Any

import numpy as np

from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.rows import new_row
from somstream.kernels.vectors.tiles import FARTHEST, PADDING, TILE, from_tiles, to_tiles
from somstream.models.answers.encoder import Encoder
from somstream.models.answers.space import directions
from somstream.models.learner import Learner
from somstream.models.map_rules import lattice_of
from somstream.models.reservoir import Reservoir, rows_within
from somstream.models.scaling import Frame, Spread, robust_spread
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import SomOptions
from somstream.protocol.samples import Samples

_POOL_BUDGET = 2**28  # bytes
_TURNOVER = 0.1  # share of the reservoir that is renewed in one round
_FAR = 4.0  # times the data's radius: beyond it, a sample may be a glitch
_STAND_INS = 8  # for each unit of a codebook that has seen no data


class SheetLearner(Learner):
    """Learns in rounds, which lengthen with age. Between two, the frame is fitted to the reservoir again."""

    def __init__(self, options: SomOptions, rows_per_unit: int) -> None:
        assert options.dim is not None and options.memory is not None
        self.options, self.width, self.units = options, options.dim, options.unit_count
        self.lattice, self.grid = lattice_of(options)
        self.frame = Frame(options, self.width)
        capacity = rows_within(
            max(rows_per_unit * self.units, 2048), self.width, _POOL_BUDGET, 4 * self.units
        )
        self.pool = Reservoir(capacity, self.width, options.memory)
        self.tiles = to_tiles(np.zeros((self.units, self.width)))
        self.row, self.squared = new_row(self.width), aligned(len(self.tiles) * TILE, np.float32)
        self.elapsed, self.length = 0, 1
        self._given: Floats | None = None

    @abstractmethod
    def learn_in_round(self, x: Floats, seen: int, distances: Floats) -> None:
        """Learn samples that end within this round, and offer them to the pool. Distances are the frame's."""

    def begin_round(self, spread: Spread) -> None:
        """Called when the frame has been fitted, and the round's `length` set."""

    def end_round(self) -> None:
        """Called before the frame is fitted again."""

    def sheets(self) -> list[Array]:
        """The tiles, of `units` units each, that move with the frame."""
        return [self.tiles]

    @property
    def cap(self) -> float:
        """The scaled distance beyond which a sample may be a glitch."""
        return _FAR * self.frame.radius or FARTHEST / self.frame.zoom

    def learn(self, samples: Samples, classes: Array, seen: int, distances: Floats) -> None:
        x, start = samples.values, 0
        is_blank = not len(self.pool.values)
        if is_blank:
            self._refit(robust_spread(x[:1]))  # every unit starts on the first sample
        while start < len(x):
            stop = min(len(x), start + self.length - self.elapsed)
            self.learn_in_round(x[start:stop], seen + start, distances[start:stop])
            if self.frame.zoom != 1:
                distances[start:stop] /= self.frame.zoom
            self.elapsed += stop - start
            start = stop
            if self.elapsed == self.length:
                self.end_round()
                self._next_round(
                    self._refit(
                        robust_spread(self.pool.values if len(self.pool.values) else x[stop - 1 : stop])
                    )
                )
        if self.options.distance == "cosine":
            distances[:] = np.square(distances) / 2
        if is_blank:
            distances[0] = np.nan

    def describe(self, classes: list[Any]) -> dict[str, Any]:
        framed = from_tiles(self.tiles, self.units)
        weights = np.clip(self.frame.from_frame(framed), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        if self._given is not None:
            # What has not moved is reported as it was given, not as float32 rounded it.
            unmoved = framed == self.frame.to_frame(self._as_learned(self._given)).astype(np.float32)
            unmoved &= unmoved.all(1, keepdims=True) | (self.options.distance != "cosine")
            weights = np.where(unmoved, self._given, weights)
        return {
            "distance": self.options.distance,
            "scale": self.frame.scale.copy(),
            "weights": weights,
            "shape": self.options.shape,
            "lattice": self.options.lattice,
            "wrap": self.options.wrap,
        }

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        self._given = np.clip(codebook.weights, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        rows = self._imagine(codebook) if remembered is None else remembered
        # Rows that stand for a real past must last as it would have, or a rollback would forget that too.
        is_past = remembered is not None or codebook.seen >= len(rows)
        self.pool.start_with(self._as_learned(rows), -1, codebook.seen, real=is_past)
        spread = robust_spread(self.pool.values)
        # However rare an odd unit is, the frame must tell the units apart wherever they differ.
        span = np.ptp(self._given, axis=0)
        spread = spread._replace(deviation=np.where(spread.deviation > 0, spread.deviation, span))
        self.frame.refit(spread, codebook.scale if codebook.seen else None)
        for tiles in self.sheets():
            tiles[:] = to_tiles(self.frame.to_frame(self._as_learned(self._given)))
        self._next_round(spread)

    def remembered(self) -> Floats:
        return self.pool.values

    def loss(self, encoder: Encoder, samples: Samples, classes: Array) -> Floats:
        codes, distances, _ = encoder.space.match(samples)
        if self.options.distance == "cosine":
            return np.sqrt(distances)
        offsets = np.nan_to_num(
            (samples.values - encoder.codebook.weights[codes]) / self.frame.scale, copy=False
        )
        scaled = np.sqrt(np.einsum("nd,nd->n", offsets, offsets))
        # A glitch counts for little, but when most samples are far they are no glitches.
        return np.asarray(np.minimum(scaled, max(self.cap, _FAR * np.median(scaled))))

    def set_memory(self, half_life: float) -> None:
        self.pool.set_half_life(half_life)
        if self.length - self.elapsed > self.round_length():
            self._next_round(robust_spread(self.pool.values))

    def state(self) -> State:
        return {
            "frame": self.frame.state(),
            "pool": self.pool.state(),
            "sheets": [from_tiles(tiles, self.units).astype(np.float32) for tiles in self.sheets()],
            "round": [self.elapsed, self.length],
            "given": self._given,
        }

    def restore(self, state: State, classes: int) -> None:
        self.frame.restore(state["frame"])
        self.pool.restore(state["pool"], classes)
        weights = np.empty((self.units, self.width), np.float32)
        for tiles, saved in zip(self.sheets(), state["sheets"], strict=True):
            fill(weights, saved, "the weights", -PADDING, PADDING)
            tiles[:] = to_tiles(weights)
        elapsed, length = state["round"]
        self.length = whole(length, "the round's length", 1, 2**53)
        self.elapsed = whole(elapsed, "the place in the round", 0, self.length - 1)
        if state["given"] is not None:
            self._given = np.empty((self.units, self.width))
            fill(self._given, state["given"], "the starting weights", -MAX_MAGNITUDE, MAX_MAGNITUDE)

    def _as_learned(self, rows: Floats) -> Floats:
        return directions(rows) if self.options.distance == "cosine" else rows

    def round_length(self) -> int:
        return max(1, int(_TURNOVER * self.pool.age))

    def _next_round(self, spread: Spread) -> None:
        self.elapsed, self.length = 0, self.round_length()
        self.begin_round(spread)

    def _refit(self, spread: Spread) -> Spread:
        factor, shift = self.frame.refit(spread)
        if (factor != 1).any() or shift.any():
            for tiles in self.sheets():
                tiles[:] = to_tiles(from_tiles(tiles, self.units) * factor + shift)
        return spread

    def _imagine(self, codebook: Codebook) -> Floats:
        """Rows like those that a codebook was learned from: its units by their hits, blurred by its error."""
        assert self._given is not None
        rng = np.random.default_rng(self.options.seed)
        count = min(self.pool.slots, max(codebook.seen or _STAND_INS * self.units, self.units))
        hits = np.cumsum(codebook.hits + 0.1)
        rows = self._given[
            rng.permutation(np.searchsorted(hits, (np.arange(count) + 0.5) * hits[-1] / count))
        ]
        if codebook.thresholds is not None and codebook.distance == "euclidean":
            blur = np.minimum(
                codebook.thresholds[0] / 3 / np.sqrt(self.width) * codebook.scale, rows.std(0) / 2
            )
            rows += rng.standard_normal(rows.shape) * blur
        return np.asarray(rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
