"""The last measurement of each model, taken again only when the model has changed."""

import logging
import math
import threading
import time
from array import array
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress

from msgspec import Struct, field

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.daemon.monitoring.glance import Glance
from somstream.daemon.monitoring.model_metrics import Lines, lines_of
from somstream.daemon.monitoring.subject import ModelStatus, Subject
from somstream.models import Model
from somstream.protocol.errors import Damaged, Error

TRENDS = ("quantization_error", "novel_ratio", "accuracy")
_TREND_POINTS, _TREND_STEP = 300, 1.0
_FEW = 32  # changed models that a scrape measures by itself
_PATIENCE, _SHORT_PATIENCE = 2.0, 0.08  # seconds that a scrape waits for them, in a small daemon or a large
_PAUSE = 2.0  # seconds between rounds
_REST, _SHORT_REST = 19, 2  # times as long as a measurement took: 5 % of a core, or 33 % to catch up

_log = logging.getLogger(__name__)


class Reading(Struct):
    """What is kept of one model. It holds no samples and no codebook."""

    answered: AnsweredSamples
    mark: tuple[int, int] | None = None
    """The revision and the count of answers that were measured."""
    due_since: float | None = None
    kind: str | None = None
    drifting: bool = False
    damaged: bool = False
    lines: Lines = field(default_factory=Lines)
    trend: "array[float]" = field(default_factory=lambda: array("d"))
    """Rows of a Unix time and each of `TRENDS`, oldest first."""

    def record(self, name: str, glance: Glance) -> None:
        self.kind, self.drifting, self.damaged = glance.description.kind, glance.stats["drifting"], False
        self.lines = lines_of(name, glance)
        now, width = time.time(), len(TRENDS) + 1
        if not self.trend or abs(now - self.trend[-width]) >= _TREND_STEP:
            values = (math.nan if (value := glance.stats.get(key)) is None else value for key in TRENDS)
            self.trend = self.trend[-(_TREND_POINTS - 1) * width :] + array("d", (now, *values))


class _Look(Struct):
    """A measurement that has been asked for."""

    name: str
    reading: Reading
    mark: tuple[int, int]
    future: Future[tuple[Glance, float]]


def _timed_glance(model: Model) -> tuple[Glance, float]:
    start = time.thread_time()
    return Glance.at(model), time.thread_time() - start


class Readings:
    """Measures changed models on a thread of its own, with a small share of one core."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._readings: dict[str, Reading] = {}
        self._lock = threading.Lock()
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="readings", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        self._thread.join()

    def __len__(self) -> int:
        return len(self._readings)

    def lag(self) -> float:
        """Seconds for which the model that has waited longest has been known to be out of date."""
        with self._lock:
            now = time.monotonic()
            return now - min((reading.due_since or now for reading in self._readings.values()), default=now)

    def current(self) -> dict[str, tuple[ModelStatus, Reading]]:
        """Every model, with its last reading. Those of dropped models are forgotten."""
        with self._lock:
            statuses, known, now = self._subject.model_statuses(), self._readings, time.monotonic()
            models = {}
            for name, status in statuses.items():
                if (reading := known.get(name)) is None or reading.answered is not status.answered:
                    reading = Reading(status.answered)
                if reading.mark == _mark(status) or status.damaged:
                    reading.due_since = None
                elif reading.due_since is None:
                    reading.due_since = now
                models[name] = status, reading
            self._readings = {name: reading for name, (_, reading) in models.items()}
            return models

    def fresh(self) -> dict[str, tuple[ModelStatus, Reading]]:
        """`current`, after measuring the models that changed. If there are many, that is only hastened."""
        models = self.current()
        due = _due(models)
        if len(due) <= _FEW and self._subject.why_not_ready() is None:
            deadline = time.monotonic() + (_PATIENCE if len(models) <= _FEW else _SHORT_PATIENCE)
            for look in [self._begin(name, *models[name]) for name in due]:
                self._try(look, deadline - time.monotonic())
        if _due(models):
            self._wanted.set()
        return models

    def glance(self, name: str, status: ModelStatus, reading: Reading) -> Glance:
        """Measure one model now. Raises TimeoutError if it is busy."""
        return self._finish(self._begin(name, status, reading), _PATIENCE)[0]

    def _begin(self, name: str, status: ModelStatus, reading: Reading) -> _Look:
        return _Look(name, reading, _mark(status), self._subject.inspect(name, _timed_glance))

    def _finish(self, look: _Look, patience: float) -> tuple[Glance, float]:
        glance, seconds = look.future.result(max(patience, 0))
        glance = glance.with_answered(look.reading.answered)
        with self._lock:
            # Two threads may measure one model, and the older measurement may finish last.
            if look.reading.mark is None or look.mark >= look.reading.mark:
                look.reading.record(look.name, glance)
                look.reading.mark, look.reading.due_since = look.mark, None
        return glance, seconds

    def _try(self, look: _Look, patience: float) -> float:
        """Finish a measurement if it can be. Return the CPU time that it took on the model's thread."""
        try:
            return self._finish(look, patience)[1]
        except Damaged:
            look.reading.damaged = True
        except (Error, TimeoutError, CancelledError):
            return 0.0  # Dropped, busy or stopping: the next round will tell.
        except Exception:
            _log.exception("could not measure %s", look.name)
        look.reading.mark, look.reading.due_since = look.mark, None
        return 0.0

    def _keep_up(self) -> None:
        while not self._closed.is_set():
            if self._subject.why_not_ready() is None:
                self._measure_changed()
            if not self._closed.is_set():
                self._wanted.clear()
                self._wanted.wait(_PAUSE)

    def _measure_changed(self) -> None:
        models = self.current()
        for name in _due(models):
            status, reading = models[name]
            start, is_new = time.thread_time(), reading.mark is None
            look = self._begin(name, status, reading)
            # Asking again while the model's thread is busy would only lengthen its queue.
            while not (look.future.done() or self._closed.is_set()):
                with suppress(TimeoutError, CancelledError):
                    look.future.exception(0.1)
            seconds = self._try(look, 0) + time.thread_time() - start
            if self._closed.wait(seconds * (_SHORT_REST if is_new or self._wanted.is_set() else _REST)):
                return


def _mark(status: ModelStatus) -> tuple[int, int]:
    return status.revision, status.answered.count


def _due(models: Mapping[str, tuple[ModelStatus, Reading]]) -> list[str]:
    """The models that have changed since they were measured, the longest waiting first."""
    since = {name: due for name, (_, reading) in models.items() if (due := reading.due_since) is not None}
    return sorted(since, key=since.__getitem__)
