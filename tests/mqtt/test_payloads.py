"""What devices send, through a real broker, bridge and daemon."""

import json
import time

import numpy as np
from click.testing import CliRunner

from somstream.cli import main
from tests.machines import SENSORS, pump
from tests.mqtt.plant import START, assert_learned, rows_of, seen, wait_for_rows

NAN = np.nan


def tasmota(second, power):
    energy = {"TotalStartTime": "2025-01-01T00:00:00", "Power": power, "Voltage": 230 + second}
    return {
        "Time": f"2026-03-04T06:00:0{second}",
        "ENERGY": energy,
        "Switch1": "ON" if power else "OFF",
        "TempUnit": "C",
    }


def test_each_device_gets_a_model_of_its_readings(start_bridge, peer, client):
    bridge = start_bridge("--topic", "tele/{model}/SENSOR", "--topic", "z/{model}", "--model", "dev.{model}")
    peer.send("tele/plug/SENSOR", tasmota(0, 40), tasmota(1, 0), tasmota(2, 41.5))
    door = {
        "contact": True,
        "heat": "22.5 °C",
        "battery": "97",
        "update": {"state": "idle"},
        "seq": 1,
        "uptime": 5,
    }
    peer.send("z/Front door", door, door | {"contact": False, "heat": "23 °C", "battery": None, "seq": 2})
    peer.send("z/bare", "21.5", b" 22\r\n\0", '"23"', "2,5")
    peer.send("z/list", [1, 2], [3, 4.5])
    peer.send("z/many", [{"ts": START * 1000 + step, "a": step} for step in (0, 500)], '{"a": NaN}')
    peer.send(
        "z/gaps", *({"a": a, "b": 1.5} for a in (20, 21, -9999, -9999, "n/a", "inf", 1e38, 10**400, 22))
    )
    assert bridge.outcomes(22) == {"taken": 21, "bad": 1}

    features = ["ENERGY.Power", "ENERGY.Voltage", "Switch1"]
    assert_learned(client, "dev.plug", [[40, 230, 1], [0, 231, 0], [41.5, 232, 1]], features)
    assert client.model("dev.plug").mark().time == 1772604002
    [front] = [name for name in client.models() if name.startswith("dev.Front_door-")]
    assert_learned(client, front, [[1, 22.5, 97], [0, 23, NAN]], ["contact", "heat", "battery"])
    assert_learned(client, "dev.bare", [[21.5], [22], [23], [2.5]], ["value"])
    assert_learned(client, "dev.list", [[1, 2], [3, 4.5]], ["1", "2"])
    assert (seen(client, "dev.many"), client.model("dev.many").mark().time) == (2, START + 0.5)
    assert_learned(client, "dev.gaps", [[a, 1.5] for a in (20, 21, *[NAN] * 6, 22)], ["a", "b"])
    assert client.model("dev.gaps").describe().options["missing"] == {"a": [-9999]}


def test_bad_and_late_messages_are_reported_and_stop_nothing(start_bridge, peer, client):
    bridge = start_bridge("--topic", "plant/{model}")
    x = pump(6)
    rows = rows_of(x)
    faults = [
        ("offline", "neither a JSON object nor a number"),
        ('{"heat": 1', "not one whole JSON value"),
        (b"\xff\xfe", "not text in UTF-8"),
        ('{"\\ud800": NaN}', "not text in UTF-8"),
        ("[" * 100_000, "recursion"),
        ("1" * (2**20 + 1), "over 1,048,576 bytes"),
        ({"status": "online"}, "no reading"),
        ({"stray": 1}, "no reading"),
        ("0", "no reading"),
        ("1", "no reading"),
        ({"a.b": 1, "a": {"b": 2}}, "both named 'a.b'"),
        (rows[5] | {"heat": "ERR"}, "field 'heat' has 'ERR', which is not a number"),
        (rows[5] | {"time": "soon"}, "'soon' is not a time"),
        (rows[5] | {"time": 1e300}, "is not a time"),
        (rows[5] | {"time": time.time() + 2 * 86_400}, "over a day ahead"),
        (rows[5] | {"time": time.time() + 7200}, "jumped into the future"),
        (rows[5] | {"time": "1970-01-01T00:00:09"}, "it is late"),
        (rows[5] | {"time": START}, "it is late"),
    ]
    peer.send("plant/noisy", *rows[:2])
    bridge.outcomes(2)
    peer.send("plant/noisy", *(payload for payload, _ in faults), rows[0], rows[1], "", *rows[2:])
    assert bridge.outcomes(27) == {"taken": 6, "bad": 16, "late": 2, "repeated": 2, "ignored": 1}
    assert_learned(client, "noisy", x, SENSORS)
    errors = peer.wait_for("somstream/noisy/error", len(faults))
    for error, (_, fault) in zip(errors, faults, strict=True):
        assert fault in error["error"] or (fault == "recursion" and "[[[" in error["payload"])
    assert errors[0] | {"error": ""} == {
        "model": "noisy",
        "outcome": "bad",
        "error": "",
        "topic": "plant/noisy",
        "payload": "offline",
    }
    assert bridge.metrics().value("mqtt_rows_total") == 6

    # The daemon passes over the first row that is behind someone else's, and so the bridge learns of those.
    client.model("noisy").learn(x[0], features=SENSORS, time=START + 100)
    for count, row in enumerate(rows_of(x[:2], 50), 28):
        peer.send("plant/noisy", row)
        outcomes = bridge.outcomes(count)
    assert (outcomes["late"], seen(client, "noisy")) == (3, 7)


def test_a_later_field_is_added_but_not_one_that_the_model_was_made_without(start_bridge, peer, client):
    client.create("chosen", features=["Heat"])
    bridge = start_bridge("--topic", "plant/{model}")
    peer.send_all([(f"plant/{name}", {"heat": 1, "rssi": -60, "flow": None}) for name in ("chosen", "grown")])
    peer.send("plant/air", *({"NO": 10 + 7 * row % 13, "seq": row, "heat": 0.5 + row} for row in range(25)))
    bridge.outcomes(27)
    assert bridge.stop() == 0
    bridge.start()
    for name in ("chosen", "grown"):
        peer.send(f"plant/{name}", *[{"heat": 2, "rssi": -61, "flow": flow} for flow in (3, 4)])
    assert bridge.outcomes(4) == {"taken": 4}
    features = {
        name: list(client.model(name).describe().options["features"]) for name in ("chosen", "grown", "air")
    }
    assert sorted(features.pop("air")) == ["NO", "heat"]
    assert features == {"chosen": ["Heat", "flow"], "grown": ["heat", "rssi", "flow"]}


def test_a_field_is_used_once_it_shows_readings(start_bridge, peer, client):
    bridge = start_bridge("--topic", "plant/{model}")
    rows = [("warming", 5, 70, 1), (20, 5, 71, 2), (21, 6, 69, 3), ("E", 6, 70, 4), ("E", 7, 72, 5)]
    for count, row in enumerate(rows, 1):
        peer.send("plant/shown", dict(zip(["heat", "run_hours", "count", "flow"], row, strict=True)))
        outcomes = bridge.outcomes(count)
    assert outcomes == {"taken": 4, "bad": 1}
    assert list(client.model("shown").describe().options["features"]) == ["flow", "count", "heat"]


def test_the_flags_of_files_name_fields(start_bridge, peer, client):
    flags = "--category mode --angle wind --counter kwh --ignore wifi.* --missing heat=-1 --time at"
    bridge = start_bridge("--topic", "plant/{model}", *flags.split(), "--timezone", "Europe/Berlin")
    rows = [("idle", 350, 100, 20), ("run", 10, 120, -1), ("run", 20, 150, 22)]
    for step, row in enumerate(rows):
        named = dict(zip(["mode", "wind", "kwh", "heat"], row, strict=True))
        peer.send("plant/flagged", named | {"at": f"14.03.2026 06:00:{step}0", "wifi": {"rssi": -60}})
    assert bridge.outcomes(3) == {"taken": 3}
    assert client.model("flagged").mark().time == 1773464420  # 05:00:20 in UTC
    assert client.model("flagged").describe().options["types"] == {"mode": "category", "wind": "angle"}
    learned = [["idle", 350, None, 20], ["run", 10, 2, None], ["run", 20, 3, 22]]
    assert_learned(client, "flagged", learned, ["mode", "wind", "rate(kwh)", "heat"])

    # The daemon takes 256 words for a feature. It refuses the rows past those, and no others.
    modes = [*(f"word{number}" for number in range(256)), "run"]
    peer.send("plant/flagged", [{"mode": mode, "at": 1773464421 + row} for row, mode in enumerate(modes)])
    assert bridge.outcomes(4) == {"taken": 3, "bad": 1}
    assert seen(client, "flagged") == 3 + 254 + 1

    peer.send("plant/flagged", {"heat": 1})
    assert "no field 'at', which --time names" in peer.wait_for("somstream/flagged/error", 2)[1]["error"]


def test_retained_messages_and_its_own_results_are_not_learned_again(start_bridge, peer, client):
    peer.send("plant/kept/x", {"time": START, "a": 1}, retain=True)
    peer.send("plant/stale/x", {"a": 1}, retain=True)
    peer.send("somstream/kept/state", {"state": 1}, retain=True)
    bridge = start_bridge("--topic", "+/{model}/+", "--protocol", "3.1.1")
    peer.send("plant/kept/x", "offline")
    assert bridge.outcomes(5) == {"taken": 1, "bad": 1, "ignored": 3}
    assert bridge.stop() == 0
    peer.send("plant/kept/x", {"time": START + 1, "a": 2})
    peer.send("plant/kept/x", {"time": START + 2, "a": 3}, retain=True)
    assert bridge.start().outcomes(5) == {"taken": 2, "ignored": 3}
    assert_learned(client, "kept", [[1], [2], [3]], ["a"])
    assert "stale" not in client.models()


def test_a_model_that_is_dropped_starts_again(start_bridge, peer, client):
    bridge = start_bridge("--topic", "plant/{model}")
    rows = rows_of(x := pump(6))
    for count, (start, stop) in zip((3, 6, 9), [(0, 3), (0, 3), (3, 6)], strict=True):
        peer.send("plant/again", *rows[start:stop])
        assert bridge.outcomes(count) == {"taken": count}
        assert_learned(client, "again", x[start:stop], SENSORS)
        client.model("again").drop()


def test_single_readings_make_the_samples_that_a_file_of_them_does(
    start_bridge, peer, client, tmp_path, daemon
):
    readings = [
        {"time": row["time"], "tag": sensor, "value": row[sensor]}
        for at, row in enumerate(rows_of(pump(60)))
        for sensor in SENSORS
        if sensor != "volts" or at % 3 == 0
    ]
    readings[50]["value"], readings[70]["quality"] = "offline", "Bad"
    (file := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in readings))
    line = ["feed", "filed", str(file), "--tag", "tag", "--value", "value", "--connect", daemon.endpoint]
    assert CliRunner().invoke(main, line).exit_code == 0

    # This version of MQTT has a window of 20 messages.
    bridge = start_bridge("--topic", "plant/{model}/{feature}", "--protocol", "3.1.1")
    messages = [(f"plant/joined/{each.pop('tag')}", each) for each in readings]
    peer.send_all([("plant/joined/status", "online"), *messages[:123]])
    assert bridge.outcomes(124) == {"taken": 123, "ignored": 1}
    bridge.kill()  # In the middle of a sample, whose readings the broker no longer has.
    peer.send_all(messages[123:])
    peer.send("plant/joined/heat", {"time": START + 5, "value": 1}, "online")
    bridge.start()
    assert [error["outcome"] for error in peer.wait_for("somstream/joined/error", 2)] == ["late", "bad"]
    wait_for_rows(client, "joined", 60)  # Silence closes the last.
    assert client.model("joined").publish() == client.model("filed").publish()


def test_bare_readings_are_a_sample_until_a_tag_comes_again(start_bridge, peer, client):
    bridge = start_bridge("--topic", "plant/{model}/{feature}")
    assert bridge.stop() == 0
    x = pump(30)
    peer.send_all(
        [(f"plant/cyclic/{name}", row[at]) for row in x.tolist() for at, name in enumerate(SENSORS)]
    )
    bridge.start()
    wait_for_rows(client, "cyclic", 30)
    assert_learned(client, "cyclic", x, SENSORS)


def test_an_interval_is_a_sample_of_its_last_readings(start_bridge, peer, client):
    start_bridge("--topic", "plant/{model}", "--tag", "sensor", "--every", "0.5")
    readings = [(0.1, "a", 1), (0.2, "b", 2), (0.3, "a", 3), (0.7, "b", 4), (0.6, "a", 5), (1.2, "a", 6)]
    peer.send("plant/spaced", *({"ts": START + at, "sensor": tag, "v": value} for at, tag, value in readings))
    wait_for_rows(client, "spaced", 3)
    assert_learned(client, "spaced", [[3, 2], [5, 4], [6, 4]], ["a", "b"])
