"""The states and name-state commands."""

import json
import re

import pandas as pd
import pytest

from tests.cli.tables import new_name
from tests.machines import SENSORS, pump, with_step


@pytest.fixture
def name(run):
    """A model that has learned week.csv. In today.csv, the load is full only from 06:05 to 06:15."""
    x = pump(5000)
    low, high = x[x[:, 0] < 225], x[x[:, 0] > 225]
    today = [*low[:300], *high[:600], *low[300:600]]
    for path, rows, start in (("week.csv", x, "2026-03-04"), ("today.csv", today, "2026-03-05 06:00")):
        pd.DataFrame(rows, pd.date_range(start, periods=len(rows), freq="s", name="time"), SENSORS).to_csv(
            path
        )
    run(f"feed {(name := new_name())} week.csv")
    return name


def by_load(text):
    return sorted(json.loads(text), key=lambda state: state["center"][0])


def test_the_live_states_and_their_names(run, name):
    run(f"feed {name} today.csv")
    half, full = by_load(run(f"states {name} --json").stdout)
    assert (half["current"], half["since_time"], full["since_time"]) == (True, "2026-03-05T06:15:00Z", None)
    run(f"name-state {name} {half['id']} resting")
    heading, *lines = run(f"states {name}").stdout.splitlines()
    [line] = (line for line in lines if "resting" in line)
    assert (
        heading.split()[:3] == ["id", "name", "share"] and "2026-03-05T06:15:00Z" in line and "flow=1" in line
    )
    run(f"name-state {name} {half['id']} --off")
    assert "resting" not in run(f"states {name}").stdout


def test_a_scan_of_a_file(run, name):
    half, full = by_load(run(f"states {name} today.csv --json").stdout)
    assert [(each["share"], each["dwell"]) for each in (half, full)] == [(0.5, 300), (0.5, 600)]
    spans = json.loads(run(f"states {name} today.csv --spans --json").stdout)
    assert [span["state"] for span in spans] == [half["id"], full["id"], half["id"]]
    assert (spans[1]["start_time"], spans[1]["end_time"]) == ("2026-03-05T06:05:00Z", "2026-03-05T06:14:59Z")
    assert run(f"states {name} today.csv --spans").stdout.splitlines()[2].endswith("600 rows")
    codes = run(f"encode {name} today.csv --with state").stdout.splitlines()
    assert codes[0].endswith(",state") and codes[400].endswith(f",{full['id']}")


def test_rows_with_no_values_have_no_stays(run, name):
    pd.read_csv("today.csv", index_col=0).mul(float("nan")).to_csv("empty.csv")
    assert "No states." in run(f"states {name} empty.csv --spans").stderr


def test_features_with_no_names_are_counted_from_one(run):
    pd.DataFrame(with_step(pump(5000), SENSORS[-1], 12, 4000, 4100)).to_csv(
        "bare.csv", header=False, index=False
    )
    run(f"feed {(name := new_name())} bare.csv")
    assert re.findall(r"column (\d)=", run(f"states {name}").stdout) == list("12345") * 2
    assert run(f"incidents {name}").stdout.splitlines()[1].endswith("column 5")


def test_a_fleet(run, name):
    pd.concat([pd.read_csv("week.csv").assign(unit=unit) for unit in "ab"]).to_csv("fleet.csv", index=False)
    run(f"feed {name} fleet.csv --model-column unit")
    run(f"name-state {name}.* 1 first --yes")
    run(f"publish {name}.*")
    run(f"create {name}.sorter --kind lvq")
    for line in (f"states {name}.*", f"states {name}.* fleet.csv --model-column unit"):
        listed = [(each["model"], each["name"]) for each in json.loads(run(f"{line} --json").stdout)]
        assert listed == [(f"{name}.{unit}", own) for unit in "ab" for own in ("first", None)]
        assert run(line).stdout.splitlines()[1].startswith(f"{name}.a  1")


def test_mistakes_are_named(run, name):
    for line, status, message in (
        (f"states {name} --version v", 2, "goes with FILE"),
        (f"states {name} --spans", 2, "goes with FILE"),
        (f"name-state {name} 1", 2, "NAME or --off"),
        (f"name-state {name} 1 idle --off", 2, "NAME or --off"),
        (f"name-state {name} 7 idle", 1, "no state 7"),
    ):
        assert message in run(line, status).stderr
    run(f"create {name}x")
    assert "not being watched" in run(f"states {name}x").stderr
