import configparser
import re
import shlex
import socketserver
import sys
import tempfile
import threading
from contextlib import closing

import pytest

import somstream
from somstream.daemon.keys import make_client_key, make_server_key
from somstream.store import Location, Standing
from tests.daemon.api.calling import make_certificate
from tests.daemon.monitoring.programs import run
from tests.daemon.monitoring.scraping import eventually
from tests.deploy.recipes import DEPLOY, apart, relocated, running, serves_the_api, somstream_command

UNIT = (DEPLOY / "systemd/somstream.service").read_text()
API = (DEPLOY / "systemd/api.conf").read_text()
SETTINGS = configparser.ConfigParser(interpolation=None, strict=False)
SETTINGS.read_string(UNIT)
EXECUTABLE, *ARGUMENTS = shlex.split(SETTINGS["Service"]["ExecStart"])
[STATE] = re.findall(r"^Environment=SOMSTREAM_STATE=(.*)", UNIT, re.MULTILINE)


@pytest.mark.parametrize("drop_in", ["", API], ids=["alone", "with the API"])
def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path, drop_in):
    (tmp_path / "somstream.service.d").mkdir()
    (tmp_path / "somstream.service.d/api.conf").write_text(drop_in)
    unit = tmp_path / "somstream.service"
    unit.write_text(UNIT.replace(EXECUTABLE, sys.executable))
    run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_drop_in_serves_the_api_over_tls(tmp_path):
    certificate, key = make_certificate(credentials := tmp_path / "credentials")
    assert re.findall(r"^LoadCredential=([^:]+)", API, re.MULTILINE) == [certificate.name, key.name]
    make_server_key(keys := tmp_path / "etc/somstream")
    make_client_key(keys, "app", "write")
    given = dict(re.findall(r"^Environment=(\w+)=(.*)", API.replace("%d", str(credentials)), re.MULTILINE))
    free_ports = {"SOMSTREAM_BIND": "tcp://127.0.0.1:0", "SOMSTREAM_HTTP": "off"}
    assert serves_the_api(
        ARGUMENTS, {"SOMSTREAM_STATE": STATE} | given | free_ports, tmp_path, keys, certificate
    )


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


def started(manager, root, **settings):
    """`settings` are those of /etc/default/somstream, which win over the unit's."""
    return running(
        somstream_command(ARGUMENTS, root),
        root / "log",
        NOTIFY_SOCKET=manager.server_address,
        WATCHDOG_USEC="2000000",
        SOMSTREAM_BIND="tcp://127.0.0.1:0",
        SOMSTREAM_HTTP="127.0.0.1:0",
        **{"SOMSTREAM_STATE": relocated(STATE, root)} | settings,
    )


def test_its_command_reports_ready_feeds_the_watchdog_and_stops_cleanly(manager, tmp_path):
    with started(manager, tmp_path) as (process, logged):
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


def test_on_a_database_a_standby_counts_as_started_and_feeds_the_watchdog(manager, database, tmp_path):
    url, password = apart(database)
    with closing(Location(database).open()) as active:
        active.contend()
        eventually(lambda: active.standing() is Standing.ACTIVE)
        with started(manager, tmp_path, SOMSTREAM_STATE=url, PGPASSWORD=password):
            eventually(lambda: "READY=1" in manager.heard)
            assert "STATUS=standby" in manager.heard
            manager.heard.clear()
            eventually(lambda: "WATCHDOG=1" in manager.heard)
    assert not (tmp_path / "var").exists()
