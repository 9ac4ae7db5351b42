"""The monitor's kernels against their slow twins."""

import numpy as np
import pytest

from somstream.kernels.jit import run
from somstream.kernels.monitor import averages, habits, residuals, rounding
from somstream.models.monitor.fitting import _neighborhoods, fit_normal
from somstream.models.monitor.normal import empty_map, padded
from somstream.models.monitor.watcher import NO_TIMES, Watcher
from tests.kernels import naive_monitor as naive

widths = pytest.mark.parametrize("width", [1, 5, 8, 19, 43])


def readings(count, width, gaps=0.1):
    """Two states, a shared cause, and noise."""
    random = np.random.default_rng(width)
    state = (np.arange(count) // 70 % 2)[:, None] * random.normal(size=width)
    x = state + 0.3 * random.normal(size=(count, 1)) + 0.2 * random.normal(size=(count, width))
    x[:, 1:][random.random((count, width - 1)) < gaps] = np.nan
    return x


@widths
def test_the_small_map_and_what_it_leaves_unexplained(width):
    x, random = readings(300, width).astype(np.float32), np.random.default_rng(0)
    x[7, 0] = 9  # which is far enough for its term to be capped
    small = empty_map(random.uniform(0.1, 1, width).astype(np.float32))
    cells = np.empty((2, *small.by_unit.shape), np.float32)
    run(residuals.fit_small_map, small, padded(x), _neighborhoods()[:3], cells)
    units = small.by_unit[:, :width]
    expected = naive.batch_som(x.astype(float), small.influence, _neighborhoods()[:3].astype(float))
    # A tie between two units may go the other way in float32, which moves them a little.
    assert np.median(np.abs(units - expected)) < 2e-3 and np.abs(units - expected).max() < 0.1

    links = small.links[:, :width] = np.where(np.eye(width), 1, random.uniform(-0.05, 0.05, (width, width)))
    rows = residuals.Explained(padded(x), padded(x), padded(x))
    run(residuals.explain_rows, small, rows)
    twin = np.swapaxes([naive.explain(units.astype(float), small.influence, links, row) for row in x], 0, 1)
    agrees = np.isclose(np.array(rows[1:])[..., :width], twin, atol=1e-5, equal_nan=True).all((0, 2))
    assert agrees.mean() > 0.99


@widths
def test_averages_and_wander_on_rows_of_the_past(width):
    values = readings(400, width)
    levels, relations = values - 0.5, np.nan_to_num(values[::-1] * 3)
    rows = residuals.Explained(*(padded(each.astype(np.float32)) for each in (values, levels, relations)))
    room, numbers = rows.values.shape[1], np.r_[:150, 900:1150]
    limits = np.random.default_rng(0).uniform(0.1, 1, (averages.AVERAGES, room)).astype(np.float32)
    running = np.zeros((averages.RUNNING_ROWS, room), np.float32)
    sampled = np.empty((130, averages.AVERAGES, room), np.float32)
    peaks = np.zeros_like(sampled[:4])
    run(averages.measure_averages, running, limits, rows, numbers, 3, sampled, peaks)
    expected = naive.averages(values, levels, relations, limits[:, :width], restarts=[150])
    np.testing.assert_allclose(sampled[..., :width], expected[12::3], atol=1e-5)
    np.testing.assert_allclose(peaks[..., :width], np.abs(np.split(expected, 4)).max(1), atol=1e-5)

    sums = np.empty((4, room), np.float32)
    run(averages.measure_wander, rows.levels, rows.relations, np.full(room, 2, np.float32), sums)
    for column in range(width):
        own = relations[~np.isnan(levels[:, column]), column].clip(-2, 2)
        expected = len(own), np.sum(own**2), len(own) - 1, np.sum(np.diff(own) ** 2)
        np.testing.assert_allclose(sums[:, column], expected, rtol=1e-4)


@widths
def test_habits_and_extremes(width):
    x = np.round(readings(800, width, gaps=0.3), 1)
    x[-1] = 5
    found, no_bounds = np.zeros((width, habits.HABITS)), np.array([[-1e100] * width, [1e100] * width])
    run(habits.survey, x, np.arange(len(x)), no_bounds, found)
    np.testing.assert_allclose(found[:, : habits.RUN_VALUES], list(map(naive.habits, x.T)), atol=1e-9)
    extremes, stretches = np.empty((2, 8, width)), x.reshape(8, -1, width)
    run(habits.find_extremes, x, extremes)
    assert np.array_equal(extremes, [np.nanmin(stretches, 1), np.nanmax(stretches, 1)])


@pytest.mark.parametrize(
    ("earlier", "reading", "grid"),
    [
        (21.437, 21.3, 0.1),
        (21.437, float(np.float32(21.3)), 0.1),
        (21.437, 21.4371, 0),
        (np.nan, 22, 1),
        (np.nan, 3000, 1),
        (21.5, 21.75, 0.25),
        (21.13, 21.38, 0.01),
        (0.3, 0, 0.1),
        (0.31234, 0, 0),
        (np.nan, 0, 0),
        (1, np.nan, 0),
    ],
)
def test_the_grid_to_which_a_reading_was_rounded(earlier, reading, grid):
    found = np.empty((1, 1))
    rows = np.array([[earlier], [reading]], float)
    run(rounding.find_grids, rows, np.array([1]), np.array([0.01]), np.array([4.0]), found)
    assert found[0, 0] == pytest.approx(grid)


@widths
def test_scores_and_incidents(width):
    x, parts = readings(5500, width), tuple((column, None) for column in range(width))
    normal = fit_normal(x[:4000], np.arange(4000), parts, [], 2**62)
    normal.habits[6] = 0  # No rounding is allowed for.
    x = x[4000:]
    x[100:250, 0] += 9
    x[500:502, 0] -= 60
    x[800:900, 0] = x[800, 0]
    x[1100:1300, 1:2] = np.nan
    watcher = Watcher(parts, None)
    watcher.judge_by(normal, 1.5, ())
    scores, reports = watcher.watch_all(x, NO_TIMES, 0)
    expected = naive.scores(normal, x)
    assert np.isclose(scores, expected, rtol=2e-3).mean() > 0.95
    ended = [each.incident for each in reports if each.incident.outcome != "open"]
    twin = naive.lone_incidents(scores)
    assert len(twin) == 3 + (width > 1)
    assert [(each.end, pytest.approx(each.peak)) for each in ended] == [each[1:] for each in twin]
    for incident, (start, _, _), stopped in zip(ended, twin, (None, None, 800, 1100), strict=False):
        assert incident.start in (start, stopped)
