"""Which faults open an incident, what it says of them, and what opens none."""

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream.cli.pump import simulate
from tests.machines import NOISE, SENSORS, brief, pump, with_step


def learned(x, **options):
    model = somstream.SOM(shape=2, **options)
    model.learn(x)
    model.publish()
    return model


def wandering(count, seed, step=0.01):
    """A slow sensor, such as a temperature, that keeps to a band."""
    random, value, values = np.random.default_rng(seed), 0.0, []
    for push in random.normal(0, step, count):
        values.append(value := 0.999 * value + push)
    return np.array(values)


def test_a_healthy_machine_has_no_incident(model):
    scanned = model.scan(pump(20_000, 5))
    assert scanned.incidents == [] and np.mean(scanned.score > 1) < 0.001


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("size", [-6, 6, 300])
def test_a_step_is_one_incident_with_its_rows_and_its_sensor(model, sensor, size):
    [incident] = model.scan(with_step(pump(1500, 1), sensor, size, 500, 800)).incidents
    assert brief([incident]) == [(sensor, "level", "recovered")]
    assert 500 <= incident.start <= 510 and 799 <= incident.end <= 825


def test_ten_times_as_far_is_ten_times_the_score(model):
    near, far = (model.scan(with_step(pump(900, 1), "volts", size, 300)).score[400:] for size in (40, 400))
    assert np.median(far) / np.median(near) == pytest.approx(10, rel=0.2)


def test_sensors_that_disagree_are_a_relation():
    random = np.random.default_rng(0)
    x = random.normal(size=(7000, 1)) + random.normal(0, 0.02, (7000, 4))
    x[6300:6600, 2] += 0.25
    assert brief(learned(x[:6000]).scan(x[6000:]).incidents) == [(2, "relation", "recovered")]


@pytest.mark.parametrize("size", [5, 50])
def test_noise_is_named_as_such(model, size):
    x = pump(1500, 1)
    x[500:800, 3] += size * NOISE[3] * np.random.default_rng(0).normal(size=300)
    assert brief(model.scan(x).incidents) == [("shake", "noise", "recovered")]


@pytest.mark.parametrize("held", [230.0, 229.3718])
def test_a_stuck_sensor_is_dated_from_when_it_stopped(model, held):
    x = pump(1500, 1)
    x[500:800, 4] = held
    [incident] = model.scan(x, time=1000 + np.arange(1500.0)).incidents
    assert brief([incident]) == [("volts", "stuck", "recovered")]
    assert (incident.start, incident.end, incident.start_time, incident.end_time) == (500, 799, 1500, 1799)


def test_a_sensor_that_is_dead_at_zero_from_the_first_row_is_stuck():
    x = np.random.default_rng(0).normal(size=(5300, 3))
    x[5000:, 1] = 0
    assert brief(learned(x[:5000]).scan(x[5000:]).incidents) == [(1, "stuck", "open")]


def test_a_silent_sensor_is_an_incident(model):
    x = pump(1500, 1)
    x[500:800, 0] = np.nan
    [incident] = model.scan(x).incidents
    assert brief([incident]) == [("flow", "missing", "recovered")] and incident.features == ["flow"]
    assert (incident.start, incident.end) == (500, 799)


@pytest.mark.parametrize("every", [10, 60, 300])
def test_a_sensor_that_reports_seldom_is_an_incident_only_when_it_stops(every):
    x = pump(24_000)
    x[np.arange(len(x)) % every > 0, 2] = np.nan
    model = learned(x[:20_000])
    assert model.incidents() == []
    x[22_000:, 2] = np.nan
    assert brief(model.scan(x[20_000:]).incidents) == [(2, "missing", "open")]


def test_gaps_at_random_are_no_fault_and_hide_none():
    x = with_step(pump(9000), "heat", 8, 8300, 8600)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    model = learned(x[:8000])
    assert model.incidents() == [] and brief(model.scan(x[8000:]).incidents) == [(2, "level", "recovered")]


def test_a_light_that_is_off_at_night_is_not_stuck_even_over_a_weekend():
    random = np.random.default_rng(0)
    is_day = (np.arange(16_000) % 1440 > 300) & (np.arange(16_000) % 1440 < 900)
    is_day[11_000:14_500] = False
    x = random.normal([20, 450, 40], [0.3, 20, 2], (16_000, 3))
    x[~is_day, 1] = 0
    assert [each for each in learned(x).incidents() if each.start > 1440] == []
    x[15_000:15_200, 1] = 441.37
    assert brief(learned(x).incidents())[-1] == (1, "stuck", "recovered")


def test_a_flag_and_a_set_point_are_never_stuck():
    random = np.random.default_rng(0)
    flag = np.repeat(np.resize([0.0, 1.0], 400), random.integers(1, 40, 400))[:6000]
    point = np.repeat(random.choice([40.0, 50.0, 60.0], 60), random.integers(50, 250, 60))[:6000]
    model = learned(np.column_stack([flag, point, random.normal(size=6000)]))
    later = np.column_stack([np.ones(3000), np.full(3000, 50.0), random.normal(size=3000)])
    assert model.scan(later).incidents == []


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("steps", [[10, 1000, 1, 0.01, 1, 0.1], [5, 5000, 0.5, 0.025, 2, 0.25]])
def test_a_coarser_rounding_is_no_fault(steps, dtype):
    x = np.column_stack([pump(12_000), 20 + wandering(12_000, 0)])
    model = learned(x[:9000].astype(dtype))
    assert model.scan(x[9000:].astype(dtype)).incidents == []
    x[9500:] = np.round(x[9500:] / steps) * steps
    assert [each for each in model.scan(x[9000:].astype(dtype)).incidents if each.start > 600] == []
    x[11_000:11_200, 2] += 8
    assert brief(model.scan(x[9000:].astype(dtype)).incidents)[-1] == (2, "level", "recovered")


def test_a_slow_sensor_that_was_always_rounded_is_not_stuck():
    x = np.column_stack([pump(30_000), np.round(20 + wandering(30_000, 1), 1)])
    assert [each for each in learned(x).incidents() if each.sign == "stuck"] == []


@pytest.mark.parametrize("rows", [1, 3])
def test_a_short_huge_spike_opens_an_incident_that_ends_with_it(model, rows):
    [incident] = model.scan(with_step(pump(900, 1), "shake", 30, 400, 400 + rows)).incidents
    assert brief([incident]) == [("shake", "level", "recovered")]
    assert incident.start == 400 and incident.end < 460 and incident.peak > 4


@pytest.mark.parametrize("first", [8, 80])
def test_a_second_fault_during_a_first_has_an_incident_of_its_own(model, first):
    x = with_step(with_step(pump(2000, 1), "heat", first, 300, 1500), "shake", 8, 800, 1000)
    one, two = model.scan(x).incidents
    assert brief([one, two]) == [("heat", "level", "recovered"), ("shake", "level", "recovered")]
    assert 800 <= two.start < 815 and 999 <= two.end < 1020 and 1499 <= one.end < 1520


def test_a_fault_that_outlasts_the_first_stays_open(model):
    x = with_step(pump(2000, 1), "heat", 20, 300, 1000)
    x[700:, 0] = np.nan
    assert brief(model.scan(x).incidents) == [("heat", "level", "recovered"), ("flow", "missing", "open")]


def test_a_fault_that_gets_much_worse_or_milder_is_superseded(model):
    x = with_step(with_step(pump(2500, 1), "volts", 8, 300, 2000), "volts", 60, 800, 1300)
    mild, severe, after = model.scan(x).incidents
    assert [mild.outcome, severe.outcome, after.outcome] == ["superseded", "superseded", "recovered"]
    assert (severe.start, after.start) == (mild.end + 1, severe.end + 1)
    assert 800 <= severe.start < 810 and 1299 <= severe.end < 1310


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_sensor_that_never_varied_is_judged_whatever_its_unit(unit):
    x = np.column_stack([pump(6000), np.zeros(6000), np.full(6000, 21.0)]) * unit
    x[5100:5200, 5], x[5400:5500, 6], x[5700:5800, 6] = unit, 22 * unit, 30 * unit
    assert brief(learned(x[:5000]).scan(x[5000:]).incidents) == [(at, "level", "recovered") for at in (5, 6)]


def test_units_and_offsets_change_nothing(model):
    healthy, x = pump(8000), with_step(pump(1500, 1), "heat", 6, 500, 800)
    factors, offsets = [1e-6, 1e6, 1, -3, 1], [0, 0, 1e9, 0, -230]
    scanned = learned(healthy * factors + offsets).scan(x * factors + offsets)
    assert np.median(np.abs(scanned.score / model.scan(x).score - 1)) < 0.02
    assert brief(scanned.incidents) == [(2, "level", "recovered")]


@pytest.mark.parametrize("row", [0, 100, 3000])
def test_one_glitch_in_the_past_hides_nothing(row):
    healthy = pump(6000)
    healthy[row, 3] = 1e25
    scanned = learned(healthy).scan(with_step(pump(900, 1), "shake", 6, 300, 600))
    assert brief(scanned.incidents) == [(3, "level", "recovered")]


def test_angles_and_words_are_blamed_as_the_users_features():
    random = np.random.default_rng(0)
    is_on = np.arange(6000) // 50 % 2
    table = pd.DataFrame(
        {
            "wind": random.normal(0, 10, 6000) % 360,
            "mode": np.array(["idle", "run"], object)[is_on],
            "amps": random.normal(2 + 10 * is_on, 0.3),
        }
    )
    model = learned(table[:5000], types={"wind": "angle"})
    table.loc[5100:5200, "wind"] += 90
    table.loc[5400:5500, "mode"] = "clean"
    scanned = model.scan(table[5000:])
    assert [each.features[0] for each in scanned.incidents] == ["wind", "mode"]
    model.pin(scanned.version)
    model.learn(table[5000:])
    assert brief(model.incidents()) == brief(scanned.incidents)


def test_a_higher_margin_gives_lower_scores_and_fewer_incidents(model):
    x = with_step(with_step(pump(2000, 1), "heat", 4, 300, 600), "volts", 30, 1200, 1500)
    before = model.scan(x)
    model.configure(margin=6)
    assert model.scan(x).incidents == before.incidents  # A version keeps its own.
    after = model.scan(x, version=model.publish())
    assert (len(before.incidents), len(after.incidents)) == (2, 1)
    assert np.median(before.score / after.score) == pytest.approx(4, rel=1e-3)
    model.learn(x)
    assert brief(model.incidents()) == brief(after.incidents)


def test_a_reading_that_never_varied_or_a_new_word_needs_one_row():
    table = pd.DataFrame(pump(6000), columns=SENSORS).assign(zero=0.0, set=50.0)
    table["mode"] = np.where(table["flow"] > 220, "full", "half")
    model = learned(table[:5000])
    table.loc[5100, "zero"], table.loc[5400, "set"], table.loc[5700, "mode"] = 1e6, 1e9, "trip"
    expected = [(name, "level", "recovered") for name in ("zero", "set", "mode")]
    assert brief(model.scan(table[5000:]).incidents) == expected


@pytest.mark.parametrize("unit", [1e-6, -1, 1e6])
def test_among_rare_counts_only_a_much_larger_or_a_lasting_one_is_an_incident(unit):
    x = np.column_stack([pump(7000), np.zeros(7000)])
    x[[300, 5200], -1], x[5600, -1], x[6000:6050, -1] = unit, 100 * unit, unit / 100
    assert [each.start for each in learned(x[:5000]).scan(x[5000:]).incidents] == [600, 1000]


def test_a_second_fault_leaves_the_first_its_own_peak_and_sensor(model):
    first = with_step(pump(1500, 1), "heat", 10, 200, 1200)
    [alone] = model.scan(first).incidents
    beneath, spike = model.scan(with_step(first, "shake", 3000, 700, 701)).incidents
    assert (beneath.features, spike.features[0]) == (["heat"], "shake")
    assert beneath.peak < 1.5 * alone.peak < spike.peak / 10


@pytest.mark.parametrize(("sensor", "size"), [("heat", 40), ("flow", 60), ("flow", -60), ("pressure", -60)])
def test_a_wrong_reading_that_fits_another_state_puts_no_blame_on_healthy_sensors(model, sensor, size):
    scans = [model.scan(with_step(pump(1500, seed), sensor, size, 300, 900)) for seed in range(50, 60)]
    assert {each.features[0] for scanned in scans for each in scanned.incidents} == {sensor}


@pytest.mark.parametrize("seed", range(3))
def test_nor_does_it_where_states_shade_into_each_other(seed):
    x = simulate(60_000, seed, fault_at=58_000)
    assert {each.features[0] for each in learned(x[:50_000]).scan(x[50_000:]).incidents} == {7}


def test_no_two_open_incidents_name_the_same_sensor_as_a_fault_grows():
    x = simulate(60_000, 3, fault_at=58_000)  # The bearing shakes first, and then gets warm.
    incidents = learned(x[:50_000]).scan(x[50_000:]).incidents
    assert [each.features[0] for each in incidents if each.outcome == "open"] == [7, 6]


def test_a_machine_that_changes_state_at_every_row_is_judged_as_closely():
    random = np.random.default_rng(0)
    x = random.choice([0.5, 1.0], (12_000, 1)) * [300, 2e5, 30] + random.normal(
        0, [4, 3000, 0.5], (12_000, 3)
    )
    x[11_000:11_300, 2] += 4
    [incident] = learned(x[:10_000]).scan(x[10_000:]).incidents
    assert incident.features[0] == 2 and 1000 <= incident.start < 1005 and incident.peak > 4
