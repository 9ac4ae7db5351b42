"""The same samples give the same incidents, and the monitor changes nothing else."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import somstream
from somstream.models import from_bytes
from somstream.protocol.incidents import latest_of
from tests.machines import SENSORS, brief, pump, troubled, with_step
from tests.states import seal_state, unseal_state

X = troubled(14_000)
TIMES = 1e9 + 2.0 * np.arange(len(X))
CUTS = st.lists(st.integers(1, len(X) - 1), max_size=12).map(lambda cuts: [0, *sorted(set(cuts)), len(X)])


def new_model(**options):
    return somstream.SOM(shape=(3, 3), features=SENSORS, **options)


@pytest.fixture(scope="module")
def whole():
    model = new_model()
    model.learn(X, time=TIMES)
    assert brief(model.incidents()) == [
        ("heat", "level", "recovered"),
        ("flow", "missing", "recovered"),
        ("shake", "level", "recovered"),
        ("volts", "level", "recovered"),
        ("shake", "level", "recovered"),
        ("pressure", "level", "absorbed"),
    ]
    return model


@settings(max_examples=15, derandomize=True, deadline=None)
@given(CUTS)
def test_batches_reads_versions_and_saving_change_nothing(whole, cuts):
    model = new_model()
    for start, stop in pairwise(cuts):
        model.learn(X[start:stop], time=TIMES[start:stop])
        model.incidents(), model.describe(), model.publish()
        model = pickle.loads(pickle.dumps(model))
    assert model.incidents() == whole.incidents()
    assert np.array_equal(model.codebook(model.publish()).monitor, whole.codebook(whole.publish()).monitor)


def test_one_sample_at_a_time_gives_the_same(whole):
    model = new_model()
    for row, time in zip(X[:8000], TIMES.tolist(), strict=False):
        model.learn(row, time=time)
    assert model.incidents() == whole.incidents()


def test_times_only_label_incidents(whole):
    model = new_model()
    model.learn(X)
    assert [(each.start, each.end, each.peak, each.start_time) for each in model.incidents()] == [
        (each.start, each.end, each.peak, None) for each in whole.incidents()
    ]
    assert [each.version for each in model.versions()] == [each.version for each in whole.versions()][:-1]


def test_codes_distances_and_novelty_do_not_depend_on_the_monitor():
    results = []
    for options in ({}, {"monitor": False}, {"margin": 9}):
        (model := new_model(**options)).learn(X)
        result = model.encode(X)
        results.append(
            ([each.seen for each in model.versions()], result.code, result.distance, result.novelty)
        )
    np.testing.assert_equal(results[0], results[1])
    np.testing.assert_equal(results[0], results[2])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(CUTS)
def test_a_scan_in_parts_is_the_scan_of_the_whole(_healthy, cuts):
    scanned, parts, cursor = _healthy.scan(X, TIMES), [], b""
    for start, stop in pairwise(cuts):
        parts.append(_healthy.scan(X[start:stop], TIMES[start:stop], cursor=cursor))
        cursor = parts[-1].cursor
    assert np.array_equal(np.concatenate([part.score for part in parts]), scanned.score)
    assert latest_of(each for part in parts for each in part.incidents) == scanned.incidents
    assert len(scanned.incidents) == 6 and scanned.cursor is None


def test_a_scan_changes_nothing_and_an_encoder_gives_the_same(model):
    before, x = model.state(), X.copy()
    scanned, alone = model.scan(x), somstream.Encoder(model.codebook()).scan(x)
    assert model.state() == before and np.array_equal(x, X, equal_nan=True)
    assert (alone.version, alone.incidents) == (scanned.version, scanned.incidents)
    assert np.array_equal(alone.score, scanned.score)
    assert model.scan(dict(zip(SENSORS, X[0], strict=True))).score == scanned.score[0]
    assert model.scan(np.empty((0, 5))).score.shape == (0,)


def test_a_row_with_no_values_has_no_score_and_keeps_its_place(model):
    x = with_step(pump(900, 1), "heat", 20, 300, 500)
    [plain] = model.scan(x).incidents
    scanned = model.scan(np.insert(x, [100] * 50 + [400] * 200, np.nan, axis=0))
    [incident] = scanned.incidents
    assert np.isnan(scanned.score).sum() == 250
    assert (incident.start, incident.end) == (plain.start + 50, plain.end + 250)


def test_a_scan_refuses_bad_input_by_its_cause(model):
    cursor = model.scan(X[:3100], cursor=b"").cursor
    for arguments, message in (
        ({"x": X[:9, :3]}, "5 features"),
        ({"x": [[1, 2, np.inf, 4, 5]]}, "feature 'heat'"),
        ({"x": X[:9], "time": [1, 2]}, "time has 2"),
        ({"x": X[:9], "cursor": cursor[:-1]}, "not one that scan returned"),
        ({"x": X[:9], "cursor": "more"}, "not one that scan returned"),
        ({"x": X[:9], "cursor": cursor, "version": model.versions()[-2].version}, "go on with that version"),
    ):
        with pytest.raises(somstream.BadRequest, match=message):
            model.scan(**arguments)


def test_a_file_without_memory_has_no_past_rows_but_goes_on_watching(model):
    model.learn(x := with_step(pump(900, 1), "heat", 8, 300, 500))
    data = model.to_bytes()
    assert not any(row.tobytes() in data or row[1].tobytes() in data for row in x)
    assert x[-1].tobytes() in model.to_bytes(resume=True)
    for copy, count in ((from_bytes(data), 2), (from_bytes(model.to_bytes(version=model.publish())), 1)):
        copy.learn(np.vstack([x, pump(20_000, 2)]))
        assert brief(copy.incidents()) == [("heat", "level", "recovered")] * count


def spoiled(value):
    if isinstance(value, dict):
        yield from ({**value, name: wrong} for name, own in value.items() for wrong in spoiled(own))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in spoiled(value[0]))
    elif isinstance(value, np.ndarray):
        yield from (value[..., :-1], np.full_like(value, 100), np.full_like(value, -1))
        yield from [np.full_like(value, np.nan), np.full_like(value, np.inf)] * (value.dtype.kind == "f")
    yield from (None, -1, b"\xc1")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_spoiled_state_is_refused_or_harmless():
    (model := new_model(publish="manual")).learn(X[:4850])
    state, refused = unseal_state(model.state()), 0
    for monitor in spoiled(state["monitor"]):
        try:
            copy = somstream.models.restore_model(
                seal_state(state | {"monitor": monitor}), model.history.shelf
            )
        except somstream.Damaged:
            refused += 1
            continue
        copy.learn(X[4850:7000])
        copy.incidents(), copy.states(), copy.describe(), copy.publish()
    assert refused > 100
