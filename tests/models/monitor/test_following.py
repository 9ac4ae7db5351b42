"""What is normal as the stream goes on: unattended, under a pin, and after `accept` or a rollback."""

import copy
import time

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import somstream
from somstream.protocol.incidents import MOST_ACCEPTED, MOST_INCIDENTS
from tests.machines import SENSORS, brief, pump, with_step


def fault(sensor="heat", size=8, seed=1):
    return with_step(pump(900, seed), sensor, size, 300, 550)


def test_a_fault_that_keeps_coming_never_becomes_normal(model):
    for seed in range(1, 31):
        model.learn(fault(seed=seed))
    assert brief(model.incidents()) == [("heat", "level", "recovered")] * 30
    assert brief(model.scan(fault(), version=model.publish()).incidents) == [("heat", "level", "recovered")]


def test_a_spike_that_keeps_coming_does_and_a_lasting_fault_still_shows(model):
    for seed in range(1, 101):
        model.learn(with_step(pump(200, seed), "shake", 25, 100, 102))
    assert 3 <= len(known := model.incidents()) < 60 and known[-1].end < model.seen - 4000
    model.learn(fault("shake", 25))
    assert brief(model.incidents()[len(known) :]) == [("shake", "level", "recovered")]


def noisy(x):
    x[:, 3] += np.random.default_rng(0).normal(0, 0.15, len(x))


def silent(x):
    x[:, 3] = np.nan


def stuck(x):
    x[:, 3] = 0.20417


def shifted(x):
    x[:, 3] += 1


@pytest.mark.parametrize("change", [shifted, noisy, silent, stuck])
def test_a_change_that_lasts_is_absorbed_once_and_others_are_still_seen(model, change):
    x = with_step(pump(30_000, 1), "heat", 8, 3500, 3700)
    change(x[500:])
    model.learn(x)
    first, second = model.incidents()
    assert (first.features[0], first.outcome) == ("shake", "absorbed") and first.end - first.start < 3000
    assert brief([second]) == [("heat", "level", "recovered")]


def test_a_large_absorbed_step_does_not_hide_a_small_fault_of_that_sensor(model):
    model.learn(with_step(with_step(pump(6000, 1), "volts", 50, 100), "volts", 10, 4000, 4250))
    assert [(each.features, each.outcome) for each in model.incidents()] == [
        (["volts"], "absorbed"),
        (["volts"], "recovered"),
    ]


@pytest.mark.parametrize("rows", [10_000, 150_000])
def test_a_slow_fault_never_becomes_normal_without_a_word(model, rows):
    x = pump(rows, 1)
    x[:, 2] += np.linspace(0, 10, rows)
    model.learn(x)
    assert (incidents := model.incidents()) and {each.features[0] for each in incidents} == {"heat"}
    assert "absorbed" in {each.outcome for each in incidents}


def test_a_daily_state_is_remembered_at_one_sample_a_second():
    model, day = somstream.SOM(shape=(16, 16), publish="manual"), 86_400
    for number in range(4):
        x = pump(day, number)
        x[50_000:75_000, 4] -= 30
        model.learn(x)
    first, *later = model.incidents()
    assert first.start == 50_000 and len(later) <= 1 and all(each.peak < 3 for each in later)


def test_under_a_pin_nothing_is_absorbed_and_the_incidents_are_those_of_a_scan(pinned):
    x = with_step(with_step(pump(30_000, 1), "heat", 8, 300, 500), "volts", 8, 1000)
    scanned, first = pinned.scan(x), pinned.seen
    pinned.learn(x)
    assert brief(scanned.incidents) == [("heat", "level", "recovered"), ("volts", "level", "open")]
    assert [(each.start - first, each.features) for each in pinned.incidents()] == [
        (each.start, each.features) for each in scanned.incidents
    ]
    # The healthy past has outlasted the incident, so a new version still knows it.
    assert brief(pinned.scan(x[:2000], version=pinned.publish()).incidents) == brief(scanned.incidents)
    pinned.pin(None)
    pinned.learn(with_step(pump(3000, 2), "volts", 8, 0))
    assert [each.outcome for each in pinned.incidents()] == ["recovered", "absorbed"]


def test_an_incident_that_a_new_margin_covers_has_not_recovered(pinned):
    pinned.learn(with_step(pump(600, 1), "heat", 8, 300))
    pinned.configure(margin=30)
    assert brief(pinned.incidents()) == [("heat", "level", "absorbed")]


def test_a_pinned_version_that_knows_no_normal_leaves_the_monitor_on_the_stream():
    model = somstream.SOM(shape=2, features=SENSORS)
    model.learn(pump(20))
    model.pin(model.publish())
    assert model.describe().stats["normal"] == "learning"
    model.learn(np.vstack([pump(6000), fault()]))
    assert model.describe().stats["normal"] == "stream" and len(model.incidents()) == 1
    with pytest.raises(somstream.NotReady, match="does not know what is normal"):
        model.scan(pump(10))
    model.pin(model.publish())
    assert model.describe().stats["normal"] == "pinned"


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("change", [shifted, noisy, silent, stuck])
def test_the_like_of_an_accepted_incident_raises_none_but_other_faults_do(
    model, change, has_ended, is_pinned
):
    def again(seed):
        change((x := pump(900, seed))[300:550])
        return x

    model.pin(model.publish() if is_pinned else None)
    model.learn(again(1)[: 900 if has_ended else 500])
    [incident] = model.incidents()
    model.accept(incident.id)
    model.learn(again(1)[900 if has_ended else 500 :])
    for seed in range(2, 6):
        model.learn(np.vstack([again(seed), pump(3000, seed)]))
    assert brief(model.incidents()) == [("shake", incident.sign, "accepted")]
    model.learn(with_step(again(7), "volts", 8, 400, 700))
    model.learn(fault("shake", -200))
    assert [each.features[0] for each in model.incidents()] == ["shake", "volts", "shake"]


def test_an_acceptance_reaches_scan_with_the_next_version(pinned):
    pinned.learn(fault())
    pinned.accept(pinned.incidents()[0])
    assert len(pinned.scan(fault(seed=2)).incidents) == 1
    assert pinned.scan(fault(seed=2), version=pinned.publish()).incidents == []


def test_accept_refuses_what_is_no_incident_and_takes_one_twice(model):
    model.learn(fault())
    for wrong, message in ((2, "no incident 2"), (-1, "no incident"), ("1", "integer"), (True, "integer")):
        with pytest.raises(somstream.BadRequest, match=message):
            model.accept(wrong)
    model.accept(np.int64(1))
    model.accept(1)
    assert brief(model.incidents()) == [("heat", "level", "accepted")]


def test_incidents_and_acceptances_are_kept_within_their_limits(pinned):
    before = len(pinned.state())
    pinned.learn(np.tile(with_step(pump(220, 1), "shake", 60, 10, 12), (MOST_INCIDENTS + 20, 1)))
    assert [each.id for each in pinned.incidents()] == list(range(21, MOST_INCIDENTS + 21))
    assert len(pinned.state()) - before < 2**19
    for number in range(21, 21 + MOST_ACCEPTED):
        pinned.accept(number)
    with pytest.raises(somstream.TooLarge, match="raise option margin"):
        pinned.accept(MOST_INCIDENTS)
    assert pinned.incidents()[-21].outcome == "recovered"


def test_a_rollback_forgets_an_absorbed_fault_but_no_incident(model):
    healthy = model.publish()
    model.learn(with_step(pump(6000, 1), "heat", 8, 100))
    [absorbed] = model.incidents()
    model.rollback(healthy)
    for seed in range(2, 12):
        model.learn(fault(seed=seed))
    first, *later = model.incidents()
    assert first == absorbed and absorbed.outcome == "absorbed"
    assert [each.id for each in later] == list(range(2, 12))
    assert brief(later) == [("heat", "level", "recovered")] * 10


def test_an_open_incident_goes_on_through_a_rollback(model):
    x, healthy = fault(), model.publish()
    model.learn(x[:400])
    model.rollback(healthy)
    model.learn(x[400:])
    [incident] = model.incidents()
    assert incident.outcome == "recovered" and incident.start < 8310 and incident.end >= 8549


def test_a_rollback_to_the_first_version_starts_over(model):
    model.learn(fault()[:400])
    model.rollback(model.versions()[0].version)
    model.learn(np.vstack([pump(6000) * 3, fault() * 3]))
    assert [each.outcome for each in model.incidents()] == ["superseded", "recovered"]


def test_since_gives_those_that_opened_or_changed(model):
    x = np.vstack([fault(), fault("volts"), fault("shake")[:500]])
    model.learn(x, time=1e9 + np.arange(len(x)))
    one, two, three = model.incidents()
    assert (one.start_time, one.end_time) == (1e9 + one.start - 8000, 1e9 + one.end - 8000)
    assert (three.end, three.end_time, three.outcome) == (None, None, "open")
    assert model.incidents(since=two.start_time) == [two, three]
    assert model.incidents(since="2010-01-01") == []
    model.accept(one)
    assert model.incidents(since=time.time() - 60) == [replace(one, outcome="accepted")]
    with pytest.raises(somstream.BadRequest, match="since"):
        model.incidents("yesterday")


def test_the_monitor_can_be_turned_off_and_on_and_keeps_its_incidents(model):
    model.learn(fault()[:400])
    model.configure(monitor=False)
    model.learn(fault())
    assert brief(model.incidents()) == [("heat", "level", "superseded")]
    assert "normal" not in model.describe().stats and model.codebook(model.publish()).monitor is None
    model.configure(monitor=None)
    model.learn(np.vstack([pump(6000), fault("volts")]))
    assert [(each.id, each.features[0]) for each in model.incidents()] == [(1, "heat"), (2, "volts")]


def test_an_added_feature_is_watched_once_it_has_a_past(model):
    model.learn(fault()[:400])
    model.configure(features=[*SENSORS, "oil"])
    x = np.column_stack(
        [np.vstack([fault()[400:], pump(9000, 2)]), np.random.default_rng(0).normal(size=9500)]
    )
    x[9000:9200, 5] += 8
    model.learn(x)
    assert brief(model.incidents()) == [("heat", "level", "recovered"), ("oil", "level", "recovered")]


@pytest.mark.parametrize(
    ("options", "dim", "is_on"),
    [
        ({}, 256, True),
        ({}, 257, False),
        ({"rule": "kohonen"}, 3, False),
        ({"distance": "cosine"}, 3, False),
        ({"rule": "kohonen", "distance": "cosine", "monitor": True}, 3, True),
        ({"monitor": False}, 3, False),
    ],
)
def test_which_maps_have_a_monitor(options, dim, is_on):
    model = somstream.SOM(shape=2, **options)
    x = np.random.default_rng(0).normal(size=(1500, dim))
    x[1400:, 1] += 30
    model.learn(x)
    assert model.describe().options["monitor"] is is_on
    if is_on:
        assert [each.features[0] for each in model.incidents()] == [1]
    else:
        with pytest.raises(somstream.BadRequest, match="monitor"):
            model.incidents()


def test_what_cannot_have_one_says_so():
    with pytest.raises(somstream.BadRequest, match="up to 256 features"):
        somstream.SOM(dim=300, monitor=True)
    with pytest.raises(somstream.BadRequest, match="up to 256 features"):
        somstream.SOM(dim=300).configure(monitor=True)
    with pytest.raises(somstream.BadRequest, match="only a som"):
        somstream.LVQ().incidents()
    with pytest.raises(somstream.BadRequest, match="does not apply"):
        somstream.LVQ().configure(margin=2)
    assert somstream.SOM().incidents() == []


def test_a_mild_fault_that_keeps_coming_is_not_learned_from_its_first_rows():
    random = np.random.default_rng(0)

    def readings(count):
        return random.choice([0.5, 1.0], (count, 1)) * [300, 2e5, 30] + random.normal(
            0, [4, 3000, 0.5], (count, 3)
        )

    model = somstream.SOM(shape=2, memory=150_000)
    model.learn(readings(20_000))
    for _ in range(40):
        model.learn(np.vstack([readings(250) + np.array([0, 0, 6]), readings(2000)]))
    assert [(each.features[0], each.outcome) for each in model.incidents()] == [(2, "recovered")] * 40


def test_glitches_that_keep_coming_do_not_blind_their_sensor(model):
    x = pump(40_000, 1)
    x[1000::1500, 2] = 9999
    model.learn(x)
    known = len(model.incidents())
    model.learn(fault())
    assert known == 26 and brief(model.incidents()[known:]) == [("heat", "level", "recovered")]


@pytest.mark.parametrize("kind", ["counts", "heavy tail"])
def test_rare_large_values_that_belong_to_a_stream_soon_raise_none(kind):
    random = np.random.default_rng(0)
    rare = random.poisson(0.002, 60_000) if kind == "counts" else random.lognormal(size=60_000)
    (model := somstream.SOM(shape=2)).learn(np.column_stack([pump(60_000), rare]))
    assert sum(each.start > 20_000 for each in model.incidents()) <= 12


@pytest.mark.parametrize("seed", range(3))
def test_a_word_that_comes_seldom_soon_raises_none(seed):
    random, table = np.random.default_rng(seed), pd.DataFrame(pump(100_000, seed), columns=SENSORS)
    table["mode"] = random.choice(["heat", "cool", "defrost"], len(table), p=[0.499, 0.499, 0.002])
    (model := somstream.SOM(shape=2)).learn(table)
    assert sum(each.start > 20_000 for each in model.incidents()) <= 2


def test_counts_that_begin_on_a_long_steady_stream_are_learned_before_the_usual_fit():
    x = np.column_stack([pump(130_000), np.zeros(130_000)])
    x[90_000::400, -1] = 1
    (model := somstream.SOM(shape=2, memory=10**6)).learn(x)
    assert 1 <= len(model.incidents()) <= 4 and model.incidents()[0].start == 90_000


@pytest.mark.parametrize("start", [4500, 5000, 5500, 6000])
def test_a_ramp_that_a_fit_has_half_learned_is_reported_while_it_lasts(start):
    x = pump(start + 4000)
    x[start:, 4] += np.linspace(0, 4, 4000)
    (model := somstream.SOM(shape=2)).learn(x)
    assert {each.features[0] for each in model.incidents()} == {4}


@pytest.mark.parametrize("share", [0.005, 0.01, 0.03])
def test_a_brief_state_that_comes_regularly_is_normal_and_blinds_no_sensor(share):
    heater = np.arange(61_000) % 1000 < 1000 * share
    amps = 5 + 20 * heater + np.random.default_rng(0).normal(0, 0.2, len(heater))
    amps[60_300:60_550] += 3
    (model := somstream.SOM(shape=2)).learn(np.column_stack([pump(len(heater)), heater, amps]))
    assert [each.features[0] for each in model.incidents() if each.start > 20_000] == [6]


def test_a_slow_fault_is_reported_however_short_the_memory():
    x = pump(60_000, 3)
    x[20_000:, 4] += np.linspace(0, 16, 40_000)
    (model := somstream.SOM(shape=2, memory=500)).learn(x)
    assert {(each.features[0], each.outcome) for each in model.incidents()} == {(4, "absorbed")}


@pytest.mark.parametrize("rows", [2, 3, 4, 6, 10])
def test_an_accepted_spike_raises_none_when_it_comes_again(pinned, rows):
    pinned.learn(x := with_step(pump(600, 1), "shake", 40, 300, 300 + rows))
    pinned.accept(1)
    pinned.learn(x)
    assert [each.outcome for each in pinned.incidents()] == ["accepted"]


def test_an_accepted_count_in_a_column_that_was_always_zero_hides_no_large_one():
    x = np.column_stack([pump(8000), np.zeros(8000)])
    x[[5300, 6300], -1], x[7300, -1] = 1, 100
    (model := somstream.SOM(shape=2)).learn(x[:5000])
    model.pin(model.publish())
    model.learn(x[5000:6000])
    model.accept(1)
    model.learn(x[6000:])
    assert [each.start for each in model.incidents()] == [5300, 7300]


def test_an_accepted_change_that_stays_does_not_hide_the_next(model):
    model.learn(with_step(pump(600, 1), "volts", 40, 300))
    model.accept(1)
    model.learn(with_step(with_step(pump(30_000, 2), "volts", 40, 0), "volts", 12, 29_000, 29_300))
    assert [(each.features[0], each.outcome) for each in model.incidents()] == [
        ("volts", "accepted"),
        ("volts", "recovered"),
    ]


def test_an_accepted_glitch_does_not_hide_a_fault(pinned):
    pinned.learn(with_step(pump(400, 1), "heat", 20_000, 100, 101))
    pinned.accept(1)
    pinned.learn(np.vstack([with_step(pump(400, 2), "heat", 20_000, 100, 101), fault()]))
    assert brief(pinned.incidents()) == [("heat", "level", "accepted"), ("heat", "level", "recovered")]


@pytest.mark.parametrize("control", ["pin", "rollback"])
@pytest.mark.parametrize("change", [silent, stuck])
def test_an_earlier_version_sees_again_a_sensor_whose_death_was_absorbed(model, change, control):
    healthy = model.publish()
    change(x := pump(4000, 1))
    model.learn(x[:3800])
    getattr(model, control)(healthy)
    model.learn(x[3800:])
    assert [(each.features, each.outcome) for each in model.incidents()] == [
        (["shake"], "absorbed"),
        (["shake"], "open"),
    ]


def test_a_sensor_that_dies_during_a_change_is_not_absorbed_with_it(model):
    x, twin = with_step(pump(4000, 1), "volts", 10, 0), copy.deepcopy(model)
    twin.learn(x)
    absorbed_at = twin.incidents()[0].end - model.seen
    x[absorbed_at - 150 :, 0] = np.nan
    model.learn(x[: absorbed_at + 100])
    assert brief(model.incidents()) == [("volts", "level", "absorbed"), ("flow", "missing", "open")]


def test_a_pin_just_after_a_sensor_is_back_leaves_it_a_recovery(model):
    healthy = model.publish()
    silent((x := pump(600, 1))[100:300])
    model.learn(x[:305])
    model.pin(healthy)
    model.learn(x[305:])
    assert brief(model.incidents()) == [("shake", "missing", "recovered")]
