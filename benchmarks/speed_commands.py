"""The command line, beside reading the same file with pandas."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import somstream
from benchmarks.daemons import fresh_daemon
from benchmarks.timing import Row, duration, race, readings, seconds_of
from somstream.cli.pump import SENSORS, simulate


def python(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def commands() -> Iterator[Row]:
    """Both sides are whole processes, so both pay for starting Python and importing pandas."""
    x = readings(1_000_000, 8).astype(float).round(5)
    with tempfile.TemporaryDirectory() as folder, fresh_daemon() as daemon:
        table = Path(folder) / "readings.csv"
        pd.DataFrame(x, columns=list("abcdefgh")).to_csv(table, index=False)

        def command(*arguments: object) -> None:
            python("-m", "somstream", *arguments, "--connect", daemon.endpoint)

        yield Row(
            "a client command, start to end", "", "", race(partial(command, "models"))[0], " s", 0.5, True
        )
        reading = race(partial(python, "-c", f"import pandas; pandas.read_csv({str(table)!r})"), rounds=3)[0]
        som = somstream.SOM()
        for name, own in (("feed", som.learn), ("encode", som.encode)):
            model = seconds_of(partial(own, x))
            ours = min(seconds_of(partial(command, name, f"m{run}", table)) for run in range(3))
            peer = f"{duration(reading)} pandas, {duration(model)} model"
            what = f"{name} a million rows: time less the model's, over pandas'"
            yield Row(what, duration(ours), peer, (ours - model) / reading, "x", 2, True)


def report() -> Iterator[Row]:
    """On the demo's pump, with a time on each row."""
    times = pd.date_range("2026-01-01", periods=1_000_000, freq="s", name="time")
    with tempfile.TemporaryDirectory() as folder:
        table, page = Path(folder) / "readings.csv", Path(folder) / "report.html"
        pd.DataFrame(simulate(len(times), 0, fault_at=990_000), times, SENSORS).round(4).to_csv(table)
        seconds = race(partial(python, "-m", "somstream", "report", table, "-o", page), rounds=2)[0]
        yield Row("report on a million rows of 8 sensors", "", "", seconds, " s", 15, True)
        yield Row("its page", "", "", page.stat().st_size / 1e6, " MB", 5, True)


def cold_demo() -> Iterator[Row]:
    cores = sorted(os.sched_getaffinity(0))
    for what, allowed in (("", cores), (", on one core", cores[:1])):
        command = ["taskset", "-c", ",".join(map(str, allowed)), sys.executable, "-m", "somstream", "demo"]
        with tempfile.TemporaryDirectory() as cache:
            started, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
            ) as demo:
                assert demo.stdout.readline().startswith(b"Learned")
                seconds = time.perf_counter() - started
                demo.stdout.read()
        yield Row(f"demo, its first result with no cache{what}", "", "", seconds, " s", 15, True)
