"""Memory, log size and recovery of a real daemon: over one long stream, and with many models.

Run it from the checkout, as `python -m benchmarks.soak`. It exits with 1 if a target is missed.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator

import numpy as np
import psutil

import somstream
from benchmarks.daemons import fresh_daemon, scrape
from tests.daemons import Daemon

FEATURES, BATCH, READINGS, WARM_UP = 8, 10_000, 100, 0.2
MIB = 2**20


def batches(samples: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(3, FEATURES))
    for start in range(0, samples, BATCH):
        rows = min(BATCH, samples - start)
        yield random.normal(size=(rows, 3)) @ mixing + 0.1 * random.normal(size=(rows, FEATURES))


def resident_mib(daemon: Daemon) -> float:
    return psutil.Process(daemon.process.pid).memory_info().rss / MIB


def log_mib(daemon: Daemon) -> float:
    return float(re.findall(r"^somstream_log\w*_bytes (\S+)", scrape(daemon).decode(), re.M)[0]) / MIB


def recovery_seconds(daemon: Daemon, model: str, seen: int) -> float:
    daemon.kill()
    started = time.monotonic()
    daemon.start()
    if daemon.ask("describe", model)["seen"] != seen:
        sys.exit(f"{model} lost samples")
    return time.monotonic() - started


def report(what: str, figure: float, most: float) -> bool:
    print(f"{what:<52}{figure:9.1f}  (at most {most:g}){'' if figure <= most else '  MISSED'}", flush=True)
    return figure <= most


def long_stream(samples: int) -> list[bool]:
    with fresh_daemon() as daemon, somstream.Client(daemon.endpoint) as client:
        model, memory, logs = client.create("long", "som"), [], []
        for number, batch in enumerate(batches(samples, 0)):
            model.learn(batch)
            if number % max(samples // BATCH // READINGS, 1) == 0:
                memory.append(resident_mib(daemon))
                logs.append(log_mib(daemon))
        warm = memory[int(WARM_UP * len(memory)) :]
        disk = sum(path.stat().st_size for path in daemon.state.iterdir()) / MIB
        print(f"One model, {samples:,} samples: {warm[0]:.0f} MiB resident once warm, {disk:.0f} MiB on disk")
        return [
            report("growth of resident memory after warm-up, %", 100 * (max(warm) / warm[0] - 1), 10),
            report("largest log, MiB", max(logs), 128),
            report("recovery after kill -9, s", recovery_seconds(daemon, "long", samples), 10),
        ]


def many_models(models: int, samples: int) -> list[bool]:
    with fresh_daemon() as daemon, somstream.Client(daemon.endpoint) as client:
        peak = 0.0
        for number in range(models):
            model = client.create(f"m{number}", "som")
            for batch in batches(samples, number):
                model.learn(batch)
            peak = max(peak, resident_mib(daemon))
        print(f"{models:,} models, {samples:,} samples each")
        return [
            report("resident memory, MiB", peak, 1024 + 1000),  # with 1 MiB for each monitor
            report("recovery after kill -9, s", recovery_seconds(daemon, f"m{models - 1}", samples), 10),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100_000_000, help="of the long stream; 0 skips it")
    parser.add_argument("--models", type=int, default=1000, help="0 skips them")
    parser.add_argument("--samples-each", type=int, default=10_000)
    sizes = parser.parse_args()
    met = long_stream(sizes.samples) if sizes.samples else []
    met += many_models(sizes.models, sizes.samples_each) if sizes.models else []
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
