"""A real query on a local cluster. It is all one test, so that the cluster starts only once."""

import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import somstream.spark
from somstream import SOM, BadRequest
from tests.machines import SENSORS, pump, with_step
from tests.spark.fleets import comparable, in_process, of_kind, timed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

MACHINES, CUTS = 100, (0, 600, 750, 1000)  # With 1,500 rows, learning takes over twice as long.
CLOCKS_GO_BACK = datetime(2025, 10, 26, 1, tzinfo=UTC).timestamp()  # in the session's zone
SCHEMA = "machine string, at timestamp, `the.mode` string, " + ", ".join(f"{name} double" for name in SENSORS)


@pytest.fixture
def spark(tmp_path, monkeypatch):
    pyspark = pytest.importorskip("pyspark")
    (home := tmp_path / "spark").mkdir()  # Workers write in their home.
    for folder in ("bin", "jars", "python"):
        (home / folder).symlink_to(Path(pyspark.__file__).parent / folder)
    environment = {
        "SPARK_HOME": home,
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": tmp_path,
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": Path(somstream.__file__).parent.parent,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for a quick start
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.authenticate.socketTimeout": "120s",
        "spark.sql.session.timeZone": "Europe/Berlin",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",  # so that machines come in several chunks
    }
    session = pyspark.sql.SparkSession.builder.config(map=settings).getOrCreate()
    driver = psutil.Process(session.sparkContext._gateway.proc.pid)
    yield session, driver
    started = [driver, *driver.children(recursive=True)]
    try:
        session.stop()
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def rows_of(machine):
    """Its two faults lie across the kill and the restart. Between them, the clocks go back."""
    healthy, shift = pump(CUTS[-1], machine), machine % 30
    x = with_step(healthy, SENSORS[machine % 5], 40, 560 + shift, 610)
    x = with_step(x, SENSORS[(machine + 2) % 5], -40, 715 + shift, 790)
    table = timed(x, CLOCKS_GO_BACK - 650 + machine / 1000)
    table.insert(0, "the.mode", np.where(healthy[:, 0] > 220, "full", "half"))
    return table.assign(time=(table["time"] * 1000).round() / 1000)


def write(rows, path):
    times = pd.to_datetime((rows["time"] * 1000).round(), unit="ms", utc=True).dt.as_unit("us")
    rows.assign(at=times).drop(columns="time").sample(frac=1, random_state=0).to_parquet("next", index=False)
    Path("next").rename(path)


def executors(driver):
    found = []
    for child in driver.children():
        with suppress(psutil.Error):
            found += [child] if any(word.endswith("ExecutorBackend") for word in child.cmdline()) else []
    return found


def wait_for(condition, query):
    while not condition():
        assert query.isActive, query.exception()
        time.sleep(0.02)


def test_a_fleet_outlives_an_executor_and_a_restart(spark):
    session, driver = spark
    tables = {f"pump {machine}": rows_of(machine) for machine in range(MACHINES)}
    parts = [
        pd.concat(table[start:stop].assign(machine=name) for name, table in tables.items())
        for start, stop in pairwise(CUTS)
    ]
    good = parts[2][:1]
    wrong = [
        good,
        good.assign(machine=None),
        good.assign(time=np.nan),
        good.assign(heat=np.inf),
        parts[0][:7],
    ]
    parts[2] = pd.concat([parts[2], *wrong])
    # In process first, so that the executors find the kernels compiled.
    expected = {name: in_process(SOM(), table) for name, table in tables.items()}
    Path("rows").mkdir()

    def start():
        stream = session.readStream.schema(SCHEMA).parquet("rows")
        events = somstream.spark.monitor(SOM(), stream, by="machine", time="at")
        return events.writeStream.option("checkpointLocation", "checkpoint").start("events", "parquet")

    write(parts[0], "rows/0")
    query = start()
    query.processAllAvailable()
    wait_for(lambda: len(executors(driver)) == 2, query)
    write(parts[1], "rows/1")
    wait_for(lambda: any(Path("checkpoint/state").glob("*/*/2.delta")), query)  # Others are still at work.
    killed = next(each for each in executors(driver) if each.children())  # It has run Python.
    killed.kill()
    query.processAllAvailable()
    query.stop()
    assert killed not in executors(driver)
    write(parts[2], "rows/2")
    query = start()
    query.processAllAvailable()
    counts = next(each for each in query.recentProgress if each.numInputRows).observedMetrics["somstream"]
    query.stop()

    assert counts[:3] == (7, 1, 3) and counts.example.startswith("pump 0: ")
    found = {name: [] for name in tables}
    for row in session.read.parquet("events").collect():  # Its times are in this process's zone.
        event = {
            at: own.timestamp() if isinstance(own, datetime) else own for at, own in row.asDict().items()
        }
        found[row.machine].append(event)
    for name in tables:
        assert comparable(found[name]) == expected[name], name
    outcomes = Counter(each["outcome"] for own in expected.values() for each in of_kind(own, "incident"))
    assert outcomes["open"] >= MACHINES and outcomes["recovered"] >= MACHINES
    assert all(of_kind(own, "state") and of_kind(own, "version") for own in expected.values())

    check_other_types(session)
    check_refusals(session)


def check_other_types(session):
    """Integer keys, times with no zone in an hour that the session's lacks, and skipped rows' events."""
    session.conf.set("spark.sql.shuffle.partitions", "1")
    key, moment = 2**62 + 1, datetime(2025, 3, 30, 2, 30, 0, 123457)
    rows = {"unit": pd.array([key, key, None], "Int64"), "time": moment, "on": True, "count": [1, 2, 3]}
    Path("few").mkdir()
    pd.DataFrame(rows).to_parquet("few/0")
    stream = session.readStream.schema("unit long, time timestamp_ntz, on boolean, count long").parquet("few")
    stream = stream.selectExpr("*", "cast(count as decimal(9, 2)) as cost", "cast(x'ff' as string) as word")
    events = somstream.spark.monitor(SOM(), stream, by="unit", time="time", skipped=True)
    events.writeStream.trigger(availableNow=True).start(format="memory", queryName="few").awaitTermination()
    found = session.sql("select unit, event, time, outcome, rows from few order by event, unit").collect()
    assert list(map(tuple, found)) == [
        (None, "skipped", None, "bad", 1),
        (key, "skipped", None, "repeated", 1),
        (key, "version", moment, None, None),
    ]


def check_refusals(session):
    stream = session.readStream.schema(SCHEMA).parquet("rows")
    for given, by, at, message in [
        (session.range(1), "id", "id", "must be a streaming DataFrame"),
        (pd.DataFrame(), "machine", "at", "must be a streaming DataFrame"),
        (stream, "pump", "at", "by must name a column; 'pump' is not among 'machine', 'at'"),
        (stream, "heat", "at", "'heat' is double, and by takes text or integers"),
        (stream, "machine", "the.mode", "'the.mode' is string, and time takes timestamps"),
        (stream.withColumnRenamed("machine", "ID"), "ID", "at", "also a field of the events"),
        (stream.selectExpr("*", "at as sent"), "machine", "at", "'sent' is timestamp, and a feature takes"),
        (stream.selectExpr("*", "heat"), "machine", "at", "several columns named 'heat'"),
    ]:
        with pytest.raises(BadRequest, match=message):
            somstream.spark.monitor(SOM(), given, by=by, time=at)
