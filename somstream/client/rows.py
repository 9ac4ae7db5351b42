"""The copies that a stream queues: quick to make for one sample, and joined into batches later."""

import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct

from somstream.protocol.arrays import Array
from somstream.protocol.batch import Batch
from somstream.protocol.labels import Label
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Samples, is_in_range

# The top bytes of floats below 2**97, which is just under the largest magnitude that a sample may have.
_SAFE_TOP_BYTES = {
    size: bytes(byte for byte in range(256) if byte & 0x7F < first_unsafe)
    for size, first_unsafe in ((4, 0x70), (8, 0x46))
}


class Form(Struct, frozen=True, gc=False):
    """What samples must share to travel in one batch."""

    dtype: str
    dim: int
    features: tuple[str, ...] | None
    ordered: bool
    episodic: bool
    worded: frozenset[int] = frozenset()
    """The columns with words. If the daemon refuses those, it then refuses no sound row with them."""
    huge: frozenset[tuple[int, float]] = frozenset()
    """Likewise the values that are out of range, with their columns. They may be the model's placeholders."""

    @staticmethod
    def of(samples: Samples) -> "Form":
        values, is_episodic = samples.values, samples.offsets is not None
        return Form(
            values.dtype.str,
            values.shape[1],
            samples.features,
            samples.ordered,
            is_episodic,
            frozenset(samples.levels or ()),
            frozenset() if is_in_range(values) else _huge_values(values),
        )


def _huge_values(values: Array) -> frozenset[tuple[int, float]]:
    rows, columns = np.nonzero(np.abs(values) > MAX_MAGNITUDE)
    return frozenset(zip(columns.tolist(), values[rows, columns].tolist(), strict=True))


Entry = tuple[Form, bytes, Label | None, float | None] | tuple[Form, Batch, None, None]
"""One row with its label and time, which is the quickest to queue, or else a batch."""


def batches_of(entries: Iterable[Entry]) -> list[Batch]:
    """Entries as the fewest batches that keep their order."""
    return [Batch.join(list(_as_batches(form, list(run)))) for form, run in groupby(entries, itemgetter(0))]


def _as_batches(form: Form, entries: list[Entry]) -> Iterator[Batch]:
    """There may be very many entries, so no Python code runs for each."""
    items, labels, times = (list(map(itemgetter(field), entries)) for field in (1, 2, 3))
    start = 0
    for kind, run in groupby(items, type):
        alike = list(run)
        own_labels, own_times = labels[start : start + len(alike)], times[start : start + len(alike)]
        start += len(alike)
        if kind is Batch:
            yield from alike
            continue
        values = np.frombuffer(b"".join(alike), form.dtype).reshape(len(alike), form.dim)
        yield Batch(
            Samples(values, form.features, ordered=form.ordered),
            None if own_labels.count(None) == len(alike) else own_labels,
            None if own_times.count(None) == len(alike) else np.array(own_times, np.float64),
        )


class RowReader:
    """The quick way to copy and check one sample that has the same form as an earlier one."""

    def __init__(self, example: Samples, features: Any) -> None:
        self.form = Form.of(example)
        self._dtype = dtype = example.values.dtype
        self._shape = (self.form.dim,)
        self._given_features = None if features is None else tuple(features)
        # Names that came with the sample itself, as a map's do, say nothing about an array or a list.
        self._by_position = self.form.ordered and self.form.features == self._given_features
        self._pack = struct.Struct(f"{self.form.dim}d").pack
        self._top_bytes = slice(dtype.itemsize - 1 if np.little_endian else 0, None, dtype.itemsize)
        self._safe = _SAFE_TOP_BYTES[dtype.itemsize]

    def suits(self, example: Samples, features: Any) -> bool:
        """Whether a reader made from `example` would be the same as this one."""
        return self.form == Form.of(example) and (features is None) == (self._given_features is None)

    def read(self, x: Any, features: Any) -> bytes | None:
        """The row, or None if `x` needs a closer look: it has another form, or a missing or huge value."""
        if (features if features is None else tuple(features)) != self._given_features:
            return None
        kind = type(x)
        try:
            if kind is np.ndarray and self._by_position and x.dtype == self._dtype and x.shape == self._shape:
                row: bytes = x.tobytes()
            elif (kind is list or kind is tuple) and self._by_position and self._dtype.itemsize == 8:
                row = self._pack(*x)
            elif kind is dict and not self.form.ordered and len(x) == self.form.dim:
                row = self._pack(*map(x.__getitem__, self.form.features or ()))
            else:
                return None
        except (struct.error, KeyError, TypeError, OverflowError):
            return None
        return None if row[self._top_bytes].translate(None, self._safe) else row
