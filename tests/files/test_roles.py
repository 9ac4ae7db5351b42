"""A column's role comes from how it behaves, and a name only breaks a tie."""

import numpy as np
import pandas as pd
import pytest

from somstream import BadRequest
from tests.files.examples import read

ROWS = np.arange(30)
TIMES = pd.date_range("2025-03-14 06:00", periods=30, freq="10min")
UNIX = 1741932000 + 600 * ROWS
NOISE = np.random.default_rng(0).random((4, 30))
READINGS = {"heat": (19 + 4 * NOISE[0]).round(1), "flow": (4 + NOISE[1]).round(2)}
JUMBLED = (10 + 50 * NOISE[2]).astype(int)

CLOCKS = {
    "calendar": {name: getattr(TIMES, name.lower()) for name in ("Year", "Month", "Day", "Hour", "Minute")},
    "short calendar": {"YY": 2025, "MM": 3, "DD": 14, "hh": TIMES.hour, "mm": TIMES.minute},
    "day of year": {"Year": 2025, "DOY": 73, "HHMM": TIMES.hour * 100 + TIMES.minute},
    "a date and an hour": {"date": "2025-03-14", "hour": TIMES.hour},
    "newest first": {"_time": UNIX[::-1]},
    "unix by any name": {"x": UNIX * 1000},
    "digits": {"stamp": TIMES.strftime("%Y%m%d%H%M")},
    "digits and a colon": {"when": TIMES.strftime("%Y%m%d:%H%M")},
    "spaces": {"Date/Time": TIMES.strftime("%d %m %Y %H:%M")},
    "millis": {"millis": 1200 + 504 * ROWS + JUMBLED % 5},
    "elapsed": {"Elapsed (s)": ROWS / 4},
    "elapsed with a restart": {"t (s)": ROWS % 20 / 50},
    "a date in digits and an hour": {"YYYYMMDD": 20250314 + ROWS // 24, "HH": 1 + ROWS % 24},
    "a prefix": {"rtc_year": 2025, "rtc_month": 3, "rtc_day": 14, "rtc_hour": TIMES.hour},
    "milliseconds apart": {"time": TIMES, "ms": ROWS % 5 * 200},
    "serial dates": {"logged": (45730.25 + (ROWS + NOISE[3]) / 144).round(8)},
    "an axis": {"X": ROWS / 2},
}
NOT_SENSORS = {
    "a gap": {"k": 100 + ROWS + (ROWS > 12)},
    "many gaps": {"k": (1 + (ROWS % 4 == 0)).cumsum()},
    "a restart": {"unit": 1 + ROWS // 15, "cycle": 1 + ROWS % 15},
    "a restart by any name": {"a": 1 + ROWS // 15, "b": 1 + ROWS % 15},
    "hours run": {"run_hours": 80 + ROWS // 12},
    "hours with thousands": {"run_hours": [f"8 {100 + row // 6}" for row in ROWS]},
    "tenths of hours": {"Betriebsstunden": (80 + ROWS // 4 / 10).round(1)},
    "a slow count by any name": {"k": 8000 + ROWS // 5},
    "a slow count with a restart": {"starts": np.where(ROWS < 20, 500, -6) + ROWS // 3},
    "frames, of which many are lost": {"k": 500 + (1 + JUMBLED % 4).cumsum()},
    "such frames with a restart": {"k": (240 + (1 + JUMBLED % 4).cumsum()) % 256},
    "events": {"k": 7 + (JUMBLED % 4).cumsum()},
    "an id": {"sensor_id": np.array([1017, 2044, 3090])[ROWS % 3]},
    "three states": {"mode": np.array(["on", "off", "auto"])[ROWS % 3]},
    "codes": {"bay": [f"{row % 7}{'ABC'[row % 3]}" for row in ROWS]},
}
SENSORS = {
    "NO": JUMBLED,
    "Id": JUMBLED,
    "Ts": 21 + NOISE[3],
    "T": 21 + NOISE[3].cumsum(),
    "cycle_time": JUMBLED,
    "min": JUMBLED,
    "warming": 20 + ROWS // 5,
    "pressure": 1001 + np.sqrt(ROWS).astype(int),
    "people_count": 5 + np.minimum(ROWS, 44 - ROWS) // 3,
    "rpm": 1451 + 2 * ROWS,
    "E_kWh": 5200 + (1 + JUMBLED % 4).cumsum(),
    "energy_wh": 1_500_000_000 + (900 + JUMBLED).cumsum(),
}


def csv(columns, rows=30):
    return pd.DataFrame(columns)[:rows].to_csv(index=False)


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_clock_is_left_out_and_copied(tmp_path, kind):
    table = pd.DataFrame(CLOCKS[kind] | READINGS)
    result = read(tmp_path, csv(table))
    assert (result.features, len(result.values)) == (("heat", "flow"), 30)
    assert {name: list(cells) for name, cells in result.times.items()} == {
        name: list(table[name].astype(str)) for name in CLOCKS[kind]
    }


@pytest.mark.parametrize("rows", [1, 8])
def test_a_few_rows_are_enough_for_a_unix_time(tmp_path, rows):
    assert read(tmp_path, csv({"_time": UNIX} | READINGS, rows)).features == ("heat", "flow")


@pytest.mark.parametrize("kind", NOT_SENSORS)
def test_counts_ids_and_words_are_left_out(tmp_path, kind):
    assert read(tmp_path, csv(NOT_SENSORS[kind] | READINGS)).features == ("heat", "flow")


@pytest.mark.parametrize("name", SENSORS)
def test_a_sensor_may_have_any_name(tmp_path, name):
    assert read(tmp_path, csv({"time": TIMES, name: SENSORS[name]} | READINGS)).features == (
        name,
        "heat",
        "flow",
    )


def test_calendar_fields_need_no_header(tmp_path):
    result = read(tmp_path, csv(CLOCKS["calendar"] | READINGS).partition("\n")[2])
    assert result.values.T.tolist() == [list(values) for values in READINGS.values()]


def test_an_id_points_to_model_column(tmp_path):
    line = '{{"fields": {{"heat": {}}}, "tags": {{"slave_id": "{}"}}, "timestamp": {}}}\n'
    result = read(tmp_path, "".join(map(line.format, READINGS["heat"], 1 + ROWS % 2, UNIX)))
    assert result.features == ("fields.heat",)
    assert "--model-column 'tags.slave_id'" in result.notes[-1]


def test_outcomes_are_pointed_out(tmp_path):
    names = ["failure", "wear_fault", "heat_fault", "power_fault"]
    notes = read(
        tmp_path, csv(READINGS | {name: (at == JUMBLED % 5) * 1 for at, name in enumerate(names)})
    ).notes
    assert [note.split("'")[1] for note in notes if "looks like labels" in note] == names


def test_units_and_switches_are_numbers(tmp_path):
    content = "heat,damp,power,valve\n22.9 °C,40%,3.38 kW,ON\n-3 °C,41.5%,2.9 kW,off.\n"
    assert read(tmp_path, content).values.tolist() == [[22.9, 40, 3.38, 1], [-3, 41.5, 2.9, 0]]
    with pytest.raises(
        BadRequest, match=r"line 4: column 'power' has '850 W', but its other cells are in kW"
    ):
        read(tmp_path, content + "1 °C,1%,850 W,on\n")


def test_a_sensor_that_mostly_says_a_word_is_a_sensor(tmp_path):
    content = csv(READINGS | {"heat": ["Shutdown"] * 18 + list(READINGS["heat"][18:])})
    result = read(tmp_path, content)
    assert "--missing Shutdown" in result.notes[-1]
    assert np.isnan(result.values).sum(0).tolist() == [18, 0]


def test_a_sensor_that_rises_like_a_counter_at_first_is_a_sensor(tmp_path):
    rows = np.arange(3000)
    speed = 1000 + np.minimum(rows, 4000 - rows) // 60
    assert read(tmp_path, csv({"rpm": speed, "flow": rows % 7 / 2}, 3000)).features == ("rpm", "flow")


def test_a_count_with_no_beat_is_told_from_a_level_that_fills_and_empties(tmp_path):
    count = (np.random.default_rng(0).random(3000) < 0.3).cumsum()
    columns = {"a": 230 + count, "b": count % 101, "flow": np.arange(3000) % 7 / 2}
    result = read(tmp_path, csv(columns, 3000))
    assert result.features == ("b", "flow")
    assert "--counter 'a'" in result.notes[-1]


@pytest.mark.parametrize("end", [",", ",,"])
def test_the_last_column_is_the_last_with_cells(tmp_path, end):
    assert read(tmp_path, f"a,b{end}\n1.5,ok{end}\n2.5,worn{end}\n", label="-1").labels == ["ok", "worn"]


def test_readings_with_the_names_of_calendar_fields_are_sensors(tmp_path):
    columns = {"time": TIMES, "hr": JUMBLED % 24, "mm": JUMBLED % 4}
    assert read(tmp_path, csv(columns)).features == ("hr", "mm")


LEVELS = (np.array([60, 4, 150])[ROWS % 3] + NOISE[0]).round(2)
TAGS = np.array(["a", "b", "c"])[ROWS % 3]
LONG = {
    "beside a quality": {"time": TIMES[ROWS // 3], "k": TAGS, "x": LEVELS, "quality": 192},
    "numbered": {"time": TIMES[ROWS // 3], "k": 1 + ROWS % 3, "x": LEVELS},
    "polled in turn": {"time": TIMES, "k": TAGS, "x": LEVELS},
    "with statistics": {"time": TIMES[ROWS // 3], "k": TAGS, "low": LEVELS - 1, "high": LEVELS + 1},
}


@pytest.mark.parametrize("kind", LONG)
def test_one_reading_a_row_is_told_by_its_behavior(tmp_path, kind):
    with pytest.raises(BadRequest, match="--tag 'k'"):
        read(tmp_path, csv(LONG[kind]))


def test_machines_with_the_same_times_point_to_model_column(tmp_path):
    notes = read(tmp_path, csv({"time": TIMES[ROWS // 3], "turbine": TAGS} | READINGS)).notes
    assert notes[-1].endswith("give --model-column 'turbine'.")
    assert "labels" not in "".join(notes)


def test_a_word_for_missing_may_vary_in_spelling_and_be_the_name_of_a_clock(tmp_path):
    heat = ["MM", "mm ", *READINGS["heat"][2:]]
    result = read(tmp_path, csv(CLOCKS["short calendar"] | READINGS | {"heat": heat}))
    assert np.isnan(result.values).sum(0).tolist() == [2, 0]
