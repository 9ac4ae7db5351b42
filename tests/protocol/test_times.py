"""Times in the forms that users have, and which rows count as new."""

import time
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.protocol import times
from somstream.protocol.batch import Batch

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()
NAIVE = datetime(2026, 3, 4, 12)


@pytest.mark.parametrize(
    "given",
    [
        NOON,
        int(NOON),
        np.int64(NOON),
        NAIVE,
        datetime(2026, 3, 4, 13, tzinfo=timezone(timedelta(hours=1))),
        np.datetime64("2026-03-04T12"),
        pd.Timestamp("2026-03-04 07:00", tz="America/New_York"),
        "2026-03-04T12:00:00Z",
        [NAIVE, NOON],
        np.array(["2026-03-04T12"] * 2, "datetime64[ns]"),
        pd.Series([NOON] * 2),
        pd.Series(pd.to_datetime(["2026-03-04 13:00"] * 2)).dt.tz_localize("Europe/Berlin"),
        pd.DatetimeIndex([NAIVE] * 2),
    ],
    ids=repr,
)
def test_every_form_of_a_time_gives_the_same_seconds(given):
    assert times.as_times(given, 2).tolist() == [NOON, NOON]


def test_a_time_may_be_absent():
    for given in ([None, NOON], pd.to_datetime([None, NAIVE]), [pd.NaT, NAIVE]):
        np.testing.assert_array_equal(times.as_times(given, 2), [np.nan, NOON])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([NOON, NOON * 1000], r"time\[1\].*milliseconds"),
        (np.array([NOON, np.inf]), r"time\[1\]"),
        (10**400, "not a date"),
        ([NOON] * 3, "3 values for 2"),
        ("04/03/2026", "ISO 8601"),
        (True, "a time is"),
        ([[NOON], [NOON]], "a time is"),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_a_bad_time_is_named(given, cause):
    with pytest.raises(somstream.BadRequest, match=cause):
        times.as_times(given, 2)


def test_a_frame_or_a_column_with_a_time_index_brings_its_times():
    frame = pd.DataFrame({"heat": [1.0, 2.0, 3.0]}, pd.date_range(NAIVE, periods=3, freq="1500ms"))
    for x in (frame, frame["heat"]):
        batch = Batch.read(x)
        assert (batch.samples.features, batch.samples.values.shape) == (("heat",), (3, 1))
        assert (batch.times - NOON).tolist() == [0, 1.5, 3]


def test_numbers_as_column_names_are_matched_unless_they_only_count_the_columns():
    frame, som = (
        pd.DataFrame(np.random.default_rng(0).normal([0, 50, 900], 1, (50, 3))),
        somstream.SOM(shape=4),
    )
    som.learn(named := frame.set_axis([400, 500, 600], axis=1))
    expected = som.encode(named).distance.tolist()
    assert (
        som.encode(named[[600, 400, 500]]).distance.tolist()
        == som.encode(frame).distance.tolist()
        == expected
    )
    with pytest.raises(somstream.BadRequest, match="unknown feature '700'"):
        som.encode(frame.set_axis([400, 500, 700], axis=1))
    assert somstream.SOM(features=["a", "b", "c"]).learn(named).seen == 50


@pytest.mark.parametrize("kind", [somstream.SOM, somstream.LVQ, somstream.ASSOM])
@pytest.mark.parametrize("most_marked", [2, 100])
def test_a_growing_log_given_again_and_again_is_learned_once(kind, most_marked, monkeypatch, tmp_path):
    monkeypatch.setattr(times, "MAX_MARKED_ROWS", most_marked)
    x = np.repeat(np.random.default_rng(0).normal(size=(100, 3)), 2, axis=0)  # Equal rows share a second.
    y, when = [0, 1] * 100, NOON + np.arange(200) // 6
    once, again, before = kind(), kind(), 0
    once.learn(x, y)
    for size in (*range(1, 200, 7), 200, 200):
        result = again.learn(x[:size], y[:size], time=when[:size], only_new=True)
        assert (result.seen, result.skipped) == (size, before)
        again.save(tmp_path / "model")
        again, before = somstream.load(tmp_path / "model"), size
    assert again.publish() == once.publish()


def test_further_readings_within_one_second_count():
    som = somstream.SOM(shape=2)
    assert [som.learn({"a": a}, time=NOON, only_new=True).skipped for a in (1, 2, 1, 3)] == [0, 0, 1, 0]


def test_no_time_and_a_time_far_ahead_do_not_move_the_mark():
    som = somstream.SOM(shape=2)
    som.learn([[1], [2], [3]], time=[NOON, None, time.time() + 2 * 86_400])
    som.learn([4])
    som.learn([5], time=NOON - 1)
    assert (som.mark().time, som.learn([6], time=NOON + 1, only_new=True).seen) == (NOON, 6)
    with pytest.raises(somstream.BadRequest, match="row 1 has none"):
        som.learn([[1], [2]], time=[NOON + 2, None], only_new=True)


def test_dates_and_periods_count_from_their_start():
    days = pd.period_range("1970-01-02", periods=2)
    for given in (days, pd.Series(days), days.to_timestamp().date):
        assert times.as_times(given, 2).tolist() == [86_400, 172_800]
    assert Batch.read(pd.Series([1.0, 2.0], days)).times.tolist() == [86_400, 172_800]


@pytest.mark.parametrize(
    "given", [pd.Series(["1970-01-01T00:01", None], dtype="string"), np.ma.masked_equal([60, 99], 99)]
)
def test_what_pandas_or_a_mask_leaves_out_is_no_time(given):
    np.testing.assert_array_equal(times.as_times(given, 2), [60, np.nan])


def test_durations_and_times_among_the_features_are_refused_with_the_cause():
    with pytest.raises(somstream.BadRequest, match="a time is Unix seconds"):
        times.as_times(pd.to_timedelta([1, 2], "s"), 2)
    with pytest.raises(somstream.BadRequest, match=r"feature 'at'.*give times as time"):
        Batch.read(pd.DataFrame({"at": pd.date_range("2025", periods=2), "heat": [1, 2]}))


@pytest.mark.parametrize("start", [0, 8])
@pytest.mark.parametrize("change", ["float64", "float32", "a feature", "a placeholder", "no placeholder"])
def test_the_last_rows_are_known_in_another_form(change, start, tmp_path):
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(11, 3)), columns=["b", "c", "a"])
    log.loc[9, "c"], when = np.nan, NOON + np.minimum(np.arange(11), 8)
    first, second = {
        "float64": (log.astype(np.float32), log),
        "float32": (log, log.astype(np.float32)),
        "a feature": (log[["b", "c"]], log),
        "a placeholder": (log, log.fillna(-9999)),
        "no placeholder": (log.fillna(-9999), log),
    }[change]
    som = somstream.SOM(shape=2, features=list(first), missing={"c": [-9999]})
    som.learn(first[:10], time=when[:10])
    som.configure(features=list(log))
    som.save(tmp_path / "model")
    result = somstream.load(tmp_path / "model").learn(second[start:], time=when[start:], only_new=True)
    assert (result.seen, result.skipped) == (11, 10 - start)


def test_other_sensors_within_one_second_count():
    som = somstream.SOM(shape=2, features=["a", "b", "c"])
    rows = [{"a": 1}, {"b": 2, "c": 0}, {"a": 2**30 + 1, "c": 0}, {"a": 2**30 + 2, "c": 0}]
    assert [som.learn(row, time=NOON, only_new=True).skipped for row in rows] == [0] * 4


@pytest.mark.parametrize(
    ("last", "new"), [([np.nan, 4, np.nan], 0), ([np.nan, np.nan, 5], 1), ([7, 5, np.nan], 1)]
)
def test_the_last_row_of_a_log_is_known_when_a_value_has_gone_missing(last, new):
    som, when = somstream.SOM(shape=2), [NOON, NOON + 1]
    som.learn([[1, 2, 3], [7, 4, np.nan]], time=when)
    assert som.learn([[1, 2, 3], last], time=when, only_new=True).seen == 2 + new
