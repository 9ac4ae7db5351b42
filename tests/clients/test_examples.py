import shutil
import subprocess
import sys
import threading

import msgpack
import numpy as np
import pytest
import zmq

import somstream
from tests.client.peers import CUT, Ledger, Peer, once, refusal

every_client = pytest.mark.parametrize("language", ["node", "c", "python"])
retrying_clients = pytest.mark.parametrize("language", ["node", "c"])

LABELS = ["calm", "stürmisch"] * 20
X = np.random.default_rng(0).normal(size=(40, 3)) + 10 * (np.arange(40) % 2)[:, None]


@every_client
def test_learns_encodes_and_classifies_through_a_restart(start_example, start_daemon):
    daemon = start_daemon()
    example = start_example(daemon.endpoint, "pump")
    for seen, (label, x) in enumerate(zip(LABELS, X, strict=True), 1):
        assert example.ask(label, *x) == f"seen {seen}"
        if seen == 20:
            daemon.kill()
            daemon.start()
    version, local = daemon.request(op="publish", model="pump")["version"], somstream.SOM()
    local.learn(X, LABELS)
    assert version == local.publish()
    for x, label in (([0.1, 0.2, 0.3], "calm"), ([10.0, np.nan, 9.0], "stürmisch")):
        expected, words = local.encode(x), example.ask("?", *x).split()
        assert words[:2] == [version, str(expected.code)]
        assert (float(words[2]), words[3]) == (expected.distance, label)
    assert example.finish() == (0, "")


@pytest.fixture
def peer():
    """Start a scripted peer."""
    peers = []
    yield lambda *arguments: peers.append(Peer(*arguments)) or peers[-1]
    for each in peers:
        each.close()


def forward(endpoint, request):
    with zmq.Context.instance().socket(zmq.REQ) as socket, socket.connect(endpoint):
        socket.send(msgpack.packb(request))
        return msgpack.unpackb(socket.recv())


@retrying_clients
def test_a_sample_is_learned_once_if_the_daemon_dies_before_its_reply(start_example, start_daemon, peer):
    daemon, replies, is_lost, is_back = start_daemon(), [], threading.Event(), threading.Event()

    def relay(request):
        if is_lost.is_set() and not is_back.is_set():
            return None
        reply = forward(daemon.endpoint, {"id": None, **request})
        replies.append(reply)
        if request.get("seq") == 2 and not is_lost.is_set():
            is_lost.set()
            return CUT
        return msgpack.packb(reply)

    example = start_example(peer(relay).endpoint, "pump", timeout_ms=40_000)
    assert example.ask("a", 1, 2) == "seen 1"
    example.send("b", 3, 4)
    is_lost.wait()
    daemon.kill()
    daemon.start()
    is_back.set()
    assert example.read() == "seen 2"
    assert replies[-1]["duplicate"] is True
    assert example.ask("c", 5, 6) == "seen 3"


@retrying_clients
def test_a_refused_sample_does_not_stop_the_next(start_example, daemon, language):
    example = start_example(daemon.endpoint, f"refusal-{language}")
    assert example.ask("?", 1, 2).startswith("not_ready: ")
    assert example.ask("a", 1, 2) == "seen 1"
    assert example.ask("a", 1, 2, 3).startswith("bad_request: x has 3 values")
    assert example.ask("a", 3, 4) == "seen 2"


def scripted(answer):
    """A script that creates models, and otherwise gives `answer(request)` under the request's id, if any."""

    def script(request):
        reply = {"ok": True} if request["op"] == "create" else answer(request)
        return reply and msgpack.packb({"id": request.get("id"), **reply})

    return script


@retrying_clients
def test_passing_errors_are_retried_under_the_same_number(start_example, peer):
    setbacks, ledger = (
        [refusal("busy"), refusal("not_ready", starting=True), refusal("outcome_unknown")],
        Ledger(),
    )
    server = peer(scripted(lambda request: setbacks.pop() if setbacks else ledger(request)))
    assert start_example(server.endpoint, "pump").ask("a", 1, 2) == "seen 1"
    assert len({(each["producer"], each["seq"]) for each in server.requests[1:]}) == 1
    assert len(server.requests) == 5


@retrying_clients
def test_silence_times_out_and_its_number_is_never_used_again(start_example, peer):
    server = peer(scripted(lambda request: None))
    example = start_example(server.endpoint, "pump", timeout_ms=2000)
    assert example.ask("a", 1, 2).startswith("outcome_unknown: no answer")
    assert example.ask("?", 1, 2).startswith("unavailable: no answer")
    doubtful = server.requests[-1 - [each["op"] for each in server.requests[::-1]].index("learn")]
    server.script = scripted(Ledger())
    assert example.ask("b", 3, 4) == "seen 1"
    assert server.requests[-1]["producer"] != doubtful["producer"]


@retrying_clients
def test_lost_samples_are_reported_and_learning_goes_on(start_example, peer):
    server = peer(scripted(Ledger()))
    example = start_example(server.endpoint, "pump")
    assert example.ask("a", 1, 2) == "seen 1"
    server.script = scripted(Ledger())
    assert example.ask("b", 3, 4).startswith("out_of_order: samples were lost")
    assert example.ask("b", 3, 4) == "seen 1"


@retrying_clients
def test_a_silent_connection_is_replaced(start_example, peer):
    server = peer(scripted(Ledger()))
    example = start_example(server.endpoint, "pump", timeout_ms=4000)
    assert example.ask("a", 1, 2) == "seen 1"
    server.silenced |= server.connections
    assert example.ask("a", 3, 4) == "seen 2"


@retrying_clients
@pytest.mark.parametrize("trouble", ["none", "resent", "refused", "no answer"])
def test_only_a_settled_producer_is_released(start_example, peer, trouble):
    ledger = Ledger()
    scripts = {
        "none": ledger,
        "resent": once(ledger, 1, CUT, applied=True),
        "refused": once(ledger, 2, refusal("conflict")),
        "no answer": lambda request: None if request["op"] == "release" else ledger(request),
    }
    server = peer(lambda request: {"ok": True} if request["op"] == "create" else scripts[trouble](request))
    example = start_example(server.endpoint, "pump")
    answers = [example.ask("a", 1, 2).split(":")[0] for _ in range(3)]
    assert answers == (
        ["seen 1", "conflict", "seen 2"] if trouble == "refused" else ["seen 1", "seen 2", "seen 3"]
    )
    assert example.finish() == (0, "")
    settled = ledger.next_seq if trouble in ("none", "refused") else ()
    assert ledger.released == [("pump", producer) for producer in settled]


@retrying_clients
@pytest.mark.parametrize(("host", "address"), [("six", "[::1]"), ("both", "[::1]"), ("both", "127.0.0.1")])
def test_a_name_is_reached_by_either_kind_of_address(
    start_example, peer, preload, monkeypatch, host, address
):
    port = peer(scripted(Ledger()), f"tcp://{address}:*").endpoint.rpartition(":")[2]
    monkeypatch.setenv("LD_PRELOAD", preload)
    assert start_example(f"tcp://{host}.test:{port}", "pump").ask("a", 1, 2) == "seen 1"


@retrying_clients
def test_a_step_of_the_wall_clock_changes_nothing(start_example, peer, preload, monkeypatch, tmp_path):
    server = peer(scripted(ledger := Ledger()))
    monkeypatch.setenv("LD_PRELOAD", preload)
    monkeypatch.setenv("CLOCK_STEPPED_IF", str(tmp_path / "stepped"))
    example = start_example(server.endpoint, "pump")
    assert example.ask("a", 1, 2) == "seen 1"
    (tmp_path / "stepped").touch()
    assert example.ask("a", 1, 2) == "seen 2"
    assert len(ledger.next_seq) == 1


@retrying_clients
def test_a_client_that_was_refused_recovers_once_its_key_is_back(start_example, start_daemon, tmp_path):
    keys = tmp_path / "keys"
    command = [sys.executable, "-m", "somstream", "keygen", keys, "--client", "sensor"]
    subprocess.run(command, check=True, capture_output=True)
    daemon = start_daemon("--keys", str(keys))
    example = start_example(daemon.endpoint, "pump", keys / "sensor")
    assert example.ask("a", 1, 2) == "seen 1"
    daemon.kill()
    shutil.move(keys / "clients/write/sensor.key", tmp_path)
    daemon.start()
    assert example.ask("a", 3, 4).startswith("forbidden")
    shutil.move(tmp_path / "sensor.key", keys / "clients/write")
    assert example.ask("a", 3, 4) == "seen 2"


@retrying_clients
def test_curve_admits_only_listed_keys(start_example, start_daemon, tmp_path):
    keys = tmp_path / "keys"
    for name in ("sensor", "stranger"):
        command = [sys.executable, "-m", "somstream", "keygen", keys, "--client", name, "--role", "admin"]
        subprocess.run(command, check=True, capture_output=True)
    (keys / "clients/admin/stranger.key").unlink()
    endpoint = start_daemon("--keys", str(keys)).endpoint
    outsiders = {
        "keys|refused": start_example(endpoint, "pump", keys / "stranger", timeout_ms=1000),
        "keys": start_example(endpoint, "pump", timeout_ms=1000),
        "server.key": start_example(endpoint, "pump", tmp_path),
    }
    assert start_example(endpoint, "pump", keys / "sensor").ask("a", 1, 2) == "seen 1"
    for causes, outsider in outsiders.items():
        status, errors = outsider.finish()
        assert status == 1
        assert any(cause in errors for cause in causes.split("|"))
