"""A simulated pump, for the tests of the monitor."""

import numpy as np
import pandas as pd

SENSORS = ["flow", "pressure", "heat", "shake", "volts"]
NOISE = np.array([4, 3000, 0.5, 0.02, 2])


def pump(count, seed=0):
    """It runs at half or at full load, for 20 to 120 rows at a time. Shake and volts follow no load."""
    random = np.random.default_rng(seed)
    stays = random.integers(20, 120, count // 20 + 1)
    load = np.repeat(np.resize([0.5, 1.0], len(stays)), stays)[:count, None]
    return load * [300, 2e5, 30, 0, 0] + [0, 101325, 25, 0.2, 230] + random.normal(size=(count, 5)) * NOISE


def with_step(x, sensor, size, start, stop=None):
    """A copy with a sensor off by `size` times its noise."""
    x, column = x.copy(), SENSORS.index(sensor)
    x[start:stop, column] += size * NOISE[column]
    return x


def table_of(x):
    """With a row a second, from midnight on 2026-03-04."""
    table = pd.DataFrame(x, columns=SENSORS).round(4)
    table.insert(0, "time", pd.date_range("2026-03-04", periods=len(x), freq="s"))
    return table


def troubled(count=9000, seed=1):
    """A step, a silence, a spike, a second fault during a first, and a change that lasts."""
    x = with_step(pump(count, seed), "heat", 10, 3000, 3150)
    x[3600:3750, 0] = np.nan
    x = with_step(x, "shake", 60, 4200, 4202)
    x = with_step(with_step(x, "volts", -8, 4600, 4950), "shake", 12, 4780, 4880)
    return with_step(x, "pressure", 9, 6000)


def brief(incidents):
    return [(each.features[0], each.sign, each.outcome) for each in incidents]
