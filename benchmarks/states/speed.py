"""What following and finding states adds to learning a real stream."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.incidents.data import recordings
from benchmarks.incidents.speed import bytes_of, learned, no_states, slowest_learn
from benchmarks.states import machines
from benchmarks.timing import Row, duration, one_core, race
from somstream.models import warm_up


def _learned(x: np.ndarray, has_states: bool) -> None:
    with nullcontext() if has_states else no_states():
        learned(x)


def states(data: Path) -> Iterator[Row]:
    days, ordinary = recordings(data, "days"), recordings(data, "ordinary")
    streams = {"a healthy pump": ordinary["pump"].x} | {
        n: ordinary[n].x for n in ("noaa_weather", "occupancy")
    }
    streams |= {f"pump day {name}": np.vstack([day.train, day.x]) for name, day in days.items()}
    streams["a machine with eight states"] = machines.run(machines.MACHINES["eight states"], 0)[0]
    warm_up("som")
    with one_core():
        for name, x in streams.items():
            on, off = np.divide(
                race(partial(_learned, x, True), partial(_learned, x, False), rounds=9), len(x)
            )
            what = f"states add to learning {name}, {len(x):,} x {x.shape[1]}"
            yield Row(what, duration(on), f"{duration(off)}, without", 1e6 * (on - off), " µs", 2, True)
        x = streams["pump day feb"]
        with no_states():
            without = bytes_of(x)
        added = (bytes_of(x) - without) / 2**20
        yield Row("states add to a model of 8 features", "", "", added, " MiB", 0.5, True)
        slowest = 1e3 * slowest_learn(machines.run(machines.Machine(12, 40), 0)[0])
        yield Row("the slowest one-sample learn, 12 states and 40 features", "", "", slowest, " ms", 50, True)
