"""Messages a second through `somstream mqtt`, beside a paho subscriber that does nothing with them.

    python -m benchmarks.speed_mqtt [--messages N] [--machines N] [--rounds N]

Mosquitto is first given all the messages for a subscriber that is away, so that no publisher sets the pace or
takes a core. The clock runs from the subscriber's connection to its last acknowledgement. For the bridge,
every row is by then learned and on the daemon's disk. Each machine's model has learned some rows before.
The peer has paho's defaults, and so MQTT 3.1.1 and the broker's window of 20 messages.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

import psutil
from paho.mqtt import client as paho

import somstream
from benchmarks.daemons import fresh_daemon
from benchmarks.timing import Row, significant
from tests.brokers import Bridge, Mosquitto, Peer
from tests.machines import SENSORS, pump

Messages = list[tuple[str, str]]

_AT_ONCE = 20_000  # A client has only 65,535 packet ids.


def whole_rows(machines: int) -> Iterator[tuple[str, str]]:
    rows = pump(50_000).round(3).tolist()
    for second in count():
        for machine in range(machines):
            row = dict(zip(SENSORS, rows[(second + 997 * machine) % len(rows)], strict=True))
            yield f"plant/pump{machine}", json.dumps({"time": 1_700_000_000 + second} | row)


def single_readings(machines: int) -> Iterator[tuple[str, str]]:
    for topic, payload in whole_rows(machines):
        row = json.loads(payload)
        for sensor in SENSORS:
            yield f"{topic}/{sensor}", json.dumps({"time": row["time"], "value": row[sensor]})


def give(broker: Mosquitto, messages: Messages) -> None:
    peer = Peer(broker, "none")
    for start in range(0, len(messages), _AT_ONCE):
        peer.send_all(messages[start : start + _AT_ONCE])
    peer.close()


def bare_seconds(broker: Mosquitto, messages: int) -> float:
    """With none to take, it only subscribes."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "bare", clean_session=False)
    taken = 0

    def on_message(*_: object) -> None:
        nonlocal taken
        if (taken := taken + 1) == messages:
            client.disconnect()

    client.on_message, client.on_subscribe = on_message, lambda *_: client.disconnect()
    client.connect("127.0.0.1", broker.port)
    if not messages:
        client.subscribe("plant/#", 1)
    started = time.perf_counter()
    client.loop_forever()
    return time.perf_counter() - started


def bridge_seconds(bridge: Bridge, messages: int, daemon: psutil.Process) -> tuple[float, float, float]:
    """Also the seconds of CPU that the bridge and the daemon take."""

    def clocks() -> list[float]:
        return [time.perf_counter(), *(sum(each.cpu_times()[:2]) for each in processes)]

    bridge.launch().logged("listening for http")  # It connects right after.
    processes = psutil.Process(bridge.process.pid), daemon
    before = clocks()
    assert bridge.outcomes(messages) == {"taken": messages}, bridge.log
    wall, own, daemons = (end - start for start, end in zip(before, clocks(), strict=True))
    bridge.stop()
    return wall, own, daemons


def compare(what: str, topic: str, source: Iterator[tuple[str, str]], messages: int, rounds: int) -> Row:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="somstream-benchmark-")))
        daemon = stack.enter_context(fresh_daemon())
        broker = Mosquitto(folder / "broker", "max_queued_messages 0").start()
        stack.callback(broker.kill)
        bridge = Bridge(folder / "bridge", broker, daemon, "--topic", topic).start()
        stack.callback(bridge.kill)
        bridge.stop()
        bare_seconds(broker, 0)
        ours, bare = [], []
        for _ in range(1 + rounds):  # The first creates the models.
            give(broker, list(islice(source, messages)))
            bare.append(bare_seconds(broker, messages))
            ours.append(bridge_seconds(bridge, messages, psutil.Process(daemon.process.pid)))
        with somstream.Client(daemon.endpoint) as client:
            seen = sum(client.model(name).describe().seen for name in client.models())
    for name, (wall, own, daemons), peer in (
        ("new", ours[0], bare[0]),
        ("later", min(ours[1:]), min(bare[1:])),
    ):
        each = [f"{seconds / messages * 1e6:.1f}" for seconds in (wall, own, daemons, peer)]
        note = "{} µs a message, with {} of CPU in the bridge and {} in the daemon; bare paho {}"
        print(f"{what}, {name} models: {note.format(*each)}", file=sys.stderr)
    print(f"{what}: {seen:,} rows learned", file=sys.stderr)
    rates = [f"{significant(messages / seconds)} a second" for seconds in (min(ours[1:])[0], min(bare[1:]))]
    return Row(what, rates[0], f"{rates[1]}, bare paho", min(bare[1:]) / min(ours[1:])[0], "x", 0.5)


def mqtt(messages: int = 200_000, machines: int = 100, rounds: int = 3) -> Iterator[Row]:
    for what, topic, source in (
        ("rows of 5 sensors from 1 machine", "plant/{model}", whole_rows(1)),
        (f"rows of 5 sensors from {machines} machines", "plant/{model}", whole_rows(machines)),
        (f"single readings from {machines} machines", "plant/{model}/{feature}", single_readings(machines)),
    ):
        yield compare(f"MQTT at QoS 1, {what}", topic, source, messages, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=200_000, help="in each round")
    parser.add_argument("--machines", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    for row in mqtt(**vars(parser.parse_args())):
        print(row, flush=True)
        if row.shortfall:
            print(row.shortfall, file=sys.stderr)


if __name__ == "__main__":
    main()
