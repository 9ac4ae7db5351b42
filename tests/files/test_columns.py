"""Times, placeholders, rates and the joiner, which know no table."""

import numpy as np
import pandas as pd
import pytest

from somstream.files.columns.classes import Classes
from somstream.files.columns.clock import find_clock
from somstream.files.columns.joiner import Joiner
from somstream.files.columns.placeholders import Placeholders
from somstream.files.columns.rates import Rate

NAN = np.nan
TIMES = pd.date_range("2025-03-13 22:00", periods=100, freq="10min")


def seconds(times):
    return times.as_unit("s").asi8


def read_times(columns, size=1000, fields=(), **flags):
    cells = pd.DataFrame(columns)
    clock = find_clock(cells, dict(fields), **flags)
    return np.concatenate([clock.read(cells[at : at + size]) for at in range(0, len(cells), size)])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M:%S.%f",
        "%Y%m%d%H%M",
        "%Y%m%d:%H%M",
        "%Y%m%dT%H%M%S",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y|%H.%M.%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S",
        "%b %d, %Y|%I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M|%Y-%m-%d",
        "%H:%M:%S %d.%m.%Y",
        "%y/%m/%d %H:%M",
        "%d/%m/%y %H:%M",
        "DT#%Y-%m-%d-%H:%M:%S",
        "[%Y-%m-%d %H:%M:%S]",
        "%d.%m.%Y %H:%M Uhr",
        "%y%m%d %H:%M:%S",
        "%d%m%y %H:%M:%S",
        "%Y年%m月%d日 %H:%M",
        "%Y年%m月%d日%H時%M分%S秒",
        "%Y년 %m월 %d일|%H:%M:%S",
        "%m/%d/%Y %I:%M\N{NARROW NO-BREAK SPACE}%p",
    ],
)
def test_times_as_text(form):
    columns = {str(at): TIMES.strftime(part) for at, part in enumerate(form.split("|"))}
    assert read_times(columns).tolist() == seconds(TIMES).tolist()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S %Z",
        "%d.%m.%Y %H:%M %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%d %H:%M:%S GMT%z",
        "%a %b %d %Y %H:%M:%S GMT%z (Local Time)",
    ],
)
def test_a_zone_in_words_is_read_as_the_clocks_change(form, zone):
    times = pd.date_range("2025-10-25", "2025-11-04", freq="30min", tz=zone)
    assert read_times({"t": times.strftime(form)}, zone="Asia/Tokyo").tolist() == seconds(times).tolist()


@pytest.mark.parametrize("scale", [1, 10**3, 10**9])
def test_unix_times_have_no_zone(scale):
    np.testing.assert_allclose(
        read_times({"t": seconds(TIMES) * scale}, zone="Asia/Tokyo"), seconds(TIMES), 1e-15
    )


def test_a_spreadsheets_serial_dates():
    assert read_times({"t": seconds(TIMES) / 86400 + 25569}, form="days").tolist() == seconds(TIMES).tolist()


def test_calendar_fields():
    columns = {
        "year": TIMES.year,
        "day of year": TIMES.day_of_year,
        "hour": TIMES.hour,
        "minute": TIMES.minute,
    }
    assert read_times(columns, fields={name: name for name in columns}).tolist() == seconds(TIMES).tolist()


def test_the_clock_that_moves_is_the_time():
    assert read_times({"start": TIMES[0], "time": TIMES}).tolist() == seconds(TIMES).tolist()


def test_a_day_may_end_at_24():
    assert (
        np.diff(read_times({"t": ["2025-03-13 23:00", "2025-03-13 24:00", "2025-03-14 01:00"]})).tolist()
        == [3600] * 2
    )


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(("day", "step"), [("03-30", "10min"), ("10-26", "10min"), ("10-26", "h")])
def test_daylight_saving(day, step, size):
    times = pd.date_range(f"2025-{day}", periods=30, freq=step, tz="Europe/Berlin")
    for form in ("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M%z", "%d.%m.%Y %H:%M %z"):
        assert (
            read_times({"t": times.strftime(form)}, size, zone="Europe/Berlin").tolist()
            == seconds(times).tolist()
        )


def test_day_and_month_are_never_guessed():
    times = pd.date_range("2025-03-04 22:00", periods=20, freq="10min")
    texts = times.strftime("%d/%m/%Y %H:%M")
    assert np.isnan(read_times({"t": texts[:10]})).all()
    assert read_times({"t": texts[:10]}, form="%d/%m/%Y %H:%M").tolist() == seconds(times[:10]).tolist()
    assert read_times({"t": texts}).tolist() == seconds(times).tolist()  # Midnight shows which is the day.


@pytest.mark.parametrize(
    ("values", "found"),
    [
        ([20, -9999, 22, -9999], {-9999}),
        ([7, -200, 1200, 300, -200], {-200}),
        ([0, -200, 1, -200], {-200}),
        ([0, -200, 500, -200], set()),
        ([58, 99, 62, 99], set()),
        ([0, 99, 0, 99], set()),
        ([3, 99, 12, 99], {99}),
        ([0, 9999, 5000, 9999], {9999}),
        ([-500, -999, 500, -999], {-999}),
        ([20, 9.9e37, 22, 9.9e37], {9.9e37}),
        ([0, 999, 360, 999], {999}),
        ([-9999] * 4, {-9999}),
        ([20, -9999, -999, 22, -999, -9999], {-999, -9999}),
        ([20, 999, 22, 21], set()),
        ([1003, 999, 1004, 999], set()),
        ([70, 99, 80, 99], set()),
        ([-150, -200, 100, -200], set()),
        ([20, 500, 22, 500], set()),
        ([99] * 4, set()),
    ],
)
def test_placeholders(values, found):
    column, placeholders = np.array(values, float), Placeholders({}, [], [0])
    placeholders.blank({0: column}, is_all=True)
    assert placeholders.found[0] == found
    assert np.isnan(column).tolist() == [value in found for value in values]


def test_a_placeholder_is_blank_from_its_first_time():
    placeholders, column = Placeholders({}, [], [0]), np.array([20, 21, -9999, 22, -9999.0])
    for row in range(5):
        assert not placeholders.found[0]
        placeholders.blank({0: column[row : row + 1]}, is_all=False)
    assert (placeholders.found[0], np.isnan(column).sum()) == ({-9999}, 2)


@pytest.mark.parametrize("size", [1, 100])
def test_a_rate_goes_through_a_wrap_a_gap_and_a_reset(size):
    counts, times = (
        np.array([65500, 65520, 4, NAN, 44, 944, 303, 323]),
        np.array([0, 2, 4, 6, 8, 98, 100, 102.0]),
    )
    rate = Rate()
    rates = [rate.of(counts[at : at + size], times[at : at + size]) for at in range(0, 8, size)]
    np.testing.assert_array_equal(np.concatenate(rates), [NAN, 10, 10, NAN, 10, 10, NAN, 10])


def join(readings, size, every=None):
    joiner, (times, tags, values) = Joiner(every), np.array(readings, float).T
    parts = [
        joiner.add(times[at : at + size], tags[at : at + size].astype(int), values[at : at + size])
        for at in range(0, len(times), size)
    ]
    frames = [pd.DataFrame(dict(enumerate(part.columns)), part.times) for part in (*parts, joiner.close())]
    return pd.concat(frames).astype(float)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_slow_tag_is_held_until_it_stops(size):
    fast = [(time, 0, time) for time in range(600)]
    slow = [(time, 1, time) for time in range(0, 181, 20)]
    joined = join(sorted(fast + slow), size)
    assert joined[0].tolist() == joined.index.tolist() == list(range(600))
    np.testing.assert_array_equal(
        joined[1], [min(t // 20 * 20, 180) if t <= 280 else NAN for t in range(600)]
    )


@pytest.mark.parametrize("size", [1, 100])
def test_an_interval_has_its_last_readings_and_those_that_come_late(size):
    joined = join([(0.1, 0, 1), (0.2, 1, 2), (9.9, 0, 3), (10, 0, 4), (9.95, 1, 5)], size, every=10)
    assert joined.to_dict("index") == {0: {0: 3, 1: 2}, 10: {0: 4, 1: 5}}


def test_a_class_keeps_the_spelling_that_the_model_knows():
    cells = ["TRUE", "true", "False", "FALSE", "1.000e+00", "1", "NaN", "?", "1E5"]
    assert repr(list(map(Classes().read, cells))) == repr([True, True, False, False, 1, 1, None, None, "1E5"])
    old = Classes(["True", "false", "1.000e+00", "?"])
    assert list(map(old.read, cells[:8])) == [*["True"] * 2, *["false"] * 2, *["1.000e+00"] * 2, None, "?"]


@pytest.mark.parametrize(
    "known, expected",
    [
        ([True, False], [True, False, True, False, True, 2]),
        ([0], [1, 0, 1, 0, 1, 2]),
        (["No", "Yes"], ["Yes", "No", "Yes", "No", "Yes", 2]),
        (["no"], [1, "no", True, "no", "yes", 2]),
        ([0, 1, 2], [1, 0, True, False, "yes", 2]),
        ([True, 1], [1, 0, True, False, "yes", 2]),
        ([], [1, 0, True, False, "yes", 2]),
    ],
)
def test_yes_and_no_are_matched_only_for_a_model_that_has_no_other_class(known, expected):
    assert repr(list(map(Classes(known).read, ["1", "0.0", "True", "FALSE", "yes", "2"]))) == repr(expected)


def test_a_tag_that_is_logged_on_change_is_held():
    joined = join(sorted([*((time, 0, time) for time in range(200)), (0, 1, 5), (3, 1, 6)]), 50)
    assert joined[1].tolist() == [5] * 3 + [6] * 197


def test_a_date_and_an_hour_are_one_clock():
    times = pd.date_range("2025-03-14", periods=60, freq="h")
    columns = {"date": times.strftime("%Y%m%d").astype(int), "HH": times.hour}
    assert read_times(columns, fields={"hour": "HH"}).tolist() == seconds(times).tolist()


def test_midnight_may_lack_its_time_of_day():
    texts = TIMES.strftime("%d.%m.%Y %H:%M").str.removesuffix(" 00:00")
    assert read_times({"t": texts}).tolist() == seconds(TIMES).tolist()


def test_one_damaged_cell_does_not_hide_the_clock():
    texts = TIMES.astype(str).to_numpy(object, copy=True)
    texts[50] = "??" + texts[50]
    assert np.flatnonzero(np.isnan(read_times({"t": texts}))).tolist() == [50]
