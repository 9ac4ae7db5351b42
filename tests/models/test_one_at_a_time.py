"""Samples that are learned or classified one at a time take shorter ways, which must not show."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from somstream import LVQ, BadRequest, Encoder, Error
from somstream.models import create_model, from_bytes
from somstream.models.trainer import Trainer
from somstream.protocol.batch import Batch
from tests.models.lvq_twins import blobs, with_gaps

X, Y = blobs(700, gap=2)
KINDS = {"som": {"shape": (3, 3)}, "lvq": {"units": 40}, "assom": {"shape": 3}}


def pair(kind, **options):
    """Two alike, of which the second is to learn every sample as it comes."""
    return [create_model(kind, KINDS[kind] | options) for _ in range(2)]


def learn_at_once(model, x, y=None):
    model.absorb(model.intake().check(Batch.read(x, y)))


def assert_alike(model, twin):
    assert model.seen == twin.seen
    assert [info.version for info in model.versions()] == [info.version for info in twin.versions()]
    assert model.publish() == twin.publish()


@pytest.mark.parametrize("kind", KINDS)
def test_each_learn_gives_the_count_and_the_version_that_it_would_at_once(kind):
    model, twin = pair(kind)
    x, reused = X.copy() if kind == "assom" else with_gaps(X, 0.05), np.empty(4)
    x[[] if kind == "assom" else [400, 450]] = np.nan
    for row, label in zip(x, [None if at % 9 == 8 else int(y) for at, y in enumerate(Y)], strict=True):
        reused[:] = row
        learn_at_once(twin, row, [label])
        assert model.learn(reused, [label]).seen == model.seen == twin.seen
        assert model.history.latest == twin.history.latest
    assert_alike(model, twin)


CALLS = {
    "classify": lambda model: model.classify(X[:5]).confidence.tolist(),
    "describe": lambda model: model.describe().stats["classes"],
    "recent": lambda model: model.recent().values.tolist(),
    "copy": lambda model: from_bytes(model.to_bytes(resume=True)).publish(),
    "configure": lambda model: model.configure(memory=50),
    "relabel": lambda model: model.relabel("new", 0),
    "rollback": lambda model: model.rollback(model.versions()[0].version),
    "batch": lambda model: model.learn(X[:9], Y[:9]).seen,
    "encode": lambda model: model.learn(X[0], 0, encode=True).code,
}


@pytest.mark.parametrize("kind", ["som", "lvq"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_finds_the_latest_samples_learned(kind, call):
    model, twin = pair(kind)
    for each in (model, twin):
        each.learn(X[:500], Y[:500])
    for start in (500, 520):
        for row in X[start : start + 20]:
            model.learn(row, "new"), learn_at_once(twin, row, "new")
        assert call(model) == call(twin)
    assert_alike(model, twin)


def test_a_class_too_many_is_refused_while_samples_wait():
    model = LVQ(units=4)
    model.learn(X[:500], Y[:500])
    model.learn(X[0], 0), model.learn(X[1], "fourth")
    with pytest.raises(Error, match="5 different labels"):
        model.learn(X[2], "fifth")
    assert model.seen == 502 and model.describe().stats["classes"][3:] == ["fourth"]


def test_waiting_samples_outlast_an_interruption(monkeypatch):
    model, twin = pair("som")
    for each in (model, twin):
        each.learn(X[:500])
    for row in X[500:510]:
        model.learn(row), learn_at_once(twin, row)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Trainer, "absorb", Mock(side_effect=MemoryError))
        model.describe()
    assert_alike(model, twin)


def test_other_threads_may_read_meanwhile():
    model, twin = pair("lvq")
    model.learn(X[0], Y[0]), twin.learn(X[0], Y[0]), twin.learn(X[1:], Y[1:])
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(lambda: [model.learn(*sample) for sample in zip(X[1:], Y[1:], strict=True)])
        while not learning.done():
            assert model.seen <= model.classify(X[0]).seen
    assert len(learning.result()) == len(X) - 1
    assert_alike(model, twin)


@pytest.mark.parametrize("options", [{}, {"distance": "cosine"}, {"rule": "lvq1"}, {"types": {"0": "angle"}}])
def test_the_live_model_classifies_as_its_frozen_copy_does(options):
    model, twin = pair("lvq", **options)
    x = with_gaps(X[:300], 0.05)
    model.learn(x[0], Y[0]), twin.learn(x[0], Y[0]), twin.learn(x[1:], Y[1:300])
    for row, label in zip(x[1:], Y[1:300], strict=True):
        live = model.classify(row, with_=["scores"])
        frozen = model.live_encoder()
        assert live.to_wire() == frozen.classify(row, with_=["scores"]).to_wire()
        assert live.confidence == model.classify(row, with_=["novelty"]).confidence
        # From the codebook alone, the prototypes are rounded in another frame.
        assert live.confidence == pytest.approx(Encoder(frozen.codebook).classify(row).confidence, abs=2e-3)
        model.learn(row, label)
    assert_alike(model, twin)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("has_zero", [False, True])
def test_a_map_answers_a_sample_alone_as_in_a_batch(distance, has_zero):
    model = create_model("som", KINDS["som"] | {"distance": distance})
    model.learn(X, Y)
    book, x = model.codebook(model.publish()), with_gaps(X[:40], 0.1)
    book.weights[0] *= not has_zero
    x[3], x[4], x[5] = np.nan, 0, -X.mean(0)
    encoder = Encoder(book)
    questions = {encoder.encode: ("code", "distance", "novelty"), encoder.classify: ("label", "confidence")}
    for ask, fields in questions.items():
        for field in fields:
            alone = [getattr(ask(row), field) for row in x]
            np.testing.assert_equal(alone, getattr(ask(x), field).tolist())
        with pytest.raises(BadRequest, match="feature 1"):
            ask([0, np.inf, 0, 0])


@pytest.mark.parametrize(
    ("kind", "options"), [("som", {}), ("som", {"distance": "cosine"}), ("lvq", {}), ("assom", {})]
)
def test_an_automatic_version_answers_as_its_stored_copy_does(kind, options):
    model = create_model(kind, KINDS[kind] | options)
    x = X if kind == "assom" else with_gaps(X, 0.05)
    for start in range(0, len(X), 50):
        model.learn(x[start : start + 50], Y[start : start + 50])
        assert model.encode(x).to_wire() == Encoder(model.codebook()).encode(x).to_wire()


def test_a_frozen_copy_does_not_follow_the_live_model():
    model = LVQ()
    model.learn(X[:300], Y[:300]), model.learn(X[300], Y[300])
    frozen, later = model.live_encoder(), from_bytes(model.to_bytes(resume=True))
    model.learn(X[301:], Y[301:])
    assert frozen.classify(X).confidence.tolist() == later.classify(X).confidence.tolist()


def test_classifying_between_samples_freezes_nothing(monkeypatch):
    model = LVQ()
    model.learn(X[:500], Y[:500]), model.learn(X[500], Y[500])
    monkeypatch.setattr(Trainer, "labelled", Mock(side_effect=AssertionError))
    for row, label in zip(X[501:510], Y[501:510], strict=True):
        assert model.classify(row).seen == model.learn(row, label).seen - 1
    with pytest.raises(BadRequest, match="feature 1"):
        model.classify([0, np.inf, 0, 0])
