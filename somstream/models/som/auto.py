"""The SOM's `auto` rule, which needs no run length and suits streams in time order.

A reservoir remembers the stream. Again and again, a challenger map is heated, is cooled on the
reservoir, and then replaces the live map. Meanwhile the live map takes one small step on every sample,
and its idle units jump to wherever they are needed.
"""

import numpy as np

from somstream.kernels.jit import read_only, run
from somstream.kernels.som.auto import Round, learn_auto
from somstream.kernels.som.step import ERROR, JUMPS, STEPS, STRAYS, WEIGHT, Map
from somstream.kernels.vectors.lanes import aligned
from somstream.kernels.vectors.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.scaling import Spread
from somstream.models.som.learner import SheetLearner
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.options import SomOptions

_ROWS_PER_UNIT = 24
_STEPS_PER_UNIT = 160  # in one annealing
_MOST_STEPS = 64  # for one sample
_HOT_WIDTH = 0.22  # of the longest side
_CALM_ROUNDS = 5  # over which an annealing is spread while the stream is steady
_RESTLESS = 1 / 64  # jumps in a round, for each unit, from which it is not
_ADRIFT = 0.05  # share of the data's radius by which its center may have moved
_YOUNG = 4096  # samples, until which a stream is never taken for steady
_LIVE_CROWDED, _CHALLENGER_CROWDED = 3.1, 4.0  # times the mean error that a unit may carry


class AutoLearner(SheetLearner):
    holds_out = True

    def __init__(self, options: SomOptions) -> None:
        super().__init__(options, _ROWS_PER_UNIT)
        self._live = self._new_map(self.tiles, _LIVE_CROWDED)
        self._challenger = self._new_map(to_tiles(np.zeros((self.units, self.width))), _CHALLENGER_CROWDED)
        self._first, self._stop, self._steps = 0, 1, 1
        self._was_calm = False  # holds only from the end of one round to the start of the next

    def sheets(self) -> list[Array]:
        return [self._live.tiles, self._challenger.tiles]

    def learn_in_round(self, x: Floats, seen: int, distances: Floats) -> None:
        sigma = float(self.options.sigma or 0)
        hot = max(_HOT_WIDTH * max(self.options.shape) * (2 if self.grid.bubble else 1), sigma, 0.5)
        run(
            learn_auto,
            self._live,
            self._challenger,
            self.grid,
            self.frame.table,
            self.pool.rows,
            Round(
                self.length,
                self._first,
                self._stop,
                self._steps,
                hot,
                sigma,
                float(self.cap * self.frame.zoom),
            ),
            self.elapsed,
            self.options.seed,
            seen,
            read_only(x),
            self.row,
            self.squared,
            distances,
        )

    def begin_round(self, spread: Spread) -> None:
        is_calm, self._was_calm = self._was_calm, False
        most = _MOST_STEPS * self.length
        if self._stop == self._steps:
            self._stop, self._steps = (
                0,
                min(_STEPS_PER_UNIT * max(self.units, 16), most * _CALM_ROUNDS**is_calm),
            )
            # A unit that a glitch has taken would feel no pull from so far. Rare states win theirs back.
            low, high = self.frame.to_frame(np.array([spread.low, spread.high]))
            weights = from_tiles(self._challenger.tiles, self.units)
            self._challenger.tiles[:] = to_tiles(np.fmin(np.fmax(weights, low), high))
        share = -(-self._steps // _CALM_ROUNDS) if is_calm else self._steps
        self._first, self._stop = self._stop, min(self._stop + min(share, most), self._steps)
        for chart in (self._live, self._challenger):
            chart.stray_weights[:] = chart.totals[JUMPS] = 0  # the strays' frame is gone

    def end_round(self) -> None:
        """A challenger that has cooled goes live, flipped or turned to lie as the live map did."""
        live, challenger, cap = self._live, self._challenger, self.cap * self.frame.zoom
        weights = from_tiles(challenger.tiles, self.units)
        old, new = np.clip(from_tiles(live.tiles, self.units), -cap, cap), np.clip(weights, -cap, cap)
        self._was_calm = self._is_calm(old, new)
        if self._stop < self._steps:
            return
        order = max(self.lattice.symmetries, key=lambda order: float(np.einsum("ud,ud->", new[order], old)))
        live.tiles[:] = challenger.tiles[:] = to_tiles(weights[order])
        for tally in (challenger.error, challenger.use):
            tally[: self.units] = tally[order]
        # The live map is blamed for the present alone, but a unit's use counts for the past as well.
        live.use[:] = challenger.use * (live.totals[WEIGHT] / challenger.totals[WEIGHT])
        live.error[:] = live.heat[:] = challenger.heat[:] = 0
        live.totals[[ERROR, STEPS]] /= 64

    def _is_calm(self, live: Floats, challenger: Floats) -> bool:
        """Whether few units have jumped, and the latest samples lie about where the reservoir's do."""
        if self.pool.age <= _YOUNG or self._live.totals[JUMPS] > _RESTLESS * self.units:
            return False
        present, past = (
            np.einsum("u,ud->d", chart.error / (chart.error.sum() or 1), weights)
            for chart, weights in ((self._live, live), (self._challenger, challenger))
        )
        by_chance = 3 / np.sqrt(min(self.length, len(self.pool.values)))
        return bool(
            np.linalg.norm(present - past) <= (_ADRIFT + by_chance) * self.frame.radius * self.frame.zoom
        )

    def state(self) -> State:
        maps = [self._tallies(chart) for chart in (self._live, self._challenger)]
        return {**super().state(), "maps": maps, "annealing": [self._first, self._stop, self._steps]}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        first, stop, steps = state["annealing"]
        self._steps = whole(steps, "the annealing's steps", 1, _STEPS_PER_UNIT * max(self.units, 16))
        self._stop = whole(stop, "the round's last step", 0, self._steps)
        self._first = whole(first, "the round's first step", 0, self._stop)
        for chart, saved in zip((self._live, self._challenger), state["maps"], strict=True):
            for name, array in self._tallies(chart).items():
                fill(array, saved[name], f"a map's {name}", -(PADDING**2), PADDING**2)
            require(
                chart.totals[WEIGHT] >= 1 and ((chart.heat >= 0) & (chart.heat <= 1)).all(), "a map's rate"
            )

    def _tallies(self, chart: Map) -> dict[str, Array]:
        fields = chart._replace(use=chart.use[: self.units])._asdict().items()
        return {name: value for name, value in fields if isinstance(value, np.ndarray) and name != "tiles"}

    def _new_map(self, tiles: Array, crowded: float) -> Map:
        use = aligned(len(tiles) * TILE, np.float32, np.inf)  # no lane past the last unit is ever idle
        use[: self.units] = 0
        totals = np.zeros(6)
        totals[WEIGHT] = 1
        return Map(
            tiles=tiles,
            error=np.zeros(self.units, np.float32),
            use=use,
            heat=np.zeros(self.units, np.float32),
            strays=to_tiles(np.zeros((STRAYS, self.width))),
            stray_ids=np.full(STRAYS, -1),
            stray_weights=np.zeros(STRAYS),
            totals=totals,
            crowded=min(crowded, (self.units + 1) / 2),
        )
