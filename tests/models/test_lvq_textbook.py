import numpy as np
import pytest

from somstream import LVQ, SOM, BadRequest
from tests.models import lvq_twins as twins
from tests.models.lvq_twins import accuracy, blobs, with_gaps

RULES = ("lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("dim", "units", "missing"), [(3, 6, 0), (19, 70, 0), (9, 12, 0.4)])
def test_each_rule_learns_what_its_twin_does(rule, dim, units, missing):
    (weights, labels), (x, y) = blobs(units, dim=dim, gap=2, seed=1), blobs(300, dim=dim, gap=2)
    x, labels = with_gaps(x, missing), np.arange(units) % 3
    schedule = {"rate_start": 0.2, "rate": 0.03, "steps": None if rule == "olvq1" else 200}
    model = LVQ(rule=rule, weights=weights, labels=labels, scale="none", **schedule)
    model.learn(x, y)
    book = model.codebook(model.publish())
    expected, omega = twins.textbook(rule, weights, labels, x, y, **schedule)
    assert np.abs(expected - weights).max() > 0.1
    np.testing.assert_allclose(book.weights, expected, atol=1e-4)
    if rule == "gmlvq":
        assert np.abs(omega - np.eye(dim)).max() > 0.003
        np.testing.assert_allclose(book.projection, omega, atol=1e-5)
    else:
        assert book.projection is None


@pytest.mark.parametrize("rule", RULES)
def test_the_answer_is_the_nearest_prototypes_label(rule):
    model, (x, y) = LVQ(rule=rule, units=30), blobs(600, gap=2)
    model.learn(x, y)
    book, x = model.codebook(model.publish()), with_gaps(blobs(500, gap=2, seed=1)[0], 0.1)
    result = model.classify(x, with_=["scores"])
    assert np.array_equal(result.label, book.labels[twins.distances(book, x).argmin(1)])
    assert np.array_equal(result.classes[result.scores.argmax(1)], result.label)


def test_classes_share_the_units_equally_in_any_order():
    x, y = blobs(600)
    order = np.argsort(y, kind="stable")
    model = LVQ(rule="lvq1", units=12)
    model.learn(x[order], y[order])
    assert np.bincount(model.codebook(model.publish()).labels).tolist() == [4, 4, 4]
    assert accuracy(model, x, y) > 0.85


def test_a_given_codebook_grows_only_for_a_new_class():
    model = LVQ(rule="lvq1", weights=[[0.0], [5.0]], labels=["a", "b"], scale="none")
    model.learn([[1.0], [4.0], [9.0], [9.5]], ["a", "b", "c", "c"])
    assert model.codebook(model.publish()).labels.tolist() == ["a", "b", "c"]


def test_a_missing_feature_takes_no_part_in_the_update():
    model = LVQ(rule="lvq1", weights=[[0, 0]], labels=["a"], rate=0.5, scale="none")
    for sample in ([np.nan, 4], [np.nan, np.nan]):
        model.learn(sample, "a")
        assert model.codebook(model.publish()).weights.tolist() == [[0, 2]]


@pytest.mark.parametrize("source", [lambda som: som, lambda som: som.codebook()], ids=["model", "codebook"])
def test_a_labelled_som_becomes_a_classifier_in_one_call(source):
    (x, y), names = blobs(3000, gap=2.5), ["p", "q", "r", "s"]
    x *= [1, 1000, 0.01, 1]
    som = SOM(shape=(3, 3), features=names)
    som.learn(x, y)
    som.publish()
    model = LVQ.from_som(source(som), rule="glvq")
    assert model.codebook().features == tuple(names)
    assert np.array_equal(model.classify(x).label, som.classify(x).label)
    model.learn(x, y)
    assert accuracy(model, x, y) > accuracy(som, x, y)


def test_units_without_a_label_are_left_out():
    book = LVQ(weights=[[0.0], [1.0], [2.0]], labels=["a", None, "b"]).codebook()
    assert (book.weights.tolist(), book.labels.tolist()) == ([[0], [2]], ["a", "b"])


def test_a_som_without_labels_is_refused():
    som = SOM(shape=4)
    som.learn(blobs(50)[0])
    with pytest.raises(BadRequest, match="labels"):
        LVQ.from_som(som)


@pytest.mark.parametrize("options", [{"rule": "olvq1", "steps": 9}, {"rule": "gmlvq", "distance": "cosine"}])
def test_options_that_do_not_apply_are_refused(options):
    with pytest.raises(BadRequest, match=options["rule"]):
        LVQ(**options)


def test_endless_repulsion_stays_finite():
    model = LVQ(rule="lvq2.1", weights=[[-1.0], [1.0]], labels=[0, 1], rate=1, scale="none")
    model.learn(*blobs(3000, classes=2, dim=1, gap=0.1))
    assert np.isfinite(model.codebook(model.publish()).weights).all()
