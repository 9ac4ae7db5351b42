"""Samples with their labels and times: what travels from a client, through a model, to the log."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.protocol.arrays import Floats, Integers
from somstream.protocol.inputs import as_samples, is_time_index
from somstream.protocol.labels import Label, as_labels
from somstream.protocol.samples import Samples
from somstream.protocol.times import NewRows, as_times

DIGEST_BYTES = 4

_encode = msgspec.msgpack.Encoder().encode


class Batch(Struct):
    """Cut and join batches only through these methods, so that no row is parted from its label or time."""

    samples: Samples
    labels: list[Label | None] | None = None
    """One for each sample or episode, with None where it has no label."""
    times: Floats | None = None
    """One for each sample or episode, in Unix seconds, with NaN where it has no time."""

    @staticmethod
    def read(
        x: Any = None,
        y: Any = None,
        episodes: Any = None,
        features: Sequence[str] | None = None,
        time: Any = None,
        expected: tuple[str, ...] | None = None,
    ) -> "Batch":
        """A caller's input. The range of its values is not checked, as a model may have huge placeholders."""
        if time is None and hasattr(x, "iloc") and is_time_index(x.index):
            time = x.index
        return Batch.of(as_samples(x, features, episodes, None, expected), y, time)

    @staticmethod
    def of(samples: Samples, y: Any, time: Any) -> "Batch":
        """`read`, for samples that have been read."""
        labels = None if y is None else as_labels(y, samples.count)
        return Batch(samples, labels, None if time is None else as_times(time, samples.count))

    @property
    def count(self) -> int:
        """How many samples or episodes it has."""
        return self.samples.count

    def part(self, start: int, stop: int) -> "Batch":
        """A view of some of the samples or episodes."""
        labels, times = self.labels, self.times
        return Batch(
            self.samples.part(start, stop),
            labels and labels[start:stop],
            None if times is None else times[start:stop],
        )

    def copy(self) -> "Batch":
        """A copy that shares no array with the caller's."""
        samples = replace(self.samples, values=self.samples.values.copy(), single=False)
        return Batch(samples, self.labels, None if self.times is None else self.times.copy())

    def take(self, rows: Integers) -> "Batch":
        """A copy of some of the samples or episodes."""
        labels, times = self.labels, self.times
        return Batch(
            self.samples.take(rows),
            labels and [labels[row] for row in rows.tolist()],
            None if times is None else times[rows],
        )

    def arrived_at(self, time: float) -> "Batch":
        """With this time for the rows that have none."""
        times = (
            np.full(self.count, time)
            if self.times is None
            else np.where(np.isnan(self.times), time, self.times)
        )
        return Batch(self.samples, self.labels, times)

    def newer_than(self, known: NewRows) -> "Batch":
        """Without the rows that were learned before."""
        rows = known.among(self.samples, self.times)
        return self if len(rows) == self.count else self.take(rows)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Batches with the same columns as one, which teaches a model exactly the same."""
        filled = [batch for batch in batches if batch.count]
        if len(filled) < 2:
            return (filled or batches)[0]
        joined = Batch(Samples.join([batch.samples for batch in filled]))
        if any(batch.labels is not None for batch in filled):
            joined.labels = list(chain.from_iterable(each.labels or [None] * each.count for each in filled))
        if any(batch.times is not None for batch in filled):
            joined.times = np.concatenate(
                [np.full(each.count, np.nan) if each.times is None else each.times for each in filled]
            )
        return joined

    def digest(self) -> bytes:
        """A checksum by which a retry is recognized, whether its values came as lists, maps or packed.

        Digests are stored, so that of a batch must never change.
        """
        values, offsets = np.ascontiguousarray(self.samples.values, np.float64), self.samples.offsets
        checksum = zlib.crc32(_encode(self.labels)) if self.labels else 0
        if self.times is not None:
            checksum = zlib.crc32(self.times.tobytes(), checksum)
        if levels := self.samples.levels:  # The places of words depend on how they were sent.
            checksum = zlib.crc32(
                _encode([self.samples.cells(column) for column in sorted(levels)]), checksum
            )
            values = np.delete(values, list(levels), axis=1)
        if offsets is not None and len(values):
            checksum = zlib.crc32(offsets.tobytes(), checksum)
        return zlib.crc32(values.tobytes(), checksum).to_bytes(DIGEST_BYTES, "little")

    def possible_digests(self) -> Iterator[bytes]:
        """Those that it may have had at first. Features added since are empty columns at its end."""
        yield self.digest()
        samples = self.samples
        while samples.values.shape[1] > 1 and np.isnan(samples.values[:, -1]).all():
            if samples.values.shape[1] - 1 in (samples.levels or ()):
                return
            samples = replace(samples, values=samples.values[:, :-1])
            yield replace(self, samples=samples).digest()

    def row_digests(self) -> list[bytes]:
        """What `digest` would give for each row alone, but several times as fast. It must have no words."""
        crc, data = zlib.crc32, self.samples.values.astype(np.float64, copy=False).tobytes()
        width = len(data) // self.count
        checksums = [crc(_encode([label])) for label in self.labels] if self.labels else [0] * self.count
        if self.times is not None:
            checksums = [crc(time.tobytes(), sum_) for time, sum_ in zip(self.times, checksums, strict=True)]
        return [
            crc(data[row * width : (row + 1) * width], checksum).to_bytes(DIGEST_BYTES, "little")
            for row, checksum in enumerate(checksums)
        ]
