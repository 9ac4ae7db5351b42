"""The incidents and accept commands."""

import json

import pandas as pd
import pytest

from tests.cli.tables import new_name
from tests.machines import SENSORS, pump, with_step


def table(x, start="2026-03-04"):
    return pd.DataFrame(x, pd.date_range(start, periods=len(x), freq="s", name="time"), SENSORS)


@pytest.fixture
def name(run):
    """A model that has learned healthy.csv. In today.csv, heat is off from 06:05 to 06:10."""
    table(pump(6000)).to_csv("healthy.csv")
    table(with_step(pump(1200, 1), "heat", 60, 300, 600), "2026-03-05 06:00").to_csv("today.csv")
    run(f"feed {(name := new_name())} healthy.csv")
    return name


def test_a_scan_of_a_file_and_the_live_incidents(run, name):
    assert (run(f"incidents {name}").stdout, run(f"incidents {name} --json").stdout) == ("", "[]\n")
    [scanned] = json.loads(run(f"incidents {name} today.csv --json").stdout)
    expected = {"start_time": "2026-03-05T06:05:00Z", "features": ["heat"], "outcome": "recovered"}
    assert scanned.items() >= (expected | {"start": 300}).items()
    assert "No incidents." in run(f"incidents {name}").stderr
    run(f"feed {name} today.csv")
    [live] = json.loads(run(f"incidents {name} --json").stdout)
    assert live.items() >= (expected | {"start": 6300}).items()
    heading, line = (text.split() for text in run(f"incidents {name}").stdout.splitlines())
    assert heading[:3] == ["id", "start", "end"] and line[:2] == ["1", "2026-03-05T06:05:00Z"]
    assert line[-3:] == ["level", "recovered", "heat"]
    assert run(f"incidents {name} --since 2026-03-06").stdout == ""
    run(f"accept {name} 1")
    run(f"publish {name}")
    assert "accepted" in run(f"incidents {name}").stdout and not run(f"incidents {name} today.csv").stdout


def test_a_file_with_no_times_is_told_by_its_rows(run, name):
    pd.read_csv("today.csv").drop(columns="time").to_csv("bare.csv", index=False)
    assert "row 300" in run(f"incidents {name} bare.csv").stdout


def test_a_fleet(run, name):
    rows = pd.concat([pd.read_csv("healthy.csv"), pd.read_csv("today.csv")])
    fleet = pd.concat([rows.assign(unit="b"), table(pump(7200, 5)).reset_index().assign(unit="a")])
    fleet.to_csv("fleet.csv", index=False)
    run(f"feed {name} fleet.csv --model-column unit")
    run(f"create {name}.sorter --kind lvq")
    for line in (f"incidents {name}.*", f"incidents {name}.* fleet.csv --model-column unit"):
        assert [(each["model"], each["start"]) for each in json.loads(run(f"{line} --json").stdout)] == [
            (f"{name}.b", 6300)
        ]
        assert run(line).stdout.splitlines()[1].startswith(f"{name}.b  1")


def test_mistakes_are_named(run, name):
    for line, status, message in (
        (f"incidents {name} --version v", 2, "goes with FILE"),
        (f"incidents {name} --sep ;", 2, "need FILE"),
        (f"incidents {name} today.csv --since 2026-01-01", 2, "does not go with FILE"),
        (f"incidents {name}* today.csv", 2, "--model-column"),
        (f"incidents {name} --since soon", 1, "not ISO 8601"),
        (f"accept {name} 7", 1, "no incident 7"),
    ):
        assert message in run(line, status).stderr
    run(f"create {name}x")
    assert "not being watched" in run(f"incidents {name}x").stderr
