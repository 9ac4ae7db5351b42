"""Kill the daemon at random while producers retry. TORTURE_ROUNDS and TORTURE_SEED make it longer."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from tests.daemon.streams import OPTIONS, batch, code_of, twin_of

ROUNDS, SEED = int(os.environ.get("TORTURE_ROUNDS", 3)), int(os.environ.get("TORTURE_SEED", 0))
WINDOW = 16


def batch_for(seq):
    return batch([SEED, seq], (None, None, None, 3, 50, 400)[seq % 6])


class Producer:
    """Sends its batches in order, and starts again from the first that is unacknowledged."""

    def __init__(self, kind):
        self.kind, self.acknowledged, self.sent, self.versions = kind, 0, 0, {}

    def run(self, daemon, killed):
        """With `killed` None, only settle what is in doubt."""
        with daemon.connected() as socket:
            following, done = self.acknowledged + 1, set()
            while not killed.is_set() if killed else self.acknowledged < self.sent:
                while following <= (self.acknowledged + WINDOW if killed else self.sent):
                    learn = {"op": "learn", "id": following, "producer": "p", "seq": following}
                    socket.send(msgpack.packb({**learn, "model": self.kind, **batch_for(following)}))
                    if following % 5 == 0:
                        socket.send(msgpack.packb({"op": "codebook", "model": self.kind, "packed": True}))
                    self.sent, following = max(self.sent, following), following + 1
                if socket.poll(20):
                    self._note(msgpack.unpackb(socket.recv()), done)

    def _note(self, reply, done):
        if "id" in reply:
            assert reply["ok"], reply
            done.add(reply["id"])
            while self.acknowledged + 1 in done:
                self.acknowledged += 1
        elif code_of(reply) != "not_ready":
            assert self.versions.setdefault(reply["version"], reply) == reply


@pytest.mark.timeout(600 + 60 * ROUNDS)
def test_models_end_as_if_the_daemon_had_never_been_killed(start_daemon):
    chance = random.Random(SEED)
    daemon = start_daemon("--replay-seconds", 0.05)  # So that many kills fall in a snapshot and its trimming.
    producers = [Producer(kind) for kind in OPTIONS]
    for kind, options in OPTIONS.items():
        daemon.ask("create", kind, kind=kind, options=options)
    for number in range(ROUNDS):
        killed = threading.Event()
        with ThreadPoolExecutor() as threads:
            running = [threads.submit(producer.run, daemon, killed) for producer in producers]
            time.sleep(chance.uniform(0.1, 0.8))
            daemon.kill()
            killed.set()
        for each in running:
            each.result()
        if number % 3 == 1:  # Also while it starts, mostly near the end, which is recovery.
            started = time.monotonic()
            daemon.start()
            duration = time.monotonic() - started
            daemon.kill()
            daemon.launch()
            time.sleep(duration * chance.triangular(0.3, 1, 1))
            daemon.kill()
        daemon.start()
    for producer in producers:
        producer.run(daemon, None)
        kind, twin = producer.kind, twin_of(producer.kind, map(batch_for, range(1, producer.sent + 1)))
        assert producer.sent >= WINDOW
        assert daemon.ask("publish", kind)["version"] == twin.publish()
        listed = [info["version"] for info in daemon.ask("versions", kind)["versions"]]
        assert listed == [info.version for info in twin.versions()]
        for version, first in producer.versions.items():
            assert daemon.ask("codebook", kind, version=version, packed=True) == first
