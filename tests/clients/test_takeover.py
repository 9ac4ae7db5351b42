"""The Node and C clients with several endpoints."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.client.peers import CUT, Ledger, Peer
from tests.client.test_several_endpoints import Member
from tests.daemon.pairs import endpoints, pair

both = pytest.mark.parametrize("language", ["node", "c"])

# So long that only the search, and no new connection, can end a wait.
ENDLESS_MS = 6 * 3600 * 1000


@pytest.fixture
def serve():
    """Gives the joined endpoints of members that also create models."""

    def script(member):
        return lambda request: {"ok": True} if request["op"] == "create" else member(request)

    with ExitStack() as stack:
        yield lambda *members: " , ".join(
            stack.enter_context(closing(Peer(script(each)))).endpoint for each in members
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

    example = start_example(serve(first, second), "pump")
    assert example.ask("a", 1, 2) == "seen 1"
    if place == "beside":
        first.state, second.state = "standby", "ready"
    else:
        first.after_learning = be_replaced
    assert "serve different states" in example.ask("a", 3, 4)
    assert example.ask("a", 5, 6).startswith("conflict: ")
    assert not second.ledger.batches


@both
def test_with_none_active_the_error_says_how_each_is(start_example, serve):
    joined = serve(Member(Ledger(), "standby"), Member(Ledger(), "frozen"))
    standby, frozen = joined.split(" , ")
    status, errors = start_example(joined, "pump", timeout_ms=2000).finish()
    assert status == 1
    assert "unavailable" in errors
    assert f"no daemon is active: {standby} is standby, and {frozen} did not answer" in errors


@both
@pytest.mark.parametrize("rest", [",", ",nonsense"])
def test_a_bad_endpoint_among_several_is_refused(start_example, serve, rest):
    status, errors = start_example(serve(Member(Ledger(), "ready")) + rest, "pump").finish()
    assert status == 1
    assert "bad_request" in errors


@both
def test_the_path_of_a_lone_ipc_endpoint_may_have_commas(start_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The whole path could be too long for a socket.
    with closing(Peer(lambda request: {"ok": True, "seen": 1}, "ipc://a,b")) as peer:
        assert start_example("ipc://a,b", "pump").ask("a", 1, 2) == "seen 1"
    assert [each["op"] for each in peer.requests] == ["create", "learn"]


@both
def test_learning_goes_on_through_the_handover_of_a_real_pair(start_example, database):
    with pair(database) as (first, second):
        example = start_example(endpoints([second, first]), "pump")
        assert example.ask("a", 1, 2) == "seen 1"
        for value in range(20):
            example.send("a", value, 2)
        assert first.stop() == 0
        example.send("a", 3, 4)
        assert [example.read() for _ in range(21)] == [f"seen {seen}" for seen in range(2, 23)]
        assert example.finish() == (0, "")
