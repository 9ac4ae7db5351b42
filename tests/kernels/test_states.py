"""The kernels of the operating states against their slow twins."""

import numpy as np
import pytest

from somstream.kernels.jit import run
from somstream.kernels.monitor import states
from somstream.models.monitor.states.groups import find_clumps, on_all_axes, whitening
from somstream.models.monitor.states.table import new_contest, rule_for
from tests.kernels import naive_states as naive


@pytest.mark.parametrize(("width", "patience"), [(1, 5.0), (5, 0.0), (8, 11.0), (19, 7.0)])
def test_the_switches_are_those_of_pages_test(width, patience):
    random, used = np.random.default_rng(width), min(width, states.AXES)
    centers, axes = 2 * random.normal(size=(3, width)), random.normal(size=(width, used)) / width**0.5
    mixing = random.normal(size=(3, used, used))
    covariances = mixing @ mixing.swapaxes(1, 2) / used + 0.3 * np.eye(used)
    values = centers[np.arange(400) // 40 % 3] + random.normal(size=(400, width))
    values[random.random(values.shape) < 0.1] = values[0] = np.nan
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


def test_the_walk_is_that_of_prim():
    points = np.random.default_rng(0).normal(size=(40, 3))
    apart = np.linalg.norm(points[:, None] - points, axis=2).astype(np.float32)
    order, steps = np.arange(40), np.full(40, np.inf, np.float32)
    run(states.walk_nearest, apart, order, steps)
    assert (order.tolist(), steps.tolist()) == naive.walk(apart)


def test_clumps_are_parted_by_gaps_whatever_their_size():
    def clumps(points):
        found = find_clumps(np.square(points[:, None] - points), 0.01, 1.3, 5)
        return sorted(sorted(clump.tolist()) for clump in found)

    tight, loose = np.linspace(0, 1, 30), np.linspace(20, 40, 30)
    assert clumps(np.concatenate([tight, tight + 2, loose])) == np.arange(90).reshape(3, 30).tolist()
    assert clumps(np.linspace(0, 40, 90)) == clumps(np.append(tight, [9, 9.1])) == []
