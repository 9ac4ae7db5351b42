from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

from somstream import Client
from tests.client.peers import Ledger, Peer


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def peer(stack, ledger):
    return stack.enter_context(closing(Peer(ledger)))


@pytest.fixture
def scripted(stack, peer):
    """A model's handle on `peer`."""
    return lambda timeout=60: stack.enter_context(Client(peer.endpoint, timeout=timeout)).model("m")


@pytest.fixture
def client(daemon):
    with Client(daemon.endpoint, timeout=120) as client:
        yield client


@pytest.fixture
def name():
    return f"client-{uuid4().hex[:8]}"
