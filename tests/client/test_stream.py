import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import somstream
from somstream import AsyncClient, Client
from tests.client.peers import Peer, eventually, once, refusal


def test_a_quiet_caller_is_flushed_by_time(ledger, scripted):
    with scripted().stream() as out:
        for count in (1, 2):
            out.send([1.0, 2.0])
            eventually(lambda: out.acknowledged == count)  # noqa: B023


def test_a_full_batch_does_not_wait_for_the_delay(scripted):
    with scripted().stream(delay=3600) as out:
        out.send(np.zeros((20_000, 8)))
        eventually(lambda: out.acknowledged == 20_000)


def test_samples_are_copied_batched_and_exact(peer, ledger, scripted):
    rows, reused = 1e9 + np.random.default_rng(0).normal(size=(1000, 3)), np.empty(3)
    with scripted().stream(delay=3600) as out:
        for index, reused[:] in enumerate(rows):
            out.send([reused, reused.tolist(), tuple(reused), reused[None]][index % 4], index % 3 or None)
    np.testing.assert_array_equal(ledger.rows, rows)
    assert ledger.labels == [index % 3 or None for index in range(1000)]
    assert len(ledger.batches) == 1


def test_each_form_keeps_its_names_and_precision(ledger, scripted):
    with scripted().stream(delay=3600) as out:
        for _ in range(2):
            out.send({"b": 2.0, "a": 1})
        out.send([1.0, 2.0])
        out.send(pd.Series({"b": 2.0, "a": 1.0}))
        out.send([1.0, None])
        for _ in range(2):
            out.send(np.float32([1, 2]), features=["c", "d"])
        out.send([0.1, 2], features=["c", "d"])
        out.send(episodes=[np.ones((2, 2)), np.ones((3, 2))])
    assert [(batch.features, batch.values.dtype.char, batch.count) for batch in ledger.batches] == [
        (("a", "b"), "d", 2),
        (None, "d", 1),
        (("b", "a"), "d", 1),
        (None, "d", 1),
        (("c", "d"), "f", 2),
        (("c", "d"), "d", 1),
        (None, "d", 2),
    ]
    assert ledger.batches[0].values.tolist() == [[1, 2], [1, 2]]
    assert ledger.batches[-1].offsets.tolist() == [0, 2, 5]


@pytest.mark.parametrize("form", [list, np.float64, np.float32])
def test_a_bad_sample_is_refused_at_once_and_alone(ledger, scripted, form):
    with scripted().stream() as out:
        out.send(form([1, 2]))
        for bad in ([1, np.inf], [-np.inf, 2], [np.nan, np.inf]):
            with pytest.raises(somstream.BadRequest, match="magnitude"):
                out.send(form(bad))
        with pytest.raises(somstream.BadRequest, match="not a number"):
            out.send([1, "2"])
        with pytest.raises(somstream.BadRequest, match="label"):
            out.send(form([1, 2]), 0.5)
        out.send(form([9e29, np.nan]))
    np.testing.assert_allclose(ledger.rows, [[1, 2], [9e29, np.nan]], 1e-6)


@pytest.mark.parametrize("form", [list, np.float64, np.float32])
def test_a_huge_value_is_a_placeholder_or_is_refused_alone(client, name, form):
    model = client.create(name, "som", shape=4, missing={0: 9.96921e36})
    out = model.stream(delay=3600)
    with pytest.raises(somstream.BadRequest, match="2 of the stream's") as raised, out:
        for row in ([9.96921e36, 2], [1, 2], [1e31, 2], [3, 4], [1, 9.96921e36], [9.96921e36, 5]):
            out.send(form(row))
    assert "magnitude" in raised.value.message
    assert model.describe().seen == 4


def test_a_refused_batch_is_handed_back_and_the_rest_are_learned(peer, ledger, scripted):
    peer.script = once(ledger, 2, refusal("bad_request"))
    out = scripted().stream(delay=3600)
    with pytest.raises(somstream.BadRequest, match="1 of the stream's") as raised, out:
        for sample in ([1.0], [2.0, 2.0], [3.0]):
            out.send(sample)
    assert ledger.rows.tolist() == [[1], [3]]
    assert [batch.samples.values.tolist() for batch in raised.value.details["refused"]] == [[[2, 2]]]
    assert list(ledger.next_seq.values()) == [4]


def test_closing_unacknowledged_raises_and_can_be_tried_again(peer, ledger, scripted):
    peer.script = lambda request: ledger(request) if request["op"] == "ping" else ledger(request) and None
    out = scripted(timeout=1.5).stream()
    out.send([[1.0], [2.0]])
    with pytest.raises(somstream.OutcomeUnknown, match="2 of the stream's samples are still unacknowledged"):
        out.close()
    peer.script = ledger
    out.close()
    assert ledger.rows.tolist() == [[1], [2]]
    with pytest.raises(somstream.BadRequest, match="closed"):
        out.send([3.0])


def test_a_send_that_raises_has_queued_nothing(peer, ledger, scripted):
    peer.script = once(ledger, 1, refusal("unknown_model"))
    with scripted().stream(buffer_bytes=1000) as out:
        sent = 0
        with pytest.raises(somstream.UnknownModel):
            while True:
                out.send([float(sent)])
                sent += 1
        out.send([float(sent)])
    assert ledger.rows[:, 0].tolist() == list(range(sent + 1))
    assert sent < 12


def test_a_full_buffer_holds_the_caller_back(peer, ledger, scripted):
    gate = threading.Event()
    peer.script = lambda request: gate.wait(60) and ledger(request)
    sent = []

    def produce():
        with scripted().stream(buffer_bytes=100_000) as out:
            for value in range(200):
                out.send(np.full(1000, float(value)))
                sent.append(value)

    with ThreadPoolExecutor() as threads:
        producing = threads.submit(produce)
        eventually(lambda: peer.requests and len(sent) > 6)
        with pytest.raises(TimeoutError):
            producing.result(0.2)
        assert len(sent) <= 14
        gate.set()
        producing.result()
    assert ledger.rows[:, 0].tolist() == list(range(200))


def test_a_gap_is_reported_and_later_samples_still_arrive(ledger, scripted):
    with scripted().stream() as out:
        out.send([1.0])
        out.flush()
        ledger.next_seq.clear()
        out.send([2.0])
        with pytest.raises(somstream.OutOfOrder, match="samples were lost"):
            out.flush()
    assert ledger.rows.tolist() == [[1], [2]]


def test_a_redirected_stream_keeps_its_numbers(peer, ledger, scripted):
    peer.script = once(ledger, 1, refusal("conflict"), applied=True)
    with closing(Peer(ledger)) as other, Client(other.endpoint) as target, scripted().stream() as out:
        out.send([1.0])
        with pytest.raises(somstream.Conflict):
            out.flush()
        out.redirect(target.model("m"))
        out.send([2.0])
    assert ledger.rows.tolist() == [[1], [2]]
    assert [request["seq"] for request in other.requests if "seq" in request] == [1, 2]


def test_threads_share_a_stream(ledger, scripted):
    with scripted().stream(buffer_bytes=20_000) as out, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda value: out.send([value], value), range(3000)))
    assert ledger.rows[:, 0].tolist() == ledger.labels
    assert sorted(ledger.labels) == list(range(3000))


def test_an_async_stream_waits_for_room_and_raises(peer, ledger):
    async def scenario():
        client = AsyncClient(peer.endpoint, timeout=60)
        async with client, client.model("m").stream(buffer_bytes=20_000) as out:
            for value in range(1000):
                await out.send([value])
            await out.flush()
            assert out.acknowledged == 1000
            peer.script = lambda request: refusal("forbidden")
            await out.send([-1])

    with pytest.raises(somstream.Forbidden, match="1 of the stream's samples"):
        asyncio.run(scenario())
    assert ledger.rows[:, 0].tolist() == list(range(1000))
