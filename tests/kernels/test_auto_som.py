"""The SOM's default kernel beside its twin. Both run freely, so one different decision shows at the end."""

import numpy as np
import pytest

from somstream import SOM
from somstream.models.features.layout import Layout
from somstream.models.som.auto import AutoSomLearner
from somstream.protocol.samples import Samples
from tests import naive
from tests.kernels import naive_som

SCALE, ORIGIN, RADIUS = np.array([1, 50, 0.01]), np.array([0, 1e6, -3]), 2.0
SEED, SEEN, LENGTH = 7, 20, 1200
BRANCHES = {"jump to a large error", "jump to outliers", "jump to a run of far rows", "held out", "anchor"}
SMALL = {"shape": (4, 5), "lattice": "rect", "wrap": False}
LARGE = {"shape": (10, 7), "lattice": "hex", "wrap": True}


def stream(rng):
    """Scaled samples, with something for every branch of the rule."""
    x = rng.normal(size=(LENGTH - 1, 3)) * [1, 1, 0.1]
    x[100:300:40] = [0, 0, 7] + 0.1 * rng.normal(size=(5, 3))  # a rare state that comes back
    x[5::12] *= 10 ** rng.uniform(1, 3, (len(x[5::12]), 1))  # more glitches than a map remembers
    x[400:420] = 300 * rng.normal(size=(20, 3))  # far samples in a row, none beside another
    x[600:] += [4, 0, 0] * (rng.random((len(x) - 600, 1)) < 0.8)  # a new regime
    x[[500, 502, 1190]] = [[0, 0, -3], [0.1, 0, -3], [0, 0.1, -3]]  # a state too rare to be worth a unit
    x[rng.random(len(x)) < 0.1, 1] = np.nan
    return x


@pytest.mark.parametrize(
    ("lattice", "memory", "rows", "real", "annealing", "branches"),
    [
        (SMALL, 200, 100, 0, (0, 2399, 2399), {"jump not worth it", "outlier again"}),
        (LARGE, 5000, 2048, 2048, (3000, 4300, 4999), set()),
    ],
    ids=["a whole annealing from stand-ins", "part of one from a full reservoir"],
)
def test_a_round_agrees_with_the_twin(lattice, memory, rows, real, annealing, branches):
    rng, gaps = np.random.default_rng(0), naive.lattice_gaps(**lattice)
    x, remembered = stream(rng), rng.normal(size=(rows, 3)) * [1, 1, 0.1]
    starts = (rng.normal(size=(2, len(gaps), 3)) * [1, 1, 0.1]).astype(np.float32)

    learner = AutoSomLearner(SOM(dim=3, memory=memory, seed=SEED, **lattice).options, Layout(3))
    state = learner.state() | {"sheets": list(starts), "round": [0, LENGTH], "annealing": annealing}
    state["frame"] |= {"scale": SCALE, "origin": ORIGIN, "active": np.ones(3, np.uint8), "radius": RADIUS}
    state["pool"] = {"values": remembered * SCALE + ORIGIN, "labels": np.full(rows, -1, np.int32)}
    state["pool"] |= {"filled": real, "offered": 3 * rows}
    learner.restore(state, 0)
    distances = np.empty(len(x))
    learner.learn(Samples(x * SCALE + ORIGIN), np.full(len(x), -1, np.int32), SEEN, distances)
    state = learner.state()

    live = naive_som.Map(starts[0].astype(float), gaps, 3.1, 4 * RADIUS)
    annealed = naive_som.Map(starts[1].astype(float), gaps, 4.0, 4 * RADIUS)
    horizon = round(memory / np.log(2))
    reservoir = naive_som.Reservoir(list(remembered), real, 3 * rows, min(horizon, 2048), horizon)
    plan = dict(zip(("first", "stop", "steps"), annealing, strict=True), length=LENGTH)
    plan |= {"sigma_start": 0.22 * max(lattice["shape"]), "sigma": 0.48, "seed": SEED, "seen": SEEN}
    expected = naive_som.learn_round(live, annealed, reservoir, x, **plan)

    close = {"rtol": 3e-4, "atol": 3e-4}
    np.testing.assert_allclose(distances, expected, **close)
    np.testing.assert_allclose((state["pool"]["values"] - ORIGIN) / SCALE, reservoir.rows, **close)
    for twin, weights, saved in zip((live, annealed), state["sheets"], state["maps"], strict=True):
        np.testing.assert_allclose(weights, twin.weights, **close)
        np.testing.assert_allclose(saved["heat"], twin.min_rate, **close)
        # The kernel's sums do not fade. It gives each new step more weight instead.
        weight = saved["totals"][0]
        np.testing.assert_allclose(saved["error"] / weight, twin.error, **close)
        np.testing.assert_allclose(saved["use"] / weight, twin.utility, **close)
        np.testing.assert_allclose(saved["totals"][1:3] / weight, [twin.total_error, twin.steps], **close)
        assert set(saved["stray_ids"]) - {-1} == set(twin.outliers)
    assert set(live.events + annealed.events) >= BRANCHES | branches
    assert live.events["outlier"] > 64
