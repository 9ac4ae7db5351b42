"""Operating states: what is found, ids and names that last, and the same whatever the batches."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import somstream
from benchmarks.states.machines import (
    HARD_MACHINES,
    MACHINES,
    NO_STATES,
    SILENCES,
    Machine,
    run,
    switched_off,
)
from benchmarks.states.quality import rows_until_found
from somstream.models import from_bytes
from somstream.protocol.incidents import Scanned
from somstream.protocol.states import telling_features
from tests.machines import pump, with_step

X, TRUTH = run(MACHINES["a late state"], 1, 24_000)
TIMES = 1e9 + 2.0 * np.arange(len(X))
LATE = int((TRUTH == 4).argmax())


def learned(x, **arguments):
    model = somstream.SOM(shape=(4, 4))
    model.learn(x, **arguments)
    model.publish()
    return model


def ids(model):
    return [state.id for state in model.states()]


def id_of(found, rows):
    return int(np.bincount(found[rows]).argmax())


def agreement(found, truth):
    """The share of rows that have their true state's usual id. 0 if two states have the same."""
    usual = np.array([id_of(found, truth == state) for state in range(truth.max() + 1)])
    return np.mean(usual[truth] == found) * (len(set(usual)) == len(usual))


@pytest.fixture(scope="module")
def _whole():
    return learned(X, time=TIMES)


@pytest.fixture
def whole(_whole):
    return copy.deepcopy(_whole)


@pytest.mark.parametrize("name", MACHINES | HARD_MACHINES)
def test_a_machine_has_its_states_and_their_switches(name):
    machine = (MACHINES | HARD_MACHINES)[name]
    x, truth = run(machine, 0, 30_000 if machine.last_state == "late" else 20_000)  # for over 500 rows of it
    model = learned(x)
    found = model.scan(x).state
    assert len(model.states()) == machine.states and agreement(found, truth) > 0.97
    assert 0.9 <= np.count_nonzero(np.diff(found)) / np.count_nonzero(np.diff(truth)) <= 1.2


@pytest.mark.parametrize("name", NO_STATES)
def test_a_stream_with_no_distinct_states_has_one_and_keeps_it(name):
    model, x = somstream.SOM(shape=(2, 2)), NO_STATES[name](np.random.default_rng(1), 20_000)
    for part in np.split(x, 40):
        model.learn(part)
        assert ids(model) == [1]
    assert len(model.scan(x, version=model.publish()).spans) == 1


def test_cycles_that_share_their_center_are_told_apart():
    random, truth = np.random.default_rng(0), np.arange(9000) // 1000 % 3
    phase = np.cumsum(2 * np.pi / np.array([90, 60, 120])[truth])
    sizes, shifts = np.array([[1, 1], [0.2, 0.2], [2, 2]]), np.array([[0, 3.1], [0, 1.5], [0, 0]])
    x = sizes[truth] * np.sin(phase[:, None] + shifts[truth]) + 0.01 * random.normal(size=(9000, 2))
    assert agreement(learned(x).scan(x).state, truth) > 0.95


@pytest.mark.parametrize("harm", ["gaps", "silence", "glitches", "no noise"])
def test_bad_readings_make_no_states(harm):
    x, truth = run(Machine(4, 5, noise=0 if harm == "no noise" else 0.15, ramp=0), 1)
    chance = np.random.default_rng(0).random(x.shape)
    if harm == "gaps":
        x[:, 1:][chance[:, 1:] < 0.3] = np.nan
    elif harm == "silence":
        x[5000:12_000, 0] = np.nan
    elif harm == "glitches":
        x[chance < 0.001] = 1e9
    model = learned(x)
    assert len(model.states()) == 4 and agreement(model.scan(x).state, truth) > 0.97


def test_what_states_says_of_each(whole):
    found, states = whole.scan(X).state, {state.id: state for state in whole.states()}
    starts = np.flatnonzero(np.diff(TRUTH, prepend=-1))
    for true in range(5):
        state, rows = states[id_of(found, true == TRUTH)], true == TRUTH
        assert state.share == pytest.approx(rows.mean(), abs=0.03) and state.name is None
        assert state.dwell == pytest.approx(rows.sum() / rows[starts].sum(), rel=0.15)
        assert (np.abs(state.center - X[rows].mean(0)) < 0.1 * X.std(0)).all()
        assert state.current == (TRUTH[-1] == true) == (state.since is not None)
    [now] = (state for state in states.values() if state.current)
    assert abs(now.since - starts[-1]) < 8 and now.since_time == TIMES[now.since]


@pytest.mark.parametrize("known", [0, 4000])
def test_rows_with_no_values_count_for_no_state(known):
    load = np.tile(np.repeat([0.5, 1], 200), 10)[:, None]
    x = load + np.random.default_rng(0).normal(0, 0.01, (4000, 3))
    silent = np.vstack([x[:100], np.full((500, 3), np.nan), x[100:], np.full((2000, 3), np.nan)])
    model = learned(np.vstack([x[:known], silent]))
    for states in (model.states(), pickle.loads(pickle.dumps(model)).states(), model.scan(silent).states):
        assert [state.share for state in states] == pytest.approx([0.5, 0.5], abs=0.005)
        assert [state.dwell for state in states] == pytest.approx([200, 200], abs=2)


def test_the_telling_features_are_those_that_differ_most_for_their_noise():
    random, level = np.random.default_rng(0), np.arange(4000)[:, None] // 200 % 2
    x = np.hstack([random.normal(size=(4000, 4)), 1000 + level + random.normal(0, 0.1, (4000, 6))])
    states = learned(x).states()
    assert telling_features(states) == [4, 5, 6, 7, 8, 9]
    assert all(max(state.contrast[:4]) < 1 < 10 < min(state.contrast[4:]) for state in states)


def test_a_state_that_is_split_late_does_not_keep_its_long_stays():
    random, rows = np.random.default_rng(0), np.arange(36_000)
    level = np.where(rows < 30_000, rows // 5000 % 2, 2 * (rows // 60 % 4 == 0) + 1)[:, None]
    model = learned(level + random.normal(0, 0.05, (len(rows), 3)))
    assert ids(model) == [1, 2, 3] and model.states()[2].dwell == pytest.approx(60, rel=0.3)
    assert model.states()[1].dwell == pytest.approx((15_000 + 4500) / 28, rel=0.3)


def test_a_state_that_is_found_after_its_first_visit_gets_those_rows():
    load = np.repeat([0.5, 1, 0.5], [300, 300, 900])[:, None]
    half, full = learned(load + np.random.default_rng(0).normal(0, 0.01, (1500, 3))).states()
    assert (half.since, half.share, full.share, full.dwell) == (600, 0.8, 0.2, 300)


def test_a_late_state_gets_an_id_soon_and_old_rows_keep_theirs():
    model = learned(X[:LATE])
    before, old_ids = model.scan(X[:LATE]).state, ids(model)
    model.learn(X[LATE : np.flatnonzero(TRUTH == 4)[:700][-1]])
    assert len(old_ids) == 4 and ids(model) == [*old_ids, max(old_ids) + 1]
    model.learn(X[model.seen :])
    assert np.mean(model.scan(X[:LATE], version=model.publish()).state == before) > 0.99


@pytest.mark.parametrize(
    ("name", "seed"), [("noisy", 305), ("noisy", 1001), ("noisy", 1023), ("slow", 1007), ("slow", 1022)]
)
def test_a_late_state_gets_an_id_soon_also_in_noise_or_behind_a_slow_ramp(name, seed):
    assert rows_until_found(*run(MACHINES[name]._replace(last_state="late"), seed, 40_000)) <= 1000


def test_a_state_that_is_split_leaves_its_id_to_the_rows_that_have_had_it_longest():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[:368] *= 5  # which is too short to be a state, until it comes again
    x[1024:1200] *= 5
    model = learned(x[:1024])
    assert ids(model) == [1]
    model.learn(x[1024:])
    assert model.scan(x, version=model.publish()).state[[200, 700]].tolist() == [1, 2]


def test_a_new_state_that_comes_briefly_is_found_although_each_visit_is_an_incident():
    x = pump(40_000)
    for start in range(20_000, 40_000, 2500):
        x[start : start + 70] = [0, 101325, 25, 0, 230] + (x[start : start + 70] - x[start]) * [0, 0, 0, 1, 1]
    model = learned(x)
    assert len(model.incidents()) >= 8 and min(state.center[0] for state in model.states()) < 20


@pytest.mark.parametrize("rows", [100, 200, 400])
def test_a_short_fault_is_an_incident_and_no_state(rows):
    model, x = somstream.SOM(shape=(2, 2)), with_step(pump(16_000), "volts", 10, 5000, 5000 + rows)
    model.learn(x[:4000])
    for part in np.split(x[4000:], 48):
        model.learn(part)
        assert ids(model) == [1, 2]
    assert [incident.outcome for incident in model.incidents()] == ["recovered"]


@pytest.mark.parametrize("why", ["it lasts", "it keeps coming", "it is accepted"])
def test_what_began_as_an_incident_becomes_a_state_if(why):
    x = np.random.default_rng(0).normal(size=(20_000, 4))
    x[9000 : 10_000 if why == "it lasts" else 9130, 3] += 10
    for start in (9600, 10_200) * (why == "it keeps coming"):
        x[start : start + 130, 3] += 10
    model = learned(x[:8000])
    model.pin(model.publish())  # so that nothing is absorbed
    model.learn(x[8000:9400])
    assert ids(model) == [1] and len(model.incidents()) == 1
    if why == "it is accepted":
        model.accept(model.incidents()[0].id)
    model.learn(x[9400 : 9800 if why == "it lasts" else None])
    assert [round(state.center[3]) for state in model.states()] == [0, 10]


@pytest.mark.parametrize("seed", [304, 305, 310, 317, 320, 325, 337, 1257, 1377])
def test_a_wind_turbine_at_full_power_is_in_no_other_state(seed):
    model, x = somstream.SOM(shape=(2, 2)), NO_STATES["a wind turbine"](np.random.default_rng(seed), 20_000)
    for part in np.split(x[:8000], 32):
        model.learn(part)
        assert ids(model) == [1]


@pytest.mark.parametrize(
    ("name", "rows", "period"),
    [("a wind turbine", 400, 2000), ("a random walk", 200, 700), ("a daily cycle", 200, 700)],
)
def test_a_continuum_that_is_also_switched_off_has_two_states(name, rows, period):
    x = switched_off(NO_STATES[name](random := np.random.default_rng(4), 8000), random, rows, period)
    model, seen = somstream.SOM(shape=(2, 2)), set()
    for part in np.split(x, 32):
        model.learn(part)
        seen.update(ids(model))
    assert seen == set(ids(model)) == {1, 2}


def test_a_lone_state_has_had_one_stay_also_after_it_was_parted_for_a_while():
    level = np.append(np.arange(1200) // 100 % 2, 0.5 + np.sin(np.arange(6800) / 50) / 2)
    x = level[:, None] + np.random.default_rng(0).normal(0, 0.05, (8000, 3))
    model = learned(x[:1200])
    assert ids(model) == [1, 2]
    model.learn(x[1200:])
    assert [state.dwell for state in model.states()] == [8000]


def test_a_state_keeps_its_id_after_its_rows_are_forgotten():
    x, truth = run(Machine(3, 4), 0, 60_000)
    model = somstream.SOM(shape=(2, 2), memory=1000)
    model.learn(x[:8000])
    before = model.scan(x[:8000], version=model.publish()).state
    model.learn(x[8000:][truth[8000:] != 2])
    assert np.mean(model.scan(x[:8000], version=model.publish()).state == before) > 0.99


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.sets(st.integers(1, len(X) - 1), max_size=10))
def test_batches_reads_versions_and_saving_change_nothing(_whole, cuts):
    model = somstream.SOM(shape=(4, 4))
    for start, stop in pairwise([0, *sorted(cuts), len(X)]):
        model.learn(X[start:stop], time=TIMES[start:stop])
        model.states(), model.describe(), model.publish()
        model = pickle.loads(pickle.dumps(model))
    assert model.states() == _whole.states() and model.incidents() == _whole.incidents()
    assert model.describe().stats["states"] == _whole.describe().stats["states"]
    assert model.publish() == _whole.versions()[-1].version


def test_one_sample_at_a_time_gives_the_same():
    model = somstream.SOM(shape=(4, 4))
    for row in X[:4000]:
        model.learn(row)
    assert model.states() == learned(X[:4000]).states() and len(ids(model)) > 1


def test_spans_cover_the_rows_and_a_scan_in_parts_is_the_same(whole):
    scanned = whole.scan(X, TIMES)
    spans = scanned.spans
    assert [span.start for span in spans] == [0, *(span.end + 1 for span in spans[:-1])]
    assert spans[-1].end == len(X) - 1 and sum(state.share for state in scanned.states) == pytest.approx(1)
    for span in spans:
        assert (scanned.state[span.start : span.end + 1] == span.state).all()
        assert (span.start_time, span.end_time) == (TIMES[span.start], TIMES[span.end])
    parts, cursor = [], b""
    cuts = [0, 0, 1, 2, *(span.start + 2 for span in spans[1:]), len(X)]  # before each switch is noticed
    for start, stop in pairwise(cuts):
        parts.append(whole.scan(X[start:stop], TIMES[start:stop], cursor=cursor))
        cursor = parts[-1].cursor
    joined = Scanned.join(parts, keeps_cursor=False)
    assert (joined.spans, joined.states, joined.incidents) == (spans, scanned.states, scanned.incidents)
    assert np.array_equal(joined.state, scanned.state)


def cycles():
    """A quick and a slow work cycle about one center, and which of them each row is in."""
    random, rows = np.random.default_rng(0), np.arange(9600)[:, None]
    truth = rows // 800 % 2
    x = np.sin(rows / np.where(truth, 7, 20) + random.uniform(0, 6, (2, 4))[truth[:, 0]])
    return x + random.normal(0, 0.02, x.shape), truth[:, 0]


@pytest.mark.parametrize("size", [0, 4, 1e6])
def test_glitches_do_not_hide_states_that_differ_in_motion(size):
    x, truth = cycles()
    x[100::400, 1] += size
    model = learned(x)
    assert ids(model) == [1, 2] and agreement(model.scan(x).state, truth) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_night_and_a_day_in_which_a_lamp_is_switched_are_not_two_motions(seed):
    random, minute = np.random.default_rng(seed), np.arange(8640) % 1440
    sun = np.maximum(-np.cos(2 * np.pi * minute / 1440), 0) * random.uniform(100, 500, 6).repeat(1440)
    light = sun + 300 * (np.abs(minute - 720) < 300) * (random.random(216) < 0.5).repeat(40)
    warmth, model = np.convolve(light, np.exp(-np.arange(1000) / 200))[:8640], somstream.SOM(shape=(2, 2))
    for part in np.split(np.column_stack([light, warmth]), 12):
        model.learn(part)
        assert ids(model) == [1]


def test_rows_with_no_values_and_lone_glitches_make_no_switch(whole):
    x, usual = X[:200].copy(), whole.scan(X[0]).state
    x[:] = X[0]
    x[:5] = x[50:90] = np.nan
    x[120] = X[TRUTH[0] != TRUTH][20]
    assert type(usual) is int and (whole.scan(x).state == usual).all()
    assert whole.scan(x[:5]).state.tolist() == [-1] * 5 and whole.scan(x[:0]).spans == []


@pytest.mark.parametrize(("rows", "stays"), [(1, 1), (4, 1), (20, 2)])
def test_first_rows_that_are_too_few_for_a_switch_are_no_stay(whole, rows, stays):
    x = np.tile(X[0], (200, 1))
    x[:10], x[10 : 10 + rows] = np.nan, X[TRUTH[0] != TRUTH][20]
    assert len(whole.scan(x).spans) == stays


def test_encode_gives_the_state_of_each_unit():
    model = somstream.SOM()
    model.learn(X)
    model.publish()
    encoded = model.encode(np.vstack([X, np.full(5, np.nan)]), with_=["state"])
    assert np.mean(encoded.state[:-1] == model.scan(X).state) > 0.97 and encoded.state[-1] == -1
    assert len(set(zip(encoded.code, encoded.state, strict=True))) == len(set(encoded.code))
    assert model.encode(X[7], with_=["state"]).state == encoded.state[7]
    with pytest.raises(somstream.NotReady, match="does not know the operating states"):
        learned(X[:100]).encode(X[:3], with_=["state"])


def test_a_name_stays_through_versions_files_and_a_rollback():
    model = learned(X[:LATE])
    first, version = model.states()[0], model.publish()
    model.name_state(first, "idle")
    assert model.states()[0].name == "idle" and model.scan(X[:9]).states[0].name is None
    model.learn(X[LATE:])
    newest = model.publish()
    assert model.scan(X[:9]).states[0].name == "idle" and len(later := ids(model)) == 5
    for saved in (model.saved(False), model.saved(False, newest)):
        copied = from_bytes(saved.to_bytes())
        copied.learn(X[:3000])
        assert ids(copied) == later and copied.states()[0].name == "idle"
    model.rollback(version)
    assert ids(model) == later[:4] and model.states()[0].name == "idle"
    model.learn(X[LATE:])
    assert ids(model) == later and [state.current for state in model.states()].count(True) == 1
    model.name_state(first.id, None)
    assert model.states()[0].name is None


@pytest.mark.parametrize("between", [0, 9000])
def test_a_state_returns_with_its_id_and_name_after_two_rollbacks(between):
    model = learned(X[:LATE])
    version = model.publish()
    model.learn(X[LATE:])
    model.name_state(5, "late")
    model.rollback(version)
    model.learn(X[:between])
    model.rollback(version)
    model = pickle.loads(pickle.dumps(model))
    assert ids(model) == [1, 2, 3, 4]
    model.learn(X[LATE:])
    assert [(state.id, state.name) for state in model.states()[4:]] == [(5, "late")]


def three_levels(seed):
    """Off, where the first sensor reads just 0, and two loads: a quarter, a half and a quarter."""
    level, noise = np.repeat([0, 1, 2, 1] * 5, 300)[:, None], np.random.default_rng(seed).normal
    return level * [100, 3e4] + noise(0, [3, 900], (len(level), 2)) * (level > [0, -1])


@pytest.mark.parametrize("seed", range(3))
def test_a_sensor_that_reads_zero_has_that_center(seed):
    assert learned(three_levels(seed)).states()[0].center[0] == 0


def silent_in_the_middle(seed, levels, silent=1, stay=300):
    level = np.repeat(levels * 5, stay)
    x = np.random.default_rng(seed).normal(level[:, None] * [100, 3e4, 10], [3, 900, 0.3])
    x[level == levels[1], -silent:] = np.nan
    return x


@pytest.mark.parametrize(("middle", "silent", "stay"), [(0.6, 1, 300), (1, 1, 304), (1, 2, 304), (1, 2, 307)])
def test_a_state_in_which_a_sensor_is_silent_keeps_its_id(middle, silent, stay):
    x = silent_in_the_middle(0, [0, middle, 2, middle], silent, stay)
    model = learned(x[:600])
    model.name_state(2, "idle")
    for part in np.array_split(x[600:], 9):
        model.learn(part)
        assert [(state.id, state.name) for state in model.states()] == [(1, None), (2, "idle"), (3, None)]


def test_a_state_in_which_a_sensor_is_silent_has_its_id_again_after_a_rollback():
    model = learned(silent_in_the_middle(0, [0, 1, 2, 1])[:256])
    version = model.publish()
    for seed, levels in enumerate([[0, 1, 2, 1], [2, 1, 0, 1]]):
        model.learn(silent_in_the_middle(seed, levels, stay=304)[:2400])
        assert [round(state.center[0], -1) for state in model.states()] == [0, 100, 200]
        assert ids(model) == [1, 2, 3]
        model.rollback(version)


@pytest.mark.parametrize(
    ("name", "columns", "share"), [("a trend", slice(1), 1), ("a quick cycle", slice(None), 0.8)]
)
def test_a_spell_of_gaps_is_no_state(name, columns, share):
    random = np.random.default_rng(1)
    x = NO_STATES[name](random, 10_000)
    spell = x[3000:7000, columns]
    spell[random.random(spell.shape) < share] = np.nan
    model = somstream.SOM(shape=(4, 4))
    for part in np.split(x, 10):
        model.learn(part)
        assert ids(model) == [1]


@pytest.mark.parametrize(
    ("name", "seed", "silence"),
    [
        ("a trend", 102, "long"),
        ("a random walk", 100, "bursts"),
        ("a daily cycle", 101, "low"),
        ("a wind turbine", 100, "middle"),
        ("a quick cycle", 102, "middle"),
    ],
)
def test_a_continuum_is_not_cut_where_a_sensor_is_silent(name, seed, silence):
    x = SILENCES[silence](NO_STATES[name](random := np.random.default_rng(seed), 10_000), random)
    model = somstream.SOM(shape=(2, 2))
    for part in np.split(x, 40):
        model.learn(part)
        assert ids(model) == [1]


def test_states_are_found_though_their_only_sensor_is_silent_at_each_switch():
    x, truth = run(Machine(2, 1, idle_sensors=2), 0, 10_000)
    for switch in np.flatnonzero(np.diff(truth)):
        x[switch - 4 : switch + 36, 0] = np.nan
    model, is_read = learned(x), ~np.isnan(x[:, 0])
    assert ids(model) == [1, 2] and agreement(model.scan(x[is_read]).state, truth[is_read]) > 0.97


def test_a_new_state_with_few_readings_costs_no_other_its_id():
    x = run(Machine(3, 3, noise=0.08, levels="gears"), 503, 10_000)[0]
    assert ids(learned(SILENCES["bursts"](x, np.random.default_rng(503))[:3000])) == [1, 2, 3]


def test_states_outlast_the_silence_of_the_only_sensor_that_tells_them_apart():
    x, truth = run(Machine(2, 1, idle_sensors=2), 0, 10_000)
    x[3000:7000, 0] = np.nan
    model = learned(x)
    assert ids(model) == [1, 2] and agreement(model.scan(x[7000:]).state, truth[7000:]) > 0.97


@pytest.mark.parametrize("kept", [1, 200])
def test_rows_that_were_rolled_back_have_no_share(kept):
    model = learned(three_levels(0)[:kept])
    version = model.publish()
    for seed in (1, 2):
        model.learn(three_levels(seed))
        model.rollback(version)
    model = pickle.loads(pickle.dumps(model))
    model.learn(three_levels(3))
    assert [state.share for state in model.states()] == pytest.approx([0.25, 0.5, 0.25], abs=0.03)


def test_a_stay_that_was_rolled_back_shortens_no_dwell():
    model = learned(three_levels(0))
    version = model.publish()
    model.learn(three_levels(1)[:750])
    model.rollback(version)
    assert [state.dwell for state in model.states()] == pytest.approx([300] * 3, rel=0.05)


def test_states_take_their_names_from_a_few_labels():
    words = np.array(["off", "idle", "run", "wash", None], object)
    model = learned(X, y=np.where(np.arange(len(X)) % 50 == 0, words[TRUTH], None).tolist())
    found, names = model.scan(X), {state.id: state.name for state in model.states()}
    assert [names[id_of(found.state, true == TRUTH)] for true in range(4)] == words[:4].tolist()
    assert {state.id: state.name for state in found.states} == names
    model.relabel("wash", "rinse")
    model.name_state(id_of(found.state, TRUTH == 0), "stopped")
    assert {state.name for state in model.states()} >= {"stopped", "idle", "run", "rinse"}


def test_an_incident_says_in_which_state_it_began():
    model, x = learned(pump(6000)), pump(3000, 1)
    is_full = x[:, 0] > 225
    starts = [
        int(np.flatnonzero(np.diff(is_full.astype(int)) == way)[at]) + 12 for way, at in ((1, 3), (-1, 12))
    ]
    for start in starts:
        x = with_step(x, "volts", 12, start, start + 100)
    half, full = (state.id for state in sorted(model.states(), key=lambda state: state.center[0]))
    assert [incident.state for incident in model.scan(x).incidents] == [full, half]
    model.learn(x)
    assert [incident.state for incident in model.incidents()] == [full, half]


def test_centers_are_in_the_users_features_also_after_more_are_added():
    x, truth = run(Machine(2, 2, ramp=0), 0, 8000)
    heading = np.array([355, 90])[truth] + np.random.default_rng(0).normal(0, 8, len(x))
    table = pd.DataFrame(
        {"load": x[:, 0], "heading": heading % 360, "mode": np.array(["fill", "spin"])[truth]}
    )
    model = somstream.SOM(shape=(3, 3), types={"heading": "angle"})
    model.learn(table[:5000])
    before = ids(model)
    model.configure(features=[*table, "heat"])
    assert [state.center[3] for state in model.states()] == [None, None]
    model.learn(table[5000:].assign(heat=x[5000:, 1]))
    model = pickle.loads(pickle.dumps(model))
    assert ids(model) == before
    for state, true in zip(sorted(model.states(), key=lambda each: each.center[2]), (0, 1), strict=True):
        assert state.center[1:3] == [pytest.approx([355, 90][true], abs=2), ["fill", "spin"][true]]
        assert state.center[3] == pytest.approx(x[truth == true, 1].mean(), abs=0.1 * x[:, 1].std())


def test_turning_the_monitor_off_forgets_the_states_and_uses_no_id_again(whole):
    old = ids(whole)
    whole.configure(monitor=False)
    assert whole.states() == []
    whole.configure(monitor=True)
    whole.learn(X[:4000])
    assert min(ids(whole)) > max(old)


def test_mistakes_are_named(whole):
    for state, name, message in (
        (99, "idle", "no state 99"),
        (-1, "idle", "no state -1"),
        ("1", "idle", "give the id"),
        (ids(whole)[0], "", "printable text"),
        (ids(whole)[0], 7, "printable text"),
        (ids(whole)[0], "a\nb", "printable text"),
        (ids(whole)[0], "x" * 129, "up to 128"),
    ):
        with pytest.raises(somstream.BadRequest, match=message):
            whole.name_state(state, name)
    assert somstream.SOM().states() == []
    with pytest.raises(somstream.BadRequest, match="only a som"):
        somstream.LVQ().states()
