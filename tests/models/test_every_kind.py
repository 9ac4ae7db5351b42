"""One battery of checks that every kind and rule passes."""

import copy
import doctest
import gc
import inspect
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Literal, get_origin

import msgspec
import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.models import from_bytes
from somstream.protocol.codebook import Codebook
from somstream.protocol.limits import Limits
from somstream.protocol.options import KINDS
from tests.models.every_kind import X, Y, labelled, versions_of

NAMES = list("abcdef")


def test_batches_and_restarts_change_nothing(new, model, tmp_path):
    pieces, edges = new(), [0, 1, 2, 9, 100, 200, 201, 777, 1500]
    for start, stop in pairwise(edges):
        pieces.learn(X[start:stop], Y[start:stop])
        pieces.save(tmp_path / "model")
        pieces = somstream.load(tmp_path / "model")
    pieces.publish()
    assert versions_of(pieces) == versions_of(model)


def test_publishing_and_reading_do_not_affect_learning(new, model):
    busy = new()
    for start in range(0, 1500, 250):
        busy.learn(X[start : start + 250], Y[start : start + 250], encode=True)
        busy.publish(), busy.classify(X[:5]), busy.describe()
    assert busy.publish() == model.publish()


def test_reads_leave_the_saved_state_unchanged(model):
    before = model.to_bytes(resume=True)
    for row in X[:200]:
        model.encode(row), model.classify(row, with_=["novelty", "scores"])
    model.describe(), model.quality(X)
    model.codebook().scale[:] = 7
    assert model.to_bytes(resume=True) == before


def test_input_is_not_kept_or_changed(new, model):
    other, x = new(), X.copy()
    other.learn(x, Y)
    assert (x == X).all()
    x[:] = 0
    assert other.publish() == model.publish()


def test_the_seed_moves_the_units_under_the_auto_rules_only(new):
    units = []
    for seed in (0, 1):
        # The automatic scale is taken from a random sample, whatever the rule.
        model = new(seed=seed, **({} if new().kind == "assom" else {"scale": "none"}))
        model.learn(X, Y)
        book = model.codebook(model.publish())
        units.append(book.weights if book.bases is None else book.bases)
    assert np.array_equal(*units) == (model.options.rule != "auto")


def test_one_sample_gets_the_scalars_of_its_row(model):
    extras = ["second", "label", "missing"]
    batch, single = model.encode(X[:3], with_=extras), model.encode(X[2].tolist(), with_=extras)
    for field in ("code", "distance", "novelty", *extras):
        assert not isinstance(getattr(single, field), np.ndarray | np.generic)
        assert getattr(single, field) == pytest.approx(getattr(batch, field)[2])
    assert model.classify(X[2]).label == Y[2]
    assert model.encode([]).code.shape == model.classify([]).label.shape == (0,)


def test_a_large_batch_in_many_threads_gets_the_same_answers(model):
    x = np.tile(X, (100, 1))
    with ThreadPoolExecutor(3) as threads:
        for result in threads.map(model.encode, [x] * 3):
            assert (result.code == np.tile(model.encode(X).code, 100)).all()


@pytest.mark.parametrize("packed", [False, True])
def test_an_encoder_gives_the_same_answers(model, packed):
    local = somstream.Encoder(Codebook.from_wire(model.codebook().to_wire(packed)))
    version = model.publish()
    assert local.encode(X).to_wire() == model.encode(X).to_wire()
    assert local.classify(X).to_wire() == model.classify(X, version=version).to_wire()


def test_a_version_answers_the_same_for_ever(model):
    version = model.publish()
    before = model.encode(X).to_wire(), model.classify(X, version=version).to_wire()
    model.learn(X + 5, Y[::-1])
    model.publish()
    model = from_bytes(model.to_bytes())
    assert (
        model.encode(X, version=version).to_wire(),
        model.classify(X, version=version).to_wire(),
    ) == before
    with pytest.raises(somstream.UnknownVersion):
        model.encode(X, version="k00000000000")


def test_pin_prune_and_rollback(model):
    first, pinned = model.versions()[0].version, model.publish()
    model.pin(pinned)
    model.learn(X + 5, Y)
    latest = model.publish()
    assert model.encode(X).version == model.classify(X).version == pinned
    count = len(model.versions())
    assert model.prune(latest) == count - 2
    with pytest.raises(somstream.UnknownVersion):
        model.decode(0, first)
    model.pin(None)
    assert (model.encode(X).version, model.classify(X).version) == (latest, None)
    model.rollback(pinned)
    assert model.encode(X).version == pinned
    assert model.encode(X, version=latest).version == latest
    assert np.mean(model.classify(X).label == Y) > 0.95


def test_relabel_renames_merges_and_retires(model):
    assert model.relabel(0, "zero")
    assert not model.relabel(0, "zero")
    assert np.mean(model.classify(X[Y == 0]).label == "zero") > 0.95
    model.relabel(1, 2)
    assert np.mean(model.classify(X[Y == 1]).label == 2) > 0.95
    model.relabel("zero", None)
    model.learn(X[Y > 0], np.full(np.count_nonzero(Y), 2))
    assert set(model.classify(X).label) == {2}


def test_labels_keep_their_types(new):
    model = new()
    with pytest.raises(somstream.NotReady):
        model.classify(X[0])
    model.learn(X, [[0, "0", False][label] for label in Y])
    copy = somstream.Encoder(model.codebook(model.publish()))
    for each in (model, copy):
        assert repr(each.classify(8 * np.eye(6)[:3]).label.tolist()) == "[0, '0', False]"
    with pytest.raises(somstream.BadRequest, match=r"y\[0\] is 0.5"):
        model.learn(X[0], 0.5)


def test_features_are_matched_by_name(new, model):
    named = new()
    named.learn(pd.DataFrame(X, columns=NAMES), pd.Series(Y))
    named.publish()
    shuffled = pd.DataFrame(X, columns=NAMES)[NAMES[::-1]]
    assert (named.encode(shuffled).code == model.encode(X).code).all()
    assert named.encode(shuffled.iloc[7].to_dict()).code == named.encode(X[7]).code
    with pytest.raises(somstream.BadRequest, match="unknown feature 'z'"):
        named.encode({"z": 1})


def test_a_model_that_took_its_names_from_a_map_refuses_unnamed_columns(new):
    model = new()
    model.learn(dict(zip(NAMES, X[0], strict=True)), 1)
    with pytest.raises(somstream.BadRequest, match="no order"):
        model.encode(X[0])


def test_a_refused_batch_changes_nothing(new):
    model = new(Limits(labels=10, features=100))
    blank = model.to_bytes(resume=True)
    for x, y, error in [
        (X[:11], range(11), somstream.TooLarge),
        (np.ones(101), 0, somstream.TooLarge),
        (X[:2], [1], somstream.BadRequest),
        ([[1, 2], [3]], [1, 2], somstream.BadRequest),
    ]:
        with pytest.raises(error):
            model.learn(x, y)
    assert model.to_bytes(resume=True) == blank


def test_a_manual_model_publishes_its_first_batch_only(new):
    model = new(publish="manual")
    assert model.learn(X[:300], Y[:300], encode=True).code.shape == (300,)
    model.learn(X + 9, Y)
    assert [info.seen for info in model.versions()] == [300]
    model.configure(publish="auto")
    model.learn(X + 9, Y)
    assert len(model.versions()) > 1


def test_memory_is_bounded_but_for_the_stored_versions(new):
    model, sizes = new(memory=2000), []
    for seed in range(4):
        x, y = labelled(10_000, seed)
        for part in np.split(np.arange(len(x)), 10):
            model.learn(x[part] + 3 * seed, y[part])
            model.classify(x[0], with_=["novelty"]), model.encode(x[0], version=model.publish())
        sizes.append(bytes_held_by(model) - sum(map(len, model.history.shelf.values())))
    assert len(model.versions()) > 40
    assert sizes[3] < 1.05 * sizes[1]


def bytes_held_by(model):
    """Of all the arrays, bytes and containers that can be reached from a model."""
    found, waiting = {}, [model]
    while waiting:
        if id(thing := waiting.pop()) not in found and not callable(thing):
            found[id(thing)] = thing
            waiting += [thing.base] if isinstance(thing, np.ndarray) else gc.get_referents(thing)
    return sum(map(sys.getsizeof, found.values()))


def test_publishing_does_not_change_a_classifier_that_is_in_use(new):
    model = new(publish="manual")
    model.learn(X[:300], Y[:300]), model.learn(X[300:], Y[300:])
    classifier = model.live_encoder()
    before = classifier.codebook.to_wire()
    model.publish()
    assert classifier.codebook.to_wire() == before


def test_an_export_leaves_out_raw_samples_and_still_learns(model):
    latest = X[-1].tobytes()
    assert latest in model.to_bytes(resume=True) or model.kind == "assom"
    assert latest not in model.to_bytes()
    assert len(model.to_bytes()) < len(model.to_bytes(resume=True)) - 512 * 6 * 4
    moved = from_bytes(model.to_bytes())
    moved.learn(*labelled(500, 1))
    assert moved.seen == 2000
    assert np.mean(moved.classify(X).label == Y) > 0.95


def test_a_file_can_be_loaded_onto_a_given_shelf(model):
    shelf = {}
    loaded = from_bytes(model.to_bytes(), shelf=shelf)
    loaded.learn(X[:10], Y[:10])
    loaded.publish()
    assert list(shelf) == [info.version for info in loaded.versions()]
    assert len(shelf) > len(model.versions())


def test_copies_go_their_own_way(model):
    version = model.publish()
    for twin in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.publish() == version
        twin.learn(X, Y)
    assert model.publish() == version


def test_a_flipped_byte_in_a_file_is_named(model, tmp_path):
    data = bytearray(model.to_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "model").write_bytes(data)
    with pytest.raises(somstream.Damaged, match="model failed its checksum"):
        somstream.load(tmp_path / "model")


every_class = pytest.mark.parametrize("cls", [somstream.SOM, somstream.LVQ, somstream.ASSOM])


@every_class
def test_a_constructor_has_and_documents_the_options_of_its_kind(cls):
    *parameters, _ = inspect.signature(cls).parameters.values()
    fields = {field.name: field for field in msgspec.structs.fields(KINDS[cls.kind])}
    assert {each.name: each.default for each in parameters} == {name: f.default for name, f in fields.items()}
    for each in parameters:
        if get_origin(fields[each.name].type) is Literal:
            assert each.annotation == fields[each.name].type
    documented = re.findall(r"^    (\w[\w, ]*):", inspect.getdoc(cls).partition("\n\nNone")[0], re.MULTILINE)
    assert sorted(", ".join(documented).split(", ")) == sorted(fields)


@every_class
def test_a_constructor_takes_none_and_numpy_values_and_names_what_does_not_apply(cls):
    assert cls(**dict.fromkeys(KINDS[cls.kind].__struct_fields__)).options == cls().options
    assert (
        cls(seed=np.int64(3), features=np.array(["a", "b"])).options
        == cls(seed=3, features=["a", "b"]).options
    )
    with pytest.raises(
        somstream.BadRequest, match=f"option 'unknown' does not apply to {cls.kind}, which has"
    ):
        cls(unknown=None)
    with pytest.raises(somstream.BadRequest, match="option rate does not apply to the auto rule"):
        cls(rate=0.1)


@every_class
def test_the_example_in_a_docstring_runs(cls):
    failed, attempted = doctest.testmod(sys.modules[cls.__module__])
    assert attempted and not failed


def test_the_client_loads_no_heavy_package():
    code = "import somstream, sys; somstream.Client; print({'numba', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
