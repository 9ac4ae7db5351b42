"""The SOM's `auto` rule, which needs no run length and suits streams in time order.

A reservoir remembers the stream. In each round a challenger map is heated, cooled on the reservoir,
and then replaces the live map. Meanwhile the live map takes one small step on every sample, and its
idle units jump to wherever they are needed.
"""

import numpy as np

from somstream.kernels.jit import read_only
from somstream.kernels.lanes import aligned
from somstream.kernels.som_auto import Annealing, learn_auto
from somstream.kernels.som_step import STRAYS, WEIGHT, Map
from somstream.kernels.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.scaling import Spread
from somstream.models.som_sheet import SheetLearner
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.options import SomOptions

_ROWS_PER_UNIT = 32
_STEPS_PER_UNIT = 160  # in one annealing
_MOST_STEPS = 64  # for one sample
_HOT_RATE = 1.0
_HOT_WIDTH = 0.25  # of the longest side


class AutoLearner(SheetLearner):
    holds_out = True

    def __init__(self, options: SomOptions) -> None:
        super().__init__(options, _ROWS_PER_UNIT)
        self._live, self._challenger = (
            self._new_map(self.tiles),
            self._new_map(to_tiles(np.zeros((self.units, self.width)))),
        )
        self._steps = 1

    def sheets(self) -> list[Array]:
        return [self._live.tiles, self._challenger.tiles]

    def learn_in_round(self, x: Floats, seen: int, distances: Floats) -> None:
        cold = max(self.options.sigma or 0, 0.01)
        hot = max(_HOT_WIDTH * max(self.options.shape) * (2 if self.grid.bubble else 1), cold)
        plan = Annealing(
            self.length, self._steps, _HOT_RATE, hot, max(cold, 0.3), cold, self.cap * self.frame.zoom
        )
        learn_auto(
            self._live,
            self._challenger,
            self.grid,
            self.frame.table,
            self.pool.rows,
            plan,
            self.elapsed,
            self.options.seed,
            seen,
            read_only(x),
            self.row,
            self.squared,
            distances,
        )

    def begin_round(self, spread: Spread) -> None:
        self._steps = min(_STEPS_PER_UNIT * max(self.units, 16), _MOST_STEPS * self.length)
        # A unit that a glitch has taken would feel no pull from so far. Rare states win theirs back.
        low, high = self.frame.to_frame(np.array([spread.low, spread.high]))
        weights = from_tiles(self._challenger.tiles, self.units)
        self._challenger.tiles[:] = to_tiles(np.fmin(np.fmax(weights, low), high))
        for chart in (self._live, self._challenger):
            chart.stray_weights[:] = 0  # their frame is gone

    def end_round(self) -> None:
        """The challenger goes live, flipped or turned to lie as the live map did."""
        old, new = (
            np.clip(from_tiles(tiles, self.units), -self.cap * self.frame.zoom, self.cap * self.frame.zoom)
            for tiles in self.sheets()
        )
        order = min(self.lattice.symmetries, key=lambda order: float(np.square(new[order] - old).sum()))
        challenger = self._challenger
        challenger.tiles[:] = to_tiles(from_tiles(challenger.tiles, self.units)[order])
        for tally in (challenger.error, challenger.use):
            tally[: self.units] = tally[order]
        for target, source in zip(self._live, challenger, strict=True):
            target[:] = source

    def state(self) -> State:
        maps = [self._tallies(chart) for chart in (self._live, self._challenger)]
        return {**super().state(), "maps": maps, "steps": self._steps}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        self._steps = whole(state["steps"], "the annealing's steps", 1, _MOST_STEPS * self.length)
        for chart, saved in zip((self._live, self._challenger), state["maps"], strict=True):
            for name, array in self._tallies(chart).items():
                fill(array, saved[name], f"a map's {name}", -(PADDING**2), PADDING**2)
            require(chart.totals[WEIGHT] >= 1, "a map's weight")

    def _tallies(self, chart: Map) -> dict[str, Array]:
        arrays = chart._replace(error=chart.error[: self.units], use=chart.use[: self.units])._asdict()
        del arrays["tiles"]
        return arrays

    def _new_map(self, tiles: Array) -> Map:
        use = aligned(len(tiles) * TILE, np.float32, np.inf)  # no lane past the last unit is ever idle
        use[: self.units] = 0
        strays = to_tiles(np.zeros((STRAYS, self.width)))
        totals = np.zeros(4)
        totals[WEIGHT] = 1
        return Map(tiles, np.zeros_like(use), use, strays, np.full(STRAYS, -1), np.zeros(STRAYS), totals)
