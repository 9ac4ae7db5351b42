"""Learning with pauses, files that are written later or hold one version, and statistics under a pin."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from somstream import LVQ, load
from somstream.formats.model_file import SavedModel
from somstream.models import from_bytes
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Damaged, UnknownVersion
from tests.models.every_kind import X, Y, labelled, versions_of


@pytest.fixture(autouse=True)
def _still_clock(monkeypatch):
    monkeypatch.setattr("somstream.models.history.time", type("Clock", (), {"time": lambda: 1.0}))


@pytest.mark.parametrize("publish", ["auto", "manual"])
def test_steps_on_other_threads_give_what_one_call_gives(new, publish):
    whole, paused, x = new(publish=publish), new(publish=publish), X[:400].copy()
    if whole.kind != "assom":
        x[:9] = x[-9:] = np.nan
    for _ in range(2):
        batch = paused.intake().check(Batch.read(x, Y[:400]))
        steps, taken = paused.absorb_in_steps(batch, lambda: 7), []
        with ThreadPoolExecutor(1) as other:
            while step := other.submit(next, steps, None).result() if len(taken) % 2 else next(steps, None):
                taken.append(step)
        assert [count for count, _ in taken] == [7] * 57 + [1]
        assert [event for _, events in taken for event in events] == whole.absorb(batch)
        assert paused.to_bytes(True) == whole.to_bytes(True)
    assert publish == "auto" or [seen for _, seen in versions_of(paused)] == [paused.seen // 2]


def test_a_saved_model_is_written_as_it_was_unless_a_version_is_gone(model):
    data, saved, file = model.to_bytes(True), model.saved(True), io.BytesIO()
    model.learn(X, Y)
    latest = model.publish()
    file.write(b"<")
    saved.write(file)
    file.write(b">")
    assert file.getvalue() == b"<" + data + b">"
    assert from_bytes(SavedModel.from_bytes(data)).to_bytes(True) == data
    model.prune(latest)
    with pytest.raises(Damaged, match="gone"):
        saved.write(file)


def test_a_model_is_saved_into_a_pipe(model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as reader:
        data = reader.submit(pipe.read_bytes)
        model.save(pipe)
        assert data.result() == model.to_bytes(True)


def test_the_file_of_one_version_holds_nothing_of_any_other_moment(model, tmp_path):
    version = model.publish()
    data = model.to_bytes(version=version)
    model.learn(X + 50, ["later"] * len(X))
    model.pin(model.publish())
    model.save(tmp_path / "one", version=version)
    assert (tmp_path / "one").read_bytes() == data

    alone = load(tmp_path / "one")
    assert versions_of(alone) == [(version, len(X))] and alone.seen == len(X)
    assert list(SavedModel.from_bytes(data).versions) == [version]
    assert (alone.encode(X).code == model.encode(X, version=version).code).all()
    model.pin(None)
    model.rollback(version)
    assert (alone.classify(X).confidence == model.classify(X).confidence).all()
    alone.learn(*labelled(3000, 1))
    assert np.mean(alone.classify(X).label == Y) > 0.9

    with pytest.raises(BadRequest, match="not both"):
        model.save(tmp_path / "both", version=version, resume=True)
    with pytest.raises(UnknownVersion):
        model.to_bytes(version="absent")


def test_the_file_of_one_version_leaves_out_the_starting_weights():
    lvq = LVQ(weights=X[:30], labels=Y[:30], rule="lvq1")
    lvq.learn(X, Y)
    alone = from_bytes(lvq.to_bytes(version=lvq.publish()))
    assert alone.options.weights == lvq.codebook().weights.tolist() != X[:30].tolist()


def test_the_statistics_of_a_pinned_classifier_are_those_of_its_version():
    lvq = LVQ(units=64)
    lvq.learn(X, Y)
    version, then = lvq.publish(), lvq.describe().stats
    x, y = labelled(6000, 1)
    y = [None if index % 7 == 0 else ["new", 1, 2][label] for index, label in enumerate(y)]
    lvq.learn(x, y)
    live = lvq.describe().stats
    lvq.pin(version)
    stats = lvq.describe().stats
    right = [a == b for a, b in zip(lvq.classify(x).label[-512:], y[-512:], strict=True) if b is not None]
    assert stats["accuracy"] == np.mean(right) < 0.75
    assert stats["live_accuracy"] == live["accuracy"] > 0.9 and "live_accuracy" not in live
    assert stats["prototypes"] == then["prototypes"]
    assert stats["relevances"] == pytest.approx(then["relevances"]) != live["relevances"]
    lvq.rollback(version)
    assert {"accuracy", "live_accuracy"}.isdisjoint(lvq.describe().stats)
