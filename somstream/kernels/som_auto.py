"""The SOM's `auto` rule over a stream: a live map follows the samples while a challenger is annealed."""

from typing import NamedTuple

from somstream.kernels.chance import FOR_MEMORY, is_held, uniform
from somstream.kernels.jit import Array, kernel
from somstream.kernels.lanes import prefetch, put
from somstream.kernels.neighborhood import Grid
from somstream.kernels.pool import SIZE, Rows, entry_chance, offer
from somstream.kernels.rows import into_frame
from somstream.kernels.som_step import NO_JUMP, Map, step

_LIVE_RATE = 0.02  # times the sample's chance of entering the reservoir
_POLISH = 0.1  # share of an annealing
_BURST = 16  # samples between turns of the challenger, so that each map stays in the cache for a while
_GOLDEN = 0x61C88647  # 2^32 over the golden ratio squared: stepping by it visits rows evenly


class Annealing(NamedTuple):
    """One cooling of the challenger, spread evenly over `length` samples."""

    length: int
    steps: int
    rate: float
    hot: float
    cold: float
    """The widths between which it cools."""
    sigma: float
    """The final width, which the last steps take if it is too small to cool towards."""
    cap: float
    """The distance beyond which a sample may be a glitch."""


@kernel
def learn_auto(
    live: Map,
    challenger: Map,
    grid: Grid,
    frame: Array,
    pool: Rows,
    plan: Annealing,
    elapsed: int,
    seed: int,
    seen: int,
    x: Array,
    row: Array,
    squared: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, `elapsed` samples into the annealing. Note each one's distance in the frame."""
    for sample in range(len(x)):
        count, held, chance = seen + sample, is_held(seed, seen + sample), entry_chance(pool)
        into_frame(frame, x, sample, row)
        identity = NO_JUMP if held else count
        put(
            distances,
            sample,
            step(live, grid, row, identity, _LIVE_RATE * chance, plan.sigma, plan.cap, 1.0, squared),
        )
        if not held:
            offer(pool, x, sample, -1, uniform(seed, count, FOR_MEMORY))
        elapsed += 1
        if (elapsed % _BURST and elapsed < plan.length) or not pool.tally[SIZE]:
            continue
        pace = plan.steps / plan.length
        first, stop = int(((elapsed - 1) & -_BURST) * pace), int(elapsed * pace)
        sigma = plan.hot * (plan.cold / plan.hot) ** (first / plan.steps)
        cooling = (plan.cold / plan.hot) ** (1 / plan.steps)
        for turn in range(first, stop):
            place = (count - elapsed + turn) * _GOLDEN
            slot = (place & 0xFFFFFFFF) * pool.tally[SIZE] >> 32
            prefetch(pool.values, ((place + _GOLDEN & 0xFFFFFFFF) * pool.tally[SIZE] >> 32) * x.shape[1])
            into_frame(frame, pool.values, slot, row)
            left = 1 - turn / plan.steps
            width = sigma if left > _POLISH or plan.sigma == plan.cold else plan.sigma
            step(challenger, grid, row, slot, plan.rate * left, width, plan.cap, 1.0, squared)
            sigma *= cooling
