"""What is stored for a model, and what comes of replaying it."""

import time

import msgpack
import pytest

from somstream import Busy, OutOfOrder, TooLarge
from somstream.daemon.budget import Quota
from somstream.daemon.producers import Producers
from somstream.formats.log import LogRecord
from somstream.models import Model
from somstream.protocol import ops
from somstream.protocol.batch import Batch
from somstream.protocol.limits import PRODUCER_LIFETIME
from somstream.store import Update
from somstream.store.sqlite.database import SqliteStore
from tests.client.peers import eventually
from tests.daemon.streams import OPTIONS, batch, code_of, every_kind, twin_of


def taught(direct, kind, batches):
    """Returns the versions."""
    direct.ask(ops.Create("m", kind, OPTIONS[kind]))
    for each in batches:
        direct.ask(ops.Learn("m", **each))
    return direct.ask(ops.Versions("m"))["versions"]


@every_kind
@pytest.mark.parametrize(("replay_seconds", "records"), [(3600, 20), (1e-9, 0)])
def test_a_log_and_a_snapshot_give_the_same_model(start_direct, kind, replay_seconds, records):
    batches = [batch(seed, 60) for seed in range(20)]
    versions = taught(start_direct(replay_seconds=replay_seconds), kind, batches)
    direct = start_direct()
    assert (len(direct.store.load("m").records), direct.store.commits) == (records, [])
    assert direct.ask(ops.Versions("m"))["versions"] == versions
    assert direct.ask(ops.Publish("m"))["version"] == twin_of(kind, batches).publish()


def test_a_replay_that_learns_otherwise_lists_the_same_versions(start_direct, monkeypatch):
    def answers(direct):
        listed, described = direct.ask(ops.Versions("m"))["versions"], direct.ask(ops.Describe("m"))
        decoded = [direct.ask(ops.Decode("m", 0, info.version))["x"] for info in listed]
        return listed, decoded, described["version"], described["stats"]["versions_published"]

    direct = start_direct(replay_seconds=3600)
    assert len(taught(direct, "som", [batch(seed) for seed in range(10)])) > 3
    before, absorb = answers(direct), Model.absorb

    def absorb_otherwise(model, batch):
        batch.samples.values = batch.samples.values + 1e-3
        return absorb(model, batch)

    monkeypatch.setattr(Model, "absorb", absorb_otherwise)
    direct = start_direct()
    assert answers(direct) == before
    assert direct.store.load("m").versions == {info.version for info in before[0]}


def test_a_record_of_a_later_format_is_not_called_damaged(start_direct):
    direct = start_direct()
    taught(direct, "som", [])
    direct.store.commit([Update("m", 2, record=msgpack.packb({"format": 99, "novel": 1}))])
    reply = start_direct().ask(ops.Describe("m"))
    assert (code_of(reply), "upgrade" in reply["error"]["message"]) == ("conflict", True)


def test_a_producer_that_is_idle_for_a_day_is_forgotten_and_makes_room(monkeypatch):
    producers, start = Producers("m", Quota(1, "full")), time.monotonic()
    producers.make_room("old")
    producers.advance("old", b"four")
    monkeypatch.setattr(time, "monotonic", lambda: start + PRODUCER_LIFETIME - 1)
    producers.forget_idle()
    with pytest.raises(TooLarge):
        producers.make_room("new")
    monkeypatch.setattr(time, "monotonic", lambda: start + PRODUCER_LIFETIME + 60)
    producers.forget_idle()
    producers.make_room("new")
    with pytest.raises(OutOfOrder):
        producers.require_next("old", 2)


@pytest.mark.parametrize("days", [-2, 2])
def test_a_step_of_the_clock_forgets_no_producer(start_direct, monkeypatch, days):
    direct, learn = start_direct(), ops.Learn("m", producer="p", seq=1, **batch(1))
    taught(direct, "som", [])
    direct.ask(learn)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + days * 86_400)
    assert start_direct().ask(learn)["duplicate"]


def test_released_producers_make_room_also_after_a_restart(start_direct):
    def learn(direct, producer, seq=1):
        return code_of(direct.ask(ops.Learn("m", producer=producer, seq=seq, **batch(seq))))

    direct = start_direct(limits={"producers": 2})
    taught(direct, "som", [])
    assert [learn(direct, producer) for producer in "abc"] == ["ok", "ok", "too_large"]
    assert direct.ask(ops.Release({"m": ["a", "unknown"], "absent": ["b"]}))["ok"]
    eventually(lambda: direct.services.producers.used == 1)
    direct.ask(ops.Describe("m"))  # Its reply waits for the commit.
    direct = start_direct(limits={"producers": 2})
    assert [learn(direct, "c"), learn(direct, "b", 2), learn(direct, "d")] == ["ok", "ok", "too_large"]


@pytest.mark.parametrize(("cause", "code"), [(MemoryError(), "too_large"), (Busy("the disk"), "busy")])
def test_a_passing_fault_does_not_make_a_model_damaged_and_it_loads_later(
    start_direct, monkeypatch, cause, code
):
    def fail(*_):
        raise cause

    taught(start_direct(), "som", [batch(1)])
    monkeypatch.setattr("somstream.daemon.durable_model._LOAD_AGAIN_AFTER", 0)
    with monkeypatch.context() as during:
        during.setattr(SqliteStore, "load", fail)
        direct = start_direct()
    assert code_of(direct.ask(ops.Describe("m"))) == code_of(direct.ask(ops.Create("m", "som"))) == code
    assert not direct.fleet.workers["m"].committed.is_damaged
    direct.fleet.tick()
    eventually(lambda: direct.ask(ops.Describe("m")).get("seen") == 40)


@pytest.mark.parametrize("replay_seconds", [3600, 1e-9])
def test_what_is_new_is_known_after_a_crash(start_direct, replay_seconds):
    def learn(direct, rows):
        reply = direct.ask(
            ops.Learn(
                "m", [[row] for row in range(rows)], time=[row // 4 for row in range(rows)], only_new=True
            )
        )
        return reply["seen"], reply["skipped"]

    direct = start_direct(replay_seconds=replay_seconds)
    taught(direct, "som", [])
    assert learn(direct, 6) == (6, 0)
    assert learn(start_direct(), 7) == (7, 6)


def test_the_log_has_each_rows_time_or_else_its_arrival(start_direct):
    direct, before = start_direct(replay_seconds=3600), time.time()
    taught(direct, "som", [{"x": [0.0]}])
    timed = [ops.Learn("m", [1.0], time=second) for second in (5, 6.5)]
    direct.reply_to(direct.submit(*timed, ops.Learn("m", [2.0]))[-1])
    records = [LogRecord.from_bytes(data, "it") for data in direct.store.load("m").records]
    logged = Batch.join([batch for record in records for batch in record.batches])
    assert str(logged.times.tolist()) == "[nan, 5.0, 6.5, nan]"
    assert all(before <= record.arrived <= time.time() for record in records)


def test_a_model_that_is_asked_for_loads_first_and_new_ones_wait_for_all(start_direct):
    daemon = start_direct()
    for name in "ab":
        daemon.ask(ops.Create(name, "som", {}))
    daemon.fleet.forget()
    assert (daemon.fleet.names(), daemon.services.model_memory.used) == ([], 0)
    daemon.fleet.list_stored()
    assert daemon.ask(ops.Describe("b"))["ok"]
    assert daemon.fleet.workers["a"].is_unloaded and daemon.fleet.names() == ["a", "b"]
    assert daemon.ask(ops.Create("c", "som", {}))["error"]["starting"]
    daemon.fleet.load_all()
    assert daemon.ask(ops.Create("c", "som", {}))["ok"]
