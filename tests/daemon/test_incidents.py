"""Incidents through a daemon: the same as in process, durable, and told as events and metrics."""

import time

import numpy as np
import pytest

import somstream
from tests.daemon.monitoring.scraping import Scrape
from tests.machines import SENSORS, brief, pump, troubled, with_step

OPTIONS = {"shape": (3, 3), "features": SENSORS}


def test_they_survive_crashes_and_match_those_in_process(start_daemon):
    daemon, twin, x = start_daemon(), somstream.SOM(**OPTIONS), troubled(12_000)
    times = 1e9 + np.arange(len(x))
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("pump", **OPTIONS)
        # Each crash falls in an incident, and the first is followed by a snapshot.
        for start, stop in ((0, 3100), (3100, 4800), (4800, 6300), (6300, len(x))):
            for each in (model, twin):
                each.learn(x[start:stop], time=times[start:stop])
                if stop == 4800:
                    each.accept(1)
            daemon.kill()
            daemon.start()
            assert model.incidents() == twin.incidents()
        assert [each.outcome for each in model.incidents()] == ["accepted", *["recovered"] * 4, "absorbed"]
        assert model.publish() == twin.publish()
        assert model.incidents(since=1e9 + 6000) == twin.incidents(since=1e9 + 6000) != []


def test_rows_with_no_time_go_by_their_arrival_also_after_a_crash(start_daemon):
    daemon = start_daemon()
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model, x = client.create("pump", **OPTIONS), with_step(pump(5000), "heat", 10, 4000, 4300)
        model.learn(x[:3900])
        before = time.time()
        model.learn(x[3900:4100])
        between = time.time()
        model.learn(x[4100:])
        [incident] = model.incidents()
        assert before <= incident.start_time <= between <= incident.end_time <= time.time()
        daemon.kill()
        daemon.start()
        assert model.incidents() == [incident]


def test_events_and_metrics_come_and_go_with_an_incident(start_daemon):
    daemon = start_daemon()
    with somstream.Client(daemon.endpoint, timeout=120) as client, client.events(model="pump") as events:
        model = client.create("pump", **OPTIONS)

        def next_incident():
            while (event := events.receive(60)).name != "incident":
                pass
            return event.body

        model.learn(pump(5000))
        scrape = Scrape(daemon.http)
        assert (scrape.value("monitored"), scrape.value("incidents_open")) == (1, 0)
        model.learn(with_step(pump(200, 1), "heat", 10, 0))
        assert next_incident().items() >= {"id": 1, "end": None, "features": ["heat"]}.items()
        scrape = Scrape(daemon.http)
        assert scrape.value("incident_score", feature="heat", sign="level", incident="1") > 2
        assert (scrape.value("incidents_open"), scrape.value("incidents_total")) == (1, 1)
        model.learn(pump(200, 2))
        assert next_incident() == model.incidents()[0].to_wire()
        scrape = Scrape(daemon.http)
        assert not scrape.series("incident_score")
        assert scrape.by("how", "incident_ended", feature="heat") == {"passed": 1}
        model.accept(1)
        assert next_incident()["outcome"] == "accepted"
        model.learn(with_step(pump(4000, 3), "volts", 10, 0))
        assert [next_incident()["outcome"] for _ in range(2)] == ["open", "absorbed"]
        assert Scrape(daemon.http).value("incidents_absorbed_total") == 1
        assert daemon.wait_for_log(r"incident 2 of model pump is absorbed: level of \['volts'")
        model.encode(pump(600))
        assert Scrape(daemon.http).value("monitored") == 0


def test_a_scan_of_any_size_is_that_in_process(daemon):
    x = np.tile(troubled(6000), (20, 1))
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("scanned", **OPTIONS)
        model.learn(pump(8000))
        local = somstream.Encoder(model.codebook(model.publish()))
        for rows in (x[:0], x[:5000], x):
            times = 1e9 + np.arange(len(rows))
            found, expected = model.scan(rows, times), local.scan(rows, times)
            assert (found.version, found.incidents, found.cursor) == (local.version, expected.incidents, None)
            assert np.array_equal(found.score, expected.score)
        assert len(found.incidents) == 100 and model.scan(x[0]).score == expected.score[0]
        assert model.describe().seen == 8000 and model.incidents() == []
    packed = {"dtype": "<f8", "shape": x.shape, "data": x.tobytes()}
    reply = daemon.ask("scan", "scanned", x=packed, time=times.tolist())  # which the daemon cuts into parts
    assert reply.keys() == {"ok", "version", "score", "incidents", "state", "spans", "states"}
    assert reply["score"] == expected.score.tolist()
    assert reply["incidents"] == [each.to_wire() for each in expected.incidents]


def test_what_has_no_monitor_or_no_normal_yet_says_so(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        young, sorter = client.create("too-young"), client.create("no-monitor", "lvq")
        young.learn(pump(10))
        assert brief(young.incidents()) == []
        with pytest.raises(somstream.NotReady, match="does not know what is normal"):
            young.scan(pump(10))
        with pytest.raises(somstream.BadRequest, match="no incident 3"):
            young.accept(3)
        with pytest.raises(somstream.BadRequest, match="only a som"):
            sorter.incidents()
