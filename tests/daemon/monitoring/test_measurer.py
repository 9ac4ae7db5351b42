"""When models are measured, and how many series they may have."""

import json
import threading

import numpy as np

from somstream.daemon.monitoring import AnsweredSamples, ModelStatus, model_metrics
from somstream.protocol.errors import Damaged
from tests.daemon.monitoring.scraping import Scrape, eventually, get

ROWS = np.random.default_rng(0).normal(size=(300, 3))


def add(host, name, rows=ROWS, labels=None, kind="som"):
    host.create(name, kind, **({"shape": (2, 2)} if kind == "som" else {}))
    host.write(name, "learn", rows, labels)


def test_only_a_model_that_changed_is_measured_again(host):
    add(host, "still")
    add(host, "moving")
    Scrape(host.http)
    host.worker.submit(host.inspected.clear).result()
    host.encode("moving", ROWS)
    Scrape(host.http)
    assert set(host.inspected) == {"moving"}


def test_a_scrape_of_many_does_not_wait_for_the_models_and_the_figures_follow(host):
    for index in range(60):
        add(host, f"pump-{index}")
    release = threading.Event()
    host.worker.submit(release.wait)
    try:
        for name in host.models:
            host.encode(name, np.tile(ROWS + 100, (2, 1)))
        scrape = Scrape(host.http)
    finally:
        release.set()
    assert list(scrape.by("model", "samples_answered_total").values()) == [600] * 60
    assert 1 not in scrape.by("model", "novel_ratio").values()
    assert scrape.value("model_metrics_lag_seconds") > 0
    eventually(lambda: list(Scrape(host.http).by("model", "novel_ratio").values()) == [1] * 60)
    assert Scrape(host.http).value("model_metrics_lag_seconds") == 0


def test_a_model_made_anew_inherits_nothing(host):
    add(host, "pump")
    assert Scrape(host.http).series("quantization_error")
    host.create("pump", "lvq")
    host.statuses["pump"] = host.statuses["pump"]._replace(revision=1)
    scrape = Scrape(host.http)
    assert not scrape.series("quantization_error")
    assert scrape.by("kind", "model_info") == {"lvq": 1}


def test_a_model_that_cannot_be_measured_spoils_no_other(host, monkeypatch, caplog):
    def fail_with(error):
        def describe():
            raise error

        return describe

    for name, error in {"rotten": Damaged("a version is damaged"), "odd": ZeroDivisionError()}.items():
        host.create(name)
        monkeypatch.setattr(host.models[name], "describe", fail_with(error))
        host.write(name, "learn", ROWS)
    host.statuses["lost"] = ModelStatus(0, 0, AnsweredSamples(), damaged=True)
    add(host, "sound")
    scrape = Scrape(host.http)
    assert scrape.by("model", "model_damaged") == {"rotten": 1, "odd": 0, "lost": 1, "sound": 0}
    assert list(scrape.by("model", "quantization_error")) == ["sound"]
    assert "could not measure odd" in caplog.text


def test_a_sound_model_that_is_not_loaded_is_told_from_a_damaged_one(host):
    host.statuses["waiting"] = ModelStatus(0, 0, AnsweredSamples(), loaded=False)
    host.statuses["lost"] = ModelStatus(0, 0, AnsweredSamples(), damaged=True, loaded=False)
    add(host, "sound")
    scrape = Scrape(host.http)
    assert scrape.by("model", "model_out_of_service") == {"waiting": 1, "lost": 0, "sound": 0}
    assert scrape.by("model", "model_damaged") == {"waiting": 0, "lost": 1, "sound": 0}
    assert scrape.by("model", "samples_learned_total") == {"sound": 300}
    assert scrape.value("model_metrics_lag_seconds") == 0
    listed = json.loads(get(host.http, "/live.json").text)["models"]
    assert [model["condition"] for model in listed] == ["damaged", "out of service", "learning"]


def test_series_by_class_and_feature_are_bounded_and_faults_come_first(host, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(200, 120))
    rows[:, :40], rows[:, 40:80] = np.nan, 7
    add(host, "wide", rows)
    add(host, "classes", ROWS, [*range(100), *[99] * 200], "lvq")
    scrape = Scrape(host.http)
    assert scrape.value("dead_features", model="wide") == scrape.value("stuck_features", model="wide") == 40
    for metric in ("feature_missing_ratio", "feature_stuck", "class_samples"):
        assert len(scrape.series(metric)) == model_metrics.DETAILS_PER_MODEL
    assert scrape.value("class_samples", label="99") == 201
    assert scrape.value("omitted_series") == 0

    monkeypatch.setattr(model_metrics, "DETAILS_IN_ALL", 64)
    scrape = Scrape(host.http)
    assert len(scrape.series("feature_missing_ratio") + scrape.series("feature_stuck")) == 64
    assert not scrape.series("class_samples")
    assert scrape.value("omitted_series") == 32 + 3 + 2  # The last two are of the one state.


def test_a_group_of_requests_is_counted_at_once_and_strange_ops_share_a_series(host):
    host.meters.requests["encode"].observe(0.001, count=5)
    host.meters.requests["encode"].observe(60, "busy")
    for index in range(1000):
        host.meters.requests[f"op{index}"].observe(0, "bad_request")
    scrape = Scrape(host.http)
    assert scrape.by("status", "requests_total", op="encode") == {"ok": 5, "busy": 1}
    assert scrape.by("op", "request_duration_seconds_count") == {"encode": 6, "invalid": 1000}
    buckets = scrape.by("le", "request_duration_seconds_bucket", op="encode")
    assert [buckets[edge] for edge in ("0.0005", "0.001", "10.0", "+Inf")] == [0, 5, 5, 6]
    assert scrape.value("request_duration_seconds_sum", op="encode") == 60.005
