import configparser
import shlex
import socket
import sys
import tempfile

import somstream
from tests.daemon.monitoring.programs import run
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


def test_its_command_reports_ready_feeds_the_watchdog_and_stops_cleanly(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,  # The path of a socket has a small limit.
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
    ):
        manager.bind(f"{short}/notify")
        manager.settimeout(500)

        def wait_for(message):
            while message not in manager.recv(4096).decode().splitlines():
                pass

        with running(
            somstream_command(ARGUMENTS, tmp_path),
            tmp_path / "log",
            NOTIFY_SOCKET=manager.getsockname(),
            WATCHDOG_USEC="400000",
            SOMSTREAM_BIND="tcp://127.0.0.1:0",
            SOMSTREAM_HTTP="127.0.0.1:0",
        ) as (process, logged):
            endpoint = logged(r"listening for requests on (\S+)")
            wait_for("READY=1")
            with somstream.Client(endpoint, timeout=120) as client:
                assert client.create("pump", "som").learn([1, 2]).seen == 1
            for _ in range(3):
                wait_for("WATCHDOG=1")
            process.terminate()
            wait_for("STOPPING=1")
            assert process.wait() == 0
    assert any((tmp_path / "var/lib" / SETTINGS["Service"]["StateDirectory"]).iterdir())
