from contextlib import closing

import pytest

from tests.daemons import Daemon
from tests.postgres import Postgres


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Shared by all tests, so give each model a name of its own."""
    shared = Daemon(tmp_path_factory.mktemp("daemon") / "state").start()
    yield shared
    shared.kill()


@pytest.fixture
def start_daemon(tmp_path_factory):
    """Starts daemons that belong to one test. Its arguments are those of `Daemon`."""
    started = []

    def start(*args, state=None, **settings):
        started.append(Daemon(state or tmp_path_factory.mktemp("daemon") / "state", *args, **settings))
        return started[-1].start()

    yield start
    for each in started:
        each.kill()


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests, so none may stop it."""
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def new_database(postgres):
    """Gives the URL of an empty database."""
    yield postgres.new_database
    postgres.empty_databases()


@pytest.fixture
def database(new_database):
    return new_database()
