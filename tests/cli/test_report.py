"""`somstream report`, which needs no daemon."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from somstream.cli import main
from tests.machines import SENSORS, pump, table_of, with_step

FAULTY = with_step(with_step(pump(8000, 1), "heat", 15, 5400, 5600), "shake", 40, 7800)
FOUND = [(5400, "heat", "recovered"), (7800, "shake", "open")]


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOMSTREAM_CONNECT", "ipc://nothing-listens-here")
    table_of(FAULTY).to_csv("day.csv", index=False)
    table_of(pump(5000)).to_csv("good.csv", index=False)

    def run(line, status=0, **given):
        result = CliRunner().invoke(main, f"report {line}", catch_exceptions=False, **given)
        assert result.exit_code == status, result.output
        return result

    return run


def found(result):
    incidents = json.loads(result.stdout)["incidents"]
    return [(each["start"], each["features"][0], each["outcome"]) for each in incidents]


@pytest.mark.parametrize(
    ("flags", "basis"),
    [
        ("", "The first 400 rows were not judged"),
        ("--healthy good.csv", "learned from the 5,000 rows of good.csv."),
        ("--healthy-until 2026-03-04T01:00Z", "learned from the first 3,600 rows."),
        ("--healthy-until '2026-03-04 01:00' --timezone Asia/Tokyo", "learned from the first 3,600 rows."),
        ("--healthy-until 5000", "learned from the first 5,000 rows."),
    ],
)
def test_it_finds_the_faults_and_says_what_it_took_as_normal(report, flags, basis):
    assert found(report(f"day.csv {flags} --json")) == FOUND
    text = report(f"day.csv {flags}").stdout
    assert text.startswith("2 incidents, and still abnormal at the end.") and basis in text
    assert "shake has not been normal since 2026-03-04 02:10:00." in text
    assert "2 operating states" in text


def test_json_has_times_and_states(report):
    result = json.loads(report("day.csv --json").stdout)
    assert result["incidents"][0]["start_time"] == "2026-03-04T01:30:00Z"
    low, high = sorted(result["states"], key=lambda state: state["center"][0])
    assert (round(low["center"][0], -1), round(high["center"][0], -1)) == (150, 300)
    assert low["share"] == pytest.approx(np.mean(FAULTY[:, 0] < 225), abs=0.02)


def test_rows_are_numbered_by_their_place_even_if_some_are_empty(report):
    x = FAULTY.copy()
    x[100:130] = x[5000:5010] = np.nan
    table_of(x).to_csv("gaps.csv", index=False)
    assert found(report("gaps.csv --json")) == found(report("gaps.csv --healthy good.csv --json")) == FOUND


def test_a_pipe_and_columns_in_another_order_give_the_same(report):
    text = table_of(FAULTY)[["time", *reversed(SENSORS)]].to_csv(index=False)
    assert found(report("- --healthy good.csv --json", input=text)) == FOUND


def test_more_incidents_than_a_model_keeps_are_all_listed(report):
    x = pump(130_000)
    x[5000::200, 2] = 777
    np.save("long.npy", x)
    assert [start for start, *_ in found(report("long.npy --json"))] == list(range(5000, 130_000, 200))


def test_a_fleet_has_the_most_urgent_first(report):
    machines = {"a": pump(8000, 2), "b": FAULTY[:7000], "c": FAULTY, "new": pump(50)}
    tables = [table_of(x).assign(unit=name) for name, x in machines.items()]
    pd.concat(tables).sort_values("time", kind="stable").to_csv("fleet.csv", index=False)
    lines = report("fleet.csv --model-column unit").stdout.splitlines()
    assert lines[0].startswith(
        "2 of 4 machines had incidents, and 1 was still abnormal at the end; 1 had too"
    )
    assert [line.split(":")[0] for line in lines[1:5]] == ["c", "b", "new", "a"]
    incidents = json.loads(report("fleet.csv --model-column unit --json").stdout)["incidents"]
    assert [(each["model"], each["start"]) for each in incidents] == [("c", 5400), ("c", 7800), ("b", 5400)]


def test_a_placeholder_is_no_reading(report):
    x = FAULTY.copy()
    x[3000::50, 4] = -9999
    table_of(x).to_csv("logger.csv", index=False)
    assert found(report("logger.csv --json")) == FOUND
    assert found(report("logger.csv --no-placeholders --json"))[0][:2] == (3000, "volts")


def test_margin_is_the_dial(report):
    assert found(report("day.csv --set margin=100 --json")) == []


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("short.csv", 1, "takes 401 rows with readings, and it has 50 rows"),
        ("day.csv --healthy short.csv", 1, "takes 128 rows"),
        ("day.csv --healthy-until 2020-01-01", 1, "takes 128 rows"),
        ("day.csv --healthy-until 2030-01-01", 1, "nothing to judge"),
        ("day.csv --healthy-until noon", 2, "give a time such as"),
        ("wide.npy", 1, "up to 256"),
        ("bare.npy --healthy-until 2026-03-04", 1, "no times"),
        ("day.csv --healthy fewer.csv --healthy-until 500", 2, "not both"),
        ("fewer.csv --healthy good.csv", 1, "heat"),
        ("day.csv --healthy absent.csv", 1, "absent.csv"),
    ],
)
def test_what_cannot_be_judged_names_the_cause_and_leaves_no_page(report, tmp_path, line, status, cause):
    table_of(pump(50)).to_csv("short.csv", index=False)
    table_of(pump(900)).drop(columns="heat").to_csv("fewer.csv", index=False)
    np.save("wide.npy", np.random.default_rng(0).normal(size=(20, 300)))
    np.save("bare.npy", pump(900))
    before = set(tmp_path.iterdir())
    assert cause in report(f"{line} -o page.html", status).stderr
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("file", ["day.csv", "good.csv"])
def test_the_page_never_replaces_what_is_read(report, file):
    assert "would replace" in report(f"day.csv --healthy good.csv -o {file}", 2).stderr


@pytest.mark.parametrize("flags", ["", "--healthy-until 2026-03-04T01:00Z"])
def test_a_file_with_its_newest_row_first_is_judged_from_its_oldest(report, flags):
    table = table_of(with_step(pump(40_000, 1), "shake", 40, 39_800))
    table.to_csv("up.csv", index=False)
    table[::-1].to_csv("down.csv", index=False)
    assert found(report(f"down.csv {flags} --json"))[-1] == (39_800, "shake", "open")
    assert report(f"down.csv {flags}").stdout == report(f"up.csv {flags}").stdout


def test_with_no_header_a_sensor_is_called_by_its_place_in_the_file(report):
    table_of(FAULTY).to_csv("bare.csv", index=False, header=False)
    assert [sensor for _, sensor, _ in found(report("bare.csv --json"))] == ["column 4", "column 5"]
    text = report("bare.csv").stdout
    assert "column 5 has not been normal" in text and "  column 5\n" in text and "column 2=" in text


def test_a_logger_that_stopped_does_not_pass_for_a_machine_that_is_well(report):
    x = pump(3000, 3)
    x[2000:] = np.nan
    table_of(x).to_csv("stopped.csv", index=False)
    text = report("stopped.csv").stdout
    assert text.startswith("No incidents, but 5 sensors silent at the end.") and "went silent" not in text
    assert "2 more gave no readings after 2026-03-04 00:33:19.\n1,000 rows had no readings" in text


def test_a_sensor_that_stopped_is_dated_and_one_that_reports_seldom_is_not_named(report):
    x = pump(6000, 3)
    x[2000:, 2] = x[np.arange(6000) % 200 != 0, 4] = np.nan
    x[5000:5002, 3] += 0.3
    table_of(x).to_csv("stopped.csv", index=False)
    text = report("stopped.csv").stdout
    assert "\nheat gave no readings after 2026-03-04 00:33:19." in text and text.count("no readings") == 1


def test_the_size_of_a_silence_is_not_given_as_a_distance(report):
    x = pump(8000, 1)
    x[5400:5600, 2] = x[7000:7200, 4] = np.nan
    table_of(x).to_csv("gaps.csv", index=False)
    assert "01:30:00, in heat, which was silent." in report("gaps.csv --healthy good.csv").stdout


def test_no_readings_to_judge_is_not_called_normal(report):
    table_of(np.full((500, 5), np.nan)).to_csv("blank.csv", index=False)
    assert "no row has readings" in report("blank.csv --healthy good.csv -o page.html", 1).stderr
    tables = [table_of(pump(rows)).assign(unit=name) for name, rows in (("on", 5000), ("off", 3000))]
    pd.concat(tables).to_csv("fleet.csv", index=False)
    text = report("fleet.csv --model-column unit --healthy-until 2026-03-04T01:00Z -o page.html").stdout
    assert "off: Too few rows to judge." in text and "on: Nothing abnormal" in text


def test_the_summary_names_the_columns_that_were_not_judged(report):
    table_of(pump(600)).assign(volts=np.nan, mode="auto").to_csv("few.csv", index=False)
    assert "\nNot judged: volts (empty) and mode (text).\n" in report("few.csv").stdout
