"""Clients that press a daemon as hard as they can, all at once, and one that is polite."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import msgpack
import numpy as np
import zmq

from somstream.protocol.arrays import pack

MEMORY = 3 * 2**30
"""What the daemon is held to, by the system."""
CAPPED = ("prlimit", f"--as={MEMORY}")


def body(op, model, **fields):
    return msgpack.packb({"op": op, "model": model, **fields}, default=pack)


def rows(count, dim):
    return np.random.default_rng(0).random((count, dim), np.float32)


def taught(daemon, name, shape, dim, **options):
    daemon.ask("create", name, kind="som", options={"shape": shape, **options})
    daemon.ask("learn", name, x=pack(rows(300, dim)))
    return daemon.ask("publish", name)["version"]


def repeat(socket, message, stop):
    """Send it again and again, as fast as it is taken, and never read."""
    socket.sndtimeo = 100
    while not stop.is_set():
        with suppress(zmq.Again):
            socket.send(message, copy=False)
        stop.wait(0.005)


@contextmanager
def pressed(daemon):
    """While the block lasts, every kind of bad neighbor is at work."""
    version = taught(daemon, "flooded", [16, 16], 64)
    taught(daemon, "large", [64, 64], 32)
    taught(daemon, "polite", [8, 8], 8)
    stop, flood = threading.Event(), body("learn", "flooded", x=rows(32_768, 64))
    decode = body("decode", "flooded", version=version, code=np.zeros(40_000, np.int32), packed=True)
    with ExitStack() as stack, ThreadPoolExecutor() as threads:

        def connect(*where, **options):
            return stack.enter_context(daemon.connected(*where, sndhwm=2, rcvhwm=1, **options))

        connect(zmq.SUB, daemon.events, subscribe=b"", rcvbuf=4096)
        for name in ("first", "second"):
            daemon.ask("create", name, kind="som", options={"shape": [64, 64]})
            connect().send(body("learn", name, x=rows(1_000_000, 4)))
        loads = [
            (connect(), flood),
            (connect(zmq.PUSH, daemon.ingest), flood),
            (
                connect(zmq.PUSH, daemon.ingest),
                body("encode", "flooded", x=rows(4096, 64), packed=True, **{"with": ["residual"]}),
            ),
            (connect(), decode),
            (connect(), body("encode", "large", x=rows(400_000, 32), packed=True)),
        ]
        running = [threads.submit(repeat, socket, message, stop) for socket, message in loads]
        try:
            yield
        finally:
            stop.set()
        for each in running:
            each.result()


def be_polite(daemon, rounds):
    """Learn, encode and describe, one request at a time. Returns each reply with the seconds that it took."""
    sample, timed = rows(1, 8)[0].tolist(), []
    requests = [body("learn", "polite", x=sample), body("encode", "polite", x=sample)]
    requests += [body("encode", "polite", x=rows(1000, 8), packed=True), body("describe", "polite")]
    # A context of its own, or its requests would wait behind the floods before they even left this process.
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 300_000
        socket.connect(daemon.endpoint)
        for request in requests * rounds:
            started = time.perf_counter()
            socket.send(request)
            timed.append((msgpack.unpackb(socket.recv()), time.perf_counter() - started))
            time.sleep(0.002)
    return timed
