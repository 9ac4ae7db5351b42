"""What every store does, in a folder and in PostgreSQL."""

import shutil

import pytest

from somstream import BadRequest, Conflict, Damaged
from somstream.store import Location, Update, migrate, tables
from tests.store.filled import CODEBOOK, VERSION, active, fill, tamper

ODD_TOKEN = "a\0\\x'%s?é"


@pytest.fixture(params=["folder", "database"])
def new_place(request, tmp_path_factory):
    if request.param == "folder":
        return lambda: tmp_path_factory.mktemp("state")
    return request.getfixturevalue("new_database")


@pytest.fixture
def place(new_place):
    with active(place := new_place()) as store:
        fill(store)
    return place


def contents(store):
    return [(store.load(model), store.version(model, VERSION)) for model in sorted(store.models())]


def test_a_snapshot_takes_the_place_of_its_own_log(place):
    large = bytes(range(256)) * 10_000
    with active(place) as store:
        store.commit([Update("a", 5, record=b"short-lived"), Update("a", 6, snapshot=large)])
        assert (store.load("a").snapshot, store.load("a").records) == (large, [])
        assert store.load("b").records == [b"entry 2", b"entry 3", b"entry 4"]


def test_versions_and_models_go_when_they_are_removed(place):
    with active(place) as store:
        store.commit([Update("a", 5, snapshot=b"new", removed=[VERSION]), Update("b", 0, dropped=True)])
        assert (store.models(), store.load("a").versions, store.load("b")) == (["a"], set(), None)
        assert store.version("a", VERSION) is store.version("b", VERSION) is None


def test_the_latest_receipts_are_kept_whatever_their_tokens(place, monkeypatch):
    monkeypatch.setattr(tables, "RECEIPTS_KEPT", 2)
    tokens = ["first", ODD_TOKEN, "a"]
    with active(place) as store:
        for position, token in enumerate(tokens, 5):
            store.commit([Update("a", position, snapshot=b"state", receipt=(token, token.encode()))])
        assert [store.receipt("a", token) for token in tokens] == [None, ODD_TOKEN.encode(), b"a"]
        assert store.receipt("b", "a") is None


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("UPDATE snapshots SET data = checksum WHERE model = 'a'", "snapshot of model a"),
        ("UPDATE log SET data = NULL WHERE model = 'a' AND position = 3", "log record 3 of model a"),
        ("DELETE FROM log WHERE model = 'a' AND position = 3", "log record 3 of model a"),
        ("DELETE FROM log WHERE model = 'a' AND position = 4", "log of model a is incomplete"),
        ("DELETE FROM heads WHERE model = 'a'", "log of model a is incomplete"),
        ("DELETE FROM snapshots WHERE model = 'a'", "snapshot of model a is gone"),
        ("UPDATE versions SET data = substr(data, 2) WHERE model = 'a'", f"version {VERSION} of model a"),
    ],
)
def test_damage_is_named_and_spares_other_models(place, statement, named):
    tamper(place, statement)
    with active(place) as store:
        assert sorted(store.models()) == ["a", "b"]
        with pytest.raises(Damaged, match=named):
            store.load("a")
            store.version("a", VERSION)
        assert store.load("b").position == 4


def test_a_damaged_version_is_logged(place, caplog):
    tamper(place, "UPDATE versions SET data = substr(data, 2)")
    with active(place) as store, pytest.raises(Damaged):
        store.version("a", VERSION)
    assert f"version {VERSION} of model a" in caplog.text


def test_a_backup_is_a_state_with_nothing_of_a_dropped_model(place, tmp_path):
    with active(place) as store:
        store.commit([Update("c", 1, snapshot=b"secret" * 10_000)])
        store.commit([Update("c", 0, dropped=True, receipt=(ODD_TOKEN, b"done"))])
        backup = shutil.move(store.back_up(tmp_path), tmp_path / "somstream.db")
        assert b"secret" not in backup.read_bytes()
        with active(tmp_path) as restored:
            assert contents(restored) == contents(store)
            assert restored.receipt("c", ODD_TOKEN) == b"done"
            assert restored.lineage != store.lineage


def test_a_state_goes_whole_to_postgres_and_back(place, database, tmp_path):
    with active(place) as store:
        store.commit([Update("c", 1, snapshot=bytes(range(256)) * 10_000, receipt=(ODD_TOKEN, b"done"))])
        before = contents(store)
    for source, target in ((place, database), (database, tmp_path / "back")):
        migrate(Location(source), Location(target))
    for each in (place, database, tmp_path / "back"):
        with active(each) as store:
            assert contents(store) == before
            assert (store.receipt("c", ODD_TOKEN), store.version("a", VERSION)) == (b"done", CODEBOOK)
            store.commit([Update("a", 5, record=b"later", receipt=("next", b""))])


def test_a_migration_leaves_no_write_behind_and_overwrites_nothing(place, new_place):
    other = new_place()
    with pytest.raises(BadRequest, match="holds no state"):
        migrate(Location(other), Location(new_place()))
    with active(place), pytest.raises(Conflict, match="daemon is using"):
        migrate(Location(place), Location(other))
    with active(other) as store:
        with pytest.raises(Conflict, match="daemon is using"):
            migrate(Location(place), Location(other))
        store.commit([Update("own", 1, snapshot=b"state")])
    with pytest.raises(Conflict, match="holds a state already"):
        migrate(Location(place), Location(other))
    with active(other) as store:
        assert store.models() == ["own"]
