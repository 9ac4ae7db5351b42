"""The client against peers that lose, refuse, reorder and garble."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

import somstream
from somstream import AsyncClient, Client
from somstream.client.parts import LEARN_ROWS
from tests.client.peers import CUT, Ledger, eventually, once, refusal

ROWS = np.random.default_rng(0).normal(size=(3 * LEARN_ROWS + 5, 2))
SETBACKS = {
    "busy": (refusal("busy"), False),
    "starting": (refusal("not_ready", starting=True), False),
    "commit failed": (refusal("outcome_unknown"), False),
    "commit failed but held": (refusal("outcome_unknown"), True),
    "died before learning": (CUT, False),
    "died before replying": (CUT, True),
}


async def learn_async(endpoint, rows):
    async with AsyncClient(endpoint, timeout=60) as client:
        return await client.model("m").learn(rows)


@pytest.mark.parametrize("setback", SETBACKS)
@pytest.mark.parametrize("how", ["blocking", "async", "stream"])
def test_a_setback_in_the_middle_of_a_batch_loses_and_repeats_nothing(peer, ledger, scripted, setback, how):
    peer.script = once(ledger, 2, *SETBACKS[setback])
    if how == "blocking":
        assert scripted().learn(ROWS).seen == len(ROWS)
    elif how == "async":
        assert asyncio.run(learn_async(peer.endpoint, ROWS)).seen == len(ROWS)
    else:
        with scripted().stream() as out:
            out.send(ROWS)
        assert out.acknowledged == len(ROWS)
    np.testing.assert_array_equal(ledger.rows, ROWS)
    assert sum(request.get("seq") == 2 for request in peer.requests) >= 2


def test_a_reply_lost_on_a_sound_connection_is_asked_for_again(peer, ledger, scripted):
    peer.script = once(ledger, 1, None, applied=True)
    assert scripted(timeout=8).learn([1.0, 2.0]).duplicate
    assert ledger.rows.tolist() == [[1, 2]]


def test_random_setbacks_keep_order(peer, ledger, scripted):
    chance, ledger.limits = random.Random(1), {"message_bytes": 1024}

    def unreliable(request):
        if request["op"] == "ping" or chance.random() > 0.05:
            return ledger(request)
        answer, applied = chance.choice(list(SETBACKS.values()))
        if applied:
            ledger(request)
        return answer

    peer.script = unreliable
    scripted().learn(ROWS[:3000], [row % 7 for row in range(3000)])
    np.testing.assert_array_equal(ledger.rows, ROWS[:3000])
    assert ledger.labels == [row % 7 for row in range(3000)]


def test_junk_and_strangers_replies_are_ignored(peer, ledger, scripted):
    junk = [b"", b"\xc1", b"\x91" * 9999, msgpack.packb([1]), {"id": [1]}, {"id": -1, **refusal("conflict")}]
    peer.script = lambda request: [*junk, {**ledger(request), "novel_field": 1}]
    assert scripted().learn([1.0]).seen == 1


def test_replies_may_come_in_any_order(peer, ledger, scripted):
    held = []

    def reversing(request):
        held.append({"id": request["id"], **ledger(request)})
        if request.get("seq", 4) == 4:
            return [held.pop() for _ in range(len(held))]
        return None

    peer.script = reversing
    assert scripted().learn(ROWS).seen == len(ROWS)


@pytest.mark.parametrize("answer", [None, b"junk"])
def test_without_an_answer_a_read_is_unavailable_and_a_write_unknown(peer, scripted, answer):
    peer.script = lambda request: answer
    with pytest.raises(somstream.Unavailable):
        scripted(timeout=0.3).describe()
    with pytest.raises(somstream.OutcomeUnknown, match="may or may not"):
        scripted(timeout=1.5).learn([1.0])


def test_a_daemon_that_stays_busy_is_reported_as_busy(peer, scripted):
    peer.script = lambda request: refusal("busy")
    with pytest.raises(somstream.Busy):
        scripted(timeout=2).learn([1.0])
    assert 1 < len(peer.requests) < 30


def test_with_no_daemon_a_write_is_known_to_have_changed_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = Client(f"127.0.0.1:{unused.getsockname()[1]}", timeout=0.2)
        with client, pytest.raises(somstream.Unavailable, match="somstream serve"):
            client.model("m").learn([1.0])


@pytest.mark.parametrize("code", ["not_ready", "from_the_future"])
def test_other_refusals_are_final(peer, scripted, code):
    peer.script = lambda request: refusal(code)
    with pytest.raises(somstream.Error) as raised:
        scripted().encode([1.0])
    assert (raised.value.code, len(peer.requests)) == (code, 1)


def test_a_control_is_repeated_with_its_token(peer, scripted):
    answers = [{"ok": True, "removed": 0}, {"ok": True, "removed": 3}, CUT]
    peer.script = lambda request: answers.pop()
    model = scripted()
    assert [model.prune("v"), model.prune("v")] == [3, 0]
    first, repeat, other = (request["token"] for request in peer.requests)
    assert first == repeat != other


def test_a_bad_value_in_a_late_part_stops_the_whole_batch(ledger, scripted):
    with pytest.raises(somstream.BadRequest, match=f"row {len(ROWS)}, feature 1"):
        scripted().learn(np.vstack([ROWS, [0, np.inf]]))
    assert not ledger.batches


def test_a_refused_part_says_how_many_rows_were_learned(peer, ledger, scripted):
    peer.script = once(ledger, 2, refusal("too_large"))
    model = scripted()
    with pytest.raises(somstream.TooLarge, match=f"first {LEARN_ROWS} of") as raised:
        model.learn(ROWS)
    model.learn(ROWS[raised.value.details["learned"] :])
    np.testing.assert_array_equal(ledger.rows, ROWS)


def test_refusals_use_up_no_producers(peer, ledger, scripted):
    peer.script = once(ledger, 2, refusal("bad_request"))
    model = scripted()
    model.learn([1.0])
    with pytest.raises(somstream.BadRequest):
        model.learn([2.0])
    model.learn([3.0])
    assert list(ledger.next_seq.values()) == [3]


def test_every_request_fits_the_daemons_limit(peer, ledger, scripted):
    ledger.limits = {"message_bytes": 4096}
    episodes = [np.full((1 + index % 9, 5), float(index)) for index in range(300)]
    labels = ["é" * (index % 200) for index in range(300)]
    scripted().learn(episodes=episodes, y=labels, features=[letter * 100 for letter in "abcde"])
    assert max(len(msgpack.packb(request)) for request in peer.requests) <= 4096
    np.testing.assert_array_equal(ledger.rows, np.concatenate(episodes))
    assert [n for batch in ledger.batches for n in np.diff(batch.offsets)] == list(map(len, episodes))
    assert ledger.labels == labels
    with pytest.raises(somstream.TooLarge, match="one episode"):
        scripted().learn(episodes=[np.ones((1, 5)), np.ones((200, 5))])
    assert len(ledger.labels) == 300


def test_a_gap_after_a_restore_is_reported_once(ledger, scripted):
    model = scripted()
    for value in (1.0, 2.0, 3.0):
        model.learn([value])
    ledger.next_seq = dict.fromkeys(ledger.next_seq, 2)
    with pytest.raises(somstream.OutOfOrder, match=r"samples were lost.*last 2 "):
        model.learn([4.0])
    model.learn([4.0])
    assert ledger.rows[:, 0].tolist() == [1, 2, 3, 4]


def test_a_long_pause_brings_a_new_producer(ledger, scripted, monkeypatch):
    model = scripted()
    model.learn([1.0])
    monkeypatch.setattr("somstream.client.session.LONGEST_PAUSE", -1)
    model.learn([2.0])
    assert len(ledger.next_seq) == 2


def test_an_interrupted_learn_does_not_swallow_the_next(peer, ledger, scripted):
    def interrupt(request):
        peer.script = ledger
        ledger(request)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    peer.script, model = interrupt, scripted()
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.learn([1.0])
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not model.learn([2.0]).duplicate
    assert ledger.rows.tolist() == [[1], [2]]


def test_a_cancelled_learn_does_not_swallow_the_next(peer, ledger):
    peer.script = once(ledger, 1, None, applied=True)

    async def scenario():
        async with AsyncClient(peer.endpoint, timeout=600) as client:
            task = asyncio.create_task(client.model("m").learn([1.0]))
            await asyncio.to_thread(eventually, lambda: ledger.batches)
            task.cancel()
            await asyncio.wait([task])
            await client.model("m").learn([2.0])

    asyncio.run(scenario())
    assert ledger.released == [("m", list(ledger.next_seq)[1])]
    assert ledger.rows.tolist() == [[1], [2]]


def test_threads_share_a_client(ledger, scripted):
    model = scripted()
    with ThreadPoolExecutor(8) as threads:
        seen = [
            learned.seen
            for learned in threads.map(lambda value: model.learn([value]), map(float, range(400)))
        ]
    assert [ledger.rows[count - 1, 0] for count in seen] == list(range(400))


def test_more_tasks_than_sockets_share_a_client(peer, ledger):
    async def scenario():
        async with AsyncClient(peer.endpoint, timeout=60) as client:
            await asyncio.gather(*(client.model("m").learn([float(value)]) for value in range(1500)))

    asyncio.run(scenario())
    assert sorted(ledger.rows[:, 0]) == list(range(1500))


FORKING = """
import os, sys, somstream
model = somstream.Client().model("m")
model.learn([1.0])
with model.stream(delay=3600) as out:
    out.send([4.0])
    if not os.fork():
        model.learn([2.0])
        try:
            out.send([-1.0])
        except somstream.BadRequest:
            sys.exit(0)
        sys.exit(1)
    assert os.wait()[1] == 0
    model.learn([3.0])
model.stream(delay=3600).send([5.0])
assert not {"numba", "pandas"} & set(sys.modules)
"""


def test_a_forked_child_has_its_own_producer_and_a_forgotten_stream_is_flushed(peer, ledger):
    environment = {**os.environ, "SOMSTREAM_CONNECT": peer.endpoint}
    subprocess.run([sys.executable, "-c", FORKING], env=environment, check=True, timeout=120)
    assert ledger.rows[:, 0].tolist() == [1, 2, 3, 4, 5]


def test_the_first_part_settles_the_version_of_an_encode(peer, scripted):
    published = iter("abcdefgh")

    def publishing(request):
        if request["op"] == "ping":
            return Ledger()(request)
        version, count = request.get("version") or next(published), request["x"]["shape"][0]
        codes = {"dtype": "|u1", "shape": [count], "data": version.encode() * count}
        return {"ok": True, "version": version, "code": codes, "distance": codes, "novelty": codes}

    peer.script = publishing
    encoded = scripted().encode(ROWS)
    assert (encoded.version, encoded.code.tolist()) == ("a", [ord("a")] * len(ROWS))


def test_a_short_download_leaves_the_old_file(peer, scripted, tmp_path):
    answers = [{"data": b""}, {"data": b"half"}, {"transfer": "t", "size": 8}]
    peer.script = lambda request: {"ok": True, **answers.pop()}
    (path := tmp_path / "model").write_bytes(b"old")
    with pytest.raises(somstream.Damaged, match="8 bytes"):
        scripted().save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"endpoint": "http://127.0.0.1:1"}, "tcp://HOST:PORT"),
        ({"endpoint": "tcp://127.0.0.1:1", "timeout": 0}, "timeout"),
        ({"endpoint": "tcp://127.0.0.1:1", "timeout": float("inf")}, "timeout"),
        ({"endpoint": "tcp://127.0.0.1:1", "keys": "absent"}, "keygen"),
    ],
)
def test_bad_settings_are_named(arguments, cause):
    with pytest.raises(somstream.BadRequest, match=cause):
        Client(**arguments).ping()
