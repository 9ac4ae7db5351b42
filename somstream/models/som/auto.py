"""The SOM's `auto` rule, which needs no run length and suits streams in time order.

A reservoir remembers the stream. Again and again, a second map is annealed on the reservoir, from a wide
neighborhood and a high rate down to none, and then replaces the live map. Meanwhile the live map takes one
small step on every sample, and its idle units jump to wherever they are needed.
"""

import numpy as np

from somstream.kernels.jit import read_only, run
from somstream.kernels.som.auto import Round, learn_auto
from somstream.kernels.som.step import ERROR, JUMPS, STEPS, WEIGHT, Map
from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.scaling import Spread
from somstream.models.som.learner import SomLearner
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.options import SomOptions

_STEPS_PER_UNIT = 160  # in one annealing
_MAX_STEPS_PER_SAMPLE = 64
_SIGMA_START = 0.22  # of the longest side
_STEADY_ROUNDS = 5  # over which an annealing is spread while the stream is steady
_STEADY_JUMPS = 1 / 64  # for each unit: the most jumps in a round of a steady stream
_STEADY_SHIFT = 0.05  # of the data's radius: the most by which a steady stream's center moves
_MIN_SAMPLES_TO_BE_STEADY = 4096
_LIVE_ERROR_LIMIT, _ANNEALED_ERROR_LIMIT = 3.1, 4.0
_MEAN_ERROR_KEPT = 1 / 64  # the weight that the old live map's mean error keeps, as a guess at the new one's


class AutoSomLearner(SomLearner):
    holds_out = True
    rows_per_unit = 24

    def __init__(self, options: SomOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self._live = self._new_map(self.tiles, _LIVE_ERROR_LIMIT)
        self._annealed = self._new_map(to_tiles(np.zeros((self.units, self.width))), _ANNEALED_ERROR_LIMIT)
        self.all_tiles.append(self._annealed.tiles)
        self._max_steps = _STEPS_PER_UNIT * max(self.units, 16)
        self._first, self._stop, self._steps = 0, 1, 1  # as in `Round`
        self._was_steady = False  # holds only from the end of one round to the start of the next
        sigma, side = float(options.sigma or 0), max(options.shape)
        self._sigmas = max(_SIGMA_START * side * (2 if self.grid.bubble else 1), sigma, 0.5), sigma

    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        plan = Round(self.length, self._first, self._stop, self._steps, *self._sigmas)
        work = self.workspace(self.glitch_limit * self.frame.zoom)
        parts = self._live, self._annealed, work, self.reservoir.rows, plan
        run(learn_auto, *parts, self.length - self.left, self.options.seed, seen, read_only(x), distances)

    def begin_round(self, spread: Spread) -> None:
        super().begin_round(spread)
        rounds, self._was_steady = _STEADY_ROUNDS if self._was_steady else 1, False
        most = _MAX_STEPS_PER_SAMPLE * self.length
        if self._stop == self._steps:
            self._stop, self._steps = 0, min(self._max_steps, most * rounds)
            # A unit that has jumped onto a glitch would feel no pull from so far, so all are brought within
            # the data's range. A rare state outside it gets its unit back by another jump.
            low, high = self.frame.to_frame(np.array([spread.low, spread.high]))
            weights = from_tiles(self._annealed.tiles, self.units)
            self._annealed.tiles[:] = to_tiles(np.fmin(np.fmax(weights, low), high))
        share = -(-self._steps // rounds)
        self._first, self._stop = self._stop, min(self._stop + min(share, most), self._steps)
        for som in (self._live, self._annealed):
            som.totals[JUMPS] = 0
            som.outlier_weights[:] = 0  # their places are in the old frame

    def end_round(self) -> None:
        """If the annealing is over, its map goes live, flipped or turned to lie as the live map did."""
        live, annealed, limit = self._live, self._annealed, self.glitch_limit * self.frame.zoom
        weights = from_tiles(annealed.tiles, self.units)
        old, new = np.clip(from_tiles(live.tiles, self.units), -limit, limit), np.clip(weights, -limit, limit)
        self._was_steady = self._is_steady(old, new)
        if self._stop < self._steps:
            return
        order = max(self.lattice.symmetries, key=lambda order: float(np.einsum("ud,ud->", new[order], old)))
        live.tiles[:] = annealed.tiles[:] = to_tiles(weights[order])
        for sums in (annealed.error, annealed.utility):
            sums[: self.units] = sums[order]
        # Errors start again, so that units jump to where samples come now. Utilities are taken over, so that
        # the units which serve the remembered past are not the ones to jump.
        live.utility[:] = annealed.utility * (live.totals[WEIGHT] / annealed.totals[WEIGHT])
        live.error[:] = live.min_rate[:] = annealed.min_rate[:] = 0
        live.totals[[ERROR, STEPS]] *= _MEAN_ERROR_KEPT

    def _is_steady(self, live: Floats, annealed: Floats) -> bool:
        """Whether few units have jumped, and the latest samples lie about where the reservoir's do."""
        is_young = self.reservoir.age() <= _MIN_SAMPLES_TO_BE_STEADY
        if is_young or self._live.totals[JUMPS] > _STEADY_JUMPS * self.units:
            return False
        present, past = (
            np.einsum("u,ud->d", som.error / (som.error.sum() or 1), weights)
            for som, weights in ((self._live, live), (self._annealed, annealed))
        )
        allowed = _STEADY_SHIFT + 3 / np.sqrt(min(self.length, self.reservoir.size))  # 3 standard errors
        return bool(np.linalg.norm(present - past) <= allowed * self.frame.radius * self.frame.zoom)

    def state(self) -> State:
        maps = [self._saved_arrays(som) for som in (self._live, self._annealed)]
        return {**super().state(), "maps": maps, "annealing": [self._first, self._stop, self._steps]}

    def widened(self, state: State, widening: Widening) -> State:
        maps = [som | {"strays": widening.padded(som["strays"], 0, axis=1)} for som in state["maps"]]
        return super().widened(state, widening) | {"maps": maps}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        first, stop, steps = state["annealing"]
        self._steps = whole(steps, "the annealing's steps", 1, self._max_steps)
        self._stop = whole(stop, "the round's last step", 0, self._steps)
        self._first = whole(first, "the round's first step", 0, self._stop)
        for som, saved in zip((self._live, self._annealed), state["maps"], strict=True):
            for name, array in self._saved_arrays(som).items():
                fill(array, saved[name], f"a map's {name}", -(PADDING**2), PADDING**2)
            require(som.totals[WEIGHT] >= 1, "a map's rate")
            require(0 <= som.min_rate.min() <= som.min_rate.max() <= 1, "a map's rate")

    def _saved_arrays(self, som: Map) -> dict[str, Array]:
        """By their keys in a stored state."""
        return {
            "error": som.error,
            "use": som.utility[: self.units],
            "heat": som.min_rate,
            "strays": som.outliers,
            "stray_ids": som.outlier_ids,
            "stray_weights": som.outlier_weights,
            "totals": som.totals,
        }

    def _new_map(self, tiles: Array, error_limit: float) -> Map:
        utility = aligned(len(tiles) * TILE, np.float32, np.inf)  # no lane past the last unit ever jumps
        utility[: self.units] = 0
        totals = np.zeros(6)
        totals[WEIGHT] = 1
        return Map(
            tiles=tiles,
            error=np.zeros(self.units, np.float32),
            utility=utility,
            min_rate=np.zeros(self.units, np.float32),
            outliers=to_tiles(np.zeros((TILE, self.width))),
            outlier_ids=np.full(TILE, -1),
            outlier_weights=np.zeros(TILE),
            totals=totals,
            error_limit=min(error_limit, (self.units + 1) / 2),
        )
