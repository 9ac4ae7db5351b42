"""Neither slow clients nor a hung daemon keep the probes and metrics from anyone."""

import shutil
import socket
import threading
import tracemalloc
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest

from somstream.daemon.monitoring import measurer, model_metrics, site
from tests.daemon.monitoring.scraping import Scrape, get

SCRAPE, LIVE = (
    f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() for path in ("/metrics", "/live.json")
)


@pytest.fixture
def connect(host):
    """Opens a connection that sends some bytes and reads nothing."""
    with ExitStack() as connections:

        def connect(sent):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", urlsplit(host.http).port))
            connection.sendall(sent)
            return connection

        yield connect


@contextmanager
def hung_model(host):
    """A model that has changed, and whose thread gets to no measurement."""
    release = threading.Event()
    host.create("pump", shape=(2, 2))
    host.worker.submit(release.wait)
    host.write("pump", "learn", np.random.default_rng(0).random((50, 3)))
    try:
        yield
    finally:
        release.set()


@pytest.mark.parametrize(
    "sent", [b"", b"GET /metr", SCRAPE, LIVE], ids=["idle", "trickling", "scrape", "page"]
)
def test_slow_connections_keep_nobody_out_and_take_no_threads(host, connect, monkeypatch, sent):
    monkeypatch.setattr(measurer, "TIMEOUT", 0.2)
    monkeypatch.setattr(model_metrics, "exposition", lambda _: "#" * 2**20)  # more than a socket holds
    get(host.http, "/metrics")
    with hung_model(host):
        threads = threading.active_count()
        for _ in range(400):
            connect(sent)
        assert [get(host.http, path).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        assert threading.active_count() <= threads + 4


def bounded(**bounds):
    return pytest.mark.parametrize("host", [site._BOUNDS._replace(**bounds)], indirect=True, ids=[""])


@bounded(seconds=600)
def test_the_connection_that_has_waited_longest_makes_room(host, connect):
    first, *_, last = [connect(b"") for _ in range(300)]
    assert first.recv(1) == b""
    last.sendall(SCRAPE)
    assert last.recv(12) == b"HTTP/1.1 200"


@bounded(seconds=1)
@pytest.mark.parametrize("sent", [b"", b"GET /metr"], ids=["idle", "trickling"])
def test_a_client_that_sends_no_request_is_cut(host, connect, sent):
    assert connect(sent).recv(1) == b""


def test_a_client_that_sends_very_many_requests_ahead_is_cut(host, connect):
    assert connect(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n" * 300).recv(1) == b""


@bounded(unread_bytes=2**22)
def test_unread_responses_take_bounded_memory(host, connect, monkeypatch):
    monkeypatch.setattr(model_metrics, "exposition", lambda _: "#" * 2**20)
    tracemalloc.start()
    try:
        for _ in range(40):
            connect(SCRAPE).recv(1)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_measurements_do_not_pile_up_behind_a_hung_commit(host, monkeypatch):
    monkeypatch.setattr(measurer, "TIMEOUT", 0.01)
    with hung_model(host):
        for path in ("/metrics", "/live.json") * 10:
            assert get(host.http, path).status == 200
    host.worker.submit(int).result()
    assert len(host.inspected) <= 3


def test_a_scrape_gives_the_last_figures_of_a_disk_that_hangs(host, monkeypatch):
    size, release, usage = Scrape(host.http).value("disk_size_bytes"), threading.Event(), shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: release.wait() and usage(path))
    try:
        assert [Scrape(host.http).value("disk_size_bytes") for _ in range(3)] == [size] * 3
    finally:
        release.set()
