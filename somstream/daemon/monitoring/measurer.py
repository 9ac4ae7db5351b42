"""Measuring models for the metrics and the page, each only when it has changed."""

import logging
import threading
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, field

from somstream.daemon.monitoring.health import UNMEASURED, Health, health_of
from somstream.daemon.monitoring.measurement import Measurement, OfModel
from somstream.daemon.monitoring.model_metrics import Lines, lines_of
from somstream.daemon.monitoring.monitored import ModelStatus, MonitoredDaemon, why_not_serving
from somstream.daemon.monitoring.trend import Trend
from somstream.models import Model
from somstream.protocol.errors import Damaged, Error

_FEW_MODELS = 32  # A scrape measures this many by itself, and leaves more to the thread.
TIMEOUT, _LARGE_DAEMON_TIMEOUT = 2.0, 0.08  # seconds that a request waits for its measurements
_SECONDS_BETWEEN_ROUNDS = 2.0
_REST, _SHORT_REST = 19, 2  # The thread sleeps this many times as long as it worked: 5 % or 33 % of a core.

_log = logging.getLogger(__name__)


class TrackedModel(Struct):
    """What is kept of a model's measurements: no samples and no codebook, since there may be thousands."""

    name: str
    status: ModelStatus
    measured_at: tuple[int, int] | None = None
    """The `progress` of the status that was last measured."""
    due_since: float | None = None
    pending: "_Pending | None" = None
    kind: str | None = None
    found_damaged: bool = False
    lines: Lines = field(default_factory=dict)
    health: Health = UNMEASURED
    trend: Trend = field(default_factory=Trend)

    def record(self, measurement: Measurement, is_news: bool) -> None:
        description = measurement.description
        self.kind, self.found_damaged = description.kind, False
        self.lines = lines_of(self.name, description, measurement.stuck)
        self.health = health_of(measurement, self.health)
        if is_news and measurement.fresh is not None:
            self.trend.add(time.time(), measurement.fresh_stats)


class _Pending(NamedTuple):
    """A measurement that the daemon has been asked for."""

    model: TrackedModel
    progress: tuple[int, int]
    future: Future[tuple[OfModel, float]]


def _measure_learned(model: Model) -> tuple[OfModel, float]:
    """The part of a measurement that needs the model and so holds up its learning, and its CPU time."""
    start = time.thread_time()
    return OfModel.of(model), time.thread_time() - start


class Measurer:
    """Measures changed models on a thread of its own, with a small share of one core."""

    def __init__(self, daemon: MonitoredDaemon) -> None:
        self._daemon = daemon
        self._models: dict[str, TrackedModel] = {}
        self._lock = threading.Lock()
        self._hurry, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="measurer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._hurry.set()
        self._thread.join()

    def __len__(self) -> int:
        return len(self._models)

    def lag(self) -> float:
        """Seconds for which the model that has waited longest has been known to be out of date."""
        with self._lock:
            now = time.monotonic()
            return now - min((model.due_since or now for model in self._models.values()), default=now)

    def models(self) -> Mapping[str, TrackedModel]:
        """Every model, with its present status and its last measurement. Dropped ones are forgotten."""
        with self._lock:
            models, now = {}, time.monotonic()
            for name, status in self._daemon.model_statuses().items():
                if (model := self._models.get(name)) is None or model.status.answered is not status.answered:
                    model = TrackedModel(name, status)
                model.status, models[name] = status, model
                if model.measured_at == status.progress or status.damaged or not status.loaded:
                    model.due_since = None
                elif model.due_since is None:
                    model.due_since = now
            self._models = models
            return models

    def refresh(self) -> Mapping[str, TrackedModel]:
        """`models`, after measuring those that changed. If they are many, the thread is hurried instead."""
        models = self.models()
        due = _due(models)
        if len(due) <= _FEW_MODELS and why_not_serving(self._daemon) is None:
            deadline = time.monotonic() + (TIMEOUT if len(models) <= _FEW_MODELS else _LARGE_DAEMON_TIMEOUT)
            for pending in [self._begin(model) for model in due]:
                self._try_to_finish(pending, deadline - time.monotonic())
        if _due(models):
            self._hurry.set()
        return models

    def measure(self, model: TrackedModel) -> Measurement:
        """Measure one model now. Raises TimeoutError if it is busy."""
        return self._finish(self._begin(model), TIMEOUT)[0]

    def _begin(self, model: TrackedModel) -> _Pending:
        """Callers share a measurement that is under way, so that none pile up behind a hung commit."""
        with self._lock:
            if (pending := model.pending) is None or pending.future.done():
                progress = model.status.progress
                pending = _Pending(model, progress, self._daemon.inspect(model.name, _measure_learned))
                model.pending = pending
                pending.future.add_done_callback(lambda _: setattr(model, "pending", None))
            return pending

    def _finish(self, pending: _Pending, timeout: float) -> tuple[Measurement, float]:
        (own, seconds), model = pending.future.result(max(timeout, 0)), pending.model
        measurement = Measurement.of(own, model.status)
        with self._lock:
            # Two threads may measure one model, and the older measurement may finish last.
            if model.measured_at is None or pending.progress >= model.measured_at:
                model.record(measurement, pending.progress != model.measured_at)
                model.measured_at, model.due_since = pending.progress, None
        return measurement, seconds

    def _try_to_finish(self, pending: _Pending, timeout: float) -> float:
        """Return the CPU time that the measurement took on the model's thread, or 0 if it failed."""
        try:
            return self._finish(pending, timeout)[1]
        except Damaged:
            pending.model.found_damaged = True
        except (Error, TimeoutError, CancelledError):
            return 0.0  # Dropped, busy or stopping: the next round will tell.
        except Exception:
            _log.exception("could not measure %s", pending.model.name)
        pending.model.measured_at, pending.model.due_since = pending.progress, None
        return 0.0

    def _run(self) -> None:
        while not self._closed.is_set():
            if self._daemon.why_not_ready() is None:
                self._measure_changed()
            if not self._closed.is_set():
                self._hurry.clear()
                self._hurry.wait(_SECONDS_BETWEEN_ROUNDS)

    def _measure_changed(self) -> None:
        for model in _due(self.models()):
            start, is_new = time.thread_time(), model.measured_at is None
            pending = self._begin(model)
            while not (pending.future.done() or self._closed.is_set()):
                with suppress(TimeoutError, CancelledError):
                    pending.future.exception(0.1)
            seconds = self._try_to_finish(pending, 0) + time.thread_time() - start
            if self._closed.wait(seconds * (_SHORT_REST if is_new or self._hurry.is_set() else _REST)):
                return


def _due(models: Mapping[str, TrackedModel]) -> list[TrackedModel]:
    """The models that have changed since they were measured, the longest waiting first."""
    due = [model for model in models.values() if model.due_since is not None]
    return sorted(due, key=lambda model: model.due_since or 0)
