"""The commands and the clients in a process that lacks what Windows lacks."""

import os
import subprocess
import sys

from tests.cli.tables import new_name, write_log

WITHOUT_UNIX = """
import asyncio, os, select, signal, socket, subprocess, sys, time
# These have their own code for Windows, which they choose by the platform.
import click, numba, numpy, pandas, platformdirs, zmq

os.process_cpu_count = os.cpu_count  # Since Python 3.13, it would call what is removed below.
sys.modules.update(dict.fromkeys("fcntl resource pwd grp termios tty pty syslog".split()))
for module, names in {
    os: "fork register_at_fork getuid geteuid killpg pread pwrite fchmod fchown fdatasync sched_getaffinity "
    "sysconf uname O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC",
    signal: "SIGHUP SIGKILL SIGPIPE SIGUSR1 SIGUSR2 SIGALRM SIGQUIT pause alarm setitimer pthread_sigmask "
    "pthread_kill",
    select: "poll epoll",
    socket: "AF_UNIX",
    time: "clock_gettime CLOCK_BOOTTIME CLOCK_MONOTONIC",
}.items():
    if module is socket:
        class Loop(asyncio.SelectorEventLoop):
            add_reader = remove_reader = add_signal_handler = asyncio.AbstractEventLoop.add_reader

        loop = Loop()
    for name in names.split():
        vars(module).pop(name, None)

from click.testing import CliRunner

import somstream
from somstream.cli import main


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, (line, result.output)
    return result.output


run("--help")
for command in main.list_commands(None):
    run(f"{command} --help")
for command in ("serve", "demo"):
    assert "needs a Unix system" in run(command, 1)
name = sys.argv[1]
for line in (
    "feed {0} log.csv", "encode {0} log.csv", "describe {0}", "export {0} file", "import {0}.copy file",
    "export {0} map.csv", "backup all", "keygen keys --client app",
):
    run(line.format(name))


async def scenario():
    async with somstream.AsyncClient() as client, await client.events() as events:
        model = client.model(name)
        async with model.stream() as out:
            await out.send([101325.0, 3.0, 40.0])
        await asyncio.gather(*(model.learn([101325.0, 3.0, 40.0]) for _ in range(50)))
        await events.receive(0.01)
        return (await model.describe()).seen


assert loop.run_until_complete(scenario()) == 651
"""


def test_only_the_daemon_needs_unix(daemon, tmp_path):
    write_log(tmp_path / "log.csv")
    command = [sys.executable, "-c", WITHOUT_UNIX, new_name()]
    subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "SOMSTREAM_CONNECT": daemon.endpoint}, check=True
    )
