import sqlite3
from contextlib import closing
from shutil import copytree

import pytest

from somstream import Conflict, Damaged
from somstream.formats.numbers import DATABASE_FORMAT
from somstream.formats.sealed import seal
from somstream.formats.versions import version_name
from somstream.store import Store, Update

CODEBOOK = seal("a codebook", 1)
VERSION = version_name(CODEBOOK)


def fill(store):
    for model in ("a", "b"):
        store.commit([Update(model, 1, snapshot=b"state", added={VERSION: CODEBOOK})])
        for position in (2, 3, 4):
            store.commit([Update(model, position, record=b"entry %d" % position)])


@pytest.fixture
def folder(tmp_path):
    with closing(Store(tmp_path / "state")) as store:
        fill(store)
    return tmp_path / "state"


def tamper(folder, statement):
    with closing(sqlite3.connect(folder / "somstream.db", isolation_level=None)) as database:
        database.execute(statement)


def test_a_snapshot_takes_the_place_of_its_own_log(folder):
    large = bytes(range(256)) * 10_000
    with closing(Store(folder)) as store:
        store.commit([Update("a", 5, snapshot=large)])
        assert (store.load("a").snapshot, store.load("a").records) == (large, [])
        assert store.load("b").records == [b"entry 2", b"entry 3", b"entry 4"]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("UPDATE snapshots SET data = x'00' WHERE model = 'a'", "snapshot of model a"),
        ("UPDATE log SET data = 7 WHERE model = 'a' AND position = 3", "log record 3 of model a"),
        ("DELETE FROM log WHERE model = 'a' AND position = 3", "log record 3 of model a"),
        ("DELETE FROM log WHERE model = 'a' AND position = 4", "log of model a is incomplete"),
        ("DELETE FROM heads WHERE model = 'a'", "log of model a is incomplete"),
        ("DELETE FROM snapshots WHERE model = 'a'", "snapshot of model a is gone"),
        ("UPDATE versions SET data = x'00' WHERE model = 'a'", f"version {VERSION} of model a"),
    ],
)
def test_damage_is_named_and_spares_other_models(folder, statement, named):
    tamper(folder, statement)
    with closing(Store(folder)) as store:
        assert store.models() == ["a", "b"]
        with pytest.raises(Damaged, match=named):
            store.load("a")
            store.version("a", VERSION)
        assert store.load("b").position == 4


def test_commits_that_sqlite_drops_from_a_damaged_wal_are_missed(tmp_path):
    with closing(Store(tmp_path / "live")) as store:
        fill(store)
        crashed = copytree(tmp_path / "live", tmp_path / "crashed")
    wal = bytearray((crashed / "somstream.db-wal").read_bytes())
    wal[len(wal) // 2] ^= 1
    (crashed / "somstream.db-wal").write_bytes(wal)
    with pytest.raises(Damaged, match="of the 8 commits"):
        Store(crashed)
    (crashed / "somstream.tally").unlink()
    with closing(Store(crashed)) as store:
        assert store.models() == ["a"]


def test_a_database_that_vanished_is_missed(folder):
    (folder / "somstream.db").unlink()
    with pytest.raises(Damaged, match="0 of the 8 commits"):
        Store(folder)


def test_a_newer_format_is_refused_untouched(folder):
    tamper(folder, f"PRAGMA user_version = {DATABASE_FORMAT + 1}")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(Conflict, match=f"format {DATABASE_FORMAT + 1}"):
        Store(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_older_format_is_raised_before_anything_newer_is_written(folder):
    tamper(folder, "PRAGMA user_version = 1")
    with closing(Store(folder)) as store:
        assert store.models() == ["a", "b"]
        # Where an older release looks, also after a crash.
        assert (folder / "somstream.db").read_bytes()[60:64] == DATABASE_FORMAT.to_bytes(4)


def test_the_folder_is_private_and_has_one_user(folder):
    with closing(Store(folder)):
        assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
        with pytest.raises(Conflict, match="another daemon"):
            Store(folder)


def test_a_backup_holds_nothing_of_a_dropped_model(folder, tmp_path):
    with closing(Store(folder)) as store:
        store.commit([Update("c", 1, snapshot=b"secret" * 10_000)])
        store.commit([Update("c", 0, dropped=True)])
        assert b"secret" not in store.back_up(tmp_path).read_bytes()


def test_a_backup_is_refused_beside_the_wal_of_a_crash(tmp_path):
    with closing(Store(tmp_path / "live")) as store:
        fill(store)
        backup = store.back_up(tmp_path)
        store.commit([Update("a", 5, record=b"later")])
        crashed = copytree(tmp_path / "live", tmp_path / "crashed")
    backup.replace(crashed / "somstream.db")
    with pytest.raises(Conflict, match="restore into an empty folder"):
        Store(crashed)
    (crashed / "somstream.db-wal").unlink()
    with closing(Store(crashed)) as store:
        assert store.load("a").position == 4


def test_a_damaged_version_is_logged(folder, caplog):
    tamper(folder, "UPDATE versions SET data = x'00'")
    with closing(Store(folder)) as store, pytest.raises(Damaged):
        store.version("a", VERSION)
    assert f"version {VERSION} of model a" in caplog.text
