"""Samples as bytes: the copy that a stream keeps until they are acknowledged."""

import struct
from collections.abc import Iterable
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct

from somstream.client.batches import Batch
from somstream.protocol.labels import Label
from somstream.protocol.samples import Samples

# The top bytes of floats below 2**97, which is just under the largest magnitude that a sample may have.
_SAFE_TOP_BYTES = {
    size: bytes(byte for byte in range(256) if byte & 0x7F < first_unsafe)
    for size, first_unsafe in ((4, 0x70), (8, 0x46))
}


class Layout(Struct, frozen=True, gc=False):
    """What rows must share to travel in one batch."""

    dtype: str
    dim: int
    features: tuple[str, ...] | None
    ordered: bool
    episodic: bool

    @staticmethod
    def of(samples: Samples) -> "Layout":
        values = samples.values
        return Layout(
            values.dtype.str, values.shape[1], samples.features, samples.ordered, samples.offsets is not None
        )


Entry = tuple[Layout, bytes, tuple[Label | None, ...]]
"""Rows with a label for each, or one episode with its label."""


def entries_of(batch: Batch) -> list[Entry]:
    """A copy of `batch`."""
    samples, layout = batch.samples, Layout.of(batch.samples)
    labels = tuple(batch.labels or [None] * samples.count)
    if samples.offsets is None:
        return [(layout, samples.values.tobytes(), labels)] if labels else []
    bounds = pairwise(samples.offsets.tolist())
    return [
        (layout, samples.values[start:stop].tobytes(), (label,))
        for (start, stop), label in zip(bounds, labels, strict=True)
    ]


def batches_of(entries: Iterable[Entry]) -> list[Batch]:
    """Entries as the fewest batches that keep their order."""
    batches = []
    for layout, group in groupby(entries, itemgetter(0)):
        run = list(group)
        chunks = list(map(itemgetter(1), run))
        labels = list(chain.from_iterable(map(itemgetter(2), run)))
        values = np.frombuffer(b"".join(chunks), layout.dtype)
        values = values.reshape(-1 if layout.episodic else len(labels), layout.dim)
        samples = Samples(values, layout.features, False, layout.ordered)
        if layout.episodic:
            samples.offsets = np.cumsum([0, *map(len, chunks)]) // (values.itemsize * layout.dim)
        batches.append(Batch(samples, None if labels.count(None) == len(labels) else labels))
    return batches


class RowReader:
    """The quick way to copy and check one sample that has the same form as an earlier one."""

    def __init__(self, example: Samples, features: Any) -> None:
        self.layout = Layout.of(example)
        self._dtype = dtype = example.values.dtype
        self._shape = (self.layout.dim,)
        self._given_features = None if features is None else tuple(features)
        # Names that came with the sample itself, as a map's do, say nothing about an array or a list.
        self._by_position = self.layout.ordered and self.layout.features == self._given_features
        self._pack = struct.Struct(f"{self.layout.dim}d").pack
        self._top_bytes = slice(dtype.itemsize - 1 if np.little_endian else 0, None, dtype.itemsize)
        self._safe = _SAFE_TOP_BYTES[dtype.itemsize]

    def suits(self, example: Samples, features: Any) -> bool:
        """Whether a reader made from `example` would be the same as this one."""
        return self.layout == Layout.of(example) and (features is None) == (self._given_features is None)

    def read(self, x: Any, features: Any) -> bytes | None:
        """The row, or None if `x` needs a closer look: it has another form, or a missing or huge value."""
        if (features if features is None else tuple(features)) != self._given_features:
            return None
        form = type(x)
        try:
            if form is np.ndarray and self._by_position and x.dtype == self._dtype and x.shape == self._shape:
                row: bytes = x.tobytes()
            elif (form is list or form is tuple) and self._by_position and self._dtype.itemsize == 8:
                row = self._pack(*x)
            elif form is dict and not self.layout.ordered and len(x) == self.layout.dim:
                row = self._pack(*map(x.__getitem__, self.layout.features or ()))
            else:
                return None
        except (struct.error, KeyError, TypeError, OverflowError):
            return None
        return None if row[self._top_bytes].translate(None, self._safe) else row
