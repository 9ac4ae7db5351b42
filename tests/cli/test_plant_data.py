"""Exports from loggers and historians, fed as they are."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.files import text
from tests.cli.tables import frame_of, new_name, piped, tone
from tests.files.examples import wav_bytes


def make_log(rows=300):
    random = np.random.default_rng(1)
    times = pd.date_range("2025-03-04 06:00", periods=rows, freq="10s").astype(str)
    heat, flow = random.normal([[21], [4]], [[1], [0.3]], (2, rows)).round(2)
    return pd.DataFrame({"time": times, "heat": heat, "flow": flow})


def long_form(log):
    return log.melt("time", var_name="tag").dropna()


@pytest.fixture
def feed(run, client):
    """Feeds a frame or a text to a new model, or to `model`. The model's `said` is what the command said."""

    def feed(table, flags="", model=None, status=0):
        model = model or client.model(new_name())
        Path("log.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        shape = "" if "lvq" in flags else "--set shape=4,4"
        model.said = run(f"feed {model.name} log.csv {shape} {flags}", status).stderr
        return model

    return feed


@pytest.fixture
def encode(run):
    def encode(model, table, flags=""):
        return frame_of(run(f"encode {model.name} - {flags}", answer=table.to_csv(index=False)))

    return encode


def version(model):
    return model.codebook().version


def test_times_reach_the_model(feed):
    log = make_log()
    assert feed(log).mark().time == pd.Timestamp(log["time"].iloc[-1]).timestamp()
    assert feed(log, "--timezone Asia/Tokyo").mark().time == feed(log).mark().time - 9 * 3600
    assert feed(log.assign(time=range(300)).rename(columns={"time": "k"}), "--time k").mark().time == 299
    assert "give --time-format" in feed(log, "--time-format %H", status=1).said


def test_another_day_gets_the_same_answers(feed, encode):
    readings = make_log().drop(columns="time")
    first = readings.assign(Year=2025, Month=3, Day=4, RECORD=[*range(100), *range(101, 301)])
    later = first.assign(Month=4, Day=20, RECORD=first["RECORD"] + 500)
    model = feed(first)
    assert encode(model, later)["Month"].tolist() == [4] * 300
    assert encode(model, later)["distance"].tolist() == encode(model, first)["distance"].tolist()


def test_an_ambiguous_date_is_learned_but_never_moves_the_mark(feed):
    log = make_log()
    log["time"] = pd.to_datetime(log["time"]).dt.strftime("%m/%d/%Y %H:%M:%S")
    model = feed(log)
    assert (model.describe().seen, model.mark().time) == (300, None)
    assert "--time-format '%d/%m/%Y %H:%M:%S' or '%m/%d/%Y %H:%M:%S'" in model.said
    assert "Nothing was learned" in feed(log, "--only-new", status=1).said


def test_a_pipe_waits_until_it_can_tell_a_clock(run, client):
    model, log = client.model(new_name()), make_log(30).assign(time=np.arange(30) / 4)
    lines = log.rename(columns={"time": "x"}).to_csv(index=False).splitlines(keepends=True)
    with piped("feed", model.name, "-") as process:
        process.stdin.writelines(lines[:2])
        time.sleep(2)
        process.communicate("".join(lines[2:]))
    assert model.describe().options["features"] == ["heat", "flow"]


@pytest.mark.parametrize("form", ["wide", "long"])
def test_a_growing_log_gives_the_model_of_one_feed(feed, form):
    log = make_log()
    log["energy"] = np.random.default_rng(0).integers(500, 600, 300).cumsum() % 2**16
    log.loc[[70, 200, 201], "heat"] = -9999
    flags = "--counter energy"
    if form == "long":
        log.loc[log.index % 7 > 0, "flow"] = np.nan
        log, flags = long_form(log).sort_values("time", kind="stable"), f"{flags} --tag tag"
    else:
        log.loc[1::2, "time"] = log["time"][::2].to_numpy()  # Two rows have each time.
    content, model = log.to_csv(index=False), None
    for end in np.linspace(len(content) / 10, len(content), 10).astype(int):
        model = feed(content[:end], f"{flags} --only-new", model)
        assert ("no line end" in model.said) == (content[end - 1] != "\n")
    assert "Nothing is new" in feed(content, f"{flags} --only-new", model).said
    assert version(model) == version(feed(content, flags))


def test_only_new_follows_each_model(feed, client):
    log = make_log().assign(unit=["a", "b"] * 150)
    model = feed(log[log["unit"] == "a"], "--only-new --model-column unit")
    feed(log, "--only-new --model-column unit", model)
    assert [client.model(f"{model.name}.{unit}").describe().seen for unit in "ab"] == [150, 150]


@pytest.mark.parametrize(
    ("log", "message"),
    [(make_log()[::-1], "line 3: its time runs backwards"), (make_log()[["heat"]], "--time")],
)
def test_only_new_needs_times_in_order(feed, client, log, message):
    model = feed(log, "--only-new", status=1)
    assert message in model.said
    assert model.name not in client.models()


@pytest.mark.parametrize("block_bytes", [600, text.BLOCK_BYTES])
@pytest.mark.parametrize("value", [-9999, -200])
def test_a_placeholder_is_found_and_remembered(feed, encode, monkeypatch, value, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("somstream.files.tables.table.BLOCK_BYTES", block_bytes)
    log = make_log()
    log.loc[[220, 260, 290], "heat"] = value
    model = feed(log)
    assert f"{value} is taken for missing in 'heat'" in model.said
    assert model.describe().options["missing"] == {"heat": [value]}
    assert model.codebook().weights[:, 0].min() > 17
    assert version(model) == version(feed(log, f"--missing {value}"))
    assert encode(model, log, "--with missing")["missing"].sum() == 3
    assert "missing" not in feed(log, "--no-placeholders").describe().options


def test_missing_may_apply_to_one_column(feed, encode):
    log = make_log()
    log.loc[5, ["heat", "flow"]] = 7
    model = feed(log, "--missing heat=7")
    assert encode(model, log, "--with missing")["missing"].sum() == 1


def test_the_long_form_gives_the_model_of_the_wide(feed, encode, run):
    log = make_log()
    by_tag = long_form(log)
    wide = feed(log)
    assert version(feed(by_tag, "--tag tag")) == version(wide)
    in_order = by_tag.sort_values("time", kind="stable")
    answers = encode(wide, in_order, "--tag tag")
    assert answers["time"][1] == "2025-03-04T06:00:10Z"
    assert answers["distance"].tolist() == encode(wide, log)["distance"].tolist()
    assert feed(by_tag, "--tag tag --every 60").describe().seen == 50


def test_a_pipe_of_single_readings_is_joined_as_it_arrives(feed):
    log = make_log()
    model = feed(log)
    lines = long_form(log).sort_values("time", kind="stable").to_csv(index=False).splitlines(keepends=True)
    with piped("encode", model.name, "-", "--tag", "tag", "--with", "missing") as process:
        process.stdin.writelines(lines[:2])
        time.sleep(2)
        process.stdin.writelines(lines[2:4])
        assert process.stdout.readline().startswith("time,")
        assert process.stdout.readline().endswith(",0\n")


@pytest.mark.parametrize(
    "names", [["last_changed", "entity_id", "state"], ["_time", "_field", "_value"], ["when", "what", "x"]]
)
def test_one_reading_a_row_stops_with_the_flag(feed, client, names):
    table = long_form(make_log(15)).set_axis(names, axis=1).assign(table=[0] * 15 + [1] * 15)
    model = feed(table, status=1)
    assert f"--tag '{names[1]}'" in model.said
    assert model.name not in client.models()
    description = feed(table, f"--tag {names[1]}").describe()
    assert (description.options["features"], description.seen) == (["heat", "flow"], 15)


def test_one_sensor_with_a_status_is_not_taken_for_tags(feed):
    feed(make_log().drop(columns="flow").assign(mode=["idle", "busy"] * 150))


def test_tags_may_be_unavailable_or_switches_and_belong_to_machines(feed, encode, client):
    log = make_log().astype(object).assign(valve=["on", "off"] * 150)
    log.loc[7, "heat"] = "unavailable"
    table = pd.concat([long_form(log).assign(unit="a"), long_form(log[["time", "flow"]]).assign(unit="b")])
    name = feed(table, "--tag tag --model-column unit").name
    first, second = (client.model(f"{name}.{unit}") for unit in "ab")
    assert first.describe().options["features"] == ["heat", "flow", "valve"]
    assert second.describe().options["features"] == ["flow"]
    assert encode(first, long_form(log), "--tag tag --with missing")["missing"].sum() == 1


def test_angles_categories_and_kept_columns(feed, encode):
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        {"wind": random.uniform(330, 360, 600), "gear": random.choice([1, 3], 600), "job": "007"}
    )
    model = feed(log, "--angle wind --category gear --keep job")
    assert model.describe().options["types"] == {"wind": "angle", "gear": "category"}
    answers = encode(
        model, pd.DataFrame({"wind": [0.2, 90, 345], "gear": [1, 1, 2], "job": "x"}), "--keep job"
    )
    assert (answers["novelty"] > 1).tolist() == [False, True, True]
    assert answers["job"].tolist() == ["x"] * 3
    assert "learned 'heat' as a number" in feed(make_log(), "--angle heat", feed(make_log()), status=1).said


@pytest.mark.parametrize("flags", ["--category gear", "--label gear"])
@pytest.mark.parametrize("odd", ["Slow", "slow.", "\N{FULLWIDTH LATIN SMALL LETTER S}low"])
def test_a_word_that_looks_like_another_is_pointed_out(run, flags, odd):
    name, log = new_name(), make_log().assign(gear=["slow", "fast"] * 150)
    log.to_csv("even.csv", index=False)
    log.replace("slow", odd).to_csv("odd.csv", index=False)
    log.assign(gear=["slow", "fast", odd] * 100).to_csv("mixed.csv", index=False)
    note = f"Column 'gear' has {odd!r}, which counts as another word than 'slow'"
    assert "another word" not in run(f"feed {name} even.csv {flags}").stderr
    assert run(f"encode {name} odd.csv {flags}").stderr.count(note) == 1
    assert run(f"feed {new_name()} mixed.csv {flags}").stderr.count(note) == 1
    run(f"feed {name} mixed.csv {flags}")
    assert "another word" not in run(f"encode {name} mixed.csv {flags}").stderr


def test_an_lvq_takes_a_few_words_as_a_category(feed, run):
    log = make_log().assign(oil=["new", "old", "old"] * 100, label=["ok", "worn", "worn"] * 100)
    model = feed(log, "--kind lvq --label label")
    twin = somstream.LVQ()
    twin.learn(log[["heat", "flow", "oil"]].astype({"oil": "category"}), log["label"])
    assert version(model) == twin.publish()
    assert "Accuracy: 100.00%" in run(f"classify {model.name} log.csv --label label").stderr


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["True", "False"], ["TRUE", "FALSE"]),
        (["True", "False"], [True, False]),
        ([0, 1], ["0.000e+00", "1.000e+00"]),
    ],
)
def test_a_class_may_have_two_spellings(feed, run, first, second):
    log = make_log().assign(heat=[20, 40] * 150, label=first * 150).astype({"label": object})
    log.loc[[4, 5], "label"] = ["NaN", "?"]
    model = feed(log, "--kind lvq --label label")
    assert len(model.describe().stats["classes"]) == 2
    lines = "\n".join(map(json.dumps, log.assign(label=second * 150).to_dict("records")))
    assert "Accuracy: 100.00%" in run(f"classify {model.name} - --label label", answer=lines).stderr


def test_a_new_sensor_can_be_added_as_the_message_says(feed, run):
    log = make_log()
    model = feed(log.drop(columns="flow"))
    command = feed(log, model=model).said.split("`somstream ")[1].split("`")[0]
    run(command.replace("MODEL", model.name))
    assert "Using 2 columns" in feed(log, model=model).said


def test_a_scale_keeps_the_names(feed, encode):
    log = make_log()
    model = feed(log, "--set scale=0.1,1")
    assert encode(model, log.iloc[:, ::-1])["distance"].tolist() == encode(model, log)["distance"].tolist()


def test_any_cell_can_name_a_model(feed, client):
    model = feed(make_log().assign(tag=["a b", "a/b", "a_b"] * 100), "--model-column tag")
    names = [name for name in client.models() if name.startswith(model.name)]
    assert len(names) == 3
    assert model.said.count("The model for") == 2


def test_says_why_novelty_is_blank(feed, run):
    model = feed(make_log(30))
    assert "200 samples" in model.said
    assert "200 samples" in run(f"encode {model.name} log.csv").stderr
    assert "200 samples" not in feed(make_log()).said


def test_an_lvq_learns_a_recording_as_spectra(run):
    name = new_name()
    for label, period in [("low", 16), ("high", 5)]:
        Path(f"{label}.wav").write_bytes(wav_bytes(tone(period, 30_000)))
        assert "windows" in run(f"feed {name} {label}.wav --kind lvq --label-value {label}").stderr
    assert "Accuracy: 100.00%" in run(f"classify {name} high.wav --label-value high").stderr


@pytest.mark.parametrize("form", ["wide", "long", "no times", "no header"])
def test_a_model_remembers_its_counters(feed, run, form):
    log = make_log().assign(energy=np.random.default_rng(0).integers(500, 600, 300).cumsum())
    table, flags, column, feature = {
        "wide": (log, "", "energy", "rate(energy)"),
        "long": (long_form(log), "--tag tag", "energy", "rate(energy)"),
        "no times": (log.drop(columns="time"), "", "energy", "rise(energy)"),
        "no header": (log.to_csv(index=False, header=False), "", "4", "rate(4)"),
    }[form]
    model, twin = (feed(table, f"{flags} --counter {column}") for _ in range(2))
    assert model.describe().options["features"][-1] == feature
    command = f"encode {model.name} log.csv {flags}"
    assert run(command).stdout == run(f"{command} --counter {column}").stdout
    assert version(feed(table, flags, model)) == version(feed(table, f"{flags} --counter {column}", twin))
    status, message = (0, "cannot remember") if form == "no header" else (1, "count itself")
    assert message in feed(table, f"{flags} --counter {column}", feed(table, flags), status).said


def test_a_rate_keeps_its_unit_and_may_be_given_as_it_is(feed, encode):
    log = make_log().assign(energy=np.random.default_rng(0).integers(500, 600, 300).cumsum())
    timed, untimed = feed(log, "--counter energy"), feed(log.drop(columns="time"), "--counter energy")
    assert "needs times" in feed(log.drop(columns="time"), model=timed, status=1).said
    assert encode(untimed, log)["code"].equals(encode(untimed, log.drop(columns="time"))["code"])
    rates = log.assign(energy=log["energy"].diff() / 10).rename(columns={"energy": "rate(energy)"})
    assert encode(timed, rates)["code"].equals(encode(timed, log)["code"])


@pytest.mark.parametrize("name", ["code", "version", "distance", "heat"])
def test_a_kept_column_gives_way_to_an_answer_of_its_name(feed, run, name):
    model, log = feed(make_log()), make_log().assign(**{name: 7})
    codes = run(f"encode {model.name} - --keep {name}", answer=log.to_csv(index=False)).stdout
    readings = frame_of(run(f"decode {model.name} -", answer=codes))
    assert list(readings) == ["time", f"input.{name}", "heat", "flow"]
    assert set(readings[f"input.{name}"]) == {7}


def test_a_kept_column_may_be_the_one_that_names_the_model(feed, run):
    name = feed(make_log().assign(model=["a", "b"] * 150), "--model-column model").name
    codes = run(f"encode {name} log.csv --model-column model --keep model").stdout
    assert frame_of(run(f"decode {name} -", answer=codes))["input.model"].tolist() == ["a", "b"] * 150


def test_a_reading_of_bad_quality_is_missing(feed):
    table = long_form(make_log()).assign(Quality="Good")
    table.loc[10:40, ["value", "Quality"]] = [0, "Bad"]
    assert feed(table, "--tag tag").codebook().weights[:, 0].min() > 17


def test_only_new_refuses_times_that_are_far_ahead(feed):
    log = make_log().assign(time=3_824_000_000 + np.arange(300))
    assert "over a day ahead" in feed(log, "--only-new", status=1).said


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.5-05:00", "%d.%m.%Y,%H:%M:%S", "%d.%m.%Y %H:%M:%S Uhr", "%c"],
)
def test_later_blocks_have_their_times_as_the_first_does(feed, run, monkeypatch, form):
    log = make_log().assign(day="2025-03-04")
    log["time"] = pd.to_datetime(log["time"]).dt.strftime(form)
    log.loc[200, "time"] = "2025-03-04 06:99:00 or so, as the clock had been set by hand"
    log.loc[250, "time"] = "später"
    if "," in form:
        log = log.drop([200, 250])
    content = log.to_csv(index=False).replace('"', "" if "," in form else '"')
    content = content.replace("time", "date,time", "," in form)

    def results():
        model = feed(content, "--category day")
        return model.mark().time, run(f"encode {model.name} log.csv").stdout, "b'" in model.said

    whole = results()
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    assert results() == whole
    assert whole[0] is not None


def test_a_placeholder_of_any_size_is_remembered(feed, encode):
    log = make_log()
    log.loc[[5, 9], "heat"] = 9.9e37
    assert encode(feed(log), log, "--with missing")["missing"].sum() == 2


def test_a_counter_among_tags_remembers_what_is_missing(feed, run):
    log = make_log().assign(energy=np.random.default_rng(0).integers(500, 600, 300).cumsum())
    log.loc[100, "energy"] = 0
    model = feed(long_form(log), "--tag tag --counter energy --missing energy=0")
    command = f"encode {model.name} log.csv --tag tag"
    assert run(command).stdout == run(f"{command} --missing energy=0").stdout


@pytest.mark.parametrize("word", ["INF", "-INF", "MM"])
def test_a_word_that_repeats_among_numbers_is_missing(feed, encode, word):
    log = make_log()
    log.loc[::50, "heat"] = np.nan
    worded = log.fillna({"heat": 0}).astype({"heat": object}).mask(log.isna(), word)
    model = feed(worded)
    assert "taken for missing in 'heat'" in model.said
    assert version(model) == version(feed(log))
    assert encode(model, worded).equals(encode(model, log))
    assert "line 2: column 'heat'" in feed(worded, "--no-placeholders", status=1).said


def test_a_switch_with_a_third_word_is_a_category(feed):
    log = make_log().assign(pump=["On", "Off"] * 150)
    log.loc[250, "pump"] = "Fault"
    model = feed(log)
    assert set(model.codebook().columns) == {"heat", "flow", "pump=On", "pump=Off", "pump=Fault"}
    assert "labels" not in model.said


def with_modes(*words):
    return make_log().assign(mode=np.resize(words, 300))


@pytest.mark.parametrize("options", [{"features": ["heat", "flow", "mode"]}, {"dim": 3}], ids=str)
def test_a_model_that_has_learned_nothing_gets_a_category_as_a_new_one_does(feed, client, options):
    log = with_modes("off", "idle", "run")
    model = feed(log, model=client.create(new_name(), "som", shape=(4, 4), **options))
    book, new = model.codebook(), feed(log).codebook()
    assert list(model.describe().options["types"].values()) == ["category"]
    assert [word for _, word in book.parts] == [None, None, "off", "idle", "run"]
    np.testing.assert_array_equal(book.weights, new.weights)


@pytest.mark.parametrize("flags", ["--set features=heat,flow,mode", "--columns heat,flow,mode"])
def test_a_named_column_of_states_is_a_category_though_few_are_on_or_off(feed, flags):
    model = feed(with_modes("off", "idle", "idle", "idle", "run"), flags)
    assert model.codebook().columns[2:] == ("mode=off", "mode=idle", "mode=run")


@pytest.mark.parametrize("command", ["feed", "encode"])
@pytest.mark.parametrize("also_among_numbers", [False, True])
def test_a_third_state_of_a_learned_switch_is_an_error(feed, run, command, also_among_numbers):
    model, log = feed(with_modes("off", "run")), with_modes("off", "idle", "run").astype({"flow": object})
    if also_among_numbers:
        log.loc[[7, 10], "flow"] = "idle"
    log.to_csv("log.csv", index=False)
    said = run(f"{command} {model.name} log.csv", 1).stderr
    assert "line 3: column 'mode' has 'idle'" in said
    assert "a new model with --category 'mode'" in said
    assert "missing in 'mode'" not in said
    run(f"{command} {model.name} log.csv --missing idle")


def test_a_third_state_after_the_first_block_is_an_error(feed, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    monkeypatch.setattr("somstream.files.tables.table.BLOCK_BYTES", 4096)
    log = with_modes("off", "run")
    log.loc[[250, 251], "mode"] = "idle"
    assert "line 252: column 'mode' has 'idle'" in feed(log, status=1).said


@pytest.mark.parametrize("word", ["Bad", "ERR"])
@pytest.mark.parametrize("states", [("0", "1"), ("off", "on")], ids=str)
def test_an_error_word_in_a_learned_switch_is_missing(feed, encode, states, word):
    model = feed(with_modes(*states))
    assert encode(model, with_modes(*states, word)).equals(encode(model, with_modes(*states, "")))


def test_an_error_word_makes_no_category_of_a_declared_number(feed):
    flags = "--set features=heat,flow,mode"
    worded, empty = (feed(with_modes("0", "1", cell, cell, cell), flags) for cell in ("Bad", ""))
    assert version(worded) == version(empty)


@pytest.mark.parametrize("flags", ["", "--tag tag"])
def test_long_serial_numbers_stay_apart(feed, encode, flags):
    serials = [str(2**60), str(2**60 + 1)]
    log = make_log().assign(part=[*serials, ""] * 100)
    log = long_form(log) if flags else log
    model = feed(log, f"{flags} --category part")
    assert encode(model, log, flags).equals(encode(model, log, f"{flags} --category part"))
    assert feed(log, flags, model).codebook().columns[2:] == tuple(f"part={serial}" for serial in serials)


@pytest.mark.parametrize("form", ["%y%m%d %H:%M:%S", "%Y-%m-%d %H:%M:%S IST", "%Y年%m月%d日 上午%H:%M:%S"])
def test_a_time_that_cannot_be_read_names_the_flag(feed, form):
    log = make_log().rename(columns={"time": "x"})
    assert "--time-format" in feed(log.assign(x=pd.to_datetime(log["x"]).dt.strftime(form))).said


def test_an_older_version_needs_no_feature_that_came_after_it(feed, encode, run):
    log = make_log()
    model, wider = feed(log), log.assign(load=log["flow"] * 3)
    old, expected = version(model), encode(model, log, "--with residual")
    model.configure(features=["load"])
    assert "Passed over as learned before: 300 rows" in feed(wider, "--only-new", model).said
    feed(wider, model=model)
    assert "'load'" in run(f"encode {model.name} -", 1, log.to_csv(index=False)).stderr
    assert encode(model, log, f"--version {old} --with residual").equals(expected)
    model.pin(old)
    for table in (log, wider):
        assert encode(model, table, "--with residual").equals(expected)


def test_only_new_knows_the_last_row_when_one_of_its_values_has_become_missing(feed):
    log = make_log()
    log.loc[199, "heat"] = 0
    model = feed(log[:200], "--only-new")
    assert feed(log, "--only-new --missing 0", model).describe().seen == 300


@pytest.mark.parametrize("flags", ["", "--no-placeholders --missing INF --missing=-INF"])
def test_a_lone_infinity_is_missing_and_hides_no_other_word(feed, flags):
    log = make_log().astype(object)
    log.loc[7, "heat"], log.loc[9, "flow"] = "INF", "-INF"
    assert version(feed(log, flags)) == version(feed(log.mask(log.isin(["INF", "-INF"]))))
    log.loc[20, "heat"] = "2l.5"
    assert "line 22: column 'heat' has '2l.5'" in feed(log, flags, status=1).said


def log_with_late_tags():
    log = make_log().assign(load=make_log()["flow"] * 3, wind=350.5, valve=["on", "off"] * 150, note="hello")
    log.loc[:149, ["load", "wind", "valve", "note"]] = np.nan
    return long_form(log).sort_values("time", kind="stable").assign(unit="a")


@pytest.mark.parametrize("flags", ["", "--model-column unit"])
def test_only_new_adds_a_tag_that_begins_in_a_later_run(feed, client, encode, flags):
    table, flags = log_with_late_tags(), f"--tag tag --only-new {flags}"
    first = feed(table[:200], flags)
    assert "'load', 'wind', 'valve'" in feed(table, f"{flags} --angle wind", first).said
    model = client.model(first.name + ".a" * ("unit" in flags))
    options = model.describe().options
    assert (options["features"], options["types"]) == (
        ["heat", "flow", "load", "wind", "valve"],
        {"wind": "angle"},
    )
    assert model.describe().seen == 300
    assert model.codebook().weights[:, 2].mean() == pytest.approx(12, abs=1)


@pytest.mark.parametrize(
    "flags", ["--columns heat,flow", "--set features=heat,flow", "--ignore load,wind,valve"]
)
def test_only_new_adds_no_tag_that_is_left_out_on_purpose(feed, flags):
    table = log_with_late_tags()
    model = feed(table[:200], "--tag tag --only-new")
    assert feed(table, f"--tag tag --only-new {flags}", model).describe().options["features"] == [
        "heat",
        "flow",
    ]
    assert feed(table, "--tag tag --only-new", model).describe().options["features"] == ["heat", "flow"]


def test_a_model_that_has_the_names_settles_a_doubt_about_the_header(feed):
    content = make_log().drop(columns="time").to_csv(index=False)
    titled, with_units = "Yard,March\n" + content, content.replace("\n", "\nGrad,Eimer\n", 1)
    model = feed(content)
    assert feed(titled, model=model).describe().seen == 600
    assert "--header" in feed(with_units, model=model, status=1).said
    assert feed(with_units, "--header", model).describe().seen == 900


def test_a_row_that_may_be_limits_or_a_fault_is_answered_but_not_learned(feed, run):
    content = make_log().assign(time="busy").rename(columns={"time": "state"}).to_csv(index=False)
    model = feed(content + "trip,90,0\n")
    assert (model.describe().seen, "line 302" in model.said) == (300, True)
    assert frame_of(run(f"encode {model.name} log.csv"))["novelty"][300] > 1
