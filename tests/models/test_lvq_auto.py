import numpy as np
import pytest

from somstream import LVQ
from tests.models.lvq_twins import accuracy, blobs, with_gaps


def learned(x, y, **options):
    model = LVQ(**options)
    model.learn(x, y)
    return model


def checkerboard(count, seed=0):
    x = np.random.default_rng(seed).random((count, 2))
    return x, (x * 4).astype(int).sum(1) % 2


def flipped(y, share, classes=2):
    return (y + (np.random.default_rng(5).random(len(y)) < share)) % classes


def test_it_learns_a_boundary_that_needs_many_prototypes():
    assert accuracy(learned(*checkerboard(8000)), *checkerboard(2000, seed=1)) > 0.94


def test_the_metric_finds_the_features_that_matter():
    def noisy(count, seed):
        x, y = blobs(count, dim=2, seed=seed)
        return np.c_[x, 1000 * np.random.default_rng(seed + 9).normal(size=(count, 10)), np.ones(count)], y

    model = learned(*noisy(5000, 0))
    relevances = np.array(model.describe().stats["relevances"])
    assert (
        relevances[:2].min() > 2 * relevances[2:].max()
        and relevances[-1] == 0
        and relevances.sum() == pytest.approx(1)
    )
    assert accuracy(model, *noisy(2000, 1)) > 0.93


def test_wide_samples_are_projected_onto_their_principal_axes():
    def wide(count, seed):
        (x, y), mixing = blobs(count, 5, 8, gap=5, seed=seed), np.random.default_rng(7).normal(size=(8, 300))
        return x @ mixing + 15 * np.random.default_rng(seed + 9).normal(size=(count, 300)), y

    model = learned(*wide(1200, 0))
    assert model.codebook(model.publish()).projection.shape == (64, 300)
    assert accuracy(model, *wide(500, 1)) > 0.88


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("classes", "gap"), [(2, 1.5), (6, 3)])
def test_rows_sorted_by_class_teach_nearly_as_much(classes, gap, direction):
    (x, y), test = blobs(10_000, classes, gap=gap), blobs(4000, classes, gap=gap, seed=1)
    order = np.argsort(direction * y, kind="stable")
    model = learned(x[order], y[order])
    assert accuracy(model, *test) > accuracy(learned(x, y), *test) - 0.04
    assert model.describe().stats["class_counts"] == [
        np.sum(y == c) for c in model.describe().stats["classes"]
    ]


def test_a_class_that_is_absent_for_long_is_not_forgotten():
    x, y = blobs(20_000, gap=6)
    kept = (y != 0) | (np.arange(len(y)) < 600)
    assert accuracy(learned(x[kept], y[kept], memory=500), x[y == 0], 0) > 0.9


def test_a_rare_class_is_learned():
    x, y = blobs(20_000, gap=7)
    kept = (y != 0) | (np.arange(len(y)) % 400 == 0)
    assert accuracy(learned(x[kept], y[kept]), x[y == 0], 0) > 0.85


def test_wrong_labels_cost_little_and_do_not_fill_the_codebook():
    x, y = blobs(10_000, 6, gap=6)
    model = learned(x, flipped(y, 0.1, 6))
    assert accuracy(model, x, y) > 0.97 and model.describe().stats["prototypes"] < 300


def test_swapped_labels_are_relearned_and_reported_as_drift():
    x, y = blobs(9000, 4, gap=7)
    model = learned(x[:7000], y[:7000])
    before, swapped = model.describe().stats, np.array([1, 0, 2, 3])[y]
    model.learn(x[7000:], swapped[7000:])
    assert accuracy(model, x, swapped) > 0.98
    assert before["drifts"] == 0 and model.describe().stats["drifts"] > 0
    assert np.mean(model.encode(x, with_=["label"]).label == swapped) > 0.9


def test_fast_drift_is_followed():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=6000)
    angles = 2 * np.pi * (np.arange(6000) / 600 + y / 4)
    model = learned(np.c_[np.cos(angles), np.sin(angles)] + 0.15 * rng.normal(size=(6000, 2)), y)
    assert model.describe().stats["accuracy"] > 0.8


def test_it_recovers_from_a_spell_of_random_labels_on_a_noisy_stream():
    x, y = checkerboard(25_000)
    told = flipped(y, 0.1)
    told[3000:8000] = flipped(told[3000:8000], 0.5)
    assert accuracy(learned(x, told), x, y) > 0.8  # with alarms that feed on themselves, about 0.5


def test_the_running_accuracy_is_that_of_the_answers_before_learning():
    (x, y), model, right = blobs(300, gap=2), LVQ(), []
    model.learn(x[0], y[0])
    assert "accuracy" not in model.describe().stats
    for row, label in zip(x[1:], y[1:], strict=True):
        right.append(model.classify(row).label == label)
        model.learn(row, label)
    assert model.describe().stats["accuracy"] == pytest.approx(np.mean(right), abs=0.004)


@pytest.mark.parametrize("options", [{}, {"distance": "cosine"}, {"scale": "none"}, {"scale": [1] * 8}])
def test_it_learns_and_answers_with_missing_values(options):
    x, y = blobs(4000, dim=8, gap=8)
    x = with_gaps(x, 0.2)
    assert accuracy(learned(x[:3000], y[:3000], **options), x[3000:], y[3000:]) > 0.96


def test_a_feature_that_appears_late_counts():
    y = np.arange(3000) % 2
    x = np.random.default_rng(0).normal(size=(3000, 2)) + np.c_[0 * y, 101_325 + 8 * y]
    x[:500, 1] = np.nan
    assert accuracy(learned(x, y), x[500:], y[500:]) > 0.97


def test_a_far_cluster_is_no_glitch_once_it_comes_back():
    x, y = blobs(3000, 2, gap=8)
    far = np.full((6, 4), 500.0) + x[:6]
    assert accuracy(learned(np.r_[x, far, -far], np.r_[y, [0] * 6, [0] * 6]), np.r_[far, -far], 0) == 1


@pytest.mark.parametrize("units", [3, 4, 20])
def test_it_stays_within_its_units_and_keeps_every_class(units):
    x, y = blobs(4000, gap=3)
    book = (model := learned(x, y, units=units)).codebook(model.publish())
    assert book.units <= units and set(book.labels) == {0, 1, 2}
    assert accuracy(model, x, y) > 0.82


def test_a_short_memory_follows_a_change_of_scale_sooner():
    (x, y), (later, later_y) = blobs(8000, 2, 8, gap=2), blobs(2500, 2, 8, gap=2, seed=1)
    long, short = learned(x, y), learned(x, y)
    short.configure(memory=300)
    for model in (long, short):
        model.learn(later * 3, later_y)
    assert short.codebook(short.publish()).scale.mean() > 1.15 * long.codebook(long.publish()).scale.mean()
