"""The metrics of the daemon as a whole: traffic, latency, the queue, storage and the process."""

import shutil
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from somstream.daemon.monitoring.measurer import Measurer
from somstream.daemon.monitoring.monitored import MonitoredDaemon
from somstream.protocol import errors
from somstream.protocol.release import RELEASE
from somstream.store import PREFIX

OK = "ok"
INVALID_OP = "invalid"
_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
"""The upper ends of the histograms' buckets, in seconds."""
_COUNTERS = {
    "received_bytes": "Bytes of requests received.",
    "sent_bytes": "Bytes of replies sent.",
    "dropped_replies": "Replies dropped because the client had gone or was not reading.",
    "ingested": "Messages received on the ingest socket.",
    "ingest_errors": "Ingested messages that were refused.",
    "events": "Messages sent to the events socket.",
    "refused_keys": "Connections refused because their key is not allowed.",
}
_FIGURES = {
    "queued_requests": ("queued_requests", "Requests waiting for their turn."),
    "queued_bytes": ("queued_bytes", "Bytes of the requests waiting for their turn."),
    "queue_limit_bytes": ("queue_limit_bytes", "Queued bytes past which requests get the error busy."),
    "log_bytes": ("log_bytes", "Bytes of writes that a restart would replay."),
    "last_snapshot": ("last_snapshot_timestamp_seconds", "When the last snapshot was taken, or 0."),
    "producers": ("producers", "Producers whose sequence numbers are remembered."),
    "recovery_seconds": ("recovery_seconds", "How long the last start took to recover the models."),
}
# A counter that first appears at 1 shows no increase, so those that alerts depend on start at 0.
_STATUSES_FROM_ZERO = {
    "learn": (errors.Busy.code, errors.OutcomeUnknown.code, errors.OutOfOrder.code, errors.Error.code),
    "storage": ("failed",),
}
_EDGES = [*map(str, _BOUNDS), "+Inf"]


class Durations:
    """A histogram of seconds, with a count for each way that the work ended."""

    __slots__ = ("buckets", "statuses", "total")

    def __init__(self) -> None:
        self.buckets = [0] * (len(_BOUNDS) + 1)
        self.statuses: defaultdict[str, int] = defaultdict(int, {OK: 0})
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

    def __init__(self, ops: Iterable[str]) -> None:
        self.requests = _ByOp({op: Durations() for op in (*ops, INVALID_OP)})
        """From a request's arrival to its reply, ingested ones included."""
        self.commits = Durations()
        self.snapshots = Durations()
        self.received_bytes = 0
        self.sent_bytes = 0
        self.dropped_replies = 0
        self.ingested = 0
        self.ingest_errors = 0
        self.events = 0
        self.refused_keys = 0


class DaemonMetrics:
    """Reads the meters and the daemon's figures for a scrape."""

    def __init__(self, daemon: MonitoredDaemon, meters: Meters, state: Path, measurer: Measurer) -> None:
        self._daemon, self._meters, self._state, self._measurer = daemon, meters, state, measurer
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("somstream_build_info", "The daemon's release.", labels=["release"])
        build.add_metric([RELEASE], 1)
        yield build
        ready = self._daemon.why_not_ready() is None
        yield GaugeMetricFamily("somstream_ready", "1 while requests are being served.", ready)
        yield GaugeMetricFamily("somstream_models", "Models in the daemon.", len(self._measurer))
        yield GaugeMetricFamily(
            "somstream_model_metrics_lag_seconds",
            "The longest that a changed model has been waiting to be measured.",
            self._measurer.lag(),
        )
        yield from self._traffic()
        for name, value in self._daemon.figures()._asdict().items():
            yield GaugeMetricFamily(f"somstream_{_FIGURES[name][0]}", _FIGURES[name][1], value)
        yield from self._storage()

    def _traffic(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("somstream_requests", "Requests answered.", labels=["op", "status"])
        latency = HistogramMetricFamily(
            "somstream_request_duration_seconds", "From a request's arrival to its reply.", labels=["op"]
        )
        for op, durations in self._meters.requests.items():
            for status, count in _statuses(durations, op).items():
                requests.add_metric([op, status], count)
            if any(durations.buckets):
                latency.add_metric([op], _buckets(durations), durations.total)
        yield from (requests, latency)
        for name, text in _COUNTERS.items():
            yield CounterMetricFamily(f"somstream_{name}", text, getattr(self._meters, name))

    def _storage(self) -> Iterator[Metric]:
        for name, durations in (("commit", self._meters.commits), ("snapshot", self._meters.snapshots)):
            counter = CounterMetricFamily(f"somstream_{name}s", f"{name.title()}s tried.", labels=["status"])
            for status, count in _statuses(durations, "storage").items():
                counter.add_metric([status], count)
            yield counter
            yield HistogramMetricFamily(
                f"somstream_{name}_duration_seconds",
                f"How long a {name} took.",
                _buckets(durations),
                durations.total,
            )
        with suppress(OSError):  # The folder may not exist yet, and a file may go while it is listed.
            disk = shutil.disk_usage(self._state)
            yield GaugeMetricFamily("somstream_disk_free_bytes", "Free space for the state.", disk.free)
            yield GaugeMetricFamily("somstream_disk_size_bytes", "The size of the state's disk.", disk.total)
            used = sum(path.stat().st_size for path in self._state.glob(f"{PREFIX}*") if path.is_file())
            yield GaugeMetricFamily("somstream_state_bytes", "The size of the state's files.", used)


def _statuses(durations: Durations, work: str) -> Mapping[str, int]:
    return dict.fromkeys(_STATUSES_FROM_ZERO.get(work, ()), 0) | durations.statuses.copy()


def _buckets(durations: Durations) -> list[tuple[str, float]]:
    return list(zip(_EDGES, accumulate(durations.buckets.copy()), strict=True))
