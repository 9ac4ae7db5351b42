import configparser
import shlex
import socketserver
import sys
import tempfile
import threading

import pytest

import somstream
from tests.daemon.monitoring.programs import run
from tests.daemon.monitoring.scraping import eventually
from tests.deploy.recipes import DEPLOY, running, somstream_command

UNIT = (DEPLOY / "systemd/somstream.service").read_text()
SETTINGS = configparser.ConfigParser(interpolation=None)
SETTINGS.read_string(UNIT)
EXECUTABLE, *ARGUMENTS = shlex.split(SETTINGS["Service"]["ExecStart"])


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "somstream.service"
    unit.write_text(UNIT.replace(EXECUTABLE, sys.executable))
    run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


@pytest.fixture
def manager():
    """Stands where systemd would. It reads all the time, since a full socket drops messages."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            server.heard += self.request[0].decode().splitlines()

    with (
        tempfile.TemporaryDirectory() as short,  # The path of a socket has a small limit.
        socketserver.UnixDatagramServer(f"{short}/notify", Handler) as server,
    ):
        server.heard = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_its_command_reports_ready_feeds_the_watchdog_and_stops_cleanly(manager, tmp_path):
    with running(
        somstream_command(ARGUMENTS, tmp_path),
        tmp_path / "log",
        NOTIFY_SOCKET=manager.server_address,
        WATCHDOG_USEC="2000000",
        SOMSTREAM_BIND="tcp://127.0.0.1:0",
        SOMSTREAM_HTTP="127.0.0.1:0",
    ) as (process, logged):
        endpoint = logged(r"listening for requests on (\S+)")
        eventually(lambda: "READY=1" in manager.heard)
        with somstream.Client(endpoint, timeout=120) as client:
            assert client.create("pump", "som").learn([1, 2]).seen == 1
        manager.heard.clear()
        eventually(lambda: manager.heard.count("WATCHDOG=1") >= 2)
        process.terminate()
        assert process.wait() == 0
        eventually(lambda: "STOPPING=1" in manager.heard)
    assert any((tmp_path / "var/lib" / SETTINGS["Service"]["StateDirectory"]).iterdir())
