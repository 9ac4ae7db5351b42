"""What the monitor adds to learning a real stream, and `scan` beside other ways to score rows."""

import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import somstream
from benchmarks.incidents import peers
from benchmarks.incidents.data import recordings, with_gaps
from benchmarks.timing import Row, duration, faster, one_core, race
from somstream.models.monitor.past import PastRows
from somstream.models.monitor.states.live import LiveStates


@contextmanager
def no_states() -> Iterator[None]:
    """They are measured apart from the rest of the monitor, and no option turns them off alone."""
    idle = {"rows_to_take": lambda *_: 2**62, "follow": lambda *_: None}
    with mock.patch.multiple(LiveStates, **idle), mock.patch.object(PastRows, "_set_aside", lambda *_: None):
        yield


def learned(x: np.ndarray, **options: object) -> somstream.SOM:
    model = somstream.SOM(**options)
    model.learn(x)
    model.publish()
    return model


def bytes_of(x: np.ndarray, **options: object) -> int:
    tracemalloc.start()
    model = learned(x, **options)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size * (model.seen > 0)


def slowest_learn(x: np.ndarray) -> float:
    model, slowest = somstream.SOM(), 0.0
    for row in x:
        started = time.perf_counter()
        model.learn(row)
        slowest = max(slowest, time.perf_counter() - started)
    return slowest


def monitor(data: Path) -> Iterator[Row]:
    days, ordinary = recordings(data, "days"), recordings(data, "ordinary")
    server, plant = recordings(data, "smd")["2-1"], list(recordings(data, "tep").values())
    streams = {"a healthy pump": ordinary["pump"].x, "noaa_weather": ordinary["noaa_weather"].x}
    streams |= {f"pump day {name}": np.vstack([day.train, day.x]) for name, day in days.items()}
    streams["a server"] = np.vstack([server.train, server.x])
    scans = {f"pump day {name}": (day.train, day.x) for name, day in days.items()}
    scans |= {
        "a server": (server.train, server.x),
        "tep": (plant[0].train, np.vstack([run.x for run in plant])),
    }
    with one_core(), no_states():
        for name, x in streams.items():
            on, off = np.divide(
                race(partial(learned, x), partial(learned, x, monitor=False), rounds=9), len(x)
            )
            what, most = (
                f"monitor adds to learning {name}, {len(x):,} x {x.shape[1]}",
                3 if x.shape[1] == 8 else None,
            )
            yield Row(what, duration(on), f"{duration(off)}, without", 1e6 * (on - off), " µs", most, True)
        x = streams["pump day feb"]
        added = (bytes_of(x) - bytes_of(x, monitor=False)) / 2**20
        yield Row("monitor adds to a model of 8 features", "", "", added, " MiB", 1, True)
    with one_core():
        random = np.random.default_rng(0)
        wide = random.normal(random.normal(size=(12_000, 8)) @ random.normal(size=(8, 256)))
        streams |= {"256 features": wide, "256 features, a fifth missing": with_gaps(wide, 0.2, random)}
        for name in ("pump day feb", "a server", "256 features", "256 features, a fifth missing"):
            yield Row(
                f"the slowest one-sample learn, {name}",
                "",
                "",
                1e3 * slowest_learn(streams[name]),
                " ms",
                50,
                True,
            )
        for name, (train, x) in scans.items():
            scorers = {peer: peers.fitted(fit, train) for peer, fit in peers.PEERS.items()}
            works = [partial(score, x) for score in (learned(train).scan, *scorers.values())]
            ours, *theirs = np.divide(race(*works), len(x))
            for peer, seconds in zip(scorers, theirs, strict=True):
                if peer != "nearest neighbors":  # which is the slowest
                    yield faster(f"scan {name}, {x.shape[1]} features", ours, seconds, peer, 2)
