"""The SOM's `auto` rule within a round: the live map follows the samples while a second map is annealed."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.draws import FOR_MEMORY, is_held, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.reservoir import SIZE, Rows, entry_chance, offer
from somstream.kernels.som.step import HELD_OUT, Map, Workspace, pull, step
from somstream.kernels.vectors.lanes import item, prefetch, put
from somstream.kernels.vectors.rows import into_frame
from somstream.kernels.vectors.tiles import TILE, measure_tiles, place_of

_LIVE_RATE = 0.02  # times the sample's chance of entering the reservoir
_NARROWING = 0.85  # the share of an annealing over which the width falls; after it, the width is final
_MIN_SIGMA = 0.3  # the width falls exponentially, so it aims at this if the final one is narrower
_ANCHORED = 0.75  # the share of an annealing in which the map is anchored to the live one
_ANCHOR_SPACING = 4  # steps; twice as many if the stream is changing, when one round holds all the steps
_BURST = 16  # samples between the annealed map's turns, so that each map stays in the cache for a while
_GOLDEN = 0x61C88647  # 2^32 over the golden ratio squared


class Round(NamedTuple):
    """Steps `first` to `stop` of an annealing of `steps` are spread evenly over `length` samples."""

    length: int
    first: int
    stop: int
    steps: int
    sigma_start: float
    sigma: float


@inline
def _evenly(turn: int, count: int) -> int:
    """One of `count` places. Any run of turns covers them evenly, in no regular order."""
    return (turn * _GOLDEN & 0xFFFFFFFF) * count >> 32


@inline
def _anchor(annealed: Map, live: Map, work: Workspace, unit: int, rate: float, sigma: float) -> None:
    """Pull a unit and its neighbors towards the live map's unit there, so that the picture does not turn."""
    for feature in range(live.tiles.shape[1]):
        put(work.row, feature, item(live.tiles, place_of(live.tiles, unit) + feature * TILE))
    distance = np.sqrt(measure_tiles(annealed.tiles, work.row, 0, work.squared))
    pull(annealed, work, unit, distance, rate, rate, sigma)


@inline
def _anneal(
    annealed: Map, live: Map, work: Workspace, reservoir: Rows, plan: Round, turns: range, offset: int
) -> None:
    """Take some steps on remembered rows, at the rate (share of the annealing that is left) ** 1.5."""
    narrowing = (max(plan.sigma, _MIN_SIGMA) / plan.sigma_start) ** (1 / (_NARROWING * plan.steps))
    sigma = plan.sigma_start * narrowing ** np.float64(turns.start)
    spacing = 2 * _ANCHOR_SPACING if plan.stop - plan.first == plan.steps else _ANCHOR_SPACING
    rows, size = reservoir.values, reservoir.tally[SIZE]
    for turn in turns:
        slot, left = _evenly(offset + turn, size), 1 - turn / plan.steps
        prefetch(rows, _evenly(offset + turn + 1, size) * rows.shape[1])
        into_frame(work.frame, rows, slot, work.row)
        rate = left * np.sqrt(left)
        step(annealed, work, slot, rate, sigma if left > 1 - _NARROWING else plan.sigma)
        if turn % spacing == 0 and left > 1 - _ANCHORED:
            _anchor(annealed, live, work, _evenly(offset + turn // spacing, work.grid.units), rate, sigma)
        sigma *= narrowing


@kernel
def learn_auto(
    live: Map,
    annealed: Map,
    work: Workspace,
    reservoir: Rows,
    plan: Round,
    elapsed: int,
    seed: int,
    seen: int,
    x: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, `elapsed` samples into the round. Note each one's distance in the frame."""
    pace = (plan.stop - plan.first) / plan.length
    for sample in range(len(x)):
        count = seen + sample
        identity, rate = HELD_OUT if is_held(seed, count) else count, _LIVE_RATE * entry_chance(reservoir)
        into_frame(work.frame, x, sample, work.row)
        put(distances, sample, step(live, work, identity, rate, plan.sigma))
        if identity != HELD_OUT:
            offer(reservoir, x, sample, -1, uniform(seed, count, FOR_MEMORY))
        elapsed += 1
        if (elapsed % _BURST == 0 or elapsed == plan.length) and reservoir.tally[SIZE]:
            last_burst = (elapsed - 1) & -_BURST
            turns = range(plan.first + int(last_burst * pace), plan.first + int(elapsed * pace))
            _anneal(annealed, live, work, reservoir, plan, turns, seed + count - elapsed)
