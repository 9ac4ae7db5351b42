"""What a default LVQ's scores promise on noisy, lopsided tables, and its weights and reasons."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from somstream import LVQ, SOM, BadRequest, Encoder
from somstream.models import from_bytes
from tests.models.lvq_twins import accuracy, blobs


def table(count, bias, seed=0):
    """Rows, their boolean labels, and each one's true chance. `noise` and `shift` say nothing."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"heat": rng.normal(60, 5, count), "wear": rng.exponential(100, count)})
    x["noise"], x["line"] = rng.normal(size=count), rng.choice(["a", "b", "c"], count)
    x["shift"] = rng.choice(["day", "night"], count)
    chance = 1 / (1 + np.exp(-bias - (x.heat - 60) / 4 - np.log1p(x.wear / 50) - 1.5 * (x.line == "c")))
    return x, rng.random(count) < chance.to_numpy(), chance.to_numpy()


def taught(x, y, **options):
    model = LVQ(**options)
    model.learn(x, y)
    return model


def chance_of_true(model, x):
    answer = model.classify(x, with_=["scores"])
    return answer.scores[:, answer.classes.tolist().index(True)]


@pytest.fixture(scope="module")
def failures():
    return taught(*table(20_000, -5)[:2]).to_bytes(True)


def test_one_failure_in_a_hundred_is_ranked_nearly_as_by_the_true_chances():
    (x, y, _), (test, truth, best) = table(30_000, -7.2), table(30_000, -7.2, 1)
    chances = chance_of_true(taught(x, y), test)
    assert 0.005 < y.mean() < 0.015 and len(set(chances)) > 0.99 * len(chances)
    assert roc_auc_score(truth, chances) > roc_auc_score(truth, best) - 0.02
    assert chances.mean() == pytest.approx(best.mean(), rel=0.25)


@pytest.mark.parametrize("dim", [10, 30, 100])
def test_many_weak_features_are_ranked_nearly_as_by_logistic_regression(dim):
    rng = np.random.default_rng(dim)
    x = rng.normal(size=(10_000, dim))
    y = rng.logistic(size=len(x)) < x @ rng.normal(0, 2 / dim**0.5, dim) - 2.5
    best = LogisticRegression().fit(x[:5000], y[:5000]).decision_function(x[5000:])
    chances = chance_of_true(taught(x[:5000], y[:5000]), x[5000:])
    assert roc_auc_score(y[5000:], chances) > roc_auc_score(y[5000:], best) - 0.02


@pytest.mark.parametrize("order", [0, 1, -1], ids=["shuffled", "rare last", "rare first"])
def test_confidence_is_calibrated_in_any_order(order):
    (x, y, _), (test, _, best) = table(20_000, -3), table(10_000, -3, 1)
    rows = np.argsort(order * y, kind="stable")
    answer = taught(x.iloc[rows], y[rows]).classify(test)
    right = np.where(answer.label, best, 1 - best)
    gaps = np.bincount((15 * answer.confidence).astype(int), answer.confidence - right)
    assert np.abs(gaps).sum() / len(test) < 0.03 and right.mean() > 1 - best.mean()


def test_a_category_that_comes_late_is_learned():
    (x, y, _), late = table(6000, -3), table(600, -3, 1)[0].assign(line="d")
    model, is_new = taught(x, y), np.arange(600) % 3 == 0
    model.learn(late.where(pd.Series(is_new), x[:600], axis=0), y[:600] | is_new)
    assert np.mean(model.classify(table(300, -3, 2)[0].assign(line="d")).label) > 0.8


def test_class_weights_change_answers_and_nothing_that_is_learned(failures):
    (x, y, _), (test, truth, _) = table(20_000, -5), table(5000, -5, 1)
    plain, balanced = from_bytes(failures), taught(x, y, class_weight="balanced")
    odds = (chances := chance_of_true(plain, test)) / (1 - chances) * np.sum(~y) / np.sum(y)
    np.testing.assert_allclose(chance_of_true(balanced, test), odds / (1 + odds), rtol=1e-4)
    assert (
        np.mean(plain.classify(test[truth]).label) < 0.3 < 0.7 < np.mean(balanced.classify(test[truth]).label)
    )

    before = plain.publish()
    plain.configure(class_weight={True: 9})
    for each in (plain, from_bytes(plain.to_bytes(True)), Encoder(plain.codebook())):
        assert np.mean(each.classify(test).label != (chances > 0.1)) < 0.001
    plain.configure(class_weight=None)
    assert plain.publish() == before


def test_a_weight_waits_for_its_class_and_follows_a_new_name_but_no_merge():
    x, y = blobs(3000, gap=1)
    model = taught(x[y < 2], y[y < 2], class_weight={2: 1e6})
    model.learn(x, y)
    assert set(model.classify(x).label) == {2}
    before = model.publish()
    model.relabel(2, "other")
    assert set(from_bytes(model.to_bytes(True)).classify(x).label) == {"other"}
    model.relabel("other", 1)
    assert set(model.classify(x).label) == {0, 1}
    model.rollback(before)
    assert set(model.classify(x).label) == {2}


def test_two_classes_that_swap_names_keep_their_weights():
    x, y = blobs(3000, gap=1)
    model = taught(x, y, class_weight={0: 5})
    before = model.classify(x).label
    for old, new in ((0, 9), (1, 0), (9, 1)):
        model.relabel(old, new)
    assert (model.classify(x).label == np.array([1, 0, 2])[before.astype(int)]).all()


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(
    "changes",
    [((0, 9), (1, 0), (9, 1)), ((0, 1), (2, 0)), ((0, None), (1, 0)), ((2, "x"), (1, 2), (0, 1), ("x", 0))],
    ids=["swap", "merge", "retire", "circle"],
)
def test_weights_follow_their_classes_through_a_rollback_in_either_direction(changes, resume):
    x, y = blobs(1000, gap=1)
    model = taught(x, y, class_weight={0: 5, 2: 0.5})
    before = model.publish()
    for old, new in changes:
        model.relabel(old, new)
    after, model = model.publish(), from_bytes(model.to_bytes(resume))
    for version in (before, after, before):
        alone = from_bytes(model.to_bytes(version=version))
        model.rollback(version)
        for each in (model, alone):
            each.learn(x[0], model.classes[0])
            assert (
                each.codebook(each.publish()).class_weight.tolist()
                == model.codebook(version).class_weight.tolist()
            )


def test_a_rollback_keeps_a_weight_that_was_set_since_a_rename():
    model = taught(*blobs(300))
    before = model.publish()
    model.relabel(0, "fraud")
    model.configure(class_weight={"fraud": 7, 1: 2})
    model.rollback(before)
    assert model.describe().options["class_weight"] == {"0": 7, "1": 2}


@pytest.mark.parametrize("weight", [0, -1, float("nan"), 1e31, "2", True, None])
def test_a_wrong_weight_is_named_with_its_class(weight):
    with pytest.raises(BadRequest, match=r"gives 'fraud' the weight .*; a weight is a positive number"):
        LVQ(class_weight={"fraud": weight})


@pytest.mark.parametrize("weight", [1e-30, 1e30])
def test_any_allowed_weight_can_be_stored(weight):
    x, y = blobs(300)
    model = taught(x, y, class_weight={1: weight})
    assert (from_bytes(model.to_bytes(True)).classify(x).label == model.classify(x).label).all()


def test_given_prototypes_take_weights_at_once_and_stay_sure_as_they_begin_to_learn():
    centers = 10 * np.eye(20)
    given = {"weights": centers, "labels": list(range(20)), "scale": "none"}
    assert set(LVQ(**given, class_weight={3: 1e9}).classify(centers).label) == {3}
    assert taught(centers[:5], range(5), **given).classify(centers).confidence.min() > 0.95


@pytest.mark.parametrize("key", [True, "true", "True"])
@pytest.mark.parametrize("kind", [bool, str])
def test_a_weight_finds_a_boolean_however_it_is_spelled(key, kind):
    x, y, _ = table(300, -2)
    assert set(taught(x, y.astype(kind), class_weight={key: 1e9}).classify(x).label) == {kind(True)}


@pytest.mark.parametrize(
    "options",
    [{"class_weight": "even"}, {"class_weight": {1: 0}}, {"class_weight": "balanced", "rule": "glvq"}],
)
def test_unfit_weights_are_refused(options):
    with pytest.raises(BadRequest, match="class_weight"):
        LVQ(**options)
    with pytest.raises(BadRequest, match="class_weight"):
        LVQ(rule=options.get("rule", "auto")).configure(class_weight=options["class_weight"])


def test_reasons_name_the_feature_that_decided(failures):
    model, usual = from_bytes(failures), {"heat": 60, "wear": 70, "noise": 0, "line": "a", "shift": "day"}
    hot = model.classify(usual | {"heat": 76, "line": "c", "noise": None}, with_=["reasons"])
    reasons = dict(zip(usual, hot.reasons, strict=True))
    assert hot.label is True and reasons["heat"] > reasons["line"] > abs(reasons["shift"])
    assert reasons["noise"] == 0
    cold = model.classify([usual | {"heat": 50, "line": "c"}] * 2, with_=["reasons"])
    assert not cold.label.any() and (cold.reasons[:, 0] > 0).all() and (cold.reasons[:, 3] < 0).all()


def test_reasons_add_up_to_the_log_odds_beyond_a_usual_samples(failures):
    answer = from_bytes(failures).classify(table(2000, -5, 1)[0], with_=["scores", "reasons"])
    log_odds = np.log(answer.scores[:, 0] / answer.scores[:, 1])
    sums = np.where(answer.label == answer.classes[0], 1, -1) * answer.reasons.sum(1)
    assert np.corrcoef(sums, log_odds)[0, 1] > 0.95
    assert np.polyfit(sums, log_odds, 1)[0] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("options", [{}, {"rule": "glvq"}, {"distance": "cosine"}])
def test_any_lvq_gives_reasons_and_no_map_does(options):
    x, y = np.random.default_rng(0).normal(size=(900, 3)) + np.array([0, 0, 9]), np.arange(900) % 2
    x[:, 1] += 8 * y - 4
    model, som = taught(x, y, **options), SOM(shape=(2, 2))
    assert np.mean(model.classify(x, with_=["reasons"]).reasons.argmax(1) == 1) > 0.95
    assert model.classify([None] * 3, with_=["reasons"]).reasons.tolist() == [0, 0, 0]
    som.learn(x, y)
    with pytest.raises(BadRequest, match="reasons"):
        som.classify(x, with_=["reasons"])


@pytest.mark.parametrize(("classes", "dim"), [(4096, 24), (10, 784), (120, 784)])
def test_many_classes_or_features_are_learned_in_bounded_memory(classes, dim):
    rng, y = np.random.default_rng(0), np.arange(max(2 * classes, 600)) % classes
    centers = 4 * rng.normal(size=(classes, dim))
    model = taught(centers[y] + rng.normal(size=(len(y), dim)), y, units=max(classes, 256), publish="manual")
    assert accuracy(model, centers + rng.normal(size=centers.shape), np.arange(classes)) > 0.99
    curves = model.codebook(model.publish()).curves
    assert (curves is None) == (classes > 10) and len(model.to_bytes(True)) < 2**26


def test_how_batches_are_cut_changes_nothing_where_the_classes_outgrow_the_curves():
    x, y = np.random.default_rng(0).normal(size=(240, 784)), np.arange(240) // 2
    whole, parts = taught(x, y, units=128), taught(x[:150], y[:150], units=128)
    parts = from_bytes(parts.to_bytes(True))
    parts.learn(x[150:], y[150:])
    assert whole.publish() == parts.publish()
