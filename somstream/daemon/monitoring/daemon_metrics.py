"""The metrics of the daemon as a whole: traffic, latency, the queue, storage and the process."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from somstream.daemon.monitoring.meters import BOUNDS, Durations, Meters
from somstream.daemon.monitoring.readings import Readings
from somstream.daemon.monitoring.subject import Subject
from somstream.protocol import errors
from somstream.protocol.release import RELEASE
from somstream.store import PREFIX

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
# A counter that first appears at 1 shows no increase, so those that alerts watch start at 0.
_WATCHED = {
    "learn": (errors.Busy.code, errors.OutcomeUnknown.code, errors.OutOfOrder.code, errors.Error.code),
    "storage": ("failed",),
}
_EDGES = [*map(str, BOUNDS), "+Inf"]


class DaemonMetrics:
    def __init__(self, subject: Subject, meters: Meters, state: Path, readings: Readings) -> None:
        self._subject, self._meters, self._state, self._readings = subject, meters, state, readings
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("somstream_build_info", "The daemon's release.", labels=["release"])
        build.add_metric([RELEASE], 1)
        yield build
        ready = self._subject.why_not_ready() is None
        yield GaugeMetricFamily("somstream_ready", "1 while requests are being served.", ready)
        yield GaugeMetricFamily("somstream_models", "Models in the daemon.", len(self._readings))
        yield GaugeMetricFamily(
            "somstream_model_metrics_lag_seconds",
            "The longest that a changed model has been waiting to be measured.",
            self._readings.lag(),
        )
        yield from self._traffic()
        for name, value in self._subject.figures()._asdict().items():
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
    return dict.fromkeys(_WATCHED.get(work, ()), 0) | durations.statuses.copy()


def _buckets(durations: Durations) -> list[tuple[str, float]]:
    return list(zip(_EDGES, accumulate(durations.buckets.copy()), strict=True))
