"""The history that the live page draws."""

import numpy as np

from somstream.daemon.monitoring.trend import Trend


def followed(seconds, step, novel_at):
    trend = Trend()
    for now in np.arange(0, seconds, step):
        trend.add(now, {"novel_ratio": float(novel_at(now))})
    return trend.to_json()


def test_hours_of_frequent_points_keep_when_a_fault_began():
    points = followed(4 * 3600, 0.5, lambda now: now >= 1000)
    assert len(points["time"]) <= 301 and points["time"][-1] == 4 * 3600 - 0.5
    assert points["novel_ratio"][0] == 0
    assert abs(points["time"][points["novel_ratio"].argmax()] - 1000) < 100


def test_a_brief_fault_is_kept_for_a_day_and_no_longer():
    def is_faulty(now):
        return 5000 <= now < 5060

    assert followed(80_000, 20, is_faulty)["novel_ratio"].max() == 1
    assert followed(100_000, 20, is_faulty)["novel_ratio"].max() == 0
