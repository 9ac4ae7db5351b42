"""What only a state in PostgreSQL has: an address with a password, terms and fences."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import psycopg
import pytest
from click.testing import CliRunner

from somstream import BadRequest, Busy, Conflict, Unavailable
from somstream.cli import main
from somstream.formats.numbers import POSTGRES_FORMAT
from somstream.store import Location, Standing, StoreError, Update, migrate
from somstream.store.postgres import database as database_module
from somstream.store.postgres import lease
from tests.client.peers import eventually
from tests.postgres import PASSWORD, Postgres, run
from tests.store.filled import active, fill, tamper

CUT_OFF = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name LIKE 'somstream%'"
)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 1.0)
    monkeypatch.setattr(lease, "_STEP_SECONDS", 0.02)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://app:hush%zz@127.0.0.1/state",
        "postgresql://app:p@hush@127.0.0.1/state",
        "postgresql://app:hush/hush@127.0.0.1/state",
        "postgresql://app:12/hush@127.0.0.1/state",
        "postgresql://app:hush/x?hush@127.0.0.1/state",
        "postgresql://app:hush/state",
        "postgresql://app@127.0.0.1/state&password=hush",
        "postgresql+psycopg://app:hush@127.0.0.1/state",
        "postgresql:/app:hush@127.0.0.1/state",
        "app:hush@127.0.0.1/state",
        "host=127.0.0.1 password=hush",
    ],
)
def test_a_malformed_address_is_refused_without_its_password(address):
    with pytest.raises(BadRequest, match="postgresql://USER@HOST") as refusal:
        Location(address)
    assert "hush" not in refusal.value.message


def test_an_address_is_shown_without_its_password():
    shown = str(Location("postgres://app:hush@one:1,two/state?password=hush&sslpassword=hush"))
    assert shown == "postgresql://one:1,two/state"


def test_a_refused_connection_names_its_cause(database):
    with pytest.raises(Unavailable, match="password authentication failed") as refusal:
        Location(database.replace(PASSWORD, f"{PASSWORD}2")).open()
    assert PASSWORD not in refusal.value.message


def test_a_newer_format_is_refused(database):
    Location(database).open().close()
    tamper(database, f"UPDATE tally SET format = {POSTGRES_FORMAT + 1}")
    with pytest.raises(Conflict, match=f"format {POSTGRES_FORMAT + 1}"):
        Location(database).open()


def test_a_database_in_the_middle_of_its_restore_is_not_served(database):
    Location(database).open().close()
    tamper(database, "ALTER TABLE versions DROP CONSTRAINT versions_pkey")
    with pytest.raises(Conflict, match="during a restore"):
        Location(database).open()


@pytest.mark.parametrize("arguments", [["serve"], ["models", "--connect"]])
def test_an_address_in_the_wrong_place_is_quoted_without_its_password(arguments):
    result = CliRunner().invoke(main, [*arguments, "postgresql://app:hush@127.0.0.1/state?password=hush"])
    assert result.exit_code and "app:***@127.0.0.1" in result.stderr and "hush" not in result.stderr


@pytest.mark.slow
def test_a_former_primary_that_is_started_again_is_not_used(caplog):
    with closing(Postgres()) as former, closing(Postgres(former)) as promoted:
        database = former.new_database(promoted)
        former.wait_for_standbys()
        with active(database) as store:
            fill(store)
        former.stop()
        promoted.promote()
        with active(database) as store:
            former.start()
            store.commit([Update("a", 5, record=b"later")])
            assert store.load("a").position == 5
        with active(database) as store:
            assert (store.load("a").position, store.lost_commits) == (5, 0)
            promoted.stop()
            eventually(lambda: "is a former primary" in caplog.text)
            promoted.start()
            store.commit([Update("a", 6, record=b"after a restart")])
            assert store.lost_commits == 0


def test_a_state_whose_daemon_may_only_be_frozen_is_not_migrated(database, tmp_path):
    Location(database).open().close()
    tamper(database, "UPDATE lease SET holder = 'silent'")
    with pytest.raises(Conflict, match="did not stop cleanly"):
        migrate(Location(database), Location(tmp_path))


def test_stores_that_start_at_once_make_one_state(database):
    with ThreadPoolExecutor() as threads:
        stores = list(threads.map(lambda _: Location(database).open(), range(4)))
    assert len({store.lineage for store in stores}) == 1


def test_commits_are_synced_whatever_the_default(database):
    with active(f"{database}?options=-csynchronous_commit%3Doff") as store:
        assert store._select("a setting", ["SHOW synchronous_commit"]) == [[("on",)]]


def test_a_standby_neither_reads_nor_writes_until_the_active_one_has_gone(database):
    with closing(Location(database).open()) as standby:
        with active(database) as first:
            fill(first)
            standby.contend()
            with pytest.raises(StoreError):
                standby.commit([Update("a", 5, record=b"early")])
            with pytest.raises(Busy):
                standby.models()
        eventually(lambda: standby.standing() is Standing.ACTIVE)
        assert (standby.load("a").position, standby.lost_commits) == (4, 0)


def test_one_that_falls_silent_is_replaced_and_two_never_answer_at_once(database, short_lease):
    with active(database) as first, closing(Location(database).open()) as second:
        fill(first)
        woken, step = threading.Event(), first._lease._step
        first._lease._step = lambda *given: woken.wait() and step(*given)
        second.contend()
        eventually(lambda: second.standing() is Standing.ACTIVE)
        assert first.standing() is Standing.OUT_OF_TOUCH
        woken.set()
        with pytest.raises(StoreError, match="no longer the active"):
            first.commit([Update("a", 5, record=b"stale")])
        assert first.standing() is Standing.APART
        assert run(database, "SELECT max(position) FROM somstream.log") == [(4,)]


def test_a_commit_is_fenced_before_its_daemon_knows_that_it_was_replaced(database):
    with active(database) as store:
        fill(store)
        store._lease._step = lambda *_: None
        tamper(database, "UPDATE tally SET term = term + 1, holder = 'another'")
        with pytest.raises(StoreError, match="no longer the active"):
            store.commit([Update("a", 5, record=b"stale")])
        assert run(database, "SELECT max(position) FROM somstream.log") == [(4,)]


def test_a_successor_waits_for_one_that_only_lost_its_lock(database):
    with active(database) as first, closing(Location(database).open()) as second:
        woken = threading.Event()
        first._lease._step = lambda *_: woken.wait()
        run(database, CUT_OFF)
        second.contend()
        eventually(lambda: second.standing() is Standing.ACTIVE)
        assert first.standing() is not Standing.ACTIVE
        woken.set()


def test_a_former_holder_that_hangs_in_a_commit_is_cut_off(database):
    with active(database) as first:
        name = first._lease.term.holder
    with closing(psycopg.connect(database, application_name=name)) as hung:
        hung.execute("UPDATE somstream.tally SET commits = 7")
        with active(database) as second:
            fill(second)


def test_commits_count_once_however_their_connections_are_cut(database, short_lease, monkeypatch):
    write, calls = database_module._write, count()

    def write_and_lose_some_replies(*arguments):
        write(*arguments)
        if next(calls) % 3 == 0:
            raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(database_module, "_write", write_and_lose_some_replies)
    monkeypatch.setattr(database_module, "_RETRY_SECONDS", 0.001)
    with active(database) as store, ThreadPoolExecutor() as threads:
        store.commit([Update("a", 0, snapshot=b"state")])
        cutting = threads.submit(lambda: [(run(database, CUT_OFF), time.sleep(0.05)) for _ in range(5)])
        records = []
        while not cutting.done():
            records.append(b"%d" % len(records))
            store.commit([Update("a", len(records), record=records[-1])])
        assert any(ended for ended, _ in cutting.result())
        loaded = []

        def is_loaded():
            with suppress(Busy):
                loaded.append(store.load("a"))
            return loaded

        eventually(is_loaded)
        assert (loaded[0].records, store.lost_commits) == (records, 0)


def test_a_refused_commit_changes_nothing_and_the_next_one_works(database):
    with active(database) as store:
        fill(store)
        with pytest.raises(StoreError, match="duplicate key"):
            store.commit([Update("b", 5, record=b"undone"), Update("a", 4, record=b"twice")])
        store.commit([Update("a", 5, record=b"next")])
        assert (store.load("a").position, store.load("b").position) == (5, 4)


def test_both_daemons_count_and_log_lost_commits(database, caplog):
    with active(database) as first, closing(Location(database).open()) as second:
        fill(first)
        second.contend()
        eventually(lambda: second._lease.known.commits == 8)
        tamper(database, "UPDATE tally SET commits = 5; UPDATE lease SET acknowledged = 5, holder = NULL")
        eventually(lambda: first.standing() is Standing.APART and second.standing() is Standing.ACTIVE)
        assert first.lost_commits == second.lost_commits == 3
    assert "DATA WAS LOST" in caplog.text
