"""Operating states through a daemon: the same as in process, durable, and told as events and metrics."""

import numpy as np
import pytest

import somstream
from benchmarks.states.machines import MACHINES, run
from tests.daemon.monitoring.scraping import Scrape
from tests.machines import SENSORS, pump


def test_they_survive_crashes_and_a_rollback_and_match_those_in_process(start_daemon):
    daemon, twin, (x, _) = (
        start_daemon(),
        somstream.SOM(shape=(3, 3)),
        run(MACHINES["a late state"], 1, 24_000),
    )
    times = 1e9 + np.arange(len(x))
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("press", shape=(3, 3))
        for start, stop in ((0, 700), (700, 9000), (9000, 20_000), (20_000, len(x))):
            for each in (model, twin):
                each.learn(x[start:stop], time=times[start:stop])
                if stop == 9000:
                    each.name_state(each.states()[1], "idle")
                    early = each.publish()
                if stop == 20_000:
                    each.rollback(early)
            daemon.kill()
            daemon.start()
            assert model.states() == twin.states() != []
        assert [state.name for state in model.states()] == [None, "idle", None, None, None]
        assert model.describe().stats["states"] == twin.describe().stats["states"]
        assert model.publish() == twin.publish()


def test_an_event_comes_at_each_switch_and_the_metrics_follow(start_daemon):
    daemon, x = start_daemon(), pump(4000)
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("pump", shape=(3, 3), features=SENSORS)
        low, high = x[x[:, 0] < 225][:100], x[x[:, 0] > 225][:100]
        model.learn(np.vstack([x, low]), time=np.arange(4100) + 1e9)
        half, full = (state.id for state in sorted(model.states(), key=lambda state: state.center[0]))
        model.name_state(full, 'full "load"')
        before = Scrape(daemon.http)
        assert before.by("state", "current_state") == {str(half): 1}
        with client.events(model="pump") as events:
            model.learn(np.vstack([high, low, high]), time=np.arange(4100, 4400) + 1e9)
            bodies = []
            while len(bodies) < 3:
                event = events.receive(60)
                bodies += [event.body] * (event.name == "state")
        assert bodies == [
            {"state": full, "name": 'full "load"', "previous": half, "start": 4100, "start_time": 1e9 + 4100},
            {"state": half, "name": None, "previous": full, "start": 4200, "start_time": 1e9 + 4200},
            {"state": full, "name": 'full "load"', "previous": half, "start": 4300, "start_time": 1e9 + 4300},
        ]
        after = Scrape(daemon.http)
        assert after.by("name", "current_state", state=str(full)) == {'full "load"': 1}
        assert after.value("state_switches_total") - before.value("state_switches_total") == 3
        gained = [
            after.value("state_seconds_total", state=str(each))
            - before.value("state_seconds_total", state=str(each))
            for each in (half, full)
        ]
        assert gained == pytest.approx([100, 200], abs=10) and sum(gained) == 300
        assert after.value("states") == 2 and sum(
            after.by("state", "state_share_ratio").values()
        ) == pytest.approx(1)


def test_a_scan_of_any_size_and_encode_are_those_in_process(daemon):
    x = pump(120_000, 1)
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("states-scanned", shape=(3, 3))
        model.learn(pump(4000))
        local = somstream.Encoder(model.codebook(model.publish()))
        for rows in (x[0], x[:0], x):
            found, expected = model.scan(rows), local.scan(rows)
            assert (found.spans, found.states) == (expected.spans, expected.states)
            assert np.array_equal(found.state, expected.state)
        assert len(found.spans) > 1000
        assert np.array_equal(model.encode(x[:500], with_=["state"]).state, expected.state[:500])
        with pytest.raises(somstream.BadRequest, match="no state 9"):
            model.name_state(9, "idle")
    assert (
        daemon.ask("encode", "states-scanned", x=x[0].tolist(), **{"with": ["state"]})["state"]
        == found.state[0]
    )
    assert daemon.ask("states", "states-scanned")["states"][0].keys() >= {"id", "name", "center", "current"}
