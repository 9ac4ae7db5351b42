"""Two daemons on one PostgreSQL database."""

from contextlib import contextmanager

from tests.client.peers import eventually
from tests.daemons import Daemon


@contextmanager
def pair(database, *flags, second_env=None):
    """The active one, and then the standby."""
    first, second = Daemon(database, *flags), Daemon(database, *flags, env=second_env)
    try:
        yield first.start(), second.start()
    finally:
        for each in (first, second):
            if each.process:
                each.kill()


def endpoints(daemons):
    return ",".join(daemon.endpoint for daemon in daemons)


def state_of(daemon):
    return daemon.ask("ping")["state"]


def active_among(daemons):
    """Once there is one. All of them must be running."""
    found = []
    eventually(lambda: found.extend(each for each in daemons if state_of(each) == "ready") or found)
    return found[0]
