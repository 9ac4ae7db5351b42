"""Kill daemons at random while producers retry. TORTURE_ROUNDS and TORTURE_SEED make it longer."""

import os
import random
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing

import msgpack
import pytest

import somstream
from tests.cpus import GENERIC
from tests.daemon.pairs import active_among, endpoints, pair
from tests.daemon.streams import OPTIONS, batch, code_of, twin_of
from tests.postgres import Postgres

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


class Follower:
    """Teaches a model through a client of both daemons, and keeps each codebook that a reply names."""

    def __init__(self, client, kind):
        self.model, self.kind = client.create(kind, kind, **OPTIONS[kind]), kind
        self.sent, self.seen, self.codebooks = 0, 0, {}

    def run(self, ended):
        while not ended.is_set():
            fields = batch_for(self.sent + 1)
            self.seen += len(fields["y"]) if isinstance(fields["y"], list) else 1
            assert self.model.learn(**fields).seen == self.seen
            self.sent += 1
            if self.sent % 5 == 0 and self.seen > 1000:
                version = self.model.encode(batch(0, 1)["x"]).version
                self.codebooks.setdefault(version, self.codebook(version))

    def codebook(self, version):
        codebook = self.model.codebook(version)
        return (codebook.bases if self.kind == "assom" else codebook.weights).tobytes()


def disturb_a_pair(daemons, followers, running, promote):
    """Each round ends once every model has learned again. The first three have one fault of each kind."""
    chance = random.Random(SEED)
    faults = ["kill", "freeze", "promote", *chance.choices(["kill", "freeze", "pause", "both"], k=ROUNDS - 3)]

    def have_learned():
        goals = [follower.sent + chance.randint(20, 60) for follower in followers]
        while any(each.sent < goal for each, goal in zip(followers, goals, strict=True)):
            assert not wait(running, 0.01, FIRST_EXCEPTION).done

    for fault in chance.sample(faults, len(faults)):
        have_learned()
        victim = active_among(daemons)
        if fault == "promote":
            promote()
        elif fault in ("freeze", "pause"):
            victim.freeze()
            have_learned() if fault == "freeze" else time.sleep(chance.uniform(0, 6))
            victim.wake()
        else:
            for each in (victims := daemons if fault == "both" else [victim]):
                each.kill()
                assert "DATA WAS LOST" not in each.log
                each.launch()
            for each in victims:
                each.wait_until_started()
    have_learned()


@pytest.mark.slow
@pytest.mark.timeout(900 + 60 * ROUNDS)
@pytest.mark.parametrize("other_cpu", [None, GENERIC], ids=["alike", "unlike"])
def test_a_pair_on_postgres_loses_and_repeats_nothing(other_cpu):
    kinds = OPTIONS if other_cpu is None or ROUNDS > 3 else ["som"]  # Compiling all again takes minutes.
    flags = ["--replay-seconds=0.05", *(f"--compile-first={kind}" for kind in kinds)]
    with closing(Postgres()) as primary, closing(Postgres(primary)) as standby:
        database = primary.new_database(standby)
        primary.wait_for_standbys()
        with (
            pair(database, *flags, second_env=other_cpu) as daemons,
            somstream.Client(endpoints(daemons), timeout=120) as client,
            ThreadPoolExecutor() as threads,
        ):
            followers, ended = [Follower(client, kind) for kind in kinds], threading.Event()
            running = [threads.submit(follower.run, ended) for follower in followers]
            try:
                disturb_a_pair(daemons, followers, running, lambda: (primary.stop(), standby.promote()))
            finally:
                ended.set()
                for each in running:
                    each.result()
            assert not any("DATA WAS LOST" in daemon.log for daemon in daemons)
            for follower in followers:
                assert follower.model.describe().seen == follower.seen
                assert follower.codebooks
                assert {
                    version: follower.codebook(version) for version in follower.codebooks
                } == follower.codebooks
                if other_cpu is None:
                    twin = twin_of(follower.kind, map(batch_for, range(1, follower.sent + 1)))
                    assert follower.model.publish() == twin.publish()
