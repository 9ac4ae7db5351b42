"""A real daemon, beside a bare echo server and beside the same work in process. They share two cores."""

import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq

import somstream
from benchmarks.daemons import fresh_daemon, scrape
from benchmarks.speed_in_process import minisom_seconds
from benchmarks.timing import Row, duration, faster, one_core, race, readings, repeated, seconds_of, trained
from somstream.protocol.arrays import pack
from tests.daemon.pressure import CAPPED, MEMORY, be_polite, pressed
from tests.daemons import Daemon

ECHO = """
import msgpack, zmq
router = zmq.Context().socket(zmq.ROUTER)
print(router.bind_to_random_port("tcp://127.0.0.1"), flush=True)
while True:
    *envelope, body = router.recv_multipart()
    router.send_multipart([*envelope, msgpack.packb(msgpack.unpackb(body))])
"""
WINDOW = 256


@contextmanager
def daemon_with(**models: somstream.Model) -> Iterator[Daemon]:
    with fresh_daemon() as daemon, somstream.Client(daemon.endpoint) as client:
        for name, model in models.items():
            client.import_model(name, model, resume=True)
        yield daemon


@contextmanager
def echo_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, "-c", ECHO], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"tcp://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.kill()


def bodies(op: str, model: str, batches: np.ndarray) -> list[bytes]:
    """One sample goes as a list, and a batch packed."""
    forms = ({"x": x.tolist()} if x.ndim == 1 else {"x": pack(x), "packed": True} for x in batches)
    return [msgpack.packb({"op": op, "model": model, "id": number, **x}) for number, x in enumerate(forms)]


def pipeline(socket: zmq.Socket, requests: object, window: int) -> None:
    """Keep `window` requests under way."""
    waiting = 0
    for body in requests:
        socket.send(body)
        if (waiting := waiting + 1) == window:
            waiting -= 1
            socket.recv()
    for _ in range(waiting):
        reply = msgpack.unpackb(socket.recv())
        assert reply.get("ok", True), reply


def round_trips(socket: zmq.Socket, requests: list[bytes], pause: float = 0) -> list[float]:
    times = []
    for body in requests:
        times.append(seconds_of(partial(pipeline, socket, [body], 2)))
        if pause:
            time.sleep(pause)
    return times


def small_requests() -> Iterator[Row]:
    som, x = trained((16, 16, 8)), readings(20_000, 8)
    som.learn(readings(200_000, 8, seed=2))
    with echo_server() as echo, daemon_with(m=som) as daemon:
        with daemon.connected() as ours, daemon.connected(endpoint=echo) as bare:
            for op, target in (("encode", 0.6), ("learn", 0.4)):
                requests = bodies(op, "m", x)
                times = race(*(partial(pipeline, socket, requests, WINDOW) for socket in (ours, bare)))
                yield faster(f"daemon, {op} one sample, pipelined", *np.divide(times, len(x)), "echo", target)
            requests = bodies("encode", "m", x[:1000])
            rounds = [[round_trips(socket, requests) for socket in (ours, bare)] for _ in range(10)]
            mine, peer = np.median(rounds, axis=(0, 2))
            what = "daemon, encode one sample, median round trip"
            yield Row(what, duration(mine), f"{duration(peer)}, echo", mine / peer, "x", 1.3, True)
        with somstream.Client(daemon.endpoint) as client:
            model, rows = client.model("m"), list(readings(200_000, 8))
            through = race(repeated(model.encode, rows[:2000]))[0] / 2000
            yield Row(
                "Client, encode one sample", duration(through), f"{duration(peer)}, echo", through / peer, "x"
            )

            def stream() -> None:
                with model.stream() as out:
                    repeated(out.send, rows)()

            streamed = race(stream, rounds=3)[0] / len(rows)
    yield faster("stream().send, durable, 16x16x8", streamed, minisom_seconds((16, 16, 8), x), "MiniSom", 10)


def batches() -> Iterator[Row]:
    som, x = trained((32, 32, 16)), readings(64 * 4096, 16).reshape(64, 4096, 16)
    count = x.size // 16
    with daemon_with(m=som, a=som, b=som, c=som) as daemon, daemon.connected() as socket:
        for op, rounds in (("encode", 5), ("learn", 2)):
            remote, local = partial(pipeline, socket, bodies(op, "m", x), 8), repeated(getattr(som, op), x)

            def on_one_core(local: Callable[[], None] = local) -> None:
                with one_core():
                    local()

            ours, peer = np.divide(race(remote, on_one_core, rounds=rounds), count)
            yield faster(f"daemon, {op} batches of 4,096, 32x32x16", ours, peer, "in process", 0.7)
        alone = seconds_of(partial(pipeline, socket, bodies("learn", "a", x), 8)) / count
        mixed = [
            body
            for pair in zip(bodies("learn", "b", x), bodies("learn", "c", x), strict=True)
            for body in pair
        ]
        both = seconds_of(partial(pipeline, socket, mixed, 16)) / (2 * count)
        yield faster("daemon, two models learning", both, alone, "one model", 1.6)
        with somstream.Client(daemon.endpoint) as client:
            whole = x.reshape(-1, 16)
            ours, peer = np.divide(
                race(partial(client.model("m").encode, whole), partial(som.encode, whole)), count
            )
            yield faster("Client, encode 262,144 samples, 32x32x16", ours, peer, "in process, two cores")


def tail(what: str, daemon: Daemon, load: list[bytes], questions: list[bytes], ceiling: float) -> Row:
    """The 99th percentile of round trips, while another connection keeps the daemon busy."""
    done = threading.Event()

    def keep_busy() -> None:
        with daemon.connected() as socket:
            pipeline(socket, (body for body, _ in zip(cycle(load), iter(done.is_set, True), strict=False)), 4)

    loader = threading.Thread(target=keep_busy)
    loader.start()
    try:
        with daemon.connected() as socket:
            times = round_trips(socket, list(islice(cycle(questions), 2000)), pause=0.001)
    finally:
        done.set()
        loader.join()
    return Row(
        f"{what}, p99",
        f"median {duration(np.median(times))}",
        "",
        np.quantile(times, 0.99) * 1000,
        " ms",
        ceiling,
        True,
    )


def under_load() -> Iterator[Row]:
    x, wide = readings(16 * 256, 16), readings(8 * 4096, 64).reshape(8, 4096, 64)
    y = ((x[:, :3] > 0) @ [1, 2, 4]).reshape(16, 256).tolist()
    labelled = {"lvq": somstream.LVQ(), "som": trained((16, 16, 16))}
    for model in labelled.values():
        model.learn(x, np.ravel(y))
    with daemon_with(m=trained((16, 16, 8)), big=trained((32, 32, 64)), **labelled) as daemon:
        questions, learning = bodies("encode", "m", readings(500, 8)), bodies("learn", "big", wide)
        yield tail("daemon, encode while another model learns", daemon, learning, questions, 5)
        snapshots = [*bodies("learn", "big", wide[0, :1]), msgpack.packb({"op": "snapshot"})]
        yield tail("daemon, encode while another model snapshots", daemon, snapshots, questions, 5)
        for name in labelled:
            load = [
                msgpack.packb({"op": "learn", "model": name, "x": pack(part), "y": labels})
                for part, labels in zip(x.reshape(16, 256, 16), y, strict=True)
            ]
            yield tail(
                f"daemon, classify while that {name} learns",
                daemon,
                load,
                bodies("classify", name, x[:500]),
                10,
            )


def under_pressure() -> Iterator[Row]:
    """A polite client's learns, encodes and describes, beside floods, stalled readers and huge requests."""
    with fresh_daemon(prefix=CAPPED) as daemon, pressed(daemon):
        replies, times = zip(*be_polite(daemon, 500), strict=True)
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[0])
    assert all(reply["ok"] for reply in replies)
    median, slowest = f"median {duration(np.median(times))}", f"slowest {duration(max(times))}"
    yield Row(
        "daemon under pressure, a polite client, p99",
        median,
        slowest,
        np.quantile(times, 0.99) * 1000,
        " ms",
        50,
        True,
    )
    yield Row("daemon under pressure, peak memory", "", f"held to {MEMORY >> 20} MiB", peak / 1024, " MiB")


def many_models() -> Iterator[Row]:
    """The same requests, spread over ten times as many models."""
    x, times = readings(20_000, 3), []
    for count in (100, 1000):
        with fresh_daemon() as daemon, daemon.connected() as socket:
            options = {"shape": [4, 4], "rule": "kohonen", "weights": x[:16].tolist()}
            daemon.pipeline(
                [{"op": "create", "model": f"m{n}", "kind": "som", "options": options} for n in range(count)]
            )
            requests = [bodies("encode", f"m{n % count}", row[None])[0] for n, row in enumerate(x)]
            times.append(race(partial(pipeline, socket, requests, WINDOW), rounds=3)[0] / len(x))
    yield Row(
        "cost of a request at ten times the models", *map(duration, times[::-1]), times[1] / times[0], "x"
    )


def scraping() -> Iterator[Row]:
    """Every model has learned since the scrape before."""
    x, names, times = readings(300, 8), [f"m{number}" for number in range(1000)], []
    options = {"shape": [8, 8], "rule": "kohonen", "publish": "manual"}
    with fresh_daemon() as daemon:
        daemon.pipeline(
            [{"op": "create", "model": name, "kind": "som", "options": options} for name in names]
        )
        for rows in (x, *[x[:1]] * 6):
            daemon.pipeline([{"op": "learn", "model": name, "x": pack(rows)} for name in names])
            times.append(seconds_of(partial(scrape, daemon)))
            time.sleep(1)
    yield Row("the slowest scrape of /metrics, 1,000 models", "", "", max(times), " s", 0.25, True)


def starting() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for what, ceiling in (("with no cache", 60), ("with a warm cache", 3)):
            started = time.perf_counter()
            with fresh_daemon(env={"NUMBA_CACHE_DIR": cache}) as daemon:
                yield Row(f"daemon, ready {what}", "", "", time.perf_counter() - started, " s", ceiling, True)
                process = psutil.Process(daemon.process.pid)
                idle = process.cpu_percent(5) if ceiling == 3 else None
    yield Row("daemon, idle", "", "", idle, " % of a core", 1, True)
