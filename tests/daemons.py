"""Real daemons, as child processes on free loopback ports."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack
import zmq

PATIENCE = 300
"""Seconds, enough for a first start that compiles on a loaded machine."""

_FLAGS = {"requests": "--bind", "ingest": "--ingest", "events": "--events", "http": "--http"}
_LISTENING = re.compile(r'listening for (\w+) on ([^\s"]+)')


class DidNotStart(Exception):
    """The daemon exited, and this is its log."""


class Daemon:
    """`args` go to `somstream serve`, and win over the defaults. `prefix` is a command to run it under."""

    def __init__(self, state, *args, env=None, prefix=()):
        self.state = state if "://" in str(state) else Path(state)
        self.args, self.env, self.prefix = list(map(str, args)), env or {}, prefix
        self.endpoint = self.ingest = self.events = "tcp://127.0.0.1:*"
        self.http = "http://127.0.0.1:0"
        self.api = None
        """Its URL, if it was started with --api."""
        self.process, self.lines = None, []
        self._news, self._ended = threading.Condition(), False

    @property
    def log(self):
        """What the last run has written so far."""
        return "".join(self.lines)

    def launch(self):
        """Start it, on the ports of its last run, and do not wait."""
        addresses = self.endpoint, self.ingest, self.events, self.http.removeprefix("http://")
        flags = [word for pair in zip(_FLAGS.values(), addresses, strict=True) for word in pair]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SOMSTREAM_")}
        self.lines, self._ended = [], False
        self.process = subprocess.Popen(
            [
                *self.prefix,
                sys.executable,
                "-m",
                "somstream",
                "serve",
                "--state",
                self.state,
                *flags,
                *self.args,
            ],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=inherited | {"PYTHONFAULTHANDLER": "1"} | self.env,
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def start(self):
        self.launch()
        return self.wait_until_started()

    def wait_until_started(self):
        if not self.wait_for_log(r'(ready|standing by)("}|$)'):
            self.kill()
            raise DidNotStart(self.log)
        found = dict(_LISTENING.findall(self.log))
        self.endpoint, self.ingest, self.events = found["requests"], found["ingest"], found["events"]
        self.http = found.get("http", self.http)
        self.api = found.get("api")
        return self

    def wait_for_log(self, pattern):
        """The match, once the log has one, or None if the daemon exits first."""
        with self._news:
            self._news.wait_for(lambda: re.search(pattern, self.log, re.M) or self._ended, PATIENCE)
            return re.search(pattern, self.log, re.M)

    def kill(self):
        return self._end(signal.SIGKILL)

    def freeze(self):
        os.killpg(self.process.pid, signal.SIGSTOP)

    def wake(self):
        os.killpg(self.process.pid, signal.SIGCONT)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        return self._end(signal.SIGTERM)

    def request(self, **fields):
        """The reply to one request, whether it is an error or not."""
        with self.connected() as socket:
            socket.send(msgpack.packb(fields))
            return msgpack.unpackb(socket.recv())

    def ask(self, op, model=None, **fields):
        """The reply to a request that must succeed."""
        reply = self.request(op=op, **({"model": model} if model else {}), **fields)
        assert reply["ok"], reply
        return reply

    def pipeline(self, requests):
        """Send all, and then read their replies, which are returned in the same order."""
        with self.connected() as socket:
            for number, request in enumerate(requests):
                socket.send(msgpack.packb({**request, "id": number}))
            return sorted((msgpack.unpackb(socket.recv()) for _ in requests), key=lambda reply: reply["id"])

    @contextmanager
    def connected(self, kind=zmq.DEALER, endpoint=None, **options):
        with zmq.Context.instance().socket(kind) as socket:
            socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, PATIENCE * 1000, PATIENCE * 1000
            for name, value in options.items():
                setattr(socket, name, value)
            socket.connect(endpoint or self.endpoint)
            try:
                yield socket
            except zmq.Again as error:
                error.add_note(f"The daemon's exit status is {self.process.poll()}, and its log:\n{self.log}")
                raise

    def _end(self, number):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
        self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return self.process.returncode

    def _read_log(self):
        with self.process.stderr as stream:
            for line in stream:
                with self._news:
                    self.lines.append(line)
                    self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()
