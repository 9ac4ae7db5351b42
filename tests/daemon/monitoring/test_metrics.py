"""What a real daemon's metrics say."""

import time
import uuid

import numpy as np
import pytest

import somstream
from tests.daemon.monitoring.programs import run
from tests.daemon.monitoring.scraping import Scrape

NAMES = ["flow", 'odd "name" \\ é', "heat"]


def readings(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3))


@pytest.fixture
def client(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield client


@pytest.fixture
def pump(client):
    pump = client.create(f"pump-{uuid.uuid4().hex}", "som", shape=(5, 5), features=NAMES)
    pump.learn(readings(3000))
    return pump


def test_a_models_metrics_are_fresh_and_agree_with_describe(daemon, pump):
    for seed in range(3):
        pump.learn(readings(100, seed) * (1 + seed))
        scrape, description = Scrape(daemon.http), pump.describe()
        assert scrape.value("samples_learned_total", model=pump.name) == 3100 + 100 * seed
        for metric, key in {
            "versions_published_total": "versions_published",
            "quantization_error": "quantization_error",
            "topographic_error_ratio": "topographic_error",
            "dead_units": "dead_units",
            "novel_ratio": "novel_ratio",
            "missing_ratio": "missing_ratio",
            "drifts_total": "drifts",
        }.items():
            assert scrape.value(metric, model=pump.name) == description.stats[key]
    pump.drop()
    assert pump.name not in Scrape(daemon.http).text


def test_novelty_follows_the_version_being_served(daemon, pump):
    healthy = pump.publish()
    pump.learn(readings(6000) + 30)
    pump.publish()
    assert Scrape(daemon.http).value("novel_ratio", model=pump.name) < 0.1
    pump.pin(healthy)
    scrape = Scrape(daemon.http)
    assert scrape.value("novel_ratio", model=pump.name) == scrape.value("pinned", model=pump.name) == 1


def test_novelty_reflects_a_model_that_only_encodes(daemon, pump):
    for shift, low, high in [(30, 1, 1), (0, 0, 0.05)]:
        result = pump.encode(readings(600, 1) + shift)
        scrape = Scrape(daemon.http)
        assert low <= scrape.value("novel_ratio", model=pump.name) <= high
        error = scrape.value("quantization_error", model=pump.name)
        assert error == pytest.approx(result.distance[-512:].mean())
    for _ in range(128):
        pump.encode([30, 30, 30])
    scrape = Scrape(daemon.http)
    assert scrape.value("novel_ratio", model=pump.name) == pytest.approx(0.26, abs=0.02)
    assert scrape.value("samples_answered_total", model=pump.name) == 1328


@pytest.mark.parametrize("op", ["learn", "encode"])
def test_a_dead_and_a_stuck_sensor_are_named_until_they_recover(daemon, pump, op):
    faulty = readings(600)
    faulty[:, 1], faulty[:, 2] = np.nan, 0.25
    getattr(pump, op)(faulty)
    scrape = Scrape(daemon.http)
    assert scrape.by("feature", "feature_missing_ratio", model=pump.name) == {NAMES[1]: 1}
    assert scrape.by("feature", "feature_stuck", model=pump.name) == {"heat": 1}
    assert scrape.value("missing_ratio", model=pump.name) == pytest.approx(1 / 3)
    getattr(pump, op)(readings(600))
    scrape = Scrape(daemon.http)
    assert not scrape.series("feature_missing_ratio", model=pump.name)
    assert (
        scrape.value("dead_features", model=pump.name) == scrape.value("stuck_features", model=pump.name) == 0
    )


def test_samples_with_no_values_at_all_show_as_missing(daemon, pump):
    pump.encode(np.full((600, 3), np.nan))
    assert Scrape(daemon.http).value("dead_features", model=pump.name) == 3


def test_an_assom_is_judged_on_the_episodes_that_it_encodes(daemon, client):
    rng = np.random.default_rng(0)
    tones = np.sin(rng.uniform(0.5, 0.6, (600, 1, 1)) * np.arange(20) + rng.uniform(0, 7, (600, 4, 1)))
    sound = client.create(f"sound-{uuid.uuid4().hex}", "assom", shape=(4,))
    sound.learn(episodes=tones)
    assert Scrape(daemon.http).value("novel_ratio", model=sound.name) < 0.1
    sound.encode(episodes=[rng.normal(size=(2 + index % 3, 20)) for index in range(520)])
    assert Scrape(daemon.http).value("novel_ratio", model=sound.name) > 0.9


def test_a_classifier_shows_accuracy_classes_and_relevances(daemon, client):
    x = readings(2000)
    labels = [0 if side else "0" for side in x[:, 0] > 0.5]
    sorter = client.create(f"sorter-{uuid.uuid4().hex}", "lvq", rule="gmlvq", features=NAMES)
    sorter.learn(x, labels)
    scrape = Scrape(daemon.http)
    assert scrape.value("accuracy_ratio", model=sorter.name) == sorter.describe().stats["accuracy"] > 0.8
    counts = scrape.by("type", "class_samples", model=sorter.name, label="0")
    assert counts == {"int": labels.count(0), "str": labels.count("0")}
    relevances = scrape.by("feature", "feature_relevance_ratio", model=sorter.name)
    assert max(relevances, key=relevances.get) == "flow"
    assert sum(relevances.values()) == pytest.approx(1)


def test_a_pinned_classifier_shows_the_accuracy_of_what_it_serves(daemon, client):
    x = readings(6000)
    sorter = client.create(f"sorter-{uuid.uuid4().hex}", "lvq")
    sorter.learn(x[:1000], np.where(x[:1000, 0] > 0, "right", "left"))
    sorter.pin(sorter.publish())
    labels = np.where(x[:, 1] > 0, "right", "left")
    for _ in range(4):
        sorter.learn(x, labels)
    scrape, served = Scrape(daemon.http), np.mean(sorter.classify(x).label == labels)
    assert scrape.value("accuracy_ratio", model=sorter.name) == pytest.approx(served, abs=0.08)
    assert scrape.value("live_accuracy_ratio", model=sorter.name) > served + 0.25
    sorter.pin(None)
    scrape = Scrape(daemon.http)
    assert scrape.value("accuracy_ratio", model=sorter.name) > served + 0.25
    assert not scrape.series("live_accuracy_ratio", model=sorter.name)


def test_traffic_storage_and_process_are_counted(daemon, client, pump):
    daemon.ask("ping")  # A request is counted just after its reply, so the fixture's might not be yet.
    before, start = Scrape(daemon.http), time.time()
    pump.learn(readings(1000))
    daemon.request(op="encode", model=pump.name, x=[1])
    daemon.request(op="no such op")
    client.snapshot()
    after = Scrape(daemon.http)

    def growth(metric, **labels):
        counts = [sum(sample.value for sample in each.series(metric, **labels)) for each in (before, after)]
        return counts[1] - counts[0]

    assert growth("requests_total", op="learn", status="ok") == 1
    assert growth("requests_total", op="encode", status="bad_request") == 1
    assert growth("requests_total", op="invalid") == 1
    assert growth("request_duration_seconds_count", op="learn") == 1
    assert growth("received_bytes_total") > 24_000 > growth("sent_bytes_total") > 0
    assert growth("commits_total", status="ok") >= 1
    assert growth("snapshots_total", status="ok") >= 1
    assert start <= after.value("last_snapshot_timestamp_seconds") <= time.time()
    assert after.value("state_bytes") > 24_000
    assert after.value("disk_free_bytes") <= after.value("disk_size_bytes")
    assert after.value("queued_bytes") == 0 < after.value("queue_limit_bytes")
    assert "process_resident_memory_bytes" in after.text


def test_promtool_finds_no_fault(daemon, client, pump):
    x = readings(600)
    x[:, 1] = np.nan
    pump.encode(x)
    client.create(f"sorter-{uuid.uuid4().hex}", "lvq").learn(x, ['a"\\', "two\nlines", 3] * 200)
    run("promtool", "check", "metrics", input=Scrape(daemon.http).text)
