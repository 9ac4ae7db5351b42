"""Real PostgreSQL servers, on free loopback ports."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.client.peers import eventually

PASSWORD = "hush-hush"

_ACCOUNT = (
    {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
)  # It refuses to run as root.


def program(name):
    """Debian keeps them off the path."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    return found or pytest.skip("PostgreSQL is not installed")


def _unused_port():
    """Below those that the system hands out, so that nothing takes it while the server is stopped."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as free,
        ):
            return free.getsockname()[1]


class Postgres:
    """A new server, or a standby of `primary`. The role `app` has a password, and no special rights."""

    def __init__(self, primary=None, fsync=False):
        program("initdb")
        self.folder = Path(tempfile.mkdtemp(prefix="somstream-postgres-"))
        if _ACCOUNT:
            shutil.chown(self.folder, **_ACCOUNT)
        self.port = _unused_port()
        if primary:
            self._run("pg_basebackup", "-d", primary.admin_url, "-D", self.folder, "-RNc", "fast")
        else:
            self._run("initdb", "-D", self.folder, "-U", "admin", "--no-sync", "--no-locale", "-E", "UTF8")
            (self.folder / "pg_hba.conf").write_text(
                "host all,replication admin 127.0.0.1/32 trust\nhost all app 127.0.0.1/32 scram-sha-256\n"
            )
        with (self.folder / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nfsync = {fsync}\n")
            settings.write("unix_socket_directories = ''\n")
        self._databases, self._used = 0, 0
        self.start()
        if not primary:
            self.run(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")

    @property
    def admin_url(self):
        return f"postgresql://admin@127.0.0.1:{self.port}/postgres"

    def run(self, statement):
        return run(self.admin_url, statement)

    def new_database(self, *others):
        """Its URL, which also names the `others`."""
        name, self._used = f"state{self._used}", self._used + 1
        if self._used > self._databases:
            self.run(f"CREATE DATABASE {name} OWNER app")
            self._databases += 1
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (self, *others))
        return f"postgresql://app:{PASSWORD}@{hosts}/{name}"

    def empty_databases(self):
        """To be used again, since each has hundreds of files, which are slow to make and to delete."""
        self.run("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'app'")
        used, self._used = self._used, 0
        for number in range(used):
            run(
                self.admin_url.removesuffix("postgres") + f"state{number}",
                "DROP SCHEMA IF EXISTS somstream CASCADE",
            )

    def wait_for_standbys(self):
        """From now on, a commit returns only once a standby has it."""
        self.run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.run("SELECT pg_reload_conf()")
        eventually(lambda: self.run("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def has_replayed(self, position):
        return self.run(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == [(True,)]

    def start(self):
        self._control("start", "-l", self.folder / "server.log")

    def stop(self, mode="immediate"):
        """By default, as in a crash."""
        self._control("stop", "-m", mode)

    def promote(self):
        self._control("promote")

    def close(self):
        self._control("stop", "-m", "immediate", check=False)
        shutil.rmtree(self.folder)

    def _control(self, *arguments, check=True):
        self._run("pg_ctl", "-D", self.folder, "-t", "300", *arguments, check=check)

    def _run(self, name, *arguments, check=True):
        ended = subprocess.run([program(name), *arguments], cwd="/", capture_output=True, **_ACCOUNT)
        assert not (check and ended.returncode), ended.stderr


def run(url, statement):
    """Its rows, if it gives any."""
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None
