"""The default LVQ kernel beside its twin. Both run freely, so one different decision shows at the end."""

import numpy as np
import pytest

from somstream import LVQ
from somstream.kernels.jit import run
from somstream.kernels.lvq.spread import sum_offsets
from somstream.models.features.layout import Layout
from somstream.models.lvq.auto import AutoLvqLearner
from somstream.protocol.samples import Samples
from tests.kernels import naive_lvq

SEED, COUNT, MEMORY = 7, 1150, 240
BRANCHES = {
    *("new class", "add for an error", "add for a near miss", "add for a replayed error"),
    *("far sample", "add for a second outlier", "step", "step with a missing value", "no step in a run"),
    *("out of credit", "alarm", "row protected", "withheld", "tuned on a withheld row"),
}


def stream(rng, dim, classes):
    """Scaled samples and their classes, with something for every branch of the rule."""
    y = np.r_[0, 0, 1, 2, rng.integers(3, size=COUNT - 4)]
    y[200 : 197 + classes] = range(3, classes)  # classes that come late, and only once
    y[300:350], y[350:380] = 1, 2  # long runs of one class
    x = rng.normal(size=(COUNT, dim))
    x[:, :2] += np.r_[[[0, 0], [5, 0], [0, 5]], rng.uniform(5, 15, (classes - 3, 2))][y]
    x[[100, 150], 0] += 500, -500  # two glitches
    x[[450, 460], 1] += 90  # a far state that comes back
    y[700:] = np.array([1, 0, 2])[y[700:]]  # two classes swap labels
    x[rng.random(COUNT) < 0.1, 2] = np.nan
    x[::50, 2:] = np.nan  # with many features, a row that lacks most is measured in another way
    return x, y


@pytest.mark.parametrize(
    ("dim", "units", "classes", "branches"),
    [(3, 8, 4, {"evict", "last of its class kept"}), (18, 100, 60, {"early alarm", "handed to the vote"})],
    ids=["a full codebook", "two tiles of prototypes"],
)
def test_a_round_agrees_with_the_twin(dim, units, classes, branches):
    rng = np.random.default_rng(0)
    (x, y), scale, origin = (
        stream(rng, dim, classes),
        10 ** rng.uniform(-2, 2, dim),
        1e4 * rng.normal(size=dim),
    )

    learner = AutoLvqLearner(LVQ(dim=dim, units=units, memory=MEMORY, seed=SEED).options, Layout(dim))
    state = learner.state() | {"counts": [0, 0, 0, COUNT + 1]}  # the round outlasts the stream
    state["frame"] |= {"scale": scale, "origin": origin, "radius": 4.0}
    state["scores"]["frame"] = np.array([origin, naive_lvq.CURVE_GAIN / scale])
    learner.restore(state, 0)
    learner.know_classes(range(classes))
    distances = np.empty(COUNT)
    learner.learn(Samples(x * scale + origin), y.astype(np.int32), 0, distances)
    state = learner.state()

    horizon = round(MEMORY / np.log(2))
    twin = naive_lvq.Lvq(dim, units, classes, slots=horizon, horizon=horizon, glitch_limit=8 * 4.0, seed=SEED)
    expected = [twin.learn(sample, label) for sample, label in zip(x, y.tolist(), strict=True)]

    close, prototypes = {"rtol": 3e-4, "atol": 3e-4}, twin.prototypes
    np.testing.assert_allclose(distances, expected, **close)
    assert state["labels"].tolist() == [p.label for p in prototypes]
    np.testing.assert_allclose((state["weights"] - origin) / scale, [p.weights for p in prototypes], **close)
    np.testing.assert_allclose(state["credit"], [p.credit for p in prototypes], **close)
    np.testing.assert_allclose(state["doubt"], [p.error_run for p in prototypes], **close)
    np.testing.assert_allclose(state["matrix"][:, :dim].T, twin.projection, **close)
    np.testing.assert_allclose(state["omega"][:, :dim].T, twin.omega, **close)
    np.testing.assert_allclose(state["rates"], [twin.error_rate, twin.alarm_rate, twin.change])
    np.testing.assert_allclose([*state["lead"], *state["accuracy"]], [twin.lead, twin.accuracy])
    assert state["memory"]["times"].tolist() == [row.time for row in twin.reservoir.rows]
    scores = twin.scores
    np.testing.assert_allclose(state["scores"]["mean"], [scores.mean[name] for name in scores.names], **close)
    np.testing.assert_allclose(state["scores"]["levels"], [*scores.exponents, scores.noise], atol=2e-3)
    assert state["scores"]["withheld"]["times"].tolist() == [row.time for row in scores.withheld]
    assert set(twin.events) >= BRANCHES | branches
    assert twin.change > 0 and np.abs(twin.projection - np.eye(dim)).max() > 0.02


def test_the_sums_of_offsets_are_their_twins():
    rows = np.random.default_rng(0).standard_t(2, (300, 21))
    rows[::7, 3], rows[:, 5] = np.nan, np.nan
    center, limit, sums = rows[1] / 9, np.linspace(1, 9, 21), np.zeros((4, 21))
    run(sum_offsets, rows, center, limit, sums)
    offsets = np.ma.masked_where(~(np.abs(rows - center) <= limit), rows - center)
    sizes = np.abs(offsets - offsets.mean(0))
    expected = [offsets.count(0), *(each.filled(0).sum(0) for each in (offsets, sizes, sizes**2))]
    np.testing.assert_allclose(sums, expected, atol=1e-9)
