"""The SOM's `auto` rule, which needs no run length and suits streams in time order.

The live map learns the stream in small batches, in which idle units jump to where they are needed. That keeps
up with the present, but wears down the map's order and its fit to the past. So a reservoir remembers the
stream, and at the start of a round a copy of the map is fitted to that, and then replaces it.
"""

import math
from typing import Any

import numpy as np

from somstream.kernels.jit import read_only, run
from somstream.kernels.som.auto import Step, take_samples
from somstream.kernels.som.cells import STANDING
from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.tiles import FARTHEST, TILE, clamped, from_tiles
from somstream.models.answers.encoder import Encoder
from somstream.models.features.growth import Widening
from somstream.models.features.layout import Layout
from somstream.models.learner import Sizes
from somstream.models.scaling import Frame, Spread, robust_spread
from somstream.models.som import annealing
from somstream.models.som.annealing import Annealing, Plan
from somstream.models.som.batch_map import BatchMap
from somstream.models.som.learner import SomLearner
from somstream.models.state import State, real, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import SomOptions

_LIVE_MEMORY = 1.2  # times the reservoir's rows: the samples over which the live map's past fades
_LIVE_FADING, _MARGIN = 0.8, 1.5  # as in `Step`
_SAMPLES_PER_ROW, _MOST_INERTIA = 4, 9.0  # Inertia rises once a remembered row stands for more samples.
_MOST_HASTE = 2.5  # for samples that lie farther from the units than those of the past
_FAR, _FIRST_SHARE = 4.0, 0.15  # Beyond so many usual squared distances, haste lasts for this share of units.
_WORN = 1 / 16  # jumps for each unit, after which the map needs ordering
_MIN_AGE = 256  # samples, before which the live map is not annealed
_GROWTH, _RENEWAL = 0.9, 0.08  # New samples between orderings: times the age, or this share of the horizon.
_TURN = 16  # samples between two parts of an annealing
_SEARCHES_PER_TURN, _WORK_PER_TURN = 1024, 2**27  # A part is the larger of these. Work is in multiply-adds.
_MOST_WORK_ON_REQUEST = 2**36  # a few seconds
_NEW_SHARE = 0.25  # of the rows that given units stand for, which must come before a request anneals them


class AutoSomLearner(SomLearner):
    holds_out = True
    rows_per_unit, turnover = 24, 0.05

    def __init__(self, options: SomOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self._sigma = float(options.sigma or 0)
        self._live = BatchMap(self.tiles, self.lattice, self.grid, TILE)
        self._annealing: Annealing | None = None
        self._given_at = self._ordered_at = 0
        """How many rows the reservoir had been offered when units were given, and when last ordered."""
        self._usual: float | None = 0.0
        """The mean squared distance of remembered rows. None until given units have been measured."""
        self._inertia = 1.0
        """How slow the reservoir is to show a change, from 1 in a young model. Meanwhile it is for jumps to
        serve the present, so they may be that much readier, and the other units that much harder to move."""

    @classmethod
    def sizes(cls, options: SomOptions, dim: int) -> Sizes:
        sizes, units = super().sizes(options, dim), options.unit_count
        maps = BatchMap.full_bytes(units, dim, TILE) + BatchMap.full_bytes(units, dim, round_up(units, TILE))
        return sizes._replace(rule=sizes.rule + maps)

    def learn_in_round(self, x: Floats, classes: Array, seen: int, distances: Floats) -> None:
        live, frame, x, start = self._live, self.frame, read_only(x), 0
        if self._usual is None:
            live.stand_for(self.reservoir.values, frame)
            self._usual = live.usual
        fixed = live.arrays, frame.table, live.row, self.reservoir.rows, frame.glitch_limit, self.options.seed
        while start < len(x):
            stop = min(start + self._anneal(self._annealing, start), len(x)) if self._annealing else len(x)
            part = self._usual, seen + start, x[start:stop], distances[start:stop]
            taken, is_full = run(take_samples, *fixed, *part)
            start += taken
            if is_full:
                live.learn_batch(frame, self._live_step())

    def _live_step(self, least_gain: float = math.inf) -> Step:
        margin = _MARGIN / min(self._haste(), self._inertia) if self._inertia > 1 else _MARGIN
        return Step(self._sigma, _LIVE_FADING, 1.0, margin, least_gain, _LIVE_MEMORY * self.reservoir.slots)

    def _haste(self) -> float:
        """How much more readily units jump, because the latest samples lie nearer or farther than the past.

        It is about 1 on a steady stream, where a jump would only wear down the order. It ends for a regime
        that stays far from the units after many jumps, which could use them all and wipe out the past.
        """
        live = self._live
        if not (self._usual and (ratio := live.usual / self._usual)):
            return 1.0
        if ratio < 1:
            return 1 / math.cbrt(ratio)
        return min(ratio, _MOST_HASTE) if ratio < _FAR or live.jumps < _FIRST_SHARE * self.units else 1.0

    def _anneal(self, under_way: Annealing, start: int) -> int:
        """Do any part that is due before this sample of the call. Return how many may follow it."""
        if not (into_turn := (self.length - self.left + start) % _TURN):
            within_round = under_way.searches // max(self.length // _TURN, 1) + 1
            searches = max(_SEARCHES_PER_TURN, _WORK_PER_TURN // self.tiles.size, within_round)
            if under_way.advance(searches, self.reservoir.values, self.frame):
                under_way.keep_rare_states(*self._present(), self.frame)
                self._live.replace_with(under_way.map, self._inertia)
                self._usual, self._annealing = under_way.map.usual, None
        return _TURN - into_turn if self._annealing else self.left

    def end_round(self) -> None:
        self._annealing = None
        if self._live.batch_rows:
            self._live.learn_batch(self.frame, self._live_step())

    def fit_scale(self) -> None:
        self.end_round()
        super().fit_scale()

    def begin_round(self, spread: Spread) -> None:
        super().begin_round(spread)
        reservoir, frame, self._annealing = self.reservoir, self.frame, None
        self._inertia = min(max(reservoir.age() / (_SAMPLES_PER_ROW * reservoir.slots), 1.0), _MOST_INERTIA)
        if self._usual is None or not frame.radius or reservoir.age() < min(_MIN_AGE, reservoir.slots):
            return
        new, weights = reservoir.offered - self._ordered_at, from_tiles(self.tiles, self.units)
        if self._needs_order() and new >= min(_GROWTH * self._ordered_at, _RENEWAL * reservoir.horizon):
            self._annealing = self._new_annealing(annealing.QUICK_ORDER, _in_range(weights, frame, spread))
            self._ordered_at, self._live.jumps = reservoir.offered, 0
        elif reservoir.size == reservoir.slots:
            self._annealing = self._new_annealing(annealing.QUICK_FIT, weights)
        if not self._is_worn():
            self._live.jumps /= 2  # or the few of a steady stream would add up

    def _is_worn(self) -> bool:
        return self._live.jumps > _WORN * self.units

    def _needs_order(self) -> bool:
        """A map that does not is only fitted, so that its picture stays as it is."""
        is_young = (
            2 * self._ordered_at < self.reservoir.slots and self.reservoir.offered >= 2 * self._given_at
        )
        return is_young or self._is_worn()

    def _new_annealing(self, plan: Plan, weights: Floats, rows: int = 0) -> Annealing:
        rows, usual = rows or self.reservoir.size, self._usual or 0
        return Annealing(weights, self.lattice, self.grid, self._sigma, plan, rows, usual)

    def _present(self, least_gain: float = math.inf) -> tuple[Floats, Array]:
        """The live units and their standing, with the samples that wait in the batch."""
        live = self._live
        som = live.arrays_after(self.frame, self._live_step(least_gain)) if live.batch_rows else live.arrays
        return from_tiles(som.tiles, self.units), som.cells[STANDING]

    def describe(self, classes: list[Any]) -> dict[str, Any]:
        return self.fields_of(self._present(0.0 if self._is_worn() else math.inf)[0], self.frame)

    def describe_improved(self) -> dict[str, Any] | None:
        """A copy of the live map, thoroughly annealed in a frame that is up to date."""
        reservoir = self.reservoir
        new = reservoir.offered - self._given_at
        if reservoir.size < 2 or new <= _NEW_SHARE * min(self._given_at, reservoir.slots):
            return None
        frame, spread = Frame(self.options, self.layout), robust_spread(reservoir.values)
        frame.restore(self.frame.state())
        (factor, shift), (weights, standing) = frame.refit(spread), self._present()
        weights = clamped(weights * factor + shift, FARTHEST)
        if self._needs_order() or (self._annealing and self._annealing.plan.narrowing):
            work = self._new_annealing(annealing.THOROUGH_ORDER, _in_range(weights, frame, spread))
        else:
            work = self._new_annealing(annealing.THOROUGH_FIT, weights)
        if not frame.radius or work.searches * self.tiles.size > _MOST_WORK_ON_REQUEST:
            return None
        work.advance(work.searches, reservoir.values, frame)
        work.keep_rare_states(weights, standing, frame)
        return self.fields_of(from_tiles(work.map.arrays.tiles, self.units), frame)

    def describe_published(self, version: Encoder) -> dict[str, Any] | None:
        if version.layout.all_parts != self.layout.all_parts:
            return None
        book = version.codebook
        return {"distance": book.distance, "scale": book.scale, "weights": book.weights}

    def start_from(self, codebook: Codebook, remembered: Floats | None = None) -> None:
        self._usual = None
        super().start_from(codebook, remembered)
        self._given_at = self._ordered_at = self.reservoir.offered

    def state(self) -> State:
        maps = {"live": self._live.state(), "annealing": self._annealing and self._annealing.state()}
        counts = {"given_at": self._given_at, "ordered_at": self._ordered_at}
        return super().state() | maps | counts | {"usual": self._usual, "inertia": self._inertia}

    def widened(self, state: State, widening: Widening) -> State:
        live = BatchMap.widened(state["live"], widening)
        return super().widened(state, widening) | {"live": live, "annealing": None}

    def restore(self, state: State, classes: int) -> None:
        super().restore(state, classes)
        reservoir = self.reservoir
        if "live" not in state:  # Format 1 had another rule. Its units and its reservoir carry over.
            self._ordered_at, self._usual = reservoir.offered, None if reservoir.size else 0.0
            return
        self._given_at = whole(state["given_at"], "the age of the given units")
        self._ordered_at = whole(state["ordered_at"], "the age of the order")
        is_unmeasured = state["usual"] is None and reservoir.size
        self._usual = None if is_unmeasured else real(state["usual"], "the usual distance")
        self._inertia = real(state["inertia"], "the inertia", 1, _MOST_INERTIA)
        self._live.restore(state["live"])
        if (saved := state["annealing"]) is not None:
            plan = annealing.QUICK_ORDER if saved["orders"] else annealing.QUICK_FIT
            rows = whole(saved["rows"], "the annealing's rows", 1, reservoir.size)
            self._annealing = self._new_annealing(plan, from_tiles(self.tiles, self.units), rows)
            self._annealing.restore(saved)


def _in_range(weights: Floats, frame: Frame, spread: Spread) -> Floats:
    """A unit on a glitch would feel no pull from so far. A rare state gets its unit back by a jump."""
    low, high = frame.to_frame(np.array([spread.low, spread.high]))
    return np.asarray(np.fmin(np.fmax(weights, low), high))
