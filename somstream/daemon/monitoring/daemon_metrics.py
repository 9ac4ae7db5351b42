"""The metrics of the daemon as a whole: traffic, latency, the queue, storage and the process."""

import shutil
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Annotated, get_type_hints

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from somstream.daemon.monitoring.measurer import Measurer
from somstream.daemon.monitoring.monitored import MonitoredDaemon, why_not_serving
from somstream.protocol import errors
from somstream.protocol.release import RELEASE
from somstream.store import PREFIX

OK = "ok"
INVALID_OP = "invalid"
_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
"""The upper ends of the histograms' buckets, in seconds."""
_METRIC_NAMES = {"last_snapshot": "last_snapshot_timestamp_seconds"}  # where the field has another
_LEARN_ERRORS = (errors.Busy.code, errors.OutcomeUnknown.code, errors.OutOfOrder.code, errors.Error.code)
_DISK_TIMEOUT = 0.5  # seconds that a scrape waits for the figures of the disk
_EDGES = [*map(str, _BOUNDS), "+Inf"]


class Durations:
    """A histogram of seconds, with a count for each way that the work ended."""

    __slots__ = ("buckets", "statuses", "total")

    def __init__(self, *alerted: str) -> None:
        self.buckets = [0] * (len(_BOUNDS) + 1)
        # A counter that first appears at 1 shows no increase, so those that alerts depend on start at 0.
        self.statuses = defaultdict(int, dict.fromkeys((*alerted, OK), 0))
        self.total = 0.0

    def observe(self, seconds: float, status: str = OK, count: int = 1) -> None:
        """Count `count` pieces of work that each took `seconds`. `status` is `ok` or an error's code."""
        self.buckets[bisect_left(_BOUNDS, seconds)] += count
        self.statuses[status] += count
        self.total += seconds * count


class _ByOp(dict[str, Durations]):
    def __missing__(self, op: str) -> Durations:
        # Whatever a client sends as its op must not become a series of its own.
        return self[INVALID_OP]


class Meters:
    """The daemon's counters. Add to them directly: `meters.requests[op].observe(seconds, status)`.

    They are plain numbers with no lock, so each must be written by one thread at a time.
    """

    received_bytes: Annotated[int, "Bytes of requests received."] = 0
    sent_bytes: Annotated[int, "Bytes of replies sent."] = 0
    dropped_replies: Annotated[int, "Replies dropped because the client had gone or was not reading."] = 0
    ingested: Annotated[int, "Messages received on the ingest socket."] = 0
    ingest_errors: Annotated[int, "Ingested messages that were refused."] = 0
    events: Annotated[int, "Messages sent to the events socket."] = 0
    refused_keys: Annotated[int, "Connections refused because their key is not allowed."] = 0
    cut_connections: Annotated[int, "Connections cut for a backlog, unread events or a revoked key."] = 0

    def __init__(self, ops: Iterable[str]) -> None:
        self.requests = _ByOp({op: Durations() for op in (*ops, INVALID_OP)}, learn=Durations(*_LEARN_ERRORS))
        """From a request's arrival to its reply, ingested ones included."""
        self.commits = Durations("failed")
        self.snapshots = Durations("failed")


class DaemonMetrics:
    """Reads the meters and the daemon's figures for a scrape."""

    def __init__(
        self, daemon: MonitoredDaemon, meters: Meters, state: Path | None, measurer: Measurer
    ) -> None:
        self._daemon, self._meters, self._state, self._measurer = daemon, meters, state, measurer
        self._disk_thread = ThreadPoolExecutor(1, "disk")
        self._disk_reading: Future[None] | None = None
        self._disk_metrics: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def close(self) -> None:
        self._disk_thread.shutdown(wait=False)

    def exposition(self) -> bytes:
        """For one thread at a time."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("somstream_build_info", "The daemon's release.", labels=["release"])
        build.add_metric([RELEASE], 1)
        yield build
        ready, healthy = why_not_serving(self._daemon) is None, self._daemon.why_unhealthy() is None
        yield GaugeMetricFamily("somstream_ready", "1 while requests are being served.", ready)
        yield GaugeMetricFamily("somstream_healthy", "0 when only a restart would help.", healthy)
        yield GaugeMetricFamily("somstream_models", "Models in the daemon.", len(self._measurer))
        yield GaugeMetricFamily(
            "somstream_model_metrics_lag_seconds",
            "The longest that a changed model has been waiting to be measured.",
            self._measurer.lag(),
        )
        yield from self._traffic()
        yield from _metrics_of(self._daemon.figures(), GaugeMetricFamily)
        yield from self._storage()

    def _traffic(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("somstream_requests", "Requests answered.", labels=["op", "status"])
        latency = HistogramMetricFamily(
            "somstream_request_duration_seconds", "From a request's arrival to its reply.", labels=["op"]
        )
        for op, durations in self._meters.requests.items():
            for status, count in durations.statuses.copy().items():
                requests.add_metric([op, status], count)
            if any(durations.buckets):
                latency.add_metric([op], _buckets(durations), durations.total)
        yield from (requests, latency)
        yield from _metrics_of(self._meters, CounterMetricFamily)

    def _storage(self) -> Iterator[Metric]:
        for name, durations in (("commit", self._meters.commits), ("snapshot", self._meters.snapshots)):
            counter = CounterMetricFamily(f"somstream_{name}s", f"{name.title()}s tried.", labels=["status"])
            for status, count in durations.statuses.copy().items():
                counter.add_metric([status], count)
            yield counter
            yield HistogramMetricFamily(
                f"somstream_{name}_duration_seconds",
                f"How long a {name} took.",
                _buckets(durations),
                durations.total,
            )
        # A disk that hangs must not hang the scrape that would report it, which then gives the last figures.
        if self._disk_reading is None or self._disk_reading.done():
            self._disk_reading = self._disk_thread.submit(self._read_disk)
            wait([self._disk_reading], _DISK_TIMEOUT)
        yield from self._disk_metrics

    def _read_disk(self) -> None:
        if self._state is None:
            return
        with suppress(OSError):  # The folder may not exist yet, and a file may go while it is listed.
            disk = shutil.disk_usage(self._state)
            used = sum(path.stat().st_size for path in self._state.glob(f"{PREFIX}*") if path.is_file())
            self._disk_metrics = [
                GaugeMetricFamily("somstream_disk_free_bytes", "Free space for the state.", disk.free),
                GaugeMetricFamily("somstream_disk_size_bytes", "The size of the state's disk.", disk.total),
                GaugeMetricFamily("somstream_state_bytes", "The size of the state's files.", used),
            ]


def _metrics_of(record: object, family: Callable[..., Metric]) -> Iterator[Metric]:
    """A metric for each field, whose annotation holds its help text."""
    for name, hint in get_type_hints(type(record), include_extras=True).items():
        yield family(f"somstream_{_METRIC_NAMES.get(name, name)}", *hint.__metadata__, getattr(record, name))


def _buckets(durations: Durations) -> list[tuple[str, float]]:
    return list(zip(_EDGES, accumulate(durations.buckets.copy()), strict=True))
