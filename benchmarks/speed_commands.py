"""The command line, beside reading the same file with pandas."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import somstream
from benchmarks.daemons import fresh_daemon
from benchmarks.timing import Row, duration, race, readings, seconds_of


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
