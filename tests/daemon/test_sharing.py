"""Threads, budgets and transfers are shared so that no client can shut out another."""

import threading

import numpy as np
import pytest

from somstream import BadRequest
from somstream.daemon.budget import Budget
from somstream.daemon.calls import Sender
from somstream.daemon.threads import FairPool
from somstream.daemon.transfers import MOST_OPEN, Transfers
from somstream.models import Encoder
from somstream.protocol import ops
from somstream.protocol.limits import Limits
from tests.client.peers import eventually
from tests.daemon.streams import batch, code_of


@pytest.mark.parametrize("size", [10_000, 3_000_000, 10**9])
def test_clients_that_take_all_they_can_leave_room_for_another(size):
    budget = Budget(4_000_000)
    for flooder in range(8):
        while budget.take(flooder, size):
            pass
    assert budget.count and budget.take("polite", 10_000)
    assert budget.used <= budget.limit + size


def test_jobs_that_cannot_pause_hold_up_only_their_own_sender():
    pool, end, started = FairPool("test", 2, most=8, most_for_one=2), threading.Event(), []
    for sender in "aaaabb":
        pool.submit(sender, lambda sender=sender: (started.append(sender), end.wait(60)))
    eventually(lambda: len(started) == 4)
    pool.submit("polite", lambda: started.append("polite"))
    eventually(lambda: len(started) == 5)
    assert sorted(started) == ["a", "a", "b", "b", "polite"]
    end.set()
    eventually(lambda: len(started) == 7)


def test_a_first_batch_pauses(start_direct):
    direct, rows = start_direct(), np.random.default_rng(0).normal(size=(5000, 4))
    direct.ask(ops.Create("m", "som", {"shape": [4, 4]}))
    durable = direct.fleet.workers["m"].durable
    steps = durable.learn(durable.model.intake().check(ops.Learn("m", rows).batch()))
    next(steps)
    assert 0 < durable.model.seen < len(rows)


@pytest.fixture
def taught(start_direct):
    direct = start_direct()
    direct.ask(ops.Create("m", "som", {"shape": [4, 4]}))
    direct.ask(ops.Learn("m", **batch(0, 300)))
    return direct


@pytest.mark.parametrize("kind", [ops.Encode, ops.Classify])
def test_a_large_question_gets_the_same_answer_in_parts(taught, monkeypatch, kind):
    rows = np.array(batch(1, 500)["x"])
    request = kind("m", rows, with_=("second", "label") if kind is ops.Encode else ("scores",))
    whole = taught.ask(request, size=10**6)
    monkeypatch.setattr("somstream.daemon.handlers.answers._PART_WORK", 5000)
    assert whole["ok"] and taught.ask(request, size=10**6) == whole
    rows[444, 1] = np.inf
    assert "row 444, feature 1" in taught.ask(request, size=10**6)["error"]["message"]


def test_a_question_stops_when_its_client_leaves_but_a_write_does_not(taught, monkeypatch):
    parts, encode = [], Encoder.encode_samples

    def encode_and_leave(*arguments):
        taught.senders["gone"].has_left = True
        parts.append(encode(*arguments))
        return parts[-1]

    monkeypatch.setattr("somstream.daemon.handlers.answers._PART_WORK", 5000)
    monkeypatch.setattr(Encoder, "encode_samples", encode_and_leave)
    reply = taught.ask(ops.Encode("m", batch(1, 500)["x"]), peer="gone", size=10**6)
    assert (code_of(reply), len(parts)) == ("unavailable", 1)
    assert code_of(taught.ask(ops.Export("m"), peer="gone")) == "unavailable"
    assert taught.ask(ops.Learn("m", **batch(1)), peer="gone")["seen"] == 340


@pytest.mark.parametrize("request_", [ops.Classify("m", batch(1, 500)["x"]), ops.Export("m")], ids=type)
def test_a_model_learns_on_while_a_long_read_of_it_waits(taught, request_):
    end = threading.Event()
    for _ in range(16):  # All the reader threads that this sender may have.
        for threads in (taught.services.readers, taught.services.bulk_readers):
            threads.submit(taught.senders["reader"], lambda: end.wait(60))
    (read,) = taught.submit(request_, peer="reader", size=10**6)
    assert [taught.ask(ops.Learn("m", **batch(seed)))["seen"] for seed in (1, 2)] == [340, 380]
    assert not taught.has_replied(read)
    end.set()
    assert taught.reply_to(read)["ok"]


def test_a_queue_that_many_have_filled_for_one_model_still_takes_another(start_direct):
    direct = start_direct(limits={"queued_bytes": 4_000_000})
    for name in ("slow", "idle"):
        direct.ask(ops.Create(name, "som"))
    direct.store.hold()
    for peer in range(40):
        direct.submit(*[ops.Learn("slow", [1.0])] * 20, peer=peer, size=100_000)
    (late,) = direct.submit(ops.Learn("slow", [1.0]), peer="late", size=300_000)
    (polite,) = direct.submit(ops.Learn("idle", [1.0]), peer="polite", size=300_000)
    direct.store.gate.set()
    assert [code_of(direct.reply_to(call)) for call in (late, polite)] == ["busy", "ok"]


def test_narrow_values_count_as_the_floats_that_they_become(start_direct):
    direct = start_direct(limits={"memory_bytes": 2**30})
    direct.ask(ops.Create("m", "som"))
    x = {"dtype": "|u1", "shape": [70_000, 1000], "data": bytes(70_000_000)}
    assert code_of(direct.ask(ops.Learn("m", x), size=len(x["data"]))) == "too_large"


def test_a_model_that_would_not_fit_is_refused_until_there_is_room(start_direct):
    direct, wide = start_direct(), np.ones((1, 512))
    memory = direct.services.model_memory
    for name in "ab":
        direct.ask(ops.Create(name, "som"))
    assert direct.ask(ops.Learn("a", wide))["ok"]
    memory.limit = 3 * memory.used // 2
    for request in (ops.Learn("b", wide), ops.Create("c", "som", {"dim": 512})):
        assert "memory_bytes" in direct.ask(request)["error"]["message"]
    assert direct.ask(ops.Learn("a", wide))["seen"] == 2
    direct.ask(ops.Drop("a"))
    assert direct.ask(ops.Learn("b", wide))["seen"] == 1
    assert start_direct(model_memory=1).ask(ops.Describe("b"))["seen"] == 1  # What exists goes on.


@pytest.mark.parametrize(("size", "count"), [(1, 3 * MOST_OPEN), (3000, 10)])
def test_abandoned_exports_take_neither_all_transfers_nor_the_disk(tmp_path, size, count):
    transfers, patient, viewer = Transfers(tmp_path, Limits(queued_bytes=1000)), Sender(), Sender()
    kept = transfers.offer_export(lambda file: file.write(b"kept"), patient)
    offers = [transfers.offer_export(lambda file: file.write(bytes(size)), viewer) for _ in range(count)]
    transfers.upload("new", 0, b"model", Sender())
    assert (transfers.download(kept.transfer, 0), transfers.uploaded("new")) == (b"kept", b"model")
    assert transfers.download(offers[-1].transfer, 0) == bytes(size)
    with pytest.raises(BadRequest, match="gave way"):
        transfers.download(offers[0].transfer, 0)
