"""Every row is learned once, whichever of the three programs is killed."""

from contextlib import closing

import pytest

import somstream
from tests.brokers import Peer
from tests.daemon.monitoring.scraping import eventually
from tests.machines import SENSORS, pump, with_step
from tests.mqtt.plant import START, assert_learned, rows_of, wait_for_rows


@pytest.mark.slow
def test_nothing_is_acknowledged_while_the_daemon_is_away(start_daemon, new_bridge, broker, peer):
    daemon, x = start_daemon(), pump(40)
    bridge = new_bridge(broker, daemon, "--topic", "plant/{model}", "--timeout", 1).start()
    untimed = [dict(zip(SENSORS, row, strict=True)) for row in x.tolist()]
    peer.send("plant/p", *untimed[:10])
    bridge.outcomes(10)
    daemon.kill()
    peer.send("plant/p", *untimed[10:20])
    eventually(lambda: bridge.metrics().value("mqtt_daemon_connected") == 0)
    bridge.kill()
    bridge.start()
    eventually(lambda: bridge.metrics().value("mqtt_unacknowledged_messages") == 10)

    # The broker sends those ten once more, and the bridge knows them though they have no time.
    broker.stop()
    eventually(lambda: bridge.metrics().value("mqtt_broker_connected") == 0)
    broker.start()
    eventually(
        lambda: bridge.metrics().value("mqtt_unacknowledged_messages") == 20 and peer.client.is_connected()
    )
    peer.send("plant/p", *untimed[20:])
    daemon.start()
    assert bridge.outcomes(40) == {"taken": 30, "repeated": 10}
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        assert_learned(client, "p", x, SENSORS)


@pytest.mark.parametrize(
    "limit", ["max_packet_size", pytest.param("message_size_limit", marks=pytest.mark.slow)]
)
def test_a_result_that_the_broker_will_never_take_stops_nothing(
    limit, start_broker, new_bridge, daemon, client, ending
):
    broker = start_broker(f"{limit} 400")
    bridge, peer = new_bridge(broker, daemon, "--topic", "plant/{model}").start(), Peer(broker)
    ending.enter_context(closing(peer))
    peer.send(f"plant/{limit}", "x" * 350, "offline", *rows_of(x := pump(3).round(2)))
    assert peer.wait_for(f"somstream/{limit}/error")[0]["payload"] == "offline"
    eventually(lambda: bridge.metrics().value("mqtt_unacknowledged_messages") == 0)
    wait_for_rows(client, limit, 3)
    assert_learned(client, limit, x, SENSORS)
    assert bridge.metrics().value("mqtt_refused_results_total") == 1


@pytest.mark.slow
def test_it_reads_only_so_far_ahead_of_the_daemon(start_daemon, new_bridge, broker, peer):
    daemon, x = start_daemon(), pump(150)
    bridge = new_bridge(broker, daemon, "--topic", "plant/{model}", "--timeout", 1).start()
    daemon.kill()
    peer.send("plant/p", *(row | {"note": "x" * 10**6} for row in rows_of(x)))
    eventually(lambda: bridge.metrics().value("mqtt_unacknowledged_messages") > 64)
    eventually(lambda: bridge.log.count("trying again") > 2)
    assert bridge.metrics().value("mqtt_unacknowledged_messages") < 140  # One round's, and the next's.
    daemon.start()
    assert bridge.outcomes(150) == {"taken": 150}
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        assert_learned(client, "p", x, SENSORS)


def test_rows_within_one_second_are_told_apart_after_a_restart(start_bridge, peer, client):
    bridge, x = start_bridge("--topic", "plant/{model}"), pump(6)
    rows = [row | {"time": START + at // 3} for at, row in enumerate(rows_of(x))]
    peer.send("plant/tied", *rows[:5])
    bridge.outcomes(5)
    bridge.kill()
    peer.send("plant/tied", *rows[3:])
    bridge.start()
    wait_for_rows(client, "tied", 6)
    assert_learned(client, "tied", x, SENSORS)


@pytest.mark.slow
@pytest.mark.parametrize("is_wide", [True, False], ids=["whole rows", "single readings"])
def test_a_hundred_machines_through_a_kill_of_each_program(
    is_wide, start_broker, start_daemon, new_bridge, ending
):
    broker, daemon = start_broker("max_queued_messages 0"), start_daemon()
    topic = "plant/{model}" if is_wide else "plant/{model}/{feature}"
    bridge, peer = new_bridge(broker, daemon, "--topic", topic).start(), Peer(broker)
    ending.enter_context(closing(peer))
    steps, each = 10, 30 if is_wide else 8
    machines = {f"pump{number}": pump(steps * each, number) for number in range(99)}
    machines["faulty"] = with_step(pump(3300), "heat", 12, 3000, 3100)

    def messages(step):
        for name, x in machines.items():
            size = len(x) // steps
            for row in rows_of(x[step * size : (step + 1) * size], step * size):
                if is_wide:
                    yield f"plant/{name}", row
                else:
                    yield from (
                        (f"plant/{name}/{key}", {"time": row["time"], "value": row[key]}) for key in SENSORS
                    )

    for step in range(steps):
        eventually(peer.client.is_connected)
        peer.send_all(sorted(messages(step), key=lambda message: message[1]["time"]))
        victim = (bridge, daemon, broker)[step % 3]
        if victim is broker:
            broker.save()
        victim.kill()
        if victim is broker:
            eventually(lambda: not peer.client.is_connected())
        victim.start()

    with somstream.Client(daemon.endpoint, timeout=120) as client:
        for name, x in machines.items():
            wait_for_rows(client, name, len(x))
        assert bridge.stop() == 0
        bridge.start()
        for name, x in machines.items():
            assert_learned(client, name, x, SENSORS)
    heard = peer.heard["somstream/faulty/incident"]
    eventually(
        lambda: any(each["features"][0] == "heat" and abs(each["start"] - 3000) < 10 for each in heard)
    )
