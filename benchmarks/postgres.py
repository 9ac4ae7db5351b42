"""A state in PostgreSQL beside one in SQLite, and how soon a standby serves.

Run it from the checkout, as `python -m benchmarks.postgres`. It starts a server of its own.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import somstream
from benchmarks.daemons import fresh_daemon
from benchmarks.timing import Row, duration, faster, race, readings, repeated
from somstream.client import RemoteModel
from tests.daemon.pairs import endpoints, pair
from tests.daemons import Daemon
from tests.postgres import Postgres

FEATURES = 8


def loads(client: somstream.Client) -> dict[str, tuple[Callable[[], object], int, float | None]]:
    """For each: the work, its samples, and the target."""
    x = readings(100_000, FEATURES)
    watched, plain = client.create("watched", "som"), client.create("plain", "som", monitor=False)
    wide, wide_x = client.create("wide", "lvq"), readings(10_000, 128)
    fleet = [client.create(f"m{number}", "som") for number in range(32)]
    for model in (watched, plain):
        model.learn(x)
    threads = ThreadPoolExecutor(len(fleet))

    def learn_in(size: int, model: RemoteModel, count: int) -> Callable[[], object]:
        return repeated(model.learn, x[:count].reshape(-1, size, FEATURES))

    return {
        "learn, batches of 10,000": (learn_in(10_000, watched, 100_000), 100_000, 0.7),
        "learn, batches of 1,000": (learn_in(1000, watched, 100_000), 100_000, 0.7),
        "learn, batches of 1,000, no monitor": (learn_in(1000, plain, 100_000), 100_000, 0.7),
        "learn, batches of 100": (learn_in(100, watched, 30_000), 30_000, 0.7),
        "learn, 32 models at once, batches of 100": (
            lambda: list(threads.map(lambda model: learn_in(100, model, 2000)(), fleet)),
            64_000,
            0.7,
        ),
        "learn, LVQ of 128 features, 10,000 rows": (
            partial(wide.learn, wide_x, wide_x[:, 0] > 0),
            10_000,
            0.7,
        ),
        "learn, one sample at a time": (learn_in(1, watched, 500), 500, None),
        "encode, batches of 10,000": (repeated(plain.encode, [x[:10_000]] * 100), 1_000_000, 1),
        "encode, one sample at a time": (repeated(plain.encode, x[:3000]), 3000, 1),
    }


def rates(server: Postgres) -> Iterator[Row]:
    with (
        fresh_daemon() as alone,
        pair(server.new_database()) as daemons,
        somstream.Client(endpoints(daemons)) as on_postgres,
        somstream.Client(alone.endpoint) as on_sqlite,
    ):
        peers = loads(on_sqlite)
        for what, (work, samples, target) in loads(on_postgres).items():
            ours, peer = race(work, peers[what][0], rounds=7)
            yield faster(f"{what}, for each sample", ours / samples, peer / samples, "SQLite", target)


def takeovers(server: Postgres, models: int, samples: int) -> Iterator[Row]:
    with pair(server.new_database()) as daemons, somstream.Client(endpoints(daemons)) as client:
        fleet, x = [client.create(f"m{number}", "som") for number in range(models)], readings(1, FEATURES)
        for number, model in enumerate(fleet):
            model.learn(readings(samples, FEATURES, number))
        faults: list[tuple[str, Callable[[Daemon], object], float | None]] = [
            ("kill -9", Daemon.kill, 10),
            ("freeze", Daemon.freeze, 15),
            ("SIGTERM", Daemon.stop, None),
        ]
        for turn, (name, fault, target) in enumerate(faults):
            victim, began = daemons[turn % 2], time.monotonic()
            fault(victim)
            fleet[-1].learn(x)
            first = time.monotonic() - began
            for model in fleet:
                model.encode(x)
            every = time.monotonic() - began
            yield Row(f"after {name}, the first learn", duration(first), "", first, " s", target, True)
            yield Row(
                f"after {name}, all {models:,} models have answered",
                duration(every),
                "",
                every,
                " s",
                target,
                True,
            )
            victim.kill()
            victim.start()
            for model in fleet:  # So that each has a log to replay.
                model.learn(readings(100, FEATURES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["rates", "takeovers"])
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--samples-each", type=int, default=10_000)
    given = parser.parse_args()
    sections = {
        "rates": rates,
        "takeovers": partial(takeovers, models=given.models, samples=given.samples_each),
    }
    print("| what | PostgreSQL | beside | result |\n|---|---|---|---|")
    for name in [given.only] if given.only else sections:
        with closing(Postgres(fsync=True)) as server:
            for row in sections[name](server):
                print(row, flush=True)
                if row.shortfall:
                    print(row.shortfall, file=sys.stderr)


if __name__ == "__main__":
    main()
