"""The kernels of the SOM's default rule beside their twin. One different decision shows in the result."""

import numpy as np
import pytest

from somstream import SOM
from somstream.kernels.jit import run
from somstream.kernels.som.auto import Step, take_samples
from somstream.kernels.som.cells import STANDING, USUAL, UTILITY
from somstream.kernels.vectors.tiles import from_tiles, to_tiles
from somstream.models.features.layout import Layout
from somstream.models.map_rules import lattice_of
from somstream.models.reservoir import Reservoir
from somstream.models.scaling import Frame, robust_spread
from somstream.models.som.batch_map import BatchMap
from tests import naive
from tests.kernels import naive_som

SCALE, ORIGIN, RADIUS = np.array([1, 50, 0.01]), np.array([0, 1e6, -3]), 2.0
CLOSE = {"rtol": 1e-3, "atol": 1e-3}
LATTICES = [
    {"shape": (4, 5), "lattice": "rect", "wrap": False},
    {"shape": (10, 7), "lattice": "hex", "wrap": True},
    {"shape": (3, 3, 4), "lattice": "rect", "wrap": False},
    {"shape": (23,), "lattice": "rect", "wrap": True},
]
STEPS = {
    "ordering": Step(1.5, np.inf, 1.0, 1e9, np.inf, 1.0),
    "fitting": Step(0.48, 1.2, 1.6, 1.0, 0.0, np.inf),
    "live": Step(0.48, 0.8, 1.0, 1.5, 2.0, 900.0),
}


def stream(rng, count):
    """Scaled samples, with a new state, a rare one, glitches and gaps."""
    x = rng.normal(size=(count, 3)) * [1, 1, 0.1]
    x[::5] += [5, 0, 0]
    x[7::60] = [0, 0, 7] + 0.1 * rng.normal(size=x[7::60].shape)
    x[11::50] *= 10 ** rng.uniform(2, 4, (len(x[11::50]), 1))
    x[rng.random(count) < 0.1, 1] = np.nan
    return x


def maps(lattice, rng, has_past):
    """The kernels' map, its frame and its twin. Units lie in no order."""
    options = SOM(dim=3, **lattice).options
    frame, units, gaps = Frame(options, Layout(3)), options.unit_count, naive.lattice_gaps(**lattice)
    frame.restore(
        {"scale": SCALE, "origin": ORIGIN, "active": np.ones(3, np.uint8), "zoom": 1, "radius": RADIUS}
    )
    weights = (rng.normal(size=(units, 3)) * [1, 1, 0.1]).astype(np.float32).astype(float)
    standing, utility = rng.uniform(1, 9, units) * has_past, rng.uniform(0, 1, units)
    som = BatchMap(to_tiles(weights), *lattice_of(options), 64)
    som.arrays.cells[[STANDING, UTILITY], :units] = standing, utility
    touching = 1 if lattice["lattice"] == "hex" else len(lattice["shape"])
    adjacent = (gaps > 0) & (gaps**2 < touching + 0.01)
    return som, frame, naive_som.Map(weights, gaps, adjacent, standing, utility, 4 * RADIUS, 64)


def assert_same_after(step, som, frame, twin):
    foreseen = som.arrays_after(frame, step).tiles
    som.learn_batch(frame, step)
    weights, standing, utility = twin.learn_batch(*step)
    assert np.array_equal(foreseen, som.arrays.tiles)
    np.testing.assert_allclose(from_tiles(som.arrays.tiles, len(weights)), weights, **CLOSE)
    np.testing.assert_allclose(
        som.arrays.cells[[STANDING, UTILITY], : len(weights)], [standing, utility], **CLOSE
    )
    assert not som.arrays.sums.any() and not som.batch_rows


@pytest.mark.parametrize("lattice", LATTICES, ids=str)
@pytest.mark.parametrize("kind", STEPS)
def test_a_batch_of_remembered_rows_agrees_with_the_twin(lattice, kind):
    rng = np.random.default_rng(1)
    (som, frame, twin), x = maps(lattice, rng, kind == "live"), stream(rng, 257)
    spacing = 1e300 if kind == "ordering" else 20.0
    for first, count in ((0, 100), (100, 157)):
        som.take(x * SCALE + ORIGIN, frame, first, count, spacing)
    for turn in range(len(x)):
        twin.take(x[turn * 98 % len(x)], spacing)
    assert_same_after(STEPS[kind], som, frame, twin)
    assert kind == "ordering" or min(twin.events[event] for event in ("jump", "step", "exchange")) > 0


@pytest.mark.parametrize(
    ("offset", "usual", "ends_at"), [(0, 0.2, "surprises"), (0, 9, "rows"), (900, 0, "pool")]
)
def test_a_batch_from_the_stream_agrees_with_the_twin(offset, usual, ends_at):
    rng, seed, seen = np.random.default_rng(2), 7, 1000
    (som, frame, twin), x = maps(LATTICES[0], rng, True), stream(rng, 700)
    x = np.clip(x, -12, 12) if ends_at == "rows" else x + offset * rng.uniform(1, 2, x.shape)
    reservoir, distances = Reservoir(1000, 3, 1e6), np.empty(len(x))
    fixed = som.arrays, frame.table, som.row, reservoir.rows, frame.glitch_limit, seed, float(usual), seen
    taken, is_full = run(take_samples, *fixed, x * SCALE + ORIGIN, distances)

    learned = [row for at, row in enumerate(x[:taken]) if naive.uniform(seed, seen + at, 0) >= 0.1]
    for row in learned:
        twin.take(row, 6 * usual + 1e-300)
    counts = {"surprises": sum(d**2 > 64 * usual for d in twin.distances), "rows": len(learned)}
    counts["pool"] = len(twin.pool)
    assert is_full and counts[ends_at] == {"surprises": 5, "rows": 512, "pool": 64}[ends_at]
    np.testing.assert_allclose(distances[:taken], naive.distances(twin.weights, 1, x[:taken]).min(1), **CLOSE)
    np.testing.assert_allclose((reservoir.values - ORIGIN) / SCALE, learned, **CLOSE)
    assert_same_after(STEPS["live"], som, frame, twin)
    assert twin.events["jump"]


@pytest.mark.parametrize(("shape", "dim"), [((3, 3), 1), ((5, 13), 3), ((16, 16), 17), ((20, 20), 70)])
def test_rough_distances_give_the_cells_that_exact_ones_do(shape, dim):
    rng, options = np.random.default_rng(dim), SOM(dim=dim + 1, shape=shape).options
    x = rng.normal(5, 1, (1000, dim + 1))
    x[:, 0] = 3  # It has never varied, so it does not count.
    frame = Frame(options, Layout(dim + 1))
    frame.refit(robust_spread(x))
    weights = frame.to_frame(x[: options.unit_count] + rng.normal(0, 0.3, x[: options.unit_count].shape))
    weights[::4, 1:] *= 10 ** rng.uniform(
        0, 3, (len(weights[::4]), 1)
    )  # in and around the ball, and far away
    x[::9, 1:] = frame.from_frame(weights[rng.integers(len(weights), size=len(x[::9]))])[:, 1:]
    x[::31, -1] = np.nan if dim > 1 else 5
    x[:, 0] = rng.normal(size=len(x))
    som = BatchMap(to_tiles(weights), *lattice_of(options), 64)
    som.arrays.totals[USUAL] = dim
    som.take(x, frame, 0, len(x), 1e300)

    table = naive.distances(weights[:, 1:], 1, frame.to_frame(x)[:, 1:])
    winners, (nearest, second) = table.argmin(1), np.sort(table.clip(0, frame.glitch_limit))[:, :2].T
    masses, _, _, utility = som.arrays.cells[:, : len(weights)]
    assert np.abs(masses - np.bincount(winners, minlength=len(weights))).sum() <= 0.01 * len(x)
    expected = np.bincount(winners, second - nearest, len(weights))
    np.testing.assert_allclose(utility, expected, rtol=0.01, atol=0.003 * frame.radius)


def spread_of(column):
    """The median, the deviation, the low and the high."""
    values = np.sort(column[~np.isnan(column)])
    if not len(values):
        return [np.nan] * 4

    def inner(values, share):
        cut = 1 + int(share * len(values)) if len(values) > 3 else 0
        return values[cut], values[-1 - cut]

    center, (low, high) = values[len(values) // 2], inner(values, 0.1)
    if (width := high - low) and np.mean(values == center) > 0.5:
        width = max(width, np.median(np.abs(values[values != center] - center)))
    if width:
        values = values[(values >= low - 20 * width) & (values <= high + 20 * width)]
    low, high = inner(values, 0.005)
    return center, np.clip(values, low, high).std(), low, high


@pytest.mark.parametrize("count", [1, 3, 4, 37, 1000])
def test_the_spread_agrees_with_its_twin(count):
    rng = np.random.default_rng(count)
    x = rng.normal([0, 1e6, 0, 0, 0, 0], size=(count, 6))
    x[rng.random(count) < 0.05, 0] = 1e9
    x[:, 2] = rng.lognormal(0, 3, count) * rng.choice([-1, 0, 1], count, p=[0.11, 0.78, 0.11])
    x[rng.random(count) < 0.5, 3] = x[:, 4] = np.nan
    found, expected = np.array(robust_spread(x)[:4]).T, np.array([spread_of(column) for column in x.T])
    varies = expected[:, 2] != expected[:, 3]  # The others are scaled by their rare steps.
    np.testing.assert_allclose(found[varies], expected[varies], rtol=1e-6)
    np.testing.assert_array_equal(found[:, 0], expected[:, 0])
