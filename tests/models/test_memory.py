"""What a model says that it will take, and what it takes."""

import gc
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from somstream.daemon.monitoring import AnsweredSamples
from somstream.models import create_model, from_bytes, history, restore_model, trainer
from somstream.models.kept_samples import KeptSamples
from somstream.protocol.batch import Batch
from somstream.protocol.errors import TooLarge
from somstream.protocol.limits import Limits

slow = pytest.mark.slow
SIZES = [
    ("som", {}, 8),
    ("som", {"shape": (2, 2)}, 1),
    ("som", {"shape": (3, 3), "distance": "cosine"}, 500),
    ("som", {"shape": (40, 40), "rule": "kohonen"}, 40),
    ("lvq", {}, 8),
    ("lvq", {"units": 8}, 500),
    ("lvq", {"units": 2048, "distance": "cosine"}, 40),
    *[
        ("lvq", {"units": 200, "rule": rule}, 20)
        for rule in ("lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")
    ],
    ("assom", {}, 32),
    ("assom", {"shape": 2, "rule": "sum"}, 3),
    ("assom", {"shape": (20, 20), "rank": 4, "rule": "product"}, 64),
    pytest.param("som", {"shape": (100, 100), "rule": "kohonen"}, 128, marks=slow),
    pytest.param("som", {"shape": (80, 80), "rule": "kohonen"}, 2, marks=slow),
    pytest.param("som", {"shape": 4}, 4096, marks=slow),
    pytest.param("lvq", {"units": 4096, "rule": "gmlvq"}, 400, marks=slow),
    pytest.param("lvq", {"units": 8}, 8192, marks=slow),
    pytest.param("assom", {"shape": (80, 80), "rank": 4}, 64, marks=slow),
    pytest.param("assom", {"shape": 4}, 4096, marks=slow),
]


class Ledger(list):
    """A `reserve` that notes each figure, and refuses those over `most`."""

    most = np.inf

    def __call__(self, size):
        if size > self.most:
            raise TooLarge("no room")
        self.append(size)


@contextmanager
def traced():
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


def use_fully(kind, options, dim, ledger):
    """A model with all its classes, open versions and drafts. Reservoirs are traced before they fill."""
    model, rng = (
        create_model(kind, {**options, "publish": "manual"}, reserve=ledger),
        np.random.default_rng(0),
    )
    units, answered = model.options.unit_count, AnsweredSamples()
    classes = units if kind == "lvq" else Limits().labels

    def some(count):
        if kind == "assom":
            return {"episodes": rng.normal(size=(count, 5, dim))}
        return {"x": rng.normal(size=(count, dim))}

    def answer(version):
        model.encode(**some(2), version=version)
        model.classify(**some(2), version=version, with_=["novelty"])
        if kind != "assom":
            model.encode(np.where(np.eye(2, dim), np.nan, 1), version=version)

    count = max(classes, 16 * units if kind != "lvq" and dim < 64 else 0)  # votes weigh most in narrow maps
    model.learn(**some(count), y=[f"class number {index % classes}" for index in range(count)])
    versions = []
    for _ in range(4):
        model.learn(**some(1), y=["class number 0"])
        versions.append(model.publish())
    model.pin(versions[0])
    for version in versions:
        answer(version)
    for with_novelty in (False, True):
        model.live_encoder(with_novelty).classify(**some(2), with_=["novelty"])
    for _ in range(512):
        answered.note(Batch.read(**some(1)).samples, 0)
    model.history.shelf.clear()  # which in a daemon is on disk
    history._idle_encoders.clear()  # which all models share
    return model, answered


@pytest.mark.parametrize(("kind", "options", "dim"), SIZES)
def test_the_figure_covers_a_full_model_and_is_under_twice_its_size(kind, options, dim):
    use_fully(kind, {**options, "units" if kind == "lvq" else "shape": 2}, 5, None)  # loads the kernels
    ledger = Ledger()
    with traced() as memory:
        held = use_fully(kind, options, dim, ledger)
        gc.collect()
        size = memory()[0]
        del held
        gc.collect()
        size -= memory()[0]
    assert size <= ledger[-1] <= 2 * size


@pytest.mark.parametrize("kind", ["som", "lvq", "assom"])
def test_a_refusal_comes_before_the_allocation_and_changes_nothing(kind):
    ledger, x = Ledger(), np.ones((2, 1000))
    model, ledger.most = create_model(kind, {}, reserve=ledger), 2**20
    before, intake = model.to_bytes(True), model.intake()
    with traced() as memory:
        with pytest.raises(TooLarge):
            create_model(kind, {"dim": 1000}, reserve=ledger)
        with pytest.raises(TooLarge):
            intake.check(Batch.read(x, ["a", "b"]))
        assert memory()[1] < 2**20
    assert model.to_bytes(True) == before and len(ledger) == 1

    ledger.most = np.inf
    model.absorb(intake.check(Batch.read(x[:, :4], ["c", "d"])))
    model.learn(x[:, :4], ["c", "d"])
    assert len(ledger) == 2
    from_bytes(model.to_bytes(True), reserve=ledger)
    restore_model(before := create_model(kind, {}).state(), {}, reserve=ledger).absorb(
        Batch.read(x[:, :4], [1, 2])
    )
    assert ledger[2] == ledger[4] == ledger[1]
    ledger.most = 0
    with pytest.raises(TooLarge):
        restore_model(before, {}, reserve=ledger)


def test_a_batch_that_is_refused_for_its_labels_reserves_nothing():
    model = create_model("lvq", {"units": 2}, reserve=(ledger := Ledger()))
    with pytest.raises(TooLarge):
        model.learn(np.eye(3), [1, 2, 3])
    assert len(ledger) == 1


def test_old_versions_that_are_asked_for_in_turn_stay_open_only_while_they_are_few():
    model, versions = create_model("som", {"shape": 2}), []
    for value in range(30):
        model.learn([value, 1.0])
        versions.append(model.publish())
    first = [model.encoder(version) for version in versions[:4]]
    assert all(model.encoder(version) is encoder for version, encoder in zip(versions, first, strict=False))
    del first
    for version in versions:
        model.encoder(version)
    gc.collect()
    assert sum(model.history.opened(version) is not None for version in versions) <= 16 + history.MOST_OPEN


def test_many_classes_on_a_large_map_need_no_table_of_both():
    model, x = (
        create_model("som", {"shape": 4096, "rule": "kohonen"}),
        np.random.default_rng(0).random((4096, 2)),
    )
    model.learn(x, np.arange(4096))
    model.classify(x[:1])
    model.learn(x[0], 0)
    with traced() as memory:
        assert model.classify(x[0], with_=["scores"]).scores.sum() == pytest.approx(1)
        assert memory()[1] < 2**23


def test_a_young_model_holds_little_more_than_its_units_and_its_version():
    program = """
import numpy as np, psutil, somstream
somstream.ASSOM().learn(np.arange(64.0))
before = psutil.Process().memory_info().rss
model = somstream.ASSOM(shape=(256, 256))
model.learn(np.arange(64.0))
print((psutil.Process().memory_info().rss - before) / 2**20)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 250


def test_a_file_is_written_one_version_at_a_time(tmp_path):
    model, x = create_model("som", {"publish": "manual"}), np.random.default_rng(0).random((30, 200))
    for sample in x:
        model.learn(sample)
        model.publish()
    model.live_encoder(True)
    with traced() as memory:
        model.save(tmp_path / "model", resume=False)
        assert memory()[1] < (tmp_path / "model").stat().st_size / 4


def run_out(*_, **__):
    raise MemoryError


@pytest.mark.parametrize("kind", ["som", "lvq", "assom"])
def test_a_lack_of_memory_is_no_damage_and_leaves_a_model_whole(kind, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(300, 4)), [1, 2, 3] * 100
    new, old = create_model(kind, {}), create_model(kind, {})
    old.learn(x, y)
    before = new.to_bytes(True), old.to_bytes(True)
    with monkeypatch.context() as patch:
        patch.setattr(KeptSamples, "__init__", run_out)
        for change in (
            lambda: new.learn(x, y, features=list("abcd")),
            lambda: old.rollback(old.versions()[0].version),
            lambda: from_bytes(before[1]),
        ):
            with pytest.raises(MemoryError):
                change()
    assert (new.to_bytes(True), old.to_bytes(True)) == before

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "novelty_thresholds", run_out)
        with pytest.raises(MemoryError):
            new.learn(x, y)
    assert new.learn(x[new.seen :], y[new.seen :]).seen == 300 and new.encode(x[0]).code >= 0


def test_a_map_reserves_for_labels_when_they_come():
    ledger, x = Ledger(), np.ones((2, 8))
    model = create_model("som", {}, reserve=ledger)
    model.learn(x)
    ledger.most = ledger[-1]
    assert model.learn(x).seen == 4
    with pytest.raises(TooLarge):
        model.learn(x, ["a", "b"])
    assert (model.seen, model.describe().stats["classes"]) == (4, [])
