"""What the `auto` rule promises on streams. benchmarks/som_quality.py measures the same at full size."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.cluster import KMeans

from somstream import SOM
from somstream.models import from_bytes
from somstream.protocol.batch import Batch
from tests import naive


def source(seed, intrinsic=3, center=0.0):
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.normal(size=(6, 6)))[0][:intrinsic] * (6 / intrinsic) ** 0.5
    return lambda count: (
        center + rng.normal(size=(count, intrinsic)) @ mixing + rng.normal(0, 0.02, (count, 6))
    )


def error(weights, x):
    return naive.distances(weights, 1, x[:: len(x) // 1000 or 1]).min(1).mean()


def best_error(x, units=64):
    return error(KMeans(units, n_init=1, random_state=0).fit(x).cluster_centers_, x)


def learned(x, shape=(8, 8), **options):
    som = SOM(shape=shape, **options)
    som.learn(x)
    som.publish()
    return som


def test_a_wandering_stream_is_learned_in_one_pass():
    x = np.cumsum(source(0)(20_000), axis=0) / 50 + source(1)(20_000) / 5
    x /= x.std(0)
    assert error(learned(x, (16, 16)).codebook().weights, x) < 1.15 * best_error(x, 256)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": 64},
        {"shape": 64, "wrap": True},
        {"wrap": True},
        {"lattice": "hex"},
        {"lattice": "hex", "wrap": True},
        {"shape": (4, 4, 4)},
        {"neighborhood": "bubble"},
        {"scale": "none"},
        {"scale": [1e-25] * 6},
    ],
    ids=str,
)
def test_every_lattice_quantizes_well_with_no_idle_unit(options):
    x = source(0)(10_000)
    som = learned(x, **options)
    assert error(som.codebook().weights, x) < 1.15 * best_error(x)
    assert som.quality(x).hits.min() > 0


def test_the_map_is_ordered():
    x = source(0, intrinsic=2)(10_000)
    assert learned(x).quality(x).topographic_error < 0.15


def test_the_present_is_ordered_too():
    x = np.cumsum(source(0)(20_000), axis=0) / 50 + source(1, intrinsic=2)(20_000) / 5
    assert learned(x, (16, 16)).quality(x[-512:]).topographic_error < 0.4


@pytest.mark.parametrize("units", [2, 3, 5, 9])
def test_a_small_map_finds_the_main_states(units):
    wind = np.random.default_rng(0).weibull(2, (20_000, 1)) * 7
    power = np.clip((wind - 3) / 9, 0, 1) ** 3 * 3600
    assert error(learned(power, units).codebook().weights, power) < 1.1 * best_error(power, units)


@pytest.mark.parametrize("count", [800, 20_000])
def test_a_stream_that_is_mostly_zero_leaves_few_units_idle(count):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(count, 6)) * (rng.random((count, 6)) < 0.08)
    assert np.count_nonzero(learned(x).quality(x).hits == 0) <= 2


def test_an_annealing_that_takes_many_samples_goes_on_through_cuts_saves_and_requests():
    x = np.cumsum(np.random.default_rng(0).normal(size=(2300, 120)), axis=0)
    whole, cut, was_annealing = SOM(shape=(24, 24)), SOM(shape=(24, 24)), False
    whole.learn(x)
    for part in np.array_split(x, [1, 700, *range(2040, 2120, 13)]):
        cut.learn(part)
        cut.publish()
        was_annealing |= cut._trainer.learner._annealing is not None
        cut = from_bytes(cut.to_bytes(resume=True))
    assert was_annealing
    assert np.array_equal(*(som.codebook(som.publish()).weights for som in (whole, cut)))


def test_a_map_classifies_with_the_version_that_was_just_published():
    x = source(0)(3000)
    som = SOM(shape=(6, 6))
    som.learn(x, (x[:, 0] > 0).astype(int))
    expected = som.classify(x, version=som.publish()).confidence
    for model in (som, from_bytes(som.to_bytes(resume=True))):
        assert np.array_equal(model.classify(x).confidence, expected)


@pytest.mark.parametrize("rows", [30, 100])
def test_a_request_keeps_a_state_that_is_too_new_for_the_reservoir(rows):
    som, new = SOM(), source(1, center=3)
    som.learn(source(0)(300_000))
    som.learn(3 + new(rows) / 5)
    assert error(som.codebook(som.publish()).weights, 3 + new(500) / 5) < 1


def test_a_request_leaves_given_weights_where_they_are():
    steady = source(0, intrinsic=5)
    first, x = learned(steady(5000)), steady(1000)
    som = learned(steady(50), weights=first.codebook().weights)
    assert np.mean(som.encode(x).code == first.encode(x).code) > 0.85


def test_cosine_learns_directions():
    x = source(0)(5000)
    som = learned(x * np.random.default_rng(0).lognormal(0, 3, (5000, 1)), distance="cosine")
    x = x[:200].copy()
    x[::3, 2] = np.nan
    result, table = som.encode(x), naive.cosine_distances(som.codebook().weights, x)
    assert result.code.tolist() == table.argmin(1).tolist()
    np.testing.assert_allclose(result.distance, table.min(1), atol=1e-12)
    assert result.distance.mean() < 0.025


@pytest.mark.parametrize("center", [4, 1000])
def test_an_old_model_takes_up_a_new_regime_and_keeps_the_old(center):
    old, new = source(0), source(1, center=center)
    som = learned(old(200_000))
    was = error(som.codebook().weights, old(1000))
    events = som.absorb(som.intake().check(Batch.read(new(1500))))
    assert [event.topic for event in events[:2]] == ["drift", "version"]
    assert error(som.codebook().weights, new(1000)) < 2
    assert error(som.codebook().weights, old(1000)) < 1.5 * was


def test_an_old_model_gives_a_new_regime_units_before_its_reservoir_has_turned_over():
    old, new = source(0), source(10, center=4)
    som = SOM(monitor=False)
    som.learn(old(250_000))
    was, cut, x = error(som.codebook().weights, old(1000)), som.to_bytes(resume=True), new(5000)
    som.learn(x)
    weights = som.live_encoder().codebook.weights
    assert error(weights, new(1000)) < 2.35 * best_error(new(4000), 256)
    assert error(weights, old(1000)) < 1.2 * was
    for part in np.array_split(x, 7):
        resumed = from_bytes(cut)
        resumed.learn(part)
        cut = resumed.to_bytes(resume=True)
    assert np.array_equal(resumed.live_encoder().codebook.weights, weights)


def test_a_short_memory_forgets():
    old, new = source(0), source(1, center=10)
    som = learned(old(20_000))
    som.configure(memory=500)
    som.learn(new(10_000))
    assert (som.codebook(som.publish()).weights.mean(1) > 5).all()


def test_a_steady_stream_has_few_versions_that_keep_their_orientation():
    steady, som = source(0), SOM(shape=(8, 8))
    som.learn(steady(300_000))
    count = len(som.versions())
    assert count <= 16
    som.learn([1e6] * 6)
    som.learn(steady(2000))
    assert len(som.versions()) == count
    books = []
    for _ in range(8):
        som.learn(steady(20_000))
        books.append(som.codebook(som.publish()).weights)
    assert min(np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairwise(books)) > 0.85


def test_a_restless_stream_stays_within_its_allowance_of_versions():
    som = SOM(shape=(4, 4))
    for step in range(200):
        som.learn(source(step, center=step * 10)(500))
        assert len(som.versions()) <= 64 + som.seen / (50 * 16)


@pytest.mark.parametrize("rule", ["auto", "kohonen"])
@pytest.mark.parametrize("gaps", [0, 0.3])
def test_one_sample_in_a_hundred_is_novel(rule, gaps):
    steady = source(0, intrinsic=5)
    som, x = learned(steady(40_000), rule=rule), steady(40_000)
    x[np.random.default_rng(0).random(x.shape) < gaps] = np.nan
    assert 0.005 < np.mean(som.encode(x).novelty > 1) < 0.02


def test_novelty_starts_after_two_hundred_measurements():
    steady, som = source(0), SOM()
    som.learn(steady(200))
    assert np.isnan(som.encode(steady(1)).novelty).all()
    som.learn(steady(1))
    assert (som.encode(steady(1)).novelty > 0).all()


def test_units_offsets_glitches_and_gaps_cost_little():
    rng, x = np.random.default_rng(0), source(0)(10_000)
    clean, factor = error(learned(x).codebook().weights, x), np.array([1000, 1, 1e-9, 1, 1, 1])
    assert error((learned(x * factor + 1e3).codebook().weights - 1e3) / factor, x) < 1.03 * clean
    glitched = x + (rng.random(x.shape) < 0.05 / 6) * 10 ** rng.uniform(3, 8, x.shape)
    assert error(learned(glitched).codebook().weights, x) < 1.1 * clean
    assert error(learned(np.where(rng.random(x.shape) < 0.2, np.nan, x)).codebook().weights, x) < 1.1 * clean


@pytest.mark.parametrize("noise", [0, 0.001])
def test_a_rarely_open_valve_gets_a_unit(noise):
    rng = np.random.default_rng(0)
    valve = (rng.random(20_000) < 0.001) + rng.normal(0, noise, 20_000)
    assert learned(np.c_[source(0)(20_000), valve], shape=(16, 16)).codebook().weights[:, -1].max() > 0.9


def test_a_feature_that_appears_late_is_learned():
    x = source(0)(8000) + 500
    x[:2000, 0] = np.nan
    assert error(learned(x).codebook().weights, x[2000:]) < 1.15 * best_error(x[2000:])


def test_labels_by_vote_survive_being_scarce_and_sorted():
    rng = np.random.default_rng(0)
    y = np.repeat(["a", "b", "c"], 3000)
    x = rng.normal(size=(9000, 2)) + 6 * np.repeat(np.eye(3, 2), 3000, axis=0)
    som = SOM(shape=(8, 8))
    som.learn(x, np.where(rng.random(9000) < 0.02, y, None))
    result = som.classify(x, with_=["scores"])
    assert np.mean(result.label == y) > 0.98
    assert abs(result.confidence.mean() - np.mean(result.label == y)) < 0.03
    np.testing.assert_allclose(result.scores.sum(1), 1)


def test_a_pinned_version_catches_a_slow_fault_and_names_the_sensor():
    steady = source(0)
    som, x = learned(steady(5000), shape=(16, 16)), steady(5000)
    som.pin(som.publish())
    x[:, 2] += np.linspace(0, 6, 5000) * x[:, 2].std()
    som.learn(x)
    result = som.encode(x[-500:], with_=["residual"])
    assert np.mean(result.novelty > 1) > 0.95
    assert np.mean(np.abs(result.residual).argmax(1) == 2) > 0.9
    assert som.describe().stats["novel_ratio"] > 0.9


@pytest.mark.parametrize("rule", ["auto", "kohonen"])
@pytest.mark.parametrize("age", [9000, 200_000])
def test_a_rollback_forgets_garbage(rule, age):
    steady = source(0)
    before, after = steady(age), steady(5000)
    som, twin = learned(before, (16, 16), rule=rule), learned(np.r_[before, after], (16, 16), rule=rule)
    good = som.publish()
    som.learn(np.random.default_rng(0).uniform(-50, 50, (50_000, 6)))
    som.rollback(good)
    som.learn(after)
    fresh = steady(1000)
    assert error(som.codebook(som.publish()).weights, fresh) < 1.05 * error(twin.codebook().weights, fresh)


def test_a_rollback_keeps_what_came_before_the_version():
    early, late = source(0)(4000), source(1, center=5)(5000)
    som, twin = learned(early, (16, 16)), learned(np.r_[early, late], (16, 16))
    som.rollback(som.publish())
    som.learn(late)
    both = np.r_[early, late]
    assert error(som.codebook(som.publish()).weights, both) < 1.05 * error(twin.codebook().weights, both)


def test_an_idle_machine_that_starts_is_served_promptly():
    rng, som = np.random.default_rng(0), SOM()
    som.learn(rng.normal(0, 0.01, (100_000, 3)))
    som.learn(rng.normal(5, 1, (6000, 3)))
    assert error(som.codebook().weights, rng.normal(5, 1, (1000, 3))) < 1


@pytest.mark.parametrize("resting", [0.78, 0.8, 0.82, 0.88, 0.9])
def test_a_feature_that_mostly_rests_keeps_its_scale(resting):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 8)) * (rng.random((4000, 8)) > resting)
    np.testing.assert_allclose(learned(x, (4, 4)).codebook().scale, x.std(0), rtol=0.35)
