"""What `somstream.spark.monitor` costs, by the rows that a machine has in a micro-batch.

A local Spark with one task at a time follows simulated pumps of 5 sensors, whose memories are full.
The rates are per second of CPU time, which for Spark is that of the JVM and its Python workers together,
with reading Parquet and writing the checkpoint.
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import click
import numpy as np
import pandas as pd
import psutil
from pyspark.sql import SparkSession

import somstream
import somstream.spark
from somstream.spark.machine import Machine
from tests.machines import SENSORS, pump

AGE, FLEET, START = 100_000, 100_000, 1_700_000_000
WARM_UP = (10, 600, 10)  # rows for each machine, until the JVM has compiled what it runs
FORMS = {
    "3 decimals": lambda x: x.round(3),
    "float32": lambda x: x.astype(np.float32),
    "all digits of float64": lambda x: x,
}


def trained(x):
    model = somstream.SOM(features=SENSORS)
    model.learn(x, time=START - len(x) + np.arange(len(x)))
    return model


def report_state():
    for name, form in FORMS.items():
        models = [trained(form(pump(age))) for age in (1000, AGE)]
        unpacked = len(models[1].state())
        young, full = (len(Machine(model, SENSORS).to_bytes()) for model in models)
        print(f"state, {name}: {young:,} bytes after 1,000 rows, {full:,} when full ({unpacked:,} unpacked)")


def session(folder):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, PYTHONWARNINGS="ignore")
    store = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    settings = {
        "spark.master": "local[1]",
        "spark.driver.memory": "2g",
        "spark.local.dir": str(folder),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.streaming.stateStore.providerClass": store,
        "spark.sql.streaming.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def spark_seconds():
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Fleet:
    """The same machines in a query and in process."""

    def __init__(self, folder, machines, rows):
        template, self._done = trained(pump(AGE).round(3)), 0
        self._readings = [pump(rows, machine + 1).round(3) for machine in range(machines)]
        self._models = [deepcopy(template) for _ in range(machines)]
        self._folder = folder / "rows"
        self._folder.mkdir()
        schema = "machine long, time double, " + ", ".join(f"{name} double" for name in SENSORS)
        stream = session(folder).readStream.schema(schema).parquet(str(self._folder))
        events = somstream.spark.monitor(template, stream, by="machine", time="time")
        self.query = events.writeStream.start(format="noop", checkpointLocation=str(folder / "checkpoint"))

    def step(self, size):
        """For one micro-batch: Spark's CPU seconds, those that passed, and the CPU seconds in process."""
        start, self._done = self._done, self._done + size
        parts, times = [x[start : self._done] for x in self._readings], START + np.arange(start, self._done)
        table = pd.DataFrame(np.concatenate(parts), columns=SENSORS)
        table["machine"] = np.repeat(range(len(parts)), size)
        table["time"] = np.tile(times, len(parts)).astype(float)
        table.sort_values("time").to_parquet(hidden := self._folder / "_next", index=False)
        used, began = spark_seconds(), time.perf_counter()
        hidden.rename(self._folder / str(start))
        self.query.processAllAvailable()
        passed, used, began = time.perf_counter() - began, spark_seconds() - used, time.process_time()
        for model, x in zip(self._models, parts, strict=True):
            model.learn(x, time=times)
        return used, passed, time.process_time() - began


@click.command(help=__doc__)
@click.option("--machines", default=200)
@click.option("--rows", "sizes", multiple=True, default=[10, 60, 600, 6000], help="For each machine.")
@click.option("--batches", default=3, help="Of each size. The median counts.")
def main(machines, sizes, batches):
    report_state()
    print(f"{machines} machines; the last column is for {FLEET:,}, each with a row a second")
    print("  rows   samples/s a core   in process   CPU ms a machine   wall ms   cores")
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder), machines, sum(WARM_UP) + batches * sum(sizes))
        for size in WARM_UP:
            fleet.step(size)
        for size in sizes:
            used, passed, local = np.median([fleet.step(size) for _ in range(batches)], axis=0) / machines
            print(
                f"{size:6} {size / used:18,.0f} {size / local:12,.0f} {1000 * used:18.1f} "
                f"{1000 * passed:9.1f} {FLEET * used / size:7.1f}",
                flush=True,
            )
        fleet.query.stop()
        SparkSession.active().stop()


if __name__ == "__main__":
    main()
