"""What a client holds, on the daemon and in its own process, and when it lets go."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import closing

import msgpack
import pytest

import somstream
from somstream import AsyncClient, Client
from somstream.protocol import clock
from tests.client.peers import CUT, Ledger, Peer, eventually, once, refusal


def producers(ledger, model="m"):
    return [(model, producer) for producer in ledger.next_seq]


def run_program(program, peer):
    environment = {**os.environ, "SOMSTREAM_CONNECT": peer.endpoint}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)


def test_clients_and_streams_that_close_leave_room_for_others(start_daemon):
    endpoint = start_daemon("--limit", "producers=2").endpoint
    for _ in range(3):
        with Client(endpoint) as client, client.create("m").stream() as out:
            client.model("m").learn([1.0])
            out.send([2.0])


@pytest.mark.parametrize("how", ["with", "close"])
def test_an_async_client_releases(peer, ledger, how):
    async def scenario():
        client = AsyncClient(peer.endpoint)
        await client.model("m").learn([1.0])
        if how == "close":
            return client.close()
        async with client:
            return None

    asyncio.run(scenario())
    eventually(lambda: ledger.released == producers(ledger))


UNCLOSED = """
import os, sys, somstream
somstream.Client().model("m").learn([1.0])
model = somstream.Client().model("m")
model.learn([2.0])
if not os.fork():
    sys.exit(0)
os.wait()
model.learn([3.0])
model.stream().send([4.0])
"""


def test_unclosed_clients_release_once_and_a_forked_child_leaves_them_alone(peer, ledger):
    run_program(UNCLOSED, peer)
    assert len(ledger.released) == 3
    assert set(ledger.released) == set(producers(ledger))


@pytest.mark.parametrize("setback", [CUT, refusal("outcome_unknown")])
def test_a_producer_whose_request_was_sent_again_is_never_released(peer, ledger, setback):
    with Client(peer.endpoint, timeout=60) as client:
        peer.script = once(ledger, 1, setback, applied=True)
        client.model("m").learn([1.0])
        client.model("m").learn([2.0])
        peer.script = once(ledger, 1, setback, applied=True)
        with client.model("m").stream() as out:
            out.send([3.0])
    assert (len(ledger.rows), ledger.released) == (3, [])


def test_a_producer_whose_call_was_cancelled_is_never_released(peer, ledger):
    peer.script = once(ledger, 2, None, applied=True)

    async def scenario():
        async with AsyncClient(peer.endpoint, timeout=600) as client:
            await client.model("m").learn([1.0])
            task = asyncio.create_task(client.model("m").learn([2.0]))
            await asyncio.to_thread(eventually, lambda: len(ledger.batches) == 2)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(scenario())
    assert ledger.released == []


def test_a_discarded_producer_is_released_at_once(peer, ledger, scripted):
    peer.script, model = once(ledger, 2, refusal("conflict")), scripted()
    model.learn([1.0])
    with pytest.raises(somstream.Conflict):
        model.learn([2.0])
    assert ledger.released == producers(ledger)


@pytest.mark.parametrize("answer", [None, refusal("busy"), refusal("bad_request"), refusal("forbidden")])
def test_closing_gets_past_a_release_that_fails(peer, ledger, answer):
    peer.script = lambda request: answer if request["op"] == "release" else ledger(request)
    with Client(peer.endpoint, timeout=3600) as client:
        for _ in range(20):
            with client.model("m").stream() as out:
                out.send([1.0])
    assert len(ledger.rows) == 20


def test_releases_fit_the_daemons_limit(peer, ledger):
    ledger.limits = {"message_bytes": 1024}
    with Client(peer.endpoint) as client:
        for number in range(100):
            client.model(f"{number:0100}").learn([1.0])
    assert len(ledger.released) == 100
    assert max(len(msgpack.packb(request)) for request in peer.requests) <= 1024


def test_a_redirected_stream_releases_where_its_model_is_now(peer, ledger, scripted):
    peer.script = once(ledger, 1, refusal("conflict"))
    with closing(Peer(there := Ledger())) as other, Client(other.endpoint) as target:
        with scripted().stream() as out:
            out.send([1.0])
            with pytest.raises(somstream.Conflict):
                out.flush()
            out.redirect(target.model("renamed"))
        assert (ledger.released, there.released) == ([], producers(there, "renamed"))
        assert len(there.rows) == 1


GATEWAY = """
import os, resource, somstream
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
with somstream.Client(timeout=60) as client:
    streams = [client.model(f"m{number}").stream() for number in range(COUNT)]
    for out in streams:
        out.send([1.0])
    for out in streams:
        out.close()
try:
    while True:
        os.dup(0)
except OSError:
    pass
try:
    somstream.Client().model("m").learn([1.0])
except somstream.Unavailable as error:
    assert "no file descriptors left" in error.message
"""


@pytest.mark.parametrize("count", [400, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_gateway_holds_a_stream_for_each_model_and_a_real_shortage_is_named(peer, ledger, count):
    run_program(GATEWAY.replace("COUNT", str(count)), peer)
    assert len(ledger.rows) == len(ledger.released) == count


def test_a_stream_outlives_its_client(peer, ledger):
    with Client(peer.endpoint) as client:
        out = client.model("m").stream()
    with out:
        out.send([1.0])
    assert ledger.released == producers(ledger) != []


@pytest.mark.parametrize("step", [2 * 86400, -2 * 86400, "sleep"])
def test_a_stream_in_doubt_counts_sleep_but_not_the_date(peer, ledger, monkeypatch, step):
    if step == "sleep" and not hasattr(time, "CLOCK_BOOTTIME"):
        pytest.skip("it takes Linux's clocks")
    peer.script = lambda request: refusal("outcome_unknown") if "seq" in request else ledger(request)
    with Client(peer.endpoint, timeout=0.5) as client:
        out = client.model("m").stream()
        out.send([1.0])
        with pytest.raises(somstream.OutcomeUnknown):
            out.flush()
        peer.script, wall, read = ledger, time.time, time.clock_gettime
        with monkeypatch.context() as patch:
            if step == "sleep":
                patch.setattr(
                    clock.time, "clock_gettime", lambda id: read(id) + 86400 * (id == time.CLOCK_BOOTTIME)
                )
                with pytest.raises(somstream.OutcomeUnknown, match="for so long"):
                    out.flush()
            else:
                patch.setattr(time, "time", lambda: wall() + step)
                out.flush()
        out.close()
    assert ledger.rows.tolist() == [[1]]


def test_a_producer_that_was_only_told_to_wait_is_released(peer, ledger):
    peer.script = once(ledger, 1, refusal("busy"))
    with Client(peer.endpoint) as client:
        client.model("m").learn([1.0])
    assert ledger.released == producers(ledger)
