"""Generated files for the commands that read tables, and their output as frames."""

import io
import subprocess
import sys
from contextlib import contextmanager
from uuid import uuid4

import numpy as np
import pandas as pd

FEATURES = ["pressure", "flow", "heat"]


def new_name():
    return f"files-{uuid4().hex[:8]}"


def write_log(path, rows=600):
    """A pump in two states, whose sensors have different units."""
    random = np.random.default_rng(0)
    busy = random.random(rows) < 0.5
    values = [101325, 3, 40] + busy[:, None] * [60, 2, 25] + random.normal(size=(rows, 3)) * [2, 0.1, 1]
    log = pd.DataFrame(values.round(4), columns=FEATURES)
    log.insert(0, "time", pd.date_range("2024-03-01", periods=rows, freq="s").astype(str))
    log["state"] = np.where(busy, "busy", "idle")
    log.to_csv(path, index=False)
    return log


def tone(period, count=6000):
    return 0.5 * np.sin(2 * np.pi * np.arange(count) / period) + np.random.default_rng(0).normal(
        0, 0.01, count
    )


def frame_of(result):
    return pd.read_csv(io.StringIO(result.stdout))


@contextmanager
def piped(*arguments):
    """The command as a process whose standard input stays open."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A test run in the background ignores Ctrl-C, and its children would inherit that.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{start}; from somstream.cli import main; main()", *arguments]
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
