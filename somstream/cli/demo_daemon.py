"""The demo's own daemon: a child process on free loopback ports, with state that goes when it does."""

import re
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from somstream.cli.printing import tell
from somstream.protocol.errors import Unavailable

_LISTENING = re.compile(r"listening for (\w+) on (\S+)")
_SERVE = ("serve", "--bind", "tcp://127.0.0.1:*", "--events", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0")


@contextmanager
def temporary_daemon() -> Iterator[dict[str, str]]:
    """The addresses of a daemon that is ready, by what they are for: requests, events and http."""
    with tempfile.TemporaryDirectory(prefix="somstream-demo-") as state:
        command = [sys.executable, "-m", "somstream", *_SERVE, "--state", state]
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        try:
            log = daemon.stderr or ()
            addresses = _read_until_ready(log)
            # A log that nobody reads would fill its pipe and stall the daemon.
            threading.Thread(target=deque, args=(log, 0), daemon=True).start()
            yield addresses
        finally:
            daemon.kill()  # Its state is about to be deleted, so there is nothing to drain.
            daemon.wait()


def _read_until_ready(log: Iterable[str]) -> dict[str, str]:
    addresses, line, said_compiling = {}, "", False
    for line in log:
        if listening := _LISTENING.search(line):
            addresses[listening[1]] = listening[2]
        elif line.rstrip().endswith("ready"):
            return addresses
        elif "compiling" in line.lower() and not said_compiling:
            tell("The first start is compiling the kernels for this CPU, which can take a minute...")
            said_compiling = True
    raise Unavailable(f"the demo's daemon did not start: {line.strip()}")
