"""What is dropped or pruned leaves the files, and nothing else does."""

import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest

from somstream.store import Update, tables
from somstream.store.sqlite import database, eraser, writing
from somstream.store.sqlite.database import SqliteStore

SECRET = b"a raw sample"


def holds_secret(folder):
    while True:
        with suppress(FileNotFoundError):  # A rewrite may be moving the files.
            return any(SECRET in path.read_bytes() for path in sorted(folder.iterdir(), reverse=True))


def wait_until_erased(folder):
    deadline = time.monotonic() + 60
    while holds_secret(folder):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fill(store):
    """Rows of many sizes, so that the two models share pages."""
    store.commit([Update("secret", 1, snapshot=SECRET * 9000), Update("other", 1, snapshot=b"state")])
    for position in range(2, 60):
        secret, other = SECRET * (position * 37 % 400), b"other" * (position * 53 % 900)
        store.commit([Update("secret", position, record=secret), Update("other", position, record=other)])


def rows_in(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        tables = ("heads", "snapshots", "log", "versions")
        rows = {table: sorted(db.execute(f"SELECT * FROM {table}")) for table in tables}
        return rows | {"receipts": db.execute("SELECT * FROM receipts ORDER BY rowid").fetchall()}


def test_a_small_store_erases_a_drop_and_a_prune_at_once(tmp_path):
    with closing(SqliteStore(tmp_path)) as store:
        fill(store)
        before = store.load("other")
        store.commit([Update("secret", 0, dropped=True, receipt=("token", b"reply"))])
        assert not holds_secret(tmp_path)
        assert (store.load("other"), store.receipt("secret", "token")) == (before, b"reply")
        assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}
        store.commit([Update("other", 60, record=b"", added={"early": SECRET})])
        store.commit([Update("other", 61, snapshot=b"state", removed=["early"])])
        wait_until_erased(tmp_path)


def test_a_database_that_is_a_link_is_erased_where_it_lies(tmp_path):
    for name in ("state", "disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "state/somstream.db").symlink_to(tmp_path / "disk/models.db")
    with closing(SqliteStore(tmp_path / "state")) as store:
        fill(store)
        store.commit([Update("secret", 0, dropped=True)])
    assert (tmp_path / "state/somstream.db").is_symlink() and not holds_secret(tmp_path / "disk")


def random_updates(seed):
    draw, positions = random.Random(seed), {}
    for number in count():
        model, data = f"m{draw.randrange(12)}", draw.randbytes(draw.choice([9, 900, 90_000]))
        update = Update(model, positions.get(model, 0) + 1, receipt=(str(number), b"reply"))
        if draw.random() < 0.05:
            update.position, update.dropped = 0, True
        elif update.position == 1 or draw.random() < 0.2:
            update.snapshot, update.removed = data, [f"v{draw.randrange(5)}"]
        else:
            update.record, update.added = data, {f"v{draw.randrange(5)}": data}
        positions[model] = update.position
        yield update


def test_rewrites_and_backups_miss_no_commit_that_comes_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_QUICKLY_REWRITTEN", 0)
    monkeypatch.setattr(eraser, "_REST_FACTOR", 0)
    monkeypatch.setattr(tables, "RECEIPTS_KEPT", 50)
    made, backups, source = [], [], random_updates(0)
    with closing(SqliteStore(tmp_path / "state")) as store, ThreadPoolExecutor(1) as pool:
        fill(store)
        store.back_up(tmp_path)
        for number in range(400):
            made.append(Update("secret", 0, dropped=True) if number == 300 else next(source))
            store.commit(made[-1:])
            if number % 100 == 50:
                (tmp_path / str(number)).mkdir()
                backups.append(pool.submit(store.back_up, tmp_path / str(number)))
        wait_until_erased(tmp_path / "state")
    SqliteStore(tmp_path / "state").close()
    copies = [tmp_path / "state/somstream.db", *(backup.result() for backup in backups)]
    # Each must equal a database that took as many commits, and was never rewritten.
    with closing(sqlite3.connect(tmp_path / "backup", isolation_level=None)) as twin:
        twin.execute("PRAGMA synchronous = OFF")
        first = done = commits_in(tmp_path / "backup")
        for copy in sorted(copies, key=commits_in):
            writing.write(twin, "main", made[done - first : (done := commits_in(copy)) - first], done)
            assert rows_in(copy) == rows_in(tmp_path / "backup")
    assert done == first + len(made)


def commits_in(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT commits FROM tally").fetchone()[0]


@pytest.mark.parametrize("restart", [False, True])
def test_a_full_disk_only_puts_it_off(tmp_path, monkeypatch, restart):
    monkeypatch.setattr(eraser, "_RETRY_SECONDS", 0.01)
    with closing(SqliteStore(tmp_path)) as store:
        fill(store)
        store.commit([Update("large", 1, snapshot=bytes(3_000_000))])
    allowed = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(SqliteStore(tmp_path)) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, allowed[1]))
        try:
            store.commit([Update("secret", 0, dropped=True)])
            store.commit([Update("other", 60, record=b"later")])
            assert holds_secret(tmp_path)
            if restart:
                store.close()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, allowed)
        with closing(SqliteStore(tmp_path) if restart else store) as again:
            wait_until_erased(tmp_path)
            assert (again.models(), again.load("other").position) == (["large", "other"], 60)


DROP = """
import pathlib, sys
from somstream.store import Update
from somstream.store.sqlite.database import SqliteStore
store = SqliteStore(pathlib.Path(sys.argv[1]))
store.commit([Update("other", 60, record=b"before")])
print(60, flush=True)
store.commit([Update("secret", 0, dropped=True)])
store.commit([Update("other", 61, record=b"after")])
print(61, flush=True)
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize(
    "calls",
    [
        "/^rename",
        *(
            pytest.param(calls, marks=pytest.mark.slow)
            for calls in ("fsync", "fdatasync", "/^unlink", "ftruncate")
        ),
    ],
)
@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
def test_a_kill_or_an_error_at_any_step_loses_nothing(tmp_path, calls, fault):
    with closing(SqliteStore(tmp_path / "start")) as store:
        fill(store)
    for step in count(1):
        folder, trace = shutil.copytree(tmp_path / "start", tmp_path / str(step)), tmp_path / "trace"
        strace = "strace", "-o", trace, "-e", f"trace={calls}", "-e", f"inject={calls}:{fault}:when={step}"
        run = subprocess.run([*strace, sys.executable, "-B", "-c", DROP, folder], capture_output=True)
        acknowledged = max(map(int, run.stdout.split()), default=59)
        with closing(SqliteStore(folder)) as store:
            assert store.load("other").position >= acknowledged
            if store.load("secret") is None:
                wait_until_erased(folder)
            else:
                assert acknowledged < 61
        if run.returncode == 0 and "INJECTED" not in trace.read_text():
            break
    assert step > 1
