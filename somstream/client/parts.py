"""A batch cut into parts that each fit a request."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from somstream.client.exchange import Request
from somstream.protocol.arrays import Array, pack
from somstream.protocol.batch import Batch
from somstream.protocol.errors import TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.samples import (
    Samples,
    require_finite,
    require_in_range,
    require_numbers,
    require_suitable,
)

PART_BYTES = 2**20
"""Small enough for client and daemon to overlap, and large enough to be worth a request."""
PART_ROWS = 8192
LEARN_BYTES, LEARN_ROWS = 2**21, 32_768
"""Of a `learn`, whose parts each cost the daemon a commit, and have no large replies."""
EPISODE_BYTES = 48
"""A packed array's header."""

_FIELD_BYTES = 512  # op, model, producer and the like
_SHORT = 32  # up to this many values, a list is cheaper than a packed array
_FLOATS = {float}


def read_batch(x: Any, y: Any, episodes: Any, features: Sequence[str] | None, time: Any = None) -> Batch:
    """`Batch.read`, and what no model would take. Episodes are for an ASSOM alone."""
    batch = Batch.read(x, y, episodes, features, time)
    if episodes is None:
        require_finite(batch.samples)
    else:
        require_in_range(batch.samples)
        require_numbers(batch.samples)
        require_suitable(batch.samples, "assom")
    return batch


def split(batch: Batch, limits: Limits, to_learn: bool = False) -> list[Batch]:
    """Parts that each fit a request, unless one sample or episode alone does not."""
    samples, extra = batch.samples, _bytes_beside_values(batch)
    most_bytes, most_rows = (LEARN_BYTES, LEARN_ROWS) if to_learn else (PART_BYTES, PART_ROWS)
    room = min(
        most_bytes,
        _room(samples, limits),
        limits.list_bytes if batch.labels or samples.levels else most_bytes,
    )
    if batch.count <= 1 or (batch.count <= most_rows and samples.values.nbytes + extra * batch.count <= room):
        return [batch]
    row_bytes = samples.values.itemsize * samples.values.shape[1]
    if samples.offsets is None:
        rows = min(max(room // (row_bytes + extra + 1), 1), most_rows)
        bounds = [*range(0, batch.count, rows), batch.count]
    else:
        bounds = cuts(np.diff(samples.offsets) * row_bytes + extra, room)
    return [batch.part(start, stop) for start, stop in pairwise(bounds)]


def require_fit(part: Batch, limits: Limits) -> Batch:
    """Refuse a part that the daemon would cut the connection for."""
    samples = part.samples
    if part.count == 1 and (size := samples.values.nbytes + _bytes_beside_values(part)) > _room(
        samples, limits
    ):
        raise TooLarge(
            f"one {'sample' if samples.offsets is None else 'episode'} takes {size} bytes, "
            f"which does not fit the daemon's limit message_bytes, {limits.message_bytes}"
        )
    return part


def _room(samples: Samples, limits: Limits) -> int:
    names = sum(len(name.encode()) + 3 for name in samples.features or ())
    return limits.message_bytes - _FIELD_BYTES - names


def _bytes_beside_values(batch: Batch) -> int:
    """The most that one sample or episode takes for its label, its words, its time and its header."""
    groups = set(batch.labels or ()), *(batch.samples.levels or {}).values()
    size = sum(max(map(_bytes_of, group), default=0) for group in groups)
    return size + (0 if batch.times is None else 8) + (0 if batch.samples.offsets is None else EPISODE_BYTES)


def _bytes_of(value: object) -> int:
    return len(value.encode()) + 3 if isinstance(value, str) else 9


def to_wire(batch: Batch) -> Request:
    """A request's fields. They hold views of the samples, not copies."""
    samples = batch.samples
    if samples.levels and not samples.single:  # A part needs only the words that it has.
        samples = replace(samples, values=samples.values.copy())
        for column in batch.samples.levels or ():
            samples.set_cells(column, batch.samples.cells(column))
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
    if samples.levels and values.size:
        fields["levels"] = {str(column): levels for column, levels in samples.levels.items()}
    if batch.labels:
        fields["y"] = batch.labels[0] if samples.single else batch.labels
    if batch.times is not None:
        fields["time"] = pack(batch.times)
    return fields


def cuts(sizes: Array, room: int) -> list[int]:
    """The bounds, from 0 to the end, of the longest runs of items that fit `room` or have just one item."""
    totals, bounds = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (start := bounds[-1]) < len(sizes):
        stop = int(np.searchsorted(totals, totals[start] + room, "right")) - 1
        bounds.append(min(max(stop, start + 1), start + PART_ROWS))
    return bounds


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
