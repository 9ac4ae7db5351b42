"""The SOM's `auto` rule over a stream: a live map follows the samples while a challenger is annealed."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.draws import FOR_MEMORY, is_held, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.neighborhood import Grid
from somstream.kernels.reservoir import SIZE, Rows, entry_chance, offer
from somstream.kernels.som.step import NO_JUMP, Map, pull, step
from somstream.kernels.vectors.lanes import item, prefetch, put
from somstream.kernels.vectors.rows import into_frame
from somstream.kernels.vectors.tiles import TILE, measure_tiles, place_of

_LIVE_RATE = 0.02  # times the sample's chance of entering the reservoir
_COOLING = 0.85  # share of an annealing after which the width is final
_COLDEST = 0.3  # the narrowest width that is cooled towards
_ANCHORED = 0.75  # share of an annealing
_LOOSE, _TIGHT = 8, 4  # steps between two anchors: while the stream changes, and while it is steady
_BURST = 16  # samples between turns of the challenger, so that each map stays in the cache for a while
_GOLDEN = 0x61C88647  # 2^32 over the golden ratio squared: stepping by it visits rows evenly


class Round(NamedTuple):
    """The challenger takes steps `first` to `stop` of an annealing, spread evenly over `length` samples."""

    length: int
    first: int
    stop: int
    steps: int
    """Of the whole annealing."""
    hot: float
    sigma: float
    """The widths at its start and at its end."""
    cap: float
    """The distance beyond which a sample may be a glitch."""


@inline
def _evenly(turn: int, count: int) -> int:
    return (turn * _GOLDEN & 0xFFFFFFFF) * count >> 32


@inline
def _anchor(
    chart: Map,
    live: Map,
    grid: Grid,
    unit: int,
    rate: float,
    sigma: float,
    cap: float,
    row: Array,
    squared: Array,
) -> None:
    """Pull a place on the hot challenger towards what the live map has there, so that it does not turn."""
    for feature in range(live.tiles.shape[1]):
        put(row, feature, item(live.tiles, place_of(live.tiles, unit) + feature * TILE))
    near = min(np.sqrt(measure_tiles(chart.tiles, row, 0, squared)), cap)
    pull(chart, grid, row, unit, near, (rate, rate), sigma, squared)


@inline
def _anneal(
    chart: Map,
    live: Map,
    grid: Grid,
    frame: Array,
    pool: Rows,
    plan: Round,
    turns: range,
    salt: int,
    row: Array,
    squared: Array,
) -> None:
    cooling = (max(plan.sigma, _COLDEST) / plan.hot) ** (1 / (_COOLING * plan.steps))
    sigma = plan.hot * cooling ** np.float64(turns.start)
    spacing = _LOOSE if plan.stop - plan.first == plan.steps else _TIGHT
    for turn in turns:
        slot, left = _evenly(salt + turn, pool.tally[SIZE]), 1 - turn / plan.steps
        prefetch(pool.values, _evenly(salt + turn + 1, pool.tally[SIZE]) * pool.values.shape[1])
        into_frame(frame, pool.values, slot, row)
        width = sigma if left > 1 - _COOLING else plan.sigma
        rate = left * np.sqrt(left)
        step(chart, grid, row, slot, rate, width, plan.cap, squared)
        if turn % spacing == 0 and left > 1 - _ANCHORED:
            unit = _evenly(salt + turn // spacing, grid.units)
            _anchor(chart, live, grid, unit, rate, sigma, plan.cap, row, squared)
        sigma *= cooling


@kernel
def learn_auto(
    live: Map,
    challenger: Map,
    grid: Grid,
    frame: Array,
    pool: Rows,
    plan: Round,
    elapsed: int,
    seed: int,
    seen: int,
    x: Array,
    row: Array,
    squared: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, `elapsed` samples into the round. Note each one's distance in the frame."""
    pace = (plan.stop - plan.first) / plan.length
    for sample in range(len(x)):
        count = seen + sample
        identity, rate = NO_JUMP if is_held(seed, count) else count, _LIVE_RATE * entry_chance(pool)
        into_frame(frame, x, sample, row)
        put(distances, sample, step(live, grid, row, identity, rate, plan.sigma, plan.cap, squared))
        if identity != NO_JUMP:
            offer(pool, x, sample, -1, uniform(seed, count, FOR_MEMORY))
        elapsed += 1
        if (elapsed % _BURST == 0 or elapsed == plan.length) and pool.tally[SIZE]:
            turns = range(
                plan.first + int(((elapsed - 1) & -_BURST) * pace), plan.first + int(elapsed * pace)
            )
            _anneal(challenger, live, grid, frame, pool, plan, turns, seed + count - elapsed, row, squared)
