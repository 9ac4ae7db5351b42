"""The example program of each client, which all speak the same lines on standard input and output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLIENTS = Path(__file__).parents[2] / "clients"


@pytest.fixture(scope="session")
def node_folder():
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    if not (CLIENTS / "node/node_modules").is_dir():
        pytest.skip("the Node client's modules are absent: run `npm ci` in clients/node")
    return CLIENTS / "node"


@pytest.fixture(scope="session")
def c_folder(tmp_path_factory):
    """Where the library and its example were built, with warnings as errors."""
    if not all(map(shutil.which, ("cc", "make", "pkg-config"))):
        pytest.skip("cc, make or pkg-config is not installed")
    found = {
        name: subprocess.run(["pkg-config", name]).returncode == 0
        for name in ("libzmq", "msgpack", "msgpack-c")
    }
    if not (found["libzmq"] and (found["msgpack"] or found["msgpack-c"])):
        pytest.skip("the headers of libzmq or msgpack-c are not installed")
    build = tmp_path_factory.mktemp("c")
    subprocess.run(["make", "-sC", CLIENTS / "c", f"BUILD={build}", "CFLAGS=-O2 -Werror"], check=True)
    return build


@pytest.fixture(scope="session")
def preload(tmp_path_factory):
    """For LD_PRELOAD: see preload.c."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("it takes Linux and cc")
    library = tmp_path_factory.mktemp("preload") / "preload.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("preload.c"), "-ldl"], check=True
    )
    return str(library)


class Example:
    def __init__(self, command, timeout):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            command, **pipes, text=True, env={**os.environ, "TIMEOUT_MS": timeout}
        )

    def send(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def read(self):
        return self.process.stdout.readline().strip() or pytest.fail(self.process.stderr.read())

    def ask(self, *words):
        self.send(*words)
        return self.read()

    def finish(self):
        """Its exit status and what it wrote to standard error."""
        _, errors = self.process.communicate()
        return self.process.returncode, errors


@pytest.fixture
def start_example(request, language):
    if language == "node":
        program = ["node", request.getfixturevalue("node_folder") / "example.js"]
    elif language == "c":
        program = [request.getfixturevalue("c_folder") / "example"]
    else:
        program = [sys.executable, CLIENTS / "python/example.py"]
    started = []

    def start(endpoint, model, *keys, timeout_ms=60_000):
        started.append(Example([*program, endpoint, model, *keys], str(timeout_ms)))
        return started[-1]

    yield start
    for example in started:
        with example.process:
            example.process.kill()
