"""The Node and C clients with several endpoints."""

import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.client.peers import CUT, Ledger, Peer, eventually
from tests.client.test_several_endpoints import Member
from tests.daemon.pairs import endpoints, pair

both = pytest.mark.parametrize("language", ["node", "c"])

# So long that only the search, and no new connection, can end a wait.
ENDLESS_MS = 6 * 3600 * 1000

CURVE_GREETING = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01CURVE".ljust(64, b"\0")  # ZMTP 3.1


@pytest.fixture
def places():
    """Two endpoints. A port could be taken by another process while its peer is away."""
    with tempfile.TemporaryDirectory() as folder:  # The path of tmp_path could be too long for a socket.
        yield f"ipc://{folder}/first", f"ipc://{folder}/second"


def serving(member, endpoint):
    """It also creates models."""
    return closing(
        Peer(lambda request: {"ok": True} if request["op"] == "create" else member(request), endpoint)
    )


@contextmanager
def refusing(endpoint):
    """It requires keys, which the clients here lack. A ZeroMQ socket may hang up before it says so."""

    def greet(connection, *_):
        with suppress(OSError):
            connection.sendall(CURVE_GREETING)
            while connection.recv(256):
                pass

    path = Path(endpoint.removeprefix("ipc://"))
    path.unlink(missing_ok=True)
    with socketserver.ThreadingUnixStreamServer(str(path), greet) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.fixture
def serve(places):
    """Gives the joined endpoints of members."""
    with ExitStack() as stack:
        yield lambda *members: " , ".join(
            stack.enter_context(serving(*each)).endpoint for each in zip(members, places, strict=False)
        )


def hands_over(old, new, fate):
    """`old` learns the next sample, and meets its fate before it can reply."""

    def hand_over():
        old.state, new.state = "frozen" if fate == "cut" else fate, "ready"
        old.after_learning = None
        return CUT if fate == "cut" else None

    old.after_learning = hand_over


@both
@pytest.mark.parametrize("fate", ["cut", "frozen", "standby"])
def test_a_learn_whose_reply_is_lost_in_a_takeover_counts_once(start_example, serve, fate):
    ledger = Ledger()
    first, second = Member(ledger, "ready"), Member(ledger, "standby")
    example = start_example(serve(second, first), "pump", timeout_ms=ENDLESS_MS)
    hands_over(first, second, fate)
    assert example.ask("a", 1, 2) == "seen 1"
    second.state, first.state = "standby", "ready"
    assert example.ask("a", 3, 4) == "seen 2"
    assert example.finish() == (0, "")
    assert (ledger.rows.tolist(), list(ledger.next_seq.values())) == ([[1, 2], [3, 4]], [3])


def test_overlapping_calls_of_the_node_client_all_follow(node_folder, serve):
    ledger = Ledger()
    first, second = Member(ledger, "ready"), Member(ledger, "standby")
    hands_over(first, second, "frozen")
    program = f"""
        import {{ Client }} from "somstream";
        const client = new Client("{serve(first, second)}", {{ timeout: {ENDLESS_MS} }});
        await Promise.all(Array.from({{ length: 20 }}, (_, i) => client.model(`m${{i}}`).learn([i])));
        await client.close();
    """
    subprocess.run(["node", "--input-type=module", "-e", program], cwd=node_folder, check=True)
    assert sorted(ledger.rows[:, 0]) == list(range(20))


@both
@pytest.mark.parametrize("state_ids", [("one", "two"), (None, None)])
def test_daemons_of_different_states_are_refused(start_example, serve, state_ids):
    members = [Member(Ledger(), "standby", each) for each in state_ids]
    status, errors = start_example(serve(*members), "pump").finish()
    assert status == 1
    assert "conflict" in errors
    assert "serve different states" in errors


@both
@pytest.mark.parametrize("place", ["beside", "in its place"])
def test_a_stranger_that_comes_up_later_is_not_followed(start_example, serve, place):
    first, second = Member(Ledger(), "ready"), Member(Ledger(), "frozen", "two")

    def be_replaced():
        first.ledger, first.state_id, first.after_learning = second.ledger, "two", None
        return CUT

    example = start_example(serve(first, second), "pump", timeout_ms=ENDLESS_MS)
    assert example.ask("a", 1, 2) == "seen 1"
    if place == "beside":
        first.state, second.state = "standby", "ready"
    else:
        first.after_learning = be_replaced
    assert "serve different states" in example.ask("a", 3, 4)
    assert example.ask("a", 5, 6).startswith("conflict: ")
    assert not second.ledger.batches


@both
def test_a_new_state_is_followed_once_all_serve_it(start_example, serve):
    ledger = Ledger()
    first, second = Member(ledger, "ready"), Member(ledger, "standby")
    example = start_example(serve(first, second), "pump", timeout_ms=ENDLESS_MS)
    assert example.ask("a", 1, 2) == "seen 1"
    first.state, first.state_id, second.state, second.state_id = "standby", "two", "ready", "two"
    # On a busy machine, a search may not hear both in time.
    eventually(lambda: "serve different states" not in example.ask("a", 3, 4))
    first.state, second.state = "ready", "frozen"
    assert example.ask("a", 5, 6) == "seen 3"
    assert ledger.rows.tolist() == [[1, 2], [3, 4], [5, 6]]


@both
def test_one_daemon_that_refuses_the_key_does_not_fail_a_call(start_example, places):
    with refusing(places[0]), serving(Member(Ledger(), "ready"), places[1]):
        assert start_example(",".join(places), "pump", timeout_ms=ENDLESS_MS).ask("a", 1, 2) == "seen 1"


@both
def test_the_active_daemon_may_come_back_refusing_the_key(start_example, places):
    ledger = Ledger()
    with serving(second := Member(ledger, "standby"), places[1]):
        with serving(Member(ledger, "ready"), places[0]):
            example = start_example(",".join(places), "pump", timeout_ms=ENDLESS_MS)
            assert example.ask("a", 1, 2) == "seen 1"
        second.state = "ready"
        with refusing(places[0]):
            time.sleep(0.3)  # in which ZeroMQ connects to it
            assert example.ask("a", 3, 4) == "seen 2"


@both
def test_a_key_that_all_refuse_is_forbidden(start_example, places):
    with refusing(places[0]), refusing(places[1]):
        status, errors = start_example(",".join(places), "pump", timeout_ms=ENDLESS_MS).finish()
    assert status == 1
    assert "forbidden" in errors


@both
@pytest.mark.parametrize("other", ["did not answer", "refused the connection"])
def test_with_none_active_the_error_says_how_each_is(start_example, places, other):
    expected = f"no daemon is active: {places[0]} is standby, and {places[1]} {other}"
    with (
        serving(Member(Ledger(), "standby"), places[0]),
        serving(Member(Ledger(), "frozen"), places[1]) if other == "did not answer" else refusing(places[1]),
    ):
        for timeout_ms in (400, 2000, 10_000, 50_000):  # A busy machine needs longer to hear them.
            status, errors = start_example(",".join(places), "pump", timeout_ms=timeout_ms).finish()
            assert status == 1
            assert "unavailable" in errors
            if expected in errors:
                break
    assert expected in errors


@both
@pytest.mark.parametrize("rest", [",", ",nonsense"])
def test_a_bad_endpoint_among_several_is_refused(start_example, rest):
    with closing(Peer(Member(Ledger(), "ready"))) as peer:
        status, errors = start_example(peer.endpoint + rest, "pump").finish()
    assert status == 1
    assert "bad_request" in errors


@both
def test_the_path_of_a_lone_ipc_endpoint_may_have_commas(start_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The whole path could be too long for a socket.
    with closing(Peer(lambda request: {"ok": True, "seen": 1}, "ipc://a,b")) as peer:
        assert start_example("ipc://a,b", "pump", timeout_ms=ENDLESS_MS).ask("a", 1, 2) == "seen 1"
    assert [each["op"] for each in peer.requests] == ["create", "learn"]


@both
def test_learning_goes_on_through_the_handover_of_a_real_pair(start_example, database):
    with pair(database) as (first, second):
        example = start_example(endpoints([second, first]), "pump", timeout_ms=ENDLESS_MS)
        assert example.ask("a", 1, 2) == "seen 1"
        for value in range(20):
            example.send("a", value, 2)
        assert first.stop() == 0
        example.send("a", 3, 4)
        assert [example.read() for _ in range(21)] == [f"seen {seen}" for seen in range(2, 23)]
        assert example.finish() == (0, "")
