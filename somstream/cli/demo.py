"""The demo command: it starts a daemon of its own, streams readings to it, and reports what it finds."""

import math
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
from somstream.cli.reading import take_read_options, with_reading_flags
from somstream.cli.serve import require_unix
from somstream.client import Client, RemoteModel
from somstream.files.tables.table import read_table
from somstream.formats.versions import version_to_bytes
from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest, Unavailable

_LISTENING = re.compile(r"listening for (\w+) on (\S+)")
_SERVE = ("serve", "--bind", "tcp://127.0.0.1:*", "--events", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0")
_MAX_ROWS = 1_000_000
_ROWS_PER_SEND = 1000


class _Recording(Struct):
    """Readings, of which the first `normal` show the model what is normal."""

    model: str
    values: Floats
    features: Sequence[str] | None
    normal: int
    fault_at: int | None = None


@click.command()
@click.argument("file", required=False)
@click.option("--keep", is_flag=True, help="Leave the daemon and its live page running, until Ctrl-C.")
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
        before = _learn(model, recording)
        _report_compression(model, recording)
        _report_novelty(model, recording, before)
        if not keep:
            tell("\nTo watch the map on its live page, run it again with --keep.")
            return
        tell(f"\nOpen the live page at {addresses['http']}")
        tell(f"Or try: somstream describe {model.name} --connect {addresses['requests']}")
        tell("Ctrl-C stops the demo.")
        with suppress(KeyboardInterrupt):
            signal.pause() if file else _keep_pumping(model)


def _simulated() -> _Recording:
    tell(f"Simulating a pump with {len(SENSORS)} sensors, four operating states and a failing bearing.")
    return _Recording("pump", simulate(200_000, 0, fault_at=198_000), SENSORS, 190_000, 198_000)


def _recorded(file: str, flags: dict[str, Any]) -> _Recording:
    samples = read_table(file, take_read_options(flags), tell, _MAX_ROWS).batch.samples
    if len(samples.values) == _MAX_ROWS:
        tell(f"The demo uses the first {_MAX_ROWS:,} rows; `somstream feed` takes any number.")
    values = samples.values[~np.isnan(samples.values).all(1)]
    if len(values) < 2:
        raise BadRequest(f"{file} has fewer than two rows of readings")
    return _Recording("demo", values, samples.features, len(values) // 2)


def _learn(model: RemoteModel, recording: _Recording) -> str:
    """Stream the readings, and return the version that knows only the normal ones."""
    started, versions = time.perf_counter(), []
    for stretch in np.split(recording.values, [recording.normal]):
        with model.stream() as out:
            for start in range(0, len(stretch), _ROWS_PER_SEND):
                out.send(stretch[start : start + _ROWS_PER_SEND])
        versions.append(model.publish())
    _report_rate("Learned", recording, started, ", each on disk before it was acknowledged")
    return versions[0]


def _report_compression(model: RemoteModel, recording: _Recording) -> None:
    values, started = recording.values, time.perf_counter()
    encoded = model.encode(values)
    _report_rate("Encoded", recording, started)
    codebook = model.codebook(encoded.version)
    bits = math.ceil(math.log2(codebook.units))
    raw, coded = 4 * values.size, math.ceil(len(values) * bits / 8) + len(version_to_bytes(codebook))
    _report(
        "Saved",
        f"{raw - coded:,} bytes: {raw:,} as float32 became {coded:,} as {bits}-bit codes with their "
        f"codebook, {raw / coded:.1f} times smaller"
        if coded < raw
        else f"nothing yet: {raw:,} bytes as float32 are fewer than {bits}-bit codes with their codebook",
    )
    error = np.ma.masked_invalid(model.decode(encoded.code, encoded.version) - values)
    spread = np.ma.masked_invalid(values).std(0)
    relative = (np.ma.sqrt((error**2).mean(0)) / spread).compressed()
    share = float(relative.mean()) if relative.size else 0
    _report(
        "Decoded",
        f"with a root-mean-square error of {share:.1%} of a sensor's standard deviation, on average",
    )


def _report_novelty(model: RemoteModel, recording: _Recording, version: str) -> None:
    later = recording.values[recording.normal :]
    novelty = model.encode(later, version=version).novelty
    if np.isnan(novelty).all():
        return _report("Novelty", "takes a few hundred more rows to calibrate")
    # The 1 % of normal readings that are novel come in runs, as when a machine changes state.
    width = min(max(recording.normal // 100, 20), 200)
    alarms = np.flatnonzero(np.convolve(novelty > 1, np.ones(width))[: len(later)] > width / 2)
    baseline = f"against the first {recording.normal:,} readings"
    if not len(alarms):
        return _report("Novelty", f"stayed low {baseline}: {np.mean(novelty > 1):.1%} of the rest were novel")
    alarm = int(alarms[0])
    window = later[max(alarm + 1 - width, 0) : alarm + 1]
    residual = model.encode(window, version=version, with_=["residual"]).residual
    column = int(np.nansum(np.abs(residual), 0).argmax())
    sensor = shown(recording.features[column]) if recording.features else f"column {column + 1}"
    began = "" if recording.fault_at is None else f" (the fault began at {recording.fault_at + 1:,})"
    return _report(
        "Novelty", f"rose at reading {recording.normal + alarm + 1:,}{began}, most of all in {sensor}"
    )


def _keep_pumping(model: RemoteModel) -> None:
    """Give the live page something to show."""
    with model.stream() as out:
        for seed in count(1):
            for chunk in np.split(simulate(20_000, seed), 1000):
                out.send(chunk)
                time.sleep(0.1)


def _report_rate(title: str, recording: _Recording, started: float, remark: str = "") -> None:
    rows = len(recording.values)
    _report(title, f"{rows:,} readings at {rows / (time.perf_counter() - started):,.0f} a second{remark}")


def _report(title: str, text: str) -> None:
    click.echo(f"{click.style(title, bold=True)} {text}.")


@contextmanager
def _temporary_daemon() -> Iterator[dict[str, str]]:
    """A child process on free loopback ports. Gives its addresses by use: requests, events and http."""
    with tempfile.TemporaryDirectory(prefix="somstream-demo-") as state:
        command = [sys.executable, "-m", "somstream", *_SERVE, "--state", state, "--compile-first", "som"]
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
