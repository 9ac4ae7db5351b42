"""What happens for one machine, with no JVM."""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import somstream
import somstream.spark
from somstream import LVQ, SOM, BadRequest, Conflict, Damaged
from somstream.spark.packing import packed, unpacked
from tests.machines import SENSORS, pump, troubled, with_step
from tests.spark.fleets import NOW, START, Group, in_process, of_kind, timed

SHORT = timed(with_step(pump(900), "heat", 30, 600, 700))


def followed(model, table, size=None):
    return Group(model, table).give(table, size)


def test_the_events_are_those_in_process():
    table, local = timed(troubled()), SOM()
    group = followed(SOM(), table, 311)
    assert group.events == in_process(local, table)
    assert not group.skipped and len(of_kind(group.events, "state")) > 50
    ended = [each for each in of_kind(group.events, "incident") if each["outcome"] != "open"]
    assert len(ended) >= 6
    assert [each["id"] for each in ended] == sorted(each.id for each in local.incidents())
    assert [each["version"] for each in of_kind(group.events, "version")] == [
        each.version for each in local.versions()
    ]


def test_a_versions_event_decodes_its_codes():
    local = SOM()
    local.learn(rows := SHORT[SENSORS])
    for event in of_kind(followed(SOM(), SHORT, 300).events, "version"):
        encoder, codes = somstream.spark.encoder(bytearray(event["codebook"])), np.arange(256)
        assert encoder.version == event["version"]
        assert (encoder.decode(codes) == local.decode(codes, event["version"])).all()
    assert (encoder.encode(rows).code == local.encode(rows).code).all()


def test_the_state_keeps_no_history():
    table = timed(troubled())
    local, group = SOM(), followed(SOM(), table, 4500)
    local.learn(table[SENSORS], time=table["time"])
    assert len(local.versions()) > 5 and len(local.incidents()) > 5
    assert [each.version for each in group.model.versions()] == [local.history.latest]
    assert group.model.incidents() == []
    assert len(group.get[0]) < len(local.state()) / 3


def test_a_fault_is_kept_while_a_later_incident_may_share_its_rows():
    """The spike is learned with the rows before it, but those of the fault must stay out."""
    x = with_step(with_step(pump(3600), "heat", 12, 3000, 3150), "volts", 22, 3290, 3292)
    table, local = timed(x), SOM()
    group = Group(SOM(), table).give(table[:3280]).give(table[3280:], 40)
    assert group.events == in_process(local, table)
    assert [each.features[0] for each in local.incidents()] == ["heat", "volts"]
    assert group.model.publish() == local.publish()


def test_a_state_comes_back_to_the_bit():
    odd = np.array([0.0, -0.0, np.nan, 5e-324, 1e300, -np.inf, 0.1, 1 / 3])
    rows = np.random.default_rng(0).normal(size=(2, 400, 3)).round(2)
    rows[1, :8, 0], rows[..., 2] = odd, np.nan
    state = {"rows": rows, "more": [rows[0, ::2], odd, np.arange(300).reshape(-1, 3)], "n": np.int64(3)}
    back = unpacked(data := packed(state, 3), "it")
    for given, found in zip([rows, *state["more"]], [back["rows"], *back["more"]], strict=True):
        assert (found.shape, found.dtype, found.tobytes()) == (given.shape, given.dtype, given.tobytes())
    assert back["n"] == 3
    with pytest.raises(Damaged, match="it failed its checksum"):
        unpacked(data[:-1], "it")


def test_categories_angles_and_placeholders():
    table = SHORT.assign(
        mode=np.where(SHORT["flow"] > 220, "full", "half"),
        wind=np.random.default_rng(0).normal(0, 5, 900) % 360,
        gear=np.arange(900) // 50 % 2,
    )
    table.loc[:149, "mode"], table.loc[800:, "mode"], table.loc[::7, "volts"] = None, "purge", 9.9e36
    table.loc[400, "mode"] = " "
    model = SOM(types={"wind": "angle", "gear": "category"}, missing={"volts": [9.9e36]})
    group = followed(model, table, 100)
    assert group.events == in_process(model, table) and not group.skipped
    assert ["mode"] in [each["features"][:1] for each in of_kind(group.events, "incident")]


@pytest.mark.parametrize(
    ("change", "outcome", "error"),
    [
        ({"time": np.nan}, "bad", "the time is null"),
        ({"time": START * 1000}, "bad", "no date in Unix seconds, or over a day ahead"),
        ({"time": -np.inf}, "bad", "no date in Unix seconds"),
        ({"time": -62_135_596_800.0}, "bad", "0001-01-01T00:00:00Z, so it was never set"),
        ({"time": NOW + 3600}, "bad", "jumped into the future"),
        ({"time": START + 10}, "late", "00:00:10Z, and the model is at 2026-03-04T00:07:29Z"),
        ({"time": START + 449}, "repeated", "another row has the time 2026-03-04T00:07:29Z"),
        ({"time": START + 500, "flow": np.nan}, "repeated", "another row"),
        ({"time": START + 500, "flow": -np.inf}, "bad", "feature 'flow', is -inf"),
        ({"heat": 1e300}, "bad", "at 2026-03-04T00:08:20.500000Z: x, feature 'heat', is 1e+300"),
        ({"mode": "7"}, "bad", "declare it a category"),
        ({"mode": "long" * 999}, "bad", "a word in 'mode' has 3996 characters"),
        (dict.fromkeys(SENSORS, np.nan) | {"mode": None}, "bad", "has no values"),
    ],
)
def test_a_row_that_is_skipped_is_counted_and_costs_no_other(change, outcome, error):
    table = SHORT.assign(mode="run")
    wrong = pd.DataFrame([table.iloc[500].to_dict() | {"time": START + 500.5} | change])
    group = Group(SOM(), table).give(table[:450]).give(pd.concat([wrong, table[450:650]])).give(table[650:])
    assert group.events == in_process(SOM(), table)
    assert group.counts == {outcome: 1} and error in group.skipped[0]["error"]
    assert group.model.seen == 900


def test_words_past_the_limit_cost_only_their_rows(monkeypatch):
    monkeypatch.setattr("somstream.models.features.growth.MAX_CATEGORIES", 3)
    table = SHORT[:100].assign(job=np.resize(list("abcde"), 100))
    group = followed(SOM(), table)
    assert group.counts == {"bad": 40} and group.events == in_process(SOM(), table[table["job"] < "d"])


def test_a_machine_may_begin_with_nothing_to_learn():
    group = Group(SOM(), SHORT).give(SHORT[:5].assign(flow=np.inf)).give(SHORT[:5].assign(time=np.nan))
    assert (group.events, group.counts) == ([], {"bad": 10})
    assert group.give(SHORT).events == in_process(SOM(), SHORT)
    assert group.give(SHORT).counts == {"bad": 10, "late": 899, "repeated": 1}


def test_the_row_that_is_learned_of_one_time_does_not_depend_on_their_order():
    table = SHORT.assign(time=SHORT["time"] // 3, mode=np.resize(["a", "b"], 900))[["mode", *SENSORS, "time"]]
    first, second = (Group(SOM(), table).give(table, seed=seed) for seed in (0, 1))
    assert first.events == second.events and first.counts == {"repeated": 600}


def test_a_clock_that_stays_ahead_is_believed():
    set_forward = SHORT.assign(time=np.where(SHORT.index < 250, SHORT["time"], NOW + 7200 + SHORT.index))
    assert followed(SOM(), set_forward, 100).counts == {"bad": 50}
    assert followed(SOM(), set_forward[250:], 100).counts == {}


def test_a_clock_that_is_always_ahead_may_jump_too():
    table = SHORT[:300].assign(time=NOW + 3600 + np.arange(300))
    for row in (50, 150):
        wrong = table.assign(time=table["time"].mask(table.index == row, NOW + 80_000))
        group = followed(SOM(), wrong, 100)
        assert group.counts == {"bad": 1} and group.events == in_process(SOM(), table.drop(row))


@pytest.mark.parametrize(("cuts", "bad"), [((0, 1), []), ((0, 20), []), ((100, 101, 102), [100])])
def test_a_clock_that_is_put_right_is_followed(cuts, bad):
    """Its rows between the first and last cuts are in the future, and the last of those are believed."""
    table = SHORT[:300].assign(time=NOW - 300 + np.arange(300))
    table.loc[cuts[0] : cuts[-1] - 1, "time"] += 80_000
    group = Group(SOM(), table)
    for start, stop in pairwise(sorted({0, *cuts, 200, 300})):
        group.give(table[start:stop])
    assert group.counts == ({"bad": len(bad)} if bad else {})
    assert group.events == in_process(SOM(), table.drop(bad))


@pytest.mark.parametrize(("lead", "again"), [(3600, -7200), (3600, 3000), (700, 400)])
def test_old_rows_of_a_clock_that_is_ahead_are_still_late(lead, again):
    table = SHORT[:50].assign(time=NOW + lead + np.arange(50))
    group = followed(SOM(), table).give(table.assign(time=NOW + again + np.arange(50)))
    assert group.counts == {"late": 50}


@pytest.mark.parametrize("key", [None, np.nan, pd.NA])
def test_rows_with_no_key_are_counted_and_make_no_model(key):
    group = Group(SOM(), SHORT, key).give(SHORT)
    assert (group.counts, group.keys, group.exists) == ({"bad": 900}, [None], False)


def test_a_large_key_stays_exact():
    assert set(Group(SOM(), SHORT, np.int64(2**62 + 1)).give(SHORT).keys) == {2**62 + 1}


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_trained_template_watches_from_the_first_row(is_pinned):
    model = SOM()
    model.learn(timed(pump(3000, 5))[SENSORS], time=NOW)  # later than the stream, which is not late for that
    version = model.publish()
    model.pin(version if is_pinned else None)
    table, before = SHORT[550:].assign(site=1.0), model.state()
    group = followed(model, table, 90)
    assert model.state() == before and not group.skipped
    assert of_kind(group.events, "incident")[0]["features"][0] == "heat"
    own = [each for each in group.events if each.get("version") == version]
    assert len(own) == 1 and "time" not in own[0]
    group.events.remove(own[0])
    assert group.events == in_process(model, table.drop(columns="site"))


def test_features_with_no_names_are_called_by_their_columns_in_any_later_order():
    model = SOM()
    model.learn(pump(1500, 5))
    group = Group(model, SHORT).give(SHORT[:300])
    group.restart(model, SHORT[SHORT.columns[::-1]])
    incidents = of_kind(group.give(SHORT[300:]).events, "incident")
    assert [each["features"][0] for each in incidents] == ["heat", "heat"]


def test_after_a_restart_a_machine_keeps_its_model_and_takes_what_can_be_configured():
    local, wider = SOM(), SHORT.assign(wind=350.0)
    group = Group(SOM(), SHORT).give(SHORT[:500])
    expected = in_process(local, SHORT[:500])
    changes = {"margin": 3.0, "missing": {"heat": [-1]}, "types": {"wind": "angle"}}
    group.restart(SOM(shape=(4, 4), **changes), wider)
    local.configure(features=["wind"], types=changes.pop("types"))
    local.configure(**changes)
    expected += in_process(local, wider[500:])
    group.give(wider[500:], 100)
    assert of_kind(group.events, "incident") == of_kind(expected, "incident") != []
    assert [each["version"] for each in of_kind(group.events, "version")] == [
        each.version for each in local.versions()
    ]
    assert group.model.options == local.options


def test_a_column_that_has_gone_is_missing():
    group = Group(SOM(), SHORT).give(SHORT[:450])
    group.restart(SOM(), narrower := SHORT.drop(columns="volts"))
    expected = in_process(SOM(), SHORT.assign(volts=SHORT["volts"].where(SHORT.index < 450)))
    assert group.give(narrower[450:]).events == expected


def test_a_column_that_a_machine_cannot_add_is_not_passed_over():
    group = followed(SOM(dim=5), SHORT[:10])
    group.restart(SOM(), wider := SHORT.assign(wind=1.0))
    with pytest.raises(Conflict, match=r"'pump' in the checkpoint .* have no names"):
        group.give(wider[10:])


def trained(**row):
    model = SOM()
    model.learn(row)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LVQ, "must be a somstream.SOM.* LVQ"),
        (lambda: SOM(monitor=False), "option monitor is false"),
        (lambda: SOM(features=["heat", "rpm"]), "feature 'rpm', which is not among"),
        (lambda: SOM(dim=3), "3 features with no names, and the stream has 2"),
        (lambda: SOM(types={"wind": "angle"}), "unknown feature 'wind'"),
        (lambda: SOM(types={"mode": "angle"}), "the column 'mode' has text"),
        (lambda: trained(heat=1, mode=2), "the column 'mode' has text"),
        (lambda: trained(heat="hot", mode="run"), "the column 'heat' has numbers"),
    ],
)
def test_a_model_that_does_not_suit_the_stream_is_refused(model, message):
    with pytest.raises(BadRequest, match=message):
        Group(model(), pd.DataFrame({"time": [START], "heat": 1.0, "mode": "run"}))


def test_without_pyspark_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ImportError, match=r"needs pyspark: pip install 'somstream\[spark\]'"):
        somstream.spark.monitor(SOM(), None, by="machine", time="time")
