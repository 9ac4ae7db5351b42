"""The demo command: it starts a daemon of its own, streams readings to it, and reports what it finds."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import click
import numpy as np
from msgspec import Struct

from somstream.cli.printing import shown, tell
from somstream.cli.pump import SENSORS, simulate
from somstream.cli.reading import take_read_options, with_placeholders, with_reading_flags
from somstream.cli.serve import require_unix
from somstream.client import Client, RemoteModel
from somstream.compact import compress, decompress
from somstream.files.tables.table import read_table
from somstream.pages.drawings import feature_name
from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest, Unavailable

_LISTENING = re.compile(r"listening for (\w+) on (\S+)")
_SERVE = ("serve", "--bind", "tcp://127.0.0.1:*", "--events", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0")
_MAX_ROWS = 1_000_000
_ROWS_PER_SEND = 1000
_ROWS_A_SECOND = 10  # of the simulated pump


class _Recording(Struct):
    """Readings, of which the first `normal` show the model what is normal."""

    model: str
    values: Floats
    features: Sequence[str] | None
    times: Floats | None
    normal: int
    fault_at: int | None = None


@click.command()
@click.argument("file", required=False)
@click.option("--keep", is_flag=True, help="Leave the daemon and its live page running, until Ctrl-C.")
@with_placeholders
@with_reading_flags
def demo(file: str | None, keep: bool, **flags: Any) -> None:
    """Try it on a simulated pump, or on your own table.

    It starts a daemon of its own on free loopback ports, and leaves nothing behind.
    """
    require_unix("demo")
    for name in [name for name in os.environ if name.startswith("SOMSTREAM_")]:
        del os.environ[name]  # They are meant for the user's real daemon.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    recording = _simulated() if file is None else _recorded(file, flags)
    tell("Starting a daemon...")
    with _temporary_daemon() as addresses, Client(addresses["requests"]) as client:
        model = client.create(recording.model, "som", features=recording.features)
        _learn_normal(model, recording)
        _report_compression(model, recording)
        _stream(model, recording, recording.normal, len(recording.values))
        _report_incident(model, recording)
        if not keep:
            tell("\nTo see it on the live page, run it again with --keep.")
            return
        tell(f"\nOpen the live page at {addresses['http']}/#{model.name}")
        tell(f"Or try: somstream incidents {model.name} --connect {addresses['requests']}")
        tell("Ctrl-C stops the demo.")
        with suppress(KeyboardInterrupt):
            signal.pause() if file else _keep_pumping(model, recording)


def _simulated() -> _Recording:
    tell(f"Simulating a pump with {len(SENSORS)} sensors, four operating states and a failing bearing.")
    times = time.time() - np.arange(200_000, 0, -1) / _ROWS_A_SECOND
    return _Recording("pump", simulate(len(times), 0, fault_at=198_000), SENSORS, times, 190_000, 198_000)


def _recorded(file: str, flags: dict[str, Any]) -> _Recording:
    rows = read_table(file, take_read_options(flags), tell, _MAX_ROWS)
    batch, samples = rows.batch, rows.batch.samples
    for key, placeholders in rows.missing.items():
        column = samples.values[:, samples.features.index(key) if samples.features else int(key)]
        column[np.isin(column, placeholders)] = np.nan
    if batch.count == _MAX_ROWS:
        tell(f"The demo uses the first {_MAX_ROWS:,} rows; `somstream feed` takes any number.")
    batch = batch.take(np.flatnonzero(~np.isnan(batch.samples.values).all(1)))
    if batch.count < 2:
        raise BadRequest(f"{file} has fewer than two rows of readings")
    return _Recording("demo", batch.samples.values, batch.samples.features, batch.times, batch.count // 2)


def _stream(model: RemoteModel, recording: _Recording, start: int, stop: int) -> None:
    with model.stream() as out:
        for first in range(start, stop, _ROWS_PER_SEND):
            rows, times = slice(first, min(first + _ROWS_PER_SEND, stop)), recording.times
            out.send(recording.values[rows], time=None if times is None else times[rows])


def _learn_normal(model: RemoteModel, recording: _Recording) -> None:
    """Their version is pinned, so that a fault never becomes normal."""
    started = time.perf_counter()
    _stream(model, recording, 0, recording.normal)
    model.pin(model.publish())
    _report_rate("Learned", recording.normal, started, ", each on disk before it was acknowledged")


def _report_compression(model: RemoteModel, recording: _Recording) -> None:
    """Of all the readings, so that the worst error is also that of any fault."""
    started, values = time.perf_counter(), recording.values
    model.encode(values)
    _report_rate("Encoded", len(values), started)
    data, raw = compress(values, model), 4 * values.size
    errors = np.ma.masked_invalid(np.abs(np.asarray(decompress(data)) - values))
    shares = (errors.max(0) / np.ma.masked_invalid(values[: recording.normal]).std(0)).filled(0)
    worst = int(shares.argmax())
    sensor = shown(feature_name(worst, recording.features))
    size = f"{raw / len(data):.1f} times smaller than" if len(data) < raw else "no smaller yet than"
    _report("Packed", f"them into {len(data):,} bytes, {size} float32")
    _report("Unpacked", f"them with a worst error of {shares[worst]:.2g} standard deviations, in {sensor}")


def _report_incident(model: RemoteModel, recording: _Recording) -> None:
    if model.describe().stats.get("normal") != "pinned":
        return _report("Incidents", "take a few hundred rows or more, of up to 256 sensors")
    if not (incidents := [each for each in model.incidents() if each.start >= recording.normal]):
        return _report("No incident", f"came after the first {recording.normal:,} readings, taken as normal")
    first = incidents[0]
    began = "" if recording.fault_at is None else f" (the fault began at {recording.fault_at + 1:,})"
    more = f"; {len(incidents) - 1:,} more followed" * (len(incidents) > 1)
    sensor = shown(feature_name(first.features[0]))
    return _report("An incident", f"opened at reading {first.start + 1:,}{began}, in {sensor}{more}")


def _keep_pumping(model: RemoteModel, recording: _Recording) -> None:
    """The bearing stays worn, so the page goes on showing its incident."""
    with model.stream() as out:
        for seed in count(1):
            rows = simulate(20_000, seed, fault_at=-len(recording.values))
            for chunk in np.split(rows, len(rows) // _ROWS_A_SECOND * 5):
                out.send(chunk)
                time.sleep(1 / 5)


def _report_rate(title: str, rows: int, started: float, remark: str = "") -> None:
    _report(title, f"{rows:,} readings at {rows / (time.perf_counter() - started):,.0f} a second{remark}")


def _report(title: str, text: str) -> None:
    click.echo(f"{click.style(title, bold=True)} {text}.")


@contextmanager
def _temporary_daemon() -> Iterator[dict[str, str]]:
    """A child process on free loopback ports. Gives its addresses by use: requests, events and http."""
    with tempfile.TemporaryDirectory(prefix="somstream-demo-") as state:
        command = [
            sys.executable,
            "-m",
            "somstream",
            *_SERVE,
            "--api=off",
            "--state",
            state,
            "--compile-first",
            "default-som",
        ]
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        try:
            log = daemon.stderr or ()
            addresses = _read_until_ready(log)
            # A log that nobody reads would fill its pipe and stall the daemon.
            threading.Thread(target=deque, args=(log, 0), daemon=True).start()
            yield addresses
        finally:
            daemon.kill()  # Its state is about to be deleted, so there is nothing to drain.
            daemon.wait()


def _read_until_ready(log: Iterable[str]) -> dict[str, str]:
    addresses, line, said_compiling = {}, "", False
    for line in log:
        if listening := _LISTENING.search(line):
            addresses[listening[1]] = listening[2]
        elif line.rstrip().endswith("ready"):
            return addresses
        elif "compiling" in line.lower() and not said_compiling:
            tell("The first start is compiling the kernels for this CPU, which takes some seconds...")
            said_compiling = True
    raise Unavailable(f"the demo's daemon did not start: {line.strip()}")
