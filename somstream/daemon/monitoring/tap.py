"""The latest samples that a model was asked about, which the model itself does not keep."""

import threading
from collections import deque

import numpy as np

from somstream.protocol.arrays import Array
from somstream.protocol.samples import Samples

WINDOW = 512
"""How many of the latest samples or episodes a model is judged on."""
_BUDGET = 2**17  # values kept for each model


class Tap:
    """Counts the samples of `encode` and `classify` requests, and keeps the last few. For any thread."""

    __slots__ = ("_episodes", "_lock", "_place", "_rows", "_stamps", "answered")

    def __init__(self) -> None:
        self.answered = 0
        self._lock = threading.Lock()
        self._rows: Array = np.empty((0, 0))
        self._stamps: Array = np.empty(0, np.int64)
        self._place = 0
        self._episodes: deque[tuple[int, Array]] = deque(maxlen=WINDOW)

    def note(self, samples: Samples, seen: int) -> None:
        """Take note of samples that were answered when the model had learned `seen`."""
        values = samples.values
        with self._lock:
            if samples.offsets is not None:
                self._note_episodes(samples, seen)
            elif len(values) == 1 and self._place < len(self._rows):
                self._rows[self._place], self._stamps[self._place] = values, seen
                self._place += 1
                self.answered += 1
            elif len(values):
                self._note_rows(values, seen)

    def _note_rows(self, values: Array, seen: int) -> None:
        if not len(self._rows):
            size = min(WINDOW, max(_BUDGET // values.shape[1], 16))
            self._rows, self._stamps = np.empty((size, values.shape[1])), np.full(size, -1)
        self.answered += len(values)
        values = values[-len(self._rows) :]
        while len(values):
            start = self._place % len(self._rows)
            self._place = min(start + len(values), len(self._rows))
            self._rows[start : self._place] = values[: self._place - start]
            self._stamps[start : self._place] = seen
            values = values[self._place - start :]

    def _note_episodes(self, samples: Samples, seen: int) -> None:
        self.answered += samples.count
        if samples.count:
            fitting = min(WINDOW, max(_BUDGET * samples.count // samples.values.size, 1))
            for index in range(max(samples.count - fitting, 0), samples.count):
                self._episodes.append((seen, samples.part(index, index + 1).values[:_BUDGET].copy()))
            while len(self._episodes) > fitting:
                self._episodes.popleft()
