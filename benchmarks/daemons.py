"""A daemon of its own for a benchmark, and its metrics."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from tests.daemons import Daemon


@contextmanager
def fresh_daemon(*flags: str, **settings: object) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory(prefix="somstream-benchmark-") as state:
        daemon = Daemon(state, *flags, **settings).start()
        try:
            yield daemon
        finally:
            daemon.kill()


def scrape(daemon: Daemon) -> bytes:
    with build_opener(ProxyHandler({})).open(f"{daemon.http}/metrics") as page:
        return page.read()
