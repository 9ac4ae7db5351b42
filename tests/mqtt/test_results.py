"""What the bridge publishes."""

import json
from contextlib import closing

from tests.brokers import Peer
from tests.daemon.monitoring.scraping import eventually
from tests.machines import SENSORS, pump, with_step
from tests.mqtt.plant import START, rows_of


def test_incidents_and_states_are_published_also_after_an_absence(start_bridge, broker, peer, client):
    x = with_step(with_step(pump(3600), "heat", 12, 3000, 3100), "volts", -12, 3300, 3400)
    bridge = start_bridge("--topic", "plant/{model}")
    for start in range(0, 3050, 50):
        peer.send("plant/watched", *rows_of(x[start : start + 50], start))
    [opened] = peer.wait_for("somstream/watched/incident")
    assert (opened["model"], opened["features"][0], opened["outcome"]) == ("watched", "heat", "open")
    assert START + 2995 <= opened["start_time"] <= START + 3005
    bridge.outcomes(3050)
    assert bridge.stop() == 0

    model = client.model("watched")
    model.learn(x[3050:], features=SENSORS, time=range(START + 3050, START + 3600))
    bridge.start()
    incidents = peer.wait_for("somstream/watched/incident", 3)
    assert incidents[1:] == [{"model": "watched"} | each.to_wire() for each in model.incidents()]
    assert [each["outcome"] for each in incidents] == ["open", "recovered", "recovered"]

    [now] = [state for state in model.states() if state.current]
    eventually(lambda: [each["state"] for each in peer.heard["somstream/watched/state"][-1:]] == [now.id])
    assert {each["state"] for each in peer.heard["somstream/watched/state"]} == {1, 2}
    with closing(Peer(broker)) as newcomer:
        assert newcomer.wait_for("somstream/watched/state")[0]["state"] == now.id


def test_results_keep_to_what_the_broker_offers(start_broker, new_bridge, daemon, ending):
    broker = start_broker("retain_available false", "max_qos 0")
    new_bridge(broker, daemon, "--topic", "plant/{model}").start()
    peer = ending.enter_context(closing(Peer(broker)))
    peer.client.publish("plant/plain", json.dumps(rows_of(pump(3000))))
    assert peer.wait_for("somstream/plain/state")[0]["model"] == "plain"


def test_codes_and_labels_are_published_on_request(start_bridge, peer, client):
    flags = "--kind lvq --label grade --publish codes --publish labels --results out/{model}/r"
    bridge = start_bridge("--topic", "line/{model}", *flags.split())
    peer.client.subscribe("out/#", 1)
    lessons = [
        {"size": size + row / 100, "grade": grade}
        for row in range(50)
        for size, grade in ((1, "small"), (9, 2))
    ]
    peer.send("line/grader", lessons)
    bridge.outcomes(1)
    model = client.model("grader")
    model.pin(version := model.publish())
    peer.send("line/grader", {"time": START, "size": 9.2}, {"time": START + 1, "size": 1.2})
    labels = peer.wait_for("out/grader/r/label", 2)
    assert [(each["time"], each["label"]) for each in labels] == [(START, 2), (START + 1, "small")]
    codes = peer.wait_for("out/grader/r/code", 102)[100:]
    assert [(each["version"], each["code"]) for each in codes] == [
        (version, model.encode({"size": size}).code) for size in (9.2, 1.2)
    ]

    peer.send(
        "line/gate", [{"size": 1, "grade": True}, {"size": 9, "grade": 1}, {"size": 2, "grade": "TRUE"}]
    )
    bridge.outcomes(4)
    assert sorted(map(repr, client.model("gate").describe().stats["classes"])) == ["1", "True"]
