"""The latest samples that a model was asked about, which the model itself does not keep."""

import threading
import time
from collections import deque

import numpy as np
from msgspec.structs import replace

from somstream.models.features.layout import as_objects
from somstream.models.kept_samples import RECENT_ROWS, latest_in_ring
from somstream.models.reservoir import rows_within
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.inputs import as_samples
from somstream.protocol.samples import Samples

_MAX_VALUES = 2**17  # kept for each model

_Stamped = tuple[Integers, Samples]
"""Samples, and for each how many the model had learned when it came."""


class AnsweredSamples:
    """Counts the samples of `encode` and `classify` requests, and keeps the last few. For any thread."""

    __slots__ = ("_episodes", "_kept_values", "_lock", "_rows", "_size", "_stamps", "_written", "at", "count")

    def __init__(self) -> None:
        self.count, self.at = 0, 0.0
        """How many there were, and when the last came, in Unix seconds."""
        self._lock = threading.Lock()
        self._rows: Array = np.empty((0, 0))
        self._stamps: Integers = np.empty(0, np.int64)
        self._size = self._written = 0
        """`_rows` and `_stamps` are a ring of `_size`, which is made when the first row shows its width."""
        self._episodes: deque[tuple[int, Samples]] = deque()
        self._kept_values = 0

    def note(self, samples: Samples, seen: int) -> None:
        """Take note of samples that were answered when the model had learned `seen`."""
        values, self.at = samples.values, time.time()
        with self._lock:
            count, width = values.shape
            fits = 0 < width == self._rows.shape[1] and not samples.levels and samples.offsets is None
            if fits and (place := self._written % self._size) + count <= self._size:  # usual, so kept quick
                places = place if count == 1 else slice(place, place + count)
                self._rows[places], self._stamps[places] = values, seen
                self._written += count
                self.count += count
            elif samples.count:
                (self._keep_rows if samples.offsets is None else self._keep_episodes)(samples, seen)
                self.count += samples.count

    def among(self, learned: Samples | None, seen: int) -> Samples | None:
        """The latest samples in the order of their arrival, given those that were learned last."""
        with self._lock:
            parts, answered = self._kept(), self.count
        if not parts:
            return learned
        width = parts[-1][1].values.shape[1] if learned is None else learned.values.shape[1]
        if learned is not None and learned.count:
            numbers = np.arange(seen - learned.count, seen) + 1
            overflowed = answered > sum(len(stamps) for stamps, _ in parts)
            # Learned samples must not fill in for newer ones that there was no room for.
            skipped = int(np.searchsorted(numbers, parts[0][0][0], "right")) if overflowed else 0
            parts.insert(0, (numbers[skipped:], learned.part(skipped, learned.count)))
        return _latest([(stamps, _with_width(samples, width)) for stamps, samples in parts])

    def are_all_of_the_latest(self, seen: int) -> bool:
        """Whether they have filled their ring since the model last learned, which was up to `seen`."""
        with self._lock:
            return 0 < self._size <= self._written and bool(self._stamps.min() >= seen)

    def _keep_rows(self, samples: Samples, seen: int) -> None:
        if not self._size:
            dim = samples.values.shape[1]
            self._size = rows_within(RECENT_ROWS, dim, 8 * _MAX_VALUES, 16)
            self._rows, self._stamps = np.empty((self._size, dim)), np.empty(self._size, np.int64)
        samples = samples.part(max(samples.count - self._size, 0), samples.count)
        values = as_objects(samples) if samples.levels else samples.values
        # The ring comes to hold words if samples have them, and widens when the model is given a feature.
        width = max(values.shape[1], self._rows.shape[1])
        self._rows = _padded(self._rows, width).astype(np.result_type(self._rows, values), copy=False)
        values = _padded(values, width)
        while len(values):
            start = self._written % self._size
            stop = min(start + len(values), self._size)
            self._rows[start:stop], self._stamps[start:stop] = values[: stop - start], seen
            values = values[stop - start :]
            self._written += stop - start

    def _keep_episodes(self, samples: Samples, seen: int) -> None:
        """Keep the last episodes that fit, or the beginning of the very last if even that is too long."""
        room, offsets = max(_MAX_VALUES // samples.values.shape[1], 1), samples.row_offsets()
        fitting = int(np.searchsorted(offsets, offsets[-1] - room))
        tail = samples.part(min(max(fitting, samples.count - RECENT_ROWS), samples.count - 1), samples.count)
        kept = Samples(tail.values[:room].copy(), offsets=np.minimum(tail.row_offsets(), room))
        self._episodes.append((seen, kept))
        self._kept_values += kept.values.size
        while len(self._episodes) > RECENT_ROWS or (
            self._kept_values > _MAX_VALUES and len(self._episodes) > 1
        ):
            self._kept_values -= self._episodes.popleft()[1].values.size

    def _kept(self) -> list[_Stamped]:
        parts = [(np.full(episodes.count, seen), episodes) for seen, episodes in self._episodes]
        if self._written:
            order = latest_in_ring(self._written, self._size, RECENT_ROWS) % self._size
            parts.append((self._stamps[order], as_samples(self._rows[order])))
        return parts


def _padded(rows: Array, width: int) -> Array:
    """With missing values for the features that came after them."""
    lacking = width - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, lacking)), constant_values=np.nan) if lacking else rows


def _with_width(samples: Samples, width: int) -> Samples:
    """With the features that the model had when it was measured, since it may have been given one."""
    levels = {feature: own for feature, own in (samples.levels or {}).items() if feature < width}
    return replace(samples, values=_padded(samples.values[:, :width], width), levels=levels or None)


def _latest(parts: list[_Stamped]) -> Samples:
    """The last `RECENT_ROWS` samples by their stamps. On a tie, the earlier part comes first."""
    order = np.argsort(np.concatenate([stamps for stamps, _ in parts]), kind="stable")[-RECENT_ROWS:]
    joined = Samples.join([samples for _, samples in parts])
    values = joined.values.astype(np.float64, copy=False)
    if joined.offsets is None:
        return Samples(values[order], levels=joined.levels)
    lengths = np.diff(joined.offsets)[order]
    offsets = np.append(0, np.cumsum(lengths))
    rows = np.repeat(joined.offsets[order] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Samples(values[rows], offsets=offsets)
