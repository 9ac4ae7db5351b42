"""A client of several daemons, against peers whose roles a test sets."""

import asyncio
import time
from contextlib import ExitStack, closing

import pytest

import somstream
from somstream.client.route import split_endpoints
from tests.client.peers import Ledger, Peer, refusal


class Member:
    """A daemon whose `state` may also be "frozen". Members of one state share a ledger."""

    def __init__(self, ledger, state, state_id="one"):
        self.ledger, self.state, self.state_id = ledger, state, state_id
        self.after_learning = None

    def __call__(self, request):
        if self.state == "frozen":
            return None
        if request["op"] == "ping":
            return {**self.ledger(request), "state": self.state, "state_id": self.state_id}
        if self.state != "ready":
            return refusal("not_ready", starting=True)
        reply = self.ledger(request)
        return self.after_learning() if self.after_learning and request["op"] == "learn" else reply


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *members: ",".join(stack.enter_context(closing(Peer(each))).endpoint for each in members)


@pytest.fixture
def patient_search(monkeypatch):
    """So that each peer is heard, however busy the machine."""
    monkeypatch.setattr("somstream.client.route._FIRST_ROUND", 60)


@pytest.mark.parametrize(
    ("given", "endpoints"),
    [
        ("a:1, tcp://b:2,a:1", ["tcp://a:1", "tcp://b:2"]),
        ("ipc:///run/a,b", ["ipc:///run/a,b"]),
        ("ipc:///run/a,ipc:///run/b", ["ipc:///run/a", "ipc:///run/b"]),
    ],
)
def test_endpoints_are_joined_by_commas(given, endpoints):
    assert split_endpoints(given) == endpoints


@pytest.mark.parametrize("fate", ["frozen", "standby"])
@pytest.mark.parametrize("awaits", [False, True])
def test_a_learn_whose_reply_is_lost_in_a_takeover_counts_once(serve, fate, awaits):
    ledger = Ledger()
    first, second = Member(ledger, "ready"), Member(ledger, "standby")

    def hand_over():
        first.state, second.state = fate, "ready"

    first.after_learning = hand_over
    # So long a timeout that only the search, and no new connection, can end the wait.
    client = (somstream.AsyncClient if awaits else somstream.Client)(serve(second, first), timeout=20_000)
    learned = client.model("pump").learn([[1, 2], [3, 4]])
    assert (asyncio.run(learned) if awaits else learned).seen == len(ledger.rows) == 2
    client.close()


def test_daemons_of_different_states_are_refused_before_any_write(serve, patient_search):
    ledger = Ledger()
    with (
        somstream.Client(
            serve(Member(ledger, "ready"), Member(ledger, "ready", "two")), timeout=240
        ) as client,
        pytest.raises(somstream.Conflict, match="serve different states"),
    ):
        client.model("pump").learn([1, 2])
    assert not ledger.batches


def test_a_stranger_that_comes_up_later_is_not_followed(serve):
    first, stranger = Member(Ledger(), "ready"), Member(Ledger(), "frozen", "two")
    with somstream.Client(serve(first, stranger)) as client:
        client.model("pump").learn([1, 2])
        first.state, stranger.state = "standby", "ready"
        with pytest.raises(somstream.Error, match="serve different states"):
            client.model("pump").learn([1, 2])
    assert not stranger.ledger.batches


def test_with_none_active_the_error_says_how_each_is(serve):
    endpoints = serve(Member(Ledger(), "standby"), Member(Ledger(), "frozen"))
    with (
        somstream.Client(endpoints, timeout=4) as client,
        pytest.raises(
            somstream.Unavailable, match=r"no daemon is active: .* is standby, and .* did not answer"
        ),
    ):
        client.models()


def test_a_stranger_in_the_active_ones_place_is_not_followed(serve, monkeypatch, tmp_path):
    monkeypatch.setattr("somstream.client.connection._SEARCH_AFTER", 0)
    ledger, stranger = Ledger(), Member(Ledger(), "ready", "two")
    first, second = Peer(Member(ledger, "ready"), f"ipc://{tmp_path}/a"), Member(ledger, "standby")
    with somstream.Client(f"{first.endpoint},{serve(second)}") as client:
        client.model("pump").learn([1, 2])
        first.close()
        with closing(Peer(stranger, first.endpoint)):
            time.sleep(0.3)  # in which ZeroMQ connects to it
            with pytest.raises(somstream.Error, match="serve different states"):
                client.model("pump").learn([1, 2])
    assert not stranger.ledger.batches


def test_a_new_state_is_followed_once_all_serve_it(serve, patient_search):
    ledger = Ledger()
    first, second = Member(ledger, "ready"), Member(ledger, "standby")
    with somstream.Client(serve(first, second), timeout=240) as client:
        client.model("pump").learn([1, 2])
        first.state, first.state_id, second.state, second.state_id = "standby", "two", "ready", "two"
        assert client.model("pump").learn([1, 2]).seen == 2
