"""What is stored for a model, and what comes of replaying it."""

from contextlib import closing

import pytest

from somstream import OutOfOrder, TooLarge
from somstream.daemon.budget import Quota
from somstream.daemon.producers import Producers
from somstream.daemon.resident import Resident
from somstream.daemon.shelf import StoreShelf
from somstream.models import create_model
from somstream.protocol.batch import Batch
from somstream.protocol.limits import DEFAULT_LIMITS, PRODUCER_LIFETIME
from somstream.store import Store
from tests.daemon.streams import OPTIONS, batch, every_kind, twin_of


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def no_producers(limit=10):
    return Producers("m", Quota("producers", limit))


def stored_model(store, kind, batches, most_debt):
    shelf = StoreShelf(store, "m", set())
    resident = Resident("m", create_model(kind, OPTIONS[kind], shelf=shelf), shelf, no_producers())
    for each in [{"x": []}, *batches]:
        list(resident.learn(resident.model.intake().check(Batch.read(**each)), []))
        store.commit([resident.take_update(most_debt)])
        shelf.committed()
    return resident


def recovered(store):
    stored = store.load("m")
    return Resident.recover(
        "m", stored, StoreShelf(store, "m", stored.versions), no_producers(), DEFAULT_LIMITS
    )


@every_kind
@pytest.mark.parametrize(("most_debt", "entries"), [(1e9, 20), (0, 0)])
def test_a_log_and_a_snapshot_give_the_same_model(store, kind, most_debt, entries):
    batches = [batch(seed, 60) for seed in range(20)]
    original = stored_model(store, kind, batches, most_debt).model
    assert len(store.load("m").entries) == entries
    resident = recovered(store)
    assert not resident.needs_snapshot
    assert resident.model.versions() == original.versions()
    assert resident.model.publish() == twin_of(kind, batches).publish()


def test_a_replay_by_another_rule_keeps_every_version(store, monkeypatch):
    original = stored_model(store, "som", [batch(seed) for seed in range(10)], 1e9).model
    absorb = type(original).absorb

    def absorb_otherwise(model, batch):
        batch.samples.values = batch.samples.values + 1e-3
        return absorb(model, batch)

    monkeypatch.setattr(type(original), "absorb", absorb_otherwise)
    resident = recovered(store)
    assert resident.needs_snapshot
    assert resident.model.history.latest == original.history.latest
    for info in original.versions():
        assert (resident.model.decode(0, info.version) == original.decode(0, info.version)).all()


def test_a_producer_that_is_idle_for_a_day_is_forgotten_and_makes_room():
    producers = no_producers(limit=1)
    producers.make_room("old")
    producers.advance("old", b"four", now=0)
    producers.forget_idle(PRODUCER_LIFETIME - 1)
    with pytest.raises(TooLarge):
        producers.make_room("new")
    producers.forget_idle(PRODUCER_LIFETIME)
    producers.make_room("new")
    with pytest.raises(OutOfOrder):
        producers.require_next("old", 2)
