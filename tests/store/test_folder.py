"""What only a state in a folder has."""

from contextlib import closing
from shutil import copytree

import pytest

from somstream import Conflict, Damaged
from somstream.formats.numbers import DATABASE_FORMAT
from somstream.store import Update
from somstream.store.sqlite.database import SqliteStore
from tests.store.filled import fill, tamper


@pytest.fixture
def folder(tmp_path):
    with closing(SqliteStore(tmp_path / "state")) as store:
        fill(store)
    return tmp_path / "state"


def test_commits_that_sqlite_drops_from_a_damaged_wal_are_missed(tmp_path):
    with closing(SqliteStore(tmp_path / "live")) as store:
        fill(store)
        crashed = copytree(tmp_path / "live", tmp_path / "crashed")
    wal = bytearray((crashed / "somstream.db-wal").read_bytes())
    wal[len(wal) // 2] ^= 1
    (crashed / "somstream.db-wal").write_bytes(wal)
    with pytest.raises(Damaged, match="of the 8 commits"):
        SqliteStore(crashed)
    (crashed / "somstream.tally").unlink()
    with closing(SqliteStore(crashed)) as store:
        assert store.models() == ["a"]


def test_a_database_that_vanished_is_missed(folder):
    (folder / "somstream.db").unlink()
    with pytest.raises(Damaged, match="0 of the 8 commits"):
        SqliteStore(folder)


def test_a_newer_format_is_refused_untouched(folder):
    tamper(folder, f"PRAGMA user_version = {DATABASE_FORMAT + 1}")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(Conflict, match=f"format {DATABASE_FORMAT + 1}"):
        SqliteStore(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_older_format_is_raised_before_anything_newer_is_written(folder):
    tamper(folder, "PRAGMA user_version = 1")
    with closing(SqliteStore(folder)) as store:
        assert store.models() == ["a", "b"]
        # Where an older release looks, also after a crash.
        assert (folder / "somstream.db").read_bytes()[60:64] == DATABASE_FORMAT.to_bytes(4)


def test_the_folder_is_private_and_has_one_user(folder):
    with closing(SqliteStore(folder)):
        assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
        with pytest.raises(Conflict, match="another daemon"):
            SqliteStore(folder)


def test_a_backup_is_refused_beside_the_wal_of_a_crash(tmp_path):
    with closing(SqliteStore(tmp_path / "live")) as store:
        fill(store)
        backup = store.back_up(tmp_path)
        store.commit([Update("a", 5, record=b"later")])
        crashed = copytree(tmp_path / "live", tmp_path / "crashed")
    backup.replace(crashed / "somstream.db")
    with pytest.raises(Conflict, match="restore into an empty folder"):
        SqliteStore(crashed)
    (crashed / "somstream.db-wal").unlink()
    with closing(SqliteStore(crashed)) as store:
        assert store.load("a").position == 4
