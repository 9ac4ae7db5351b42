"""What holds for every LVQ rule: hard inputs, exact resumption, and the controls."""

from itertools import pairwise

import numpy as np
import pytest

from somstream import LVQ, BadRequest, Damaged, NotReady, TooLarge
from somstream.models import from_bytes, restore_model
from tests.models.lvq_twins import accuracy, blobs, with_gaps
from tests.states import seal_state, unseal_state

RULES = ("auto", "lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")
every_rule = pytest.mark.parametrize("rule", RULES)
some_rules = pytest.mark.parametrize("rule", ["auto", "lvq1", "gmlvq"])


def current(model):
    return model.codebook(model.publish())


@pytest.mark.parametrize(
    ("options", "dim"),
    [*(({"rule": rule}, 5) for rule in RULES), ({}, 70), ({"distance": "cosine"}, 5), ({"memory": 50}, 1)],
)
def test_batches_restarts_and_reads_change_nothing(options, dim):
    x, y = blobs(900, dim=dim, gap=3)
    x, y = with_gaps(x, 0.05), [None if i % 11 == 0 else int(c + (i > 600)) % 3 for i, c in enumerate(y)]
    x[[2, 400]] = 1e12
    whole, cut = LVQ(units=40, **options), LVQ(units=40, **options)
    whole.learn(x, y)
    edges = [0, 1, 2, 3, 5, 64, 65, 300, 401, 777, 900]
    for start, stop in pairwise(edges):
        cut.learn(x[start:stop], y[start:stop])
        cut = from_bytes(cut.to_bytes(resume=True))
        if stop > 1:
            cut.classify(x[:3], with_=["novelty"])
    assert whole.publish() == cut.publish()
    assert seal_state(unseal_state(whole.state())["live"]) == seal_state(unseal_state(cut.state())["live"])


@every_rule
@pytest.mark.parametrize("scale", ["none", "auto"])
def test_huge_values_are_absorbed(rule, scale):
    model, (x, y) = LVQ(rule=rule, scale=scale, units=20), blobs(1500, 2, 2, gap=8)
    model.learn([[1, 2], [1e20, 0], [1, 2], [-1e30, 1e30]], [0, 1, 0, 1])
    for value in (1e200, np.inf):
        with pytest.raises(BadRequest):
            model.learn([value, 0], 0)
    model.learn(x, y)
    assert np.isfinite(current(model).weights).all() and accuracy(model, x, y) > 0.9


@some_rules
def test_a_large_offset_costs_no_precision(rule):
    model = LVQ(rule=rule, weights=[[1e9], [1e9 + 1]], labels=["a", "b"], scale="none")
    for x in ([1e9 + 0.9], np.full((1000, 1), 1e9 + 0.9)):
        result = model.encode(x)
        assert np.all(result.code == 1) and np.allclose(result.distance, 0.1)
        assert np.all(model.classify(x).label == "b")


@pytest.mark.parametrize("rule", ["auto", "lvq1"])
def test_cosine_ignores_length(rule):
    model = LVQ(rule=rule, weights=[[10, 0], [1, 1]], labels=["a", "b"], distance="cosine")
    assert (model.encode([1, 0]).code, model.classify([1, 0]).label) == (0, "a")
    model.learn([[0, 0], [0, 0]], ["a", "c"])
    assert 0 <= model.classify([0, 0]).confidence <= 1 and model.encode([0, 0]).distance == 1
    assert model.classify([-1, 5]).label == "b"


@every_rule
@pytest.mark.parametrize("x", [np.ones((300, 2)), np.arange(300.0)[:, None] * [1, 2]], ids=["equal", "line"])
@pytest.mark.parametrize("classes", [1, 2])
def test_degenerate_data_gives_finite_and_repeatable_answers(rule, x, classes):
    first, second = LVQ(rule=rule, units=8), LVQ(rule=rule, units=8)
    for model in (first, second):
        model.learn(x, np.arange(300) % classes)
    assert first.publish() == second.publish()
    assert np.isfinite(first.classify(x, with_=["scores"]).scores).all()


@some_rules
def test_a_constant_column_decides_nothing_until_it_varies(rule):
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    model = LVQ(rule=rule, units=20)
    model.learn(np.c_[np.full(1000, 0.1), rng.normal(size=1000)], y[:1000])
    model.publish()
    assert model.encode([0.1000001, 0]).code == model.encode([0.1, 0]).code
    x = np.c_[0.1 + 0.001 * (y + 0.1 * rng.normal(size=4000)), rng.normal(size=4000)]
    model.learn(x, y)
    assert accuracy(model, x, y) > 0.8


@some_rules
@pytest.mark.parametrize("place", [0, 1, 5, 20, 1500])
def test_a_glitch_spoils_nothing_and_is_novel(rule, place):
    x, y = blobs(2000, gap=5)
    x = 4000 + 30 * x
    spoiled = x.copy()
    spoiled[place, 1] = 715_897
    clean, model = LVQ(rule=rule, units=30), LVQ(rule=rule, units=30)
    clean.learn(x, y)
    model.learn(spoiled, y)
    np.testing.assert_allclose(current(model).scale, current(clean).scale, rtol=0.02)
    assert accuracy(model, x, y) > accuracy(clean, x, y) - 0.015
    assert model.encode(spoiled[place]).novelty > 50


@some_rules
def test_labels_keep_their_types(rule):
    model = LVQ(rule=rule)
    model.learn([[5.0]], [None])
    with pytest.raises(NotReady):
        model.classify([0.0])
    model.learn([[0.0], [1.0], [2.0]], [0, "0", False])
    assert repr(model.classify([[0.0], [1.0], [2.0]]).label.tolist()) == "[0, '0', False]"
    with pytest.raises(BadRequest):
        model.learn([2.0], 0.5)


@some_rules
def test_there_are_no_more_classes_than_units(rule):
    model, x = LVQ(rule=rule, units=5), np.arange(50.0)[:, None]
    model.learn(x, np.arange(50) // 10)
    assert sorted(current(model).labels) == [0, 1, 2, 3, 4]
    with pytest.raises(TooLarge):
        model.learn([0.0], 5)


@some_rules
def test_relabel_renames_merges_and_retires(rule):
    model, (x, y) = LVQ(rule=rule, units=40), blobs(3000, 4, gap=6)
    model.learn(x, y)
    before = model.classify(x).label
    model.relabel(0, "zero")
    assert model.classify(x).label.tolist() == [label or "zero" for label in before.tolist()]
    model.relabel(1, 2)
    model.relabel(3, None)
    stats = model.describe().stats
    counts = dict(zip(stats["classes"], stats["class_counts"], strict=True))
    assert counts == {"zero": np.sum(y == 0), 2: np.sum((y == 1) | (y == 2))}
    model = from_bytes(model.to_bytes(resume=True))
    model.learn(x[y == 2], y[y == 2])
    assert set(model.classify(x).label) == {"zero", 2} and accuracy(model, x[y == 1], 2) > 0.95


@some_rules
def test_it_learns_again_after_every_class_was_retired(rule):
    model, (x, y) = LVQ(rule=rule, units=20), blobs(600, 2, gap=8)
    model.learn(x, y)
    model.relabel(0, None)
    model.relabel(1, None)
    with pytest.raises(NotReady):
        model.classify(x)
    model = from_bytes(model.to_bytes(resume=True))
    model.learn(x, y + 5)
    assert accuracy(model, x, y + 5) > 0.98


@some_rules
def test_rollback_undoes_shuffled_labels(rule):
    (x, y), test = blobs(6000, 8, gap=4), blobs(4000, 8, gap=4, seed=1)
    model, twin = LVQ(rule=rule, units=64), LVQ(rule=rule, units=64)
    twin.learn(x, y)
    model.learn(x[:4000], y[:4000])
    good = model.publish()
    model.learn(x, y[::-1])
    model.rollback(good)
    assert np.array_equal(model.classify(x).label, model.classify(x, version=good).label)
    model.learn(x[4000:], y[4000:])
    assert accuracy(model, *test) > accuracy(twin, *test) - 0.01


def test_huge_counts_still_learn():
    model, (x, y) = LVQ(), blobs(600, gap=8)
    model.learn(x[:3], y[:3])
    state = unseal_state(model.state())
    state["seen"] = state["live"]["learner"]["counts"][1] = 2**31 - 2
    model = restore_model(seal_state(state), model.history.shelf)
    assert model.learn(x, y).seen == 2**31 + 598 and accuracy(model, x, y) > 0.98


def arrays_in(state):
    for name, value in state.items():
        if isinstance(value, dict):
            yield from arrays_in(value)
        elif isinstance(value, np.ndarray) and value.size:
            yield state, name


@some_rules
def test_state_that_a_kernel_could_not_trust_is_refused(rule):
    model = LVQ(rule=rule, units=20)
    model.learn(*blobs(300))
    state = unseal_state(model.state())
    for holder, name in list(arrays_in(state["live"]["learner"])):
        good = holder[name]
        huge = np.full_like(good, np.inf if good.dtype.kind == "f" else np.iinfo(good.dtype).max)
        for bad in (good[:-1], good.astype(np.complex128), *([] if name == "omega" else [huge])):
            holder[name] = bad
            with pytest.raises(Damaged):
                restore_model(seal_state(state), model.history.shelf)
        holder[name] = good
    assert restore_model(seal_state(state), model.history.shelf).publish() == model.publish()
