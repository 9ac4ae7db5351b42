"""Checked samples, cut into parts that fit a request, and their answers joined again."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from somstream.client.exchange import Request
from somstream.protocol.arrays import Array, pack
from somstream.protocol.errors import TooLarge
from somstream.protocol.labels import Label, as_labels, label_array
from somstream.protocol.limits import Limits
from somstream.protocol.results import Classified, Result
from somstream.protocol.samples import Samples, as_samples, require_in_range, require_suitable

R = TypeVar("R", bound=Result)

PART_BYTES = 2**20
"""Small enough for client and daemon to overlap, and large enough to be worth a request."""
PART_ROWS = 8192
EPISODE_BYTES = 48
"""A packed array's header."""

_FIELD_BYTES = 512  # op, model, producer and the like
_SHORT = 32  # up to this many values, a list is cheaper than a packed array
_FLOATS = {float}


class Batch(Struct):
    """Samples, with their labels if any has one."""

    samples: Samples
    labels: list[Label | None] | None = None

    @staticmethod
    def read(x: Any, y: Any, episodes: Any, features: Sequence[str] | None) -> "Batch":
        """A caller's input, checked in full as far as that can be done without the model."""
        samples = as_samples(x, features, episodes)
        require_in_range(samples)
        if episodes is not None:
            require_suitable(samples, "assom")
        return Batch(samples, None if y is None else as_labels(y, samples.count))

    def split(self, limits: Limits) -> list["Batch"]:
        """Views that each fit a request, unless one sample or episode alone does not."""
        samples, labels = self.samples, self.labels
        label_bytes = self._label_bytes()
        room = min(PART_BYTES, self._room(limits), limits.list_bytes if label_bytes else PART_BYTES)
        if samples.count <= 1 or (samples.count <= PART_ROWS and self._size(label_bytes) <= room):
            return [self]
        row_bytes = samples.values.itemsize * samples.values.shape[1]
        if samples.offsets is None:
            rows = min(max(room // (row_bytes + label_bytes + 1), 1), PART_ROWS)
            bounds = [*range(0, samples.count, rows), samples.count]
        else:
            bounds = cuts(np.diff(samples.offsets) * row_bytes + EPISODE_BYTES + label_bytes, room)
        return [
            Batch(samples.part(start, stop), labels and labels[start:stop])
            for start, stop in pairwise(bounds)
        ]

    def require_fit(self, limits: Limits) -> None:
        """Refuse a part that the daemon would cut the connection for."""
        if self.samples.count == 1 and (size := self._size(self._label_bytes())) > self._room(limits):
            raise TooLarge(
                f"one {'sample' if self.samples.offsets is None else 'episode'} takes {size} bytes, "
                f"which does not fit the daemon's limit message_bytes, {limits.message_bytes}"
            )

    def to_wire(self) -> Request:
        """The request's fields. They hold views of the samples, not copies."""
        samples = self.samples
        values = samples.values[0] if samples.single else samples.values
        fields: Request
        if samples.offsets is not None:
            fields = {"episodes": _episodes_to_wire(samples)}
        elif values.size:
            fields = {"x": pack(values)}
        else:
            fields = {"x": {} if samples.single else [{}] * len(values)}
        if samples.features and values.size:
            fields["features"] = samples.features
            if not samples.ordered:
                fields["ordered"] = False
        if self.labels:
            fields["y"] = self.labels[0] if samples.single else self.labels
        return fields

    def _room(self, limits: Limits) -> int:
        names = sum(len(name.encode()) + 3 for name in self.samples.features or ())
        return limits.message_bytes - _FIELD_BYTES - names

    def _size(self, label_bytes: int) -> int:
        each = label_bytes + (0 if self.samples.offsets is None else EPISODE_BYTES)
        return self.samples.values.nbytes + each * self.samples.count

    def _label_bytes(self) -> int:
        """The most that one label takes."""
        distinct = set(self.labels or ())
        return max((len(label.encode()) + 3 if type(label) is str else 9 for label in distinct), default=0)


def cuts(sizes: Array, room: int) -> list[int]:
    """The bounds, from 0 to the end, of the longest runs of items that fit `room` or have just one item."""
    totals, bounds = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (start := bounds[-1]) < len(sizes):
        stop = int(np.searchsorted(totals, totals[start] + room, "right")) - 1
        bounds.append(min(max(stop, start + 1), start + PART_ROWS))
    return bounds


def parts_of(batch: Batch, limits: Limits) -> list[Batch]:
    """`batch` in parts, all of which are known to fit."""
    parts = batch.split(limits)
    for part in parts:
        part.require_fit(limits)
    return parts


def has_missing(samples: Samples) -> bool:
    return bool(samples.values.size and np.isnan(samples.values.max()))


def short_sample(x: Any) -> Any:
    """`x` as plain floats if it is one short sample, which goes as it is for the daemon to check. Or None."""
    form = type(x)
    if form is np.ndarray:
        return x.tolist() if x.ndim == 1 and 0 < len(x) <= _SHORT and x.dtype.char in "fd" else None
    if form is list or form is tuple:
        return x if len(x) <= _SHORT and set(map(type, x)) == _FLOATS else None
    if form is dict and len(x) <= _SHORT and set(map(type, x.values())) == _FLOATS:
        return x if set(map(type, x)) == {str} else None
    return None


def _episodes_to_wire(samples: Samples) -> Any:
    offsets = samples.row_offsets()
    lengths = np.diff(offsets)
    if len(lengths) and (lengths == lengths[0]).all():
        return pack(samples.values.reshape(len(lengths), lengths[0], -1))
    return [pack(samples.values[start:stop]) for start, stop in pairwise(offsets.tolist())]


def join(results: Sequence[R]) -> R:
    """The answers to the parts of a batch as one. What is not given by row comes from the first."""
    first = results[0]
    if len(results) == 1:
        return first
    if isinstance(first, Classified) and first.scores is not None:
        _share_classes([result for result in results if isinstance(result, Classified)])
    for name in first.__struct_fields__:
        values = [getattr(result, name) for result in results]
        if isinstance(values[0], list):
            setattr(first, name, list(chain.from_iterable(values)))
        elif isinstance(values[0], np.ndarray) and name != "classes":
            setattr(first, name, np.concatenate(values))
    return first


def _share_classes(results: Sequence[Classified]) -> None:
    """Give all scores the same columns, as a live model may gain or lose a class between parts."""
    classes = list(dict.fromkeys(chain.from_iterable(result.classes.tolist() for result in results)))
    column = {label: index for index, label in enumerate(classes)}
    for result in results:
        if (own := result.classes.tolist()) != classes:
            scores = np.zeros((len(result.scores), len(classes)), result.scores.dtype)
            scores[:, [column[label] for label in own]] = result.scores
            result.scores, result.classes = scores, label_array(classes)
