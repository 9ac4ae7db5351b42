"""What is stored for a model, and what comes of replaying it."""

import msgpack
import pytest

from somstream import OutOfOrder, TooLarge
from somstream.daemon.budget import Quota
from somstream.daemon.producers import Producers
from somstream.models import Model
from somstream.protocol import ops
from somstream.protocol.limits import PRODUCER_LIFETIME
from somstream.store import Update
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


def test_a_producer_that_is_idle_for_a_day_is_forgotten_and_makes_room():
    producers = Producers("m", Quota("producers", 1))
    producers.make_room("old")
    producers.advance("old", b"four", now=0)
    producers.forget_idle(PRODUCER_LIFETIME - 1)
    with pytest.raises(TooLarge):
        producers.make_room("new")
    producers.forget_idle(PRODUCER_LIFETIME)
    producers.make_room("new")
    with pytest.raises(OutOfOrder):
        producers.require_next("old", 2)
