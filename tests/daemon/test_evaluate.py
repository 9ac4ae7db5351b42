"""`evaluate`, in process and by a daemon, against scikit-learn's measures."""

import tracemalloc
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import somstream
from somstream.client import parts
from somstream.models import from_bytes
from somstream.protocol import evaluation
from tests.models.lvq_twins import blobs

X, Y = blobs(9000, gap=2)


@pytest.fixture(params=["in process", "daemon"])
def create(request):
    if request.param == "in process":
        yield lambda kind, **options: getattr(somstream, kind.upper())(**options)
    else:
        with somstream.Client(request.getfixturevalue("daemon").endpoint, timeout=120) as client:
            yield lambda kind, **options: client.create(uuid4().hex, kind, **options)


def assert_measures(result, model, x, y):
    answer = model.classify(x, version=result.version, with_=["scores"])
    scores = answer.scores[:, np.argsort(answer.classes)].astype(float)
    assert (result.count, result.classes) == (len(y), [0, 1, 2])
    assert result.confusion == metrics.confusion_matrix(y, answer.label).tolist()
    assert [result.accuracy, result.balanced_accuracy, result.auc, result.log_loss] == pytest.approx(
        [
            metrics.accuracy_score(y, answer.label),
            metrics.balanced_accuracy_score(y, answer.label),
            metrics.roc_auc_score(y, scores, multi_class="ovr"),
            -np.log(scores[np.arange(len(y)), y].clip(1e-15)).mean(),
        ],
        rel=1e-5,
    )


@pytest.mark.parametrize("kind", ["lvq", "som"])
def test_given_rows_are_judged_by_the_served_version(create, kind):
    model = create(kind)
    model.learn(X[:500], Y[:500])
    live = model.evaluate(X[500:], Y[500:])
    assert live.version is None and live.against is None
    assert_measures(live, model, X[500:], Y[500:])
    model.pin(pinned := model.publish())
    model.learn(X[:500], Y[1:501])
    result = model.evaluate(X[500:], Y[500:])
    assert result.version == pinned
    assert_measures(result, model, X[500:], Y[500:])


def test_two_versions_are_judged_on_rows_that_neither_learned(create):
    model = create("lvq", publish="manual")
    model.learn(X[:1000], Y[:1000])
    model.pin(served := model.publish())
    model.learn(X[1000:4000], (Y[1000:4000] + 1) % 3)
    candidate = model.publish()
    with pytest.raises(somstream.NotReady, match=f"since version {candidate}"):
        model.evaluate(against=served)
    model.learn(X[4000:4300], Y[4000:4300])
    model.learn(X[:50], [None] * 50)
    result = model.evaluate(against=served)
    assert (result.version, result.against.version) == (candidate, served)
    for each in (result, result.against):
        assert_measures(each, model, X[4000:4300], Y[4000:4300])
    assert result.accuracy < 0.5 < result.against.accuracy
    assert model.evaluate().count == 3300
    model.learn(X[4000:], Y[4000:])
    assert_measures(model.evaluate(), model, X[-4096:], Y[-4096:])


def test_rows_without_a_label_or_a_value_are_left_out_and_an_unknown_class_is_wrong(create):
    model = create("lvq")
    model.learn([[0.0], [9.0], [5.0]] * 20, [True, False, 1] * 20)
    result = model.evaluate([[0.0], [9.0], [5.0], [None], [0.0], [9.0]], [True, None, 1, True, 1, "new"])
    assert (result.count, result.accuracy, repr(result.classes)) == (4, 0.5, "[False, True, 1, 'new']")
    assert result.confusion == [[0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 0]]
    assert model.evaluate([0.0], True).auc is None
    for arguments, cause in [
        (([0.0],), "x and y"),
        (([0.0], [None]), "nothing to evaluate"),
        (([0.0, 1.0], True), "feature"),
        (([[0.0], [9.0]], [0, "1"]), "labels such as 0, '1', and it has classes such as True, False, 1"),
    ]:
        with pytest.raises(somstream.BadRequest, match=cause):
            model.evaluate(*arguments)
    with pytest.raises(somstream.UnknownVersion):
        model.evaluate(against="0" * 12)


def test_the_rows_follow_a_relabel_an_added_feature_and_a_restart(start_daemon):
    daemon = start_daemon()
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("m", "lvq", features=list("abcd"), publish="manual")
        model.learn(X[:500], Y[:500])
        first = model.publish()
        model.learn(X[500:900], np.where(np.arange(400) < 100, 7, Y[500:900]))
        model.relabel(7, None)
        model.configure(features=list("abcde"))
        client.snapshot()
        model.learn(np.c_[X[900:1000], Y[900:1000]], Y[900:1000])
        daemon.kill()
    with somstream.Client(daemon.start().endpoint, timeout=120) as client:
        model = client.model("m")
        assert_measures(model.evaluate(version=first), model, X[600:1000], Y[600:1000])


def undone(model, x=X, y=Y, cut=1000, stop=3000):
    """The version that the model has gone back to, and one that learned more."""
    model.learn(x[:cut], y[:cut])
    first = model.publish()
    model.learn(x[cut:stop], y[cut:stop])
    second = model.publish()
    model.rollback(first)
    return first, second


@pytest.mark.parametrize("kind", ["lvq", "som"])
def test_a_row_that_comes_again_after_a_rollback_is_not_new_to_a_version_that_learned_it(create, kind):
    first, second = undone(model := create(kind, publish="manual"))
    again = np.random.default_rng(0).permutation(3000)[:2500]
    model.learn(X[again[:2000]].astype(np.float32), (Y[again[:2000]] + 1) % 3)
    with pytest.raises(somstream.NotReady, match="sent again after a rollback"):
        model.evaluate(version=second)
    assert model.evaluate(version=first).count == np.sum(again[:2000] >= 1000)
    third, rest = model.publish(), np.r_[3000:3100, again[2000:], 3100:3200]
    model.learn(X[rest], Y[rest])
    assert_measures(model.evaluate(against=second), model, X[3000:3200], Y[3000:3200])
    assert_measures(model.evaluate(version=third), model, X[rest[rest >= 1000]], Y[rest[rest >= 1000]])
    model.rollback(second)
    model.learn(X[2900:3300], Y[2900:3300])
    assert model.evaluate(version=second).count == 300


def test_a_resent_row_is_known_after_a_restart_and_with_its_words_in_other_columns():
    x = pd.DataFrame(X[:3100], columns=list("abcd")).assign(shop=["a"] * 1000 + ["b", "c", None] * 700)
    _, second = undone(model := somstream.LVQ(), x)
    model.learn(x[1001:2000], Y[1001:2000])
    model = from_bytes(model.to_bytes(True))
    model.learn(x[2000:], Y[2000:3100])
    assert model.evaluate(version=second).count == 100


def test_rows_that_repeat_by_chance_count_again_once_as_many_have_come_as_were_undone():
    x = np.tile([[0.0, 1], [1, 0], [1, 1], [2, 1]], (1000, 1))
    first, second = undone(model := somstream.LVQ(), x, y := np.arange(4000) % 2)
    model.learn(x[:2400], y[:2400])
    assert [model.evaluate(version=each).count for each in (first, second)] == [2400, 400]


@pytest.mark.parametrize("units, resume", [(16, True), (1024, False)])
def test_a_version_needs_given_rows_if_the_undone_ones_are_not_all_remembered(units, resume):
    first, second = undone(model := somstream.LVQ(units=units), stop=6000)
    model = from_bytes(model.to_bytes(resume))
    model.learn(X[1000:1100], Y[1000:1100])
    assert model.evaluate(version=first).count == 100
    with pytest.raises(somstream.BadRequest, match=f"version {second} learned rows that a rollback undid"):
        model.evaluate(version=first, against=second)


def test_a_batch_that_takes_several_requests_is_judged_as_a_whole(daemon):
    x, y = blobs(parts.LEARN_ROWS + 999, gap=2)
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("large", "lvq")
        model.learn(X[:300], Y[:300])
        served = model.publish()
        model.learn(X[300:900], Y[300:900])
        model.publish()
        result = model.evaluate(x, y, against=served)
        for each in (result, result.against):
            assert_measures(each, model, x, y)


def test_the_auc_of_very_many_scores_is_taken_over_some_of_the_rows(monkeypatch):
    model = somstream.LVQ()
    model.learn(X[:500], Y[:500])
    whole = model.evaluate(X, Y)
    monkeypatch.setattr(evaluation, "_MOST_SCORES", 8000)
    thinned = model.evaluate(X, Y)
    assert 0 < abs(thinned.auc - whole.auc) < 0.01 and thinned.confusion == whole.confusion


def test_a_column_of_ids_in_place_of_labels_takes_little_memory():
    model = somstream.LVQ()
    model.learn(X[:500], Y[:500])
    model.evaluate(X, Y)
    tracemalloc.start()
    try:
        result = model.evaluate(X, np.arange(len(X)) + 2)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    assert (result.count, result.confusion) == (len(X), None)
    assert (result.accuracy, result.auc) == pytest.approx((0, 0.5), abs=2 / len(X))
