"""A disk or a memory that fails for a while is not damage."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from somstream import Busy, Damaged
from somstream.store import StoreError, Update
from somstream.store.sqlite.database import SqliteStore

SNAPSHOT = bytes(range(256)) * 20_000
LOAD = """
import pathlib, sqlite3, sys
from somstream.store.sqlite.database import SqliteStore
store = None
for _ in range(int(sys.argv[2])):
    try:
        store = store or SqliteStore(pathlib.Path(sys.argv[1]))
        exec(sys.argv[3])
        print(len(store.load("a").snapshot))
    except Exception as error:
        print(type(error).__name__)
"""


@pytest.fixture
def folder(tmp_path):
    with closing(SqliteStore(tmp_path / "state")) as store:
        store.commit([Update("a", 1, snapshot=SNAPSHOT)])
    return tmp_path / "state"


def loads(folder, times, prefix=(), before=""):
    command = [*prefix, sys.executable, "-c", LOAD, folder, str(times), before]
    return subprocess.check_output(command, text=True).split()


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize(
    ("error", "reads"), [("EIO", "3..8"), ("EIO", "50..55"), ("ETIMEDOUT", "3..8"), ("ETIMEDOUT", "50..55")]
)
def test_failed_reads_are_busy_at_the_start_and_later(folder, tmp_path, error, reads):
    fault = f"inject=pread64:error={error}:when={reads}"
    strace = "strace", "-o", tmp_path / "trace", "-P", folder / "somstream.db", "-e", fault
    outcomes = loads(folder, 8, strace)
    assert (outcomes[0], outcomes[-1]) == ("Busy", str(len(SNAPSHOT)))
    assert "Damaged" not in outcomes


def test_a_read_without_memory_says_so(folder):
    limit = "sqlite3.connect(':memory:').execute('PRAGMA hard_heap_limit = 900000')"
    assert loads(folder, 1, before=limit) == ["MemoryError"]


def test_a_database_that_another_program_has_locked_is_busy(folder):
    with closing(sqlite3.connect(folder / "somstream.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Busy, match="locked"):
            SqliteStore(folder)
    SqliteStore(folder).close()


def test_a_malformed_page_is_still_damage(folder):
    with (folder / "somstream.db").open("r+b") as file:
        file.seek(100 * 16384)
        file.write(b"\xff" * 16384)
    with closing(SqliteStore(folder)) as store, pytest.raises(Damaged, match="malformed"):
        store.load("a")


def test_a_commit_without_memory_is_rolled_back(folder):
    class TooMany(dict):
        def items(self):
            raise MemoryError

    with closing(SqliteStore(folder)) as store:
        with pytest.raises(StoreError, match="out of memory"):
            store.commit([Update("a", 2, record=b"lost"), Update("b", 1, added=TooMany())])
        store.commit([Update("a", 2, record=b"kept")])
        assert (store.models(), store.load("a").records) == (["a"], [b"kept"])
