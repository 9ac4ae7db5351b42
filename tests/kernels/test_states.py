"""The kernels of the operating states against their slow twins."""

import numpy as np
import pytest

from somstream.kernels.jit import run
from somstream.kernels.monitor import clumps, slices, states
from somstream.models.monitor.states.fitting import find_strange
from somstream.models.monitor.states.groups import find_clumps, on_all_axes, whitening
from somstream.models.monitor.states.table import new_contest, rule_for
from somstream.models.monitor.states.view import running_moments
from tests.kernels import naive_states as naive


@pytest.mark.parametrize(("width", "patience"), [(1, 5.0), (5, 0.0), (8, 11.0), (19, 7.0)])
def test_the_switches_are_those_of_pages_test(width, patience):
    random, used = np.random.default_rng(width), min(width, states.AXES)
    centers, axes = 2 * random.normal(size=(3, width)), random.normal(size=(width, used)) / width**0.5
    mixing = random.normal(size=(3, used, used))
    covariances = mixing @ mixing.swapaxes(1, 2) / used + 0.3 * np.eye(used)
    values = centers[np.arange(400) // 40 % 3] + random.normal(size=(400, width))
    values[random.random(values.shape) < 0.1] = values[0] = values[130:134] = np.nan
    values[77, 0] = 1e9
    frame, times = np.repeat([[100.0], [0.5], [-9], [9]], width, 1), 1e9 + np.arange(400.0)
    rule = rule_for(frame, on_all_axes(axes, 1), centers, on_all_axes(whitening(covariances), 2))
    found, contest, count = np.empty((400, states.SWITCH_FIELDS)), new_contest(3), 0
    for first in range(0, 400, 25):
        rows, own_times = 100 + 2 * values[first : first + 25], times[first:]
        count += run(states.follow_states, rule, contest, patience, rows, own_times, first, found[count:])
    expected = naive.switches(values.clip(-9, 9), centers, axes, covariances, patience)
    assert len(expected) > 3
    assert list(map(tuple, found[:count, [states.START, states.STATE]].tolist())) == expected
    starts = found[:count, states.START]
    assert np.array_equal(
        found[:count, [states.START_TIME, states.TIME_BEFORE]].T, [1e9 + starts, 1e9 + starts - 1]
    )
    is_filled = ~np.isnan(values).all(1)
    assert found[:count, states.FILLED].tolist() == [is_filled[: int(start)].sum() for start in starts]


def test_the_walk_is_that_of_prim():
    points = np.random.default_rng(0).normal(size=(40, 3))
    apart = np.linalg.norm(points[:, None] - points, axis=2).astype(np.float32)
    order, steps = np.arange(40), np.full(40, np.inf, np.float32)
    run(clumps.walk_nearest, apart, order, steps)
    assert (order.tolist(), steps.tolist()) == naive.walk(apart)


def test_clumps_are_parted_by_gaps_whatever_their_size():
    def members(points):
        found = find_clumps(np.square(points[:, None] - points), 0.01, 1.3, 5)
        return sorted(sorted(clump.tolist()) for clump in found)

    tight, loose = np.linspace(0, 1, 30), np.linspace(20, 40, 30)
    assert members(np.concatenate([tight, tight + 2, loose])) == np.arange(90).reshape(3, 30).tolist()
    assert members(np.linspace(0, 40, 90)) == members(np.append(tight, [9, 9.1])) == []


@pytest.mark.parametrize("count", [16, 17, 47, 64])
def test_the_least_values_are_those_of_a_sort(count):
    apart = np.random.default_rng(count).random((count, count), np.float32)
    run(clumps.find_least, apart, least := np.full((6, count), np.inf, np.float32))
    assert np.array_equal(least, np.sort(apart, 0)[:6])


@pytest.mark.parametrize("seed", range(5))
def test_joining_runs_finds_the_clumps_that_cutting_does(seed):
    random, places = np.random.default_rng(seed), np.arange(121)
    lengths, allowances = random.standard_exponential(120, np.float32), random.uniform(1, 3, 120)
    sums, runs = np.append(0, allowances.cumsum()), np.array([places - 1, places + 1, 0 * places])
    run(clumps.join_runs, 1 + lengths[1:].argsort(), lengths, sums, 5, runs, ends := np.zeros(120, np.int64))
    expected = naive.clumps(lengths, allowances, 5, 0, 120)
    assert len(expected) > 1 and [(start, ends[start]) for start in ends.nonzero()[0]] == expected


def test_the_sums_over_slices():
    values = np.random.default_rng(0).normal(1, 2, (9, 16, 32)).astype(np.float32)
    run(slices.survey_slices, values, means := np.empty((9, 32)), squares := np.zeros((2, 32)))
    assert means == pytest.approx(values.mean(1), abs=1e-5)
    assert squares[0] == pytest.approx(16 * values.var(1).sum(0), rel=1e-5)
    assert squares[1] == pytest.approx(np.square(np.diff(values, axis=1)).sum((0, 1)), rel=1e-5)
    places = values[:, :, : states.AXES].copy()
    own = [np.vstack([rows.T @ rows / 16, rows.mean(0)]) for rows in places.astype(np.float64)]
    assert running_moments(places) == pytest.approx(np.cumsum([0 * own[0], *own], 0))


def test_only_a_lone_value_that_is_far_from_both_neighbors_is_a_glitch():
    values = np.random.default_rng(0).uniform(-0.1, 0.1, (40, 32)).astype(np.float32)
    values[:, 1], values[10:12, 2], values[20:, 3] = np.arange(40) == 5, 3, 3
    values[7:10, 4], values[[0, -1], 5] = [np.nan, 3, 0], 3
    expected = values.copy()
    values[[1, 38], [0, 31]], expected[[1, 38], [0, 31]] = [2, -2], values[[0, 37], [0, 31]]
    run(slices.drop_glitches, values)
    assert np.array_equal(values, expected, equal_nan=True)


def test_a_slice_is_strange_if_it_lies_outside_every_state():
    random = np.random.default_rng(0)
    centers, spreads = random.normal(size=(3, 6)), random.uniform(0.2, 0.3, (3, 6))
    values = centers[np.arange(300) % 3, None] + random.normal(0, 0.9, (300, 4, 6))
    values[random.random(values.shape) < 0.1] = values[:50, :, 0] = values[7] = centers[1, 2] = np.nan
    expected = [naive.is_strange(rows, centers, spreads) for rows in values]
    assert 50 < sum(expected) < 250 and find_strange(values, centers, spreads).tolist() == expected
