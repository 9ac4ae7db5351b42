"""Real clients that flood, stall or leave, and what becomes of the others and of the daemon's memory."""

import re
import shutil
import socket
import sys
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

import msgpack
import numpy as np
import psutil
import pytest
import zmq

from somstream.client.link import Keys
from somstream.daemon.keys import make_client_key, make_server_key
from tests.client.peers import eventually
from tests.daemon.pressure import CAPPED, be_polite, body, pressed, rows, taught
from tests.daemon.streams import code_of

MIB = 2**20
SMALL_LIMITS = f"--limit=message_bytes={4 * MIB}", f"--limit=queued_bytes={16 * MIB}"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a connection holds")


def resident(daemon):
    return psutil.Process(daemon.process.pid).memory_info().rss


def metric(daemon, name):
    text = build_opener(ProxyHandler({})).open(f"{daemon.http}/metrics").read().decode()
    return sum(map(float, re.findall(rf"^somstream_{re.escape(name)} (\S+)", text, re.M)))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prlimit"), reason="prlimit is not installed")
def test_a_polite_client_is_served_whatever_the_others_do(start_daemon):
    daemon = start_daemon(prefix=CAPPED)
    with pressed(daemon):
        replies = [reply for reply, _ in be_polite(daemon, 200)]
        assert metric(daemon, 'requests_total{op="learn",status="busy"}')
        assert metric(daemon, 'requests_total{op="decode",status="busy"}')
    assert {code_of(reply) for reply in replies} == {"ok"}
    assert replies[-1]["seen"] == 500
    assert "too little memory" not in daemon.log and "Traceback" not in daemon.log


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["tcp", "ipc"])
def test_senders_to_the_ingest_socket_are_held_up_and_lose_nothing(start_daemon, tmp_path, scheme):
    ingest = ("--ingest", f"ipc://{tmp_path}/in") if scheme == "ipc" else ()
    daemon = start_daemon(*SMALL_LIMITS, *ingest)
    taught(daemon, "m", [8, 8], 256, monitor=False)  # whose memory would count as that of the messages
    message, before, peak = zmq.Frame(body("learn", "m", x=rows(3000, 256))), resident(daemon), 0
    for _ in range(10):  # Each sends all that it has, and goes. Each can have one message half received.
        with daemon.connected(zmq.PUSH, daemon.ingest, linger=120_000) as push:
            for _ in range(20):
                push.send(message)
    while daemon.ask("describe", "m")["seen"] < 300 + 200 * 3000:
        peak = max(peak, resident(daemon))
        assert "cut the connection" not in daemon.log
    assert peak - before < 220 * MIB  # of the 586 MiB that were sent


@on_linux
@pytest.mark.parametrize("kind", [b"DEALER", b"PUSH"])
def test_a_message_of_endless_frames_is_cut_off(start_daemon, kind):
    daemon = start_daemon(*SMALL_LIMITS)
    host, port = (daemon.ingest if kind == b"PUSH" else daemon.endpoint).removeprefix("tcp://").split(":")
    # The wire's bytes by hand, since ZeroMQ's own sender can abort if it is cut off within a message.
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY\x0bSocket-Type" + len(kind).to_bytes(4) + kind
    with socket.create_connection((host, int(port))) as sender, pytest.raises(ConnectionError):
        sender.sendall(greeting + bytes([4, len(ready)]) + ready)
        for _ in range(4000):
            sender.sendall(b"\x03" + MIB.to_bytes(8) + bytes(MIB))
    eventually(lambda: "cut the connection" in daemon.log)
    assert resident(daemon) < 2000 * MIB
    assert daemon.ask("ping")


@pytest.mark.parametrize("scheme", ["tcp", "ipc"])
def test_a_client_that_asks_the_moment_it_connects_is_not_taken_to_have_left(start_daemon, tmp_path, scheme):
    daemon = start_daemon(*(("--bind", f"ipc://{tmp_path}/ask") if scheme == "ipc" else ()))
    taught(daemon, "m", [8, 8], 8)
    request = body("encode", "m", x=rows(3000, 8), packed=True)  # large, so it waits for a reader thread
    for _ in range(60):
        with ExitStack() as stack:
            clients = [stack.enter_context(daemon.connected()) for _ in range(8)]
            for client in clients:
                client.send(request)
            assert {code_of(msgpack.unpackb(client.recv())) for client in clients} == {"ok"}


def test_a_reader_that_stalls_on_a_huge_reply_leaves_room_for_others(start_daemon):
    daemon = start_daemon(*SMALL_LIMITS)
    version = taught(daemon, "m", [4, 4], 64)
    with daemon.connected(rcvhwm=1, rcvbuf=4096) as stalled:
        for count, codes in enumerate((7000, 7000, 7000, 32_000, 32_000), 1):
            stalled.send(body("decode", "m", version=version, code=np.zeros(codes, np.int32), packed=True))
            eventually(
                lambda count=count: metric(daemon, 'request_duration_seconds_count{op="decode"}') == count
            )
        x = {"dtype": "<f4", "shape": [1000, 64], "data": rows(1000, 64).tobytes()}
        assert len(daemon.ask("encode", "m", x=x)["code"]) == 1000
        assert len(daemon.ask("learn", "m", x=x, encode=True)["code"]) == 1000


def test_any_number_of_stalled_readers_leave_room_for_another(start_daemon):
    daemon = start_daemon(*SMALL_LIMITS)
    decode = {"version": taught(daemon, "m", [4, 4], 64), "packed": True}
    with ExitStack() as stack:
        for codes in (8000, 8000, 8000, 4000, 4000, 2000, 1000, 500, 200, 100, 50, 20):
            stalled = stack.enter_context(daemon.connected(rcvhwm=1, rcvbuf=4096))
            for _ in range(8):
                stalled.send(body("decode", "m", code=np.zeros(codes, np.int32), **decode))
        eventually(lambda: metric(daemon, 'request_duration_seconds_count{op="decode"}') == 96)
        assert daemon.ask("decode", "m", code=[0] * 4000, **decode)["x"]["shape"] == [4000, 64]


def test_a_stalled_subscriber_costs_the_others_no_event(start_daemon):
    daemon = start_daemon(f"--limit=queued_bytes={128 * MIB}")
    taught(daemon, "m", [4, 4], 64)
    large = body("encode", "m", x=rows(1000, 64), packed=True, **{"with": ["residual"]})
    with (
        daemon.connected(zmq.SUB, daemon.events, subscribe=b"", rcvhwm=1, rcvbuf=4096),
        daemon.connected(zmq.SUB, daemon.events, subscribe=b"m/encode", rcvtimeo=20_000) as reader,
        daemon.connected(zmq.PUSH, daemon.ingest) as ingest,
    ):
        while not reader.poll(100):
            ingest.send(large)
        for _ in range(400):
            assert msgpack.unpackb(reader.recv_multipart()[1])["ok"]
            reader.poll(2)
            ingest.send(large)
    assert metric(daemon, "dropped_replies_total") == 0
    assert "does not read its events" in daemon.log


def test_work_for_a_client_that_has_left_is_dropped(start_daemon):
    daemon = start_daemon()
    taught(daemon, "m", [64, 64], 8)
    with daemon.connected(linger=60_000) as socket:
        for _ in range(8):
            socket.send(body("encode", "m", x=rows(200_000, 8), packed=True))
    eventually(lambda: metric(daemon, 'request_duration_seconds_count{op="encode"}') == 8)
    assert metric(daemon, 'requests_total{op="encode",status="unavailable"}')


def test_a_client_that_comes_back_under_its_own_routing_id_is_answered(daemon):
    taught(daemon, "returning", [4, 4], 8)
    replies = []
    for _ in range(
        50
    ):  # ZeroMQ ignores a connection that comes before it has noticed that the last one left.
        with daemon.connected(routing_id=b"mine", rcvtimeo=2000) as socket, suppress(zmq.Again):
            socket.send(body("encode", "returning", x=rows(5000, 8)))
            replies.append(code_of(msgpack.unpackb(socket.recv())))
        if len(replies) == 3:
            break
    assert replies == ["ok"] * 3


def test_a_revoked_key_loses_its_subscription_and_no_other_does(start_daemon, tmp_path):
    make_server_key(tmp_path)
    keys = {name: Keys.load(make_client_key(tmp_path, name, "write")) for name in ("kept", "revoked")}
    daemon = start_daemon("--keys", tmp_path)

    def connect(name, *where, **options):
        key = keys[name]
        return daemon.connected(
            *where,
            curve_publickey=key.public,
            curve_secretkey=key.secret,
            curve_serverkey=key.server,
            **options,
        )

    with (
        connect("kept", zmq.SUB, daemon.events, subscribe=b"") as kept,
        connect("revoked", zmq.SUB, daemon.events, subscribe=b"") as revoked,
        connect("kept", zmq.PUSH, daemon.ingest) as ingest,
    ):
        while not (kept.poll(50) and revoked.poll(50)):
            ingest.send(body("encode", "before", x=[1]))
        (tmp_path / "clients/write/revoked.key").unlink()
        daemon.wait_for_log("refused a key")
        ingest.send(body("encode", "after", x=[1]))
        while kept.recv_multipart()[0] != b"after/encode":
            pass
        while revoked.poll(100):
            assert revoked.recv_multipart()[0] == b"before/encode"
    assert metric(daemon, "cut_connections_total") == 1
