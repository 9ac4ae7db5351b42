"""What an incident's signs say: which features to blame, and how to know its like again."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct

from somstream.kernels.monitor.signs import MISSING, NOISE, SIGNS, STUCK
from somstream.models.monitor.normal import Normal, Parts, room_for
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.incidents import Incident, Sign

_LINKED_SHARE = 0.1  # of the worst relation, from which a column may be the one that broke it
_LISTED_SHARE, _MOST_LISTED = 0.25, 16
_CLEAR = 0.6  # mean squared sign, from which one that needs no other sensor is the better explanation
_LEAST_PEAK = 0.4  # A lower sign is normal, and is left out of a pattern.
_SLACK = 1.5  # by which the like of an accepted incident may be worse than it was
_SHOWS_FROM = 0.5
_SPIKE_ROWS, _SPIKE_RANGE = 3, 10
_MEAN_ROWS = 8
_KINDS: tuple[Sign, ...] = get_args(Sign)


class Blame(NamedTuple):
    columns: list[int]
    """Worst first."""
    sign: Sign


def blame_for(evidence: Array, peaks: Array, rows: float, limits: Array) -> Blame:
    """From a layer's tables, which sum over this many rows. `limits` are those of the columns' levels."""
    evidence = evidence.astype(np.float64)
    level, relation = evidence[0] + evidence[1], evidence[2] + evidence[3]
    # One wrong sensor spoils the relations of all that are linked to it. It is the one that moved most.
    moved = level * np.square(limits.clip(0, 1e3))
    relation *= np.minimum(moved / (moved[relation >= _LINKED_SHARE * relation.max()].max() + 1e-30), 1)
    strength = np.maximum(np.maximum(level, relation), evidence[NOISE:].max(0))
    order = np.argsort(-strength, kind="stable")
    is_beyond = (np.maximum(level, evidence[NOISE]) > _CLEAR * rows) | (peaks[STUCK:].max(0) > 1)
    listed = order[(is_beyond | (strength >= _LISTED_SHARE * strength[order[0]]))[order]]
    high, low, high_relation, low_relation, noise, stuck, missing = evidence[:, order[0]].tolist()
    # Noise swings both ways, while an offset keeps to one.
    noise += 2 * max(min(high, low), min(high_relation, low_relation))
    by_kind = [abs(high - low), abs(high_relation - low_relation), noise, stuck, missing]
    if by_kind[0] > max(_CLEAR * rows, noise) or stuck > _CLEAR * rows:
        by_kind[1] = 0
    return Blame([*listed[:_MOST_LISTED].tolist()] or [int(order[0])], _KINDS[int(np.argmax(by_kind))])


def overdue_sign(sign: Sign) -> int | None:
    """The row of a table, for a sign that counts how long something has lasted."""
    return {"stuck": STUCK, "missing": MISSING}.get(sign)


class _Entry(Struct, array_like=True, omit_defaults=True):
    """One sign of one column."""

    feature: int
    part: str | None
    row: Annotated[int, Meta(ge=0, lt=len(SIGNS))]
    peak: Annotated[float, Meta(ge=0)]
    """Times the margin."""
    has_led: bool
    """Whether it was ever the worst."""
    reading: float | None = None
    """In place of a sign: the column's mean over some rows of an accepted incident."""
    is_spike: bool = False
    largest: Annotated[float, Meta(ge=0)] = 0
    """The size of the column's largest reading in an accepted incident."""


_decode = msgspec.msgpack.Decoder(list[_Entry]).decode


def pattern_of(peaks: Array, led: Array, parts: Parts, margin: float) -> bytes:
    """What is kept of an incident, so that it can be accepted later."""
    rows, columns = np.nonzero(np.maximum(peaks, led)[:, : len(parts)] > _LEAST_PEAK)
    entries = zip(rows.tolist(), columns.tolist(), peaks[rows, columns].tolist(), strict=True)
    return msgspec.msgpack.encode(
        [_Entry(*parts[column], row, peak * margin, bool(led[row, column])) for row, column, peak in entries]
    )


def acceptance_of(
    incident: Incident, pattern: bytes, rows: Floats, parts: Parts, raised_by: Normal | None
) -> bytes:
    """What is kept of an incident that is accepted, given those of its rows that are at hand."""
    entries, columns = _decode(pattern), {part: column for column, part in enumerate(parts)}
    largest = np.fmax.reduce(np.abs(rows), initial=0).tolist()
    for entry in entries:
        entry.is_spike = (incident.end or 0) - incident.start < _SPIKE_ROWS
        entry.largest = largest[columns[part]] if (part := (entry.feature, entry.part)) in columns else 0
    if incident.sign != "level" or len(rows) < _MEAN_ROWS:
        return msgspec.msgpack.encode(entries)
    # The rows most like the middle one, so that they are all of one state.
    offsets = np.nan_to_num(rows - rows[len(rows) // 2])
    middle = rows[np.argsort(np.square(offsets / (offsets.std(0) + 1e-100)).sum(1))[:_MEAN_ROWS]]
    counts, sums = (~np.isnan(middle)).sum(0).tolist(), np.nansum(middle, 0).tolist()
    means = zip(parts, sums, counts, strict=True)
    readings = [_Entry(*part, 0, 0, False, total / count) for part, total, count in means if count]
    # Most rows of an incident of spikes are normal, and those say nothing of whether it has been learned.
    if raised_by and _is_learned(_in_columns(readings + entries, raised_by), raised_by):
        return msgspec.msgpack.encode(entries)
    return msgspec.msgpack.encode(readings + entries)


def _in_columns(entries: list[_Entry], normal: Normal) -> list[tuple[_Entry, int]]:
    columns = {part: column for column, part in enumerate(normal.parts)}
    return [(each, columns[part]) for each in entries if (part := (each.feature, each.part)) in columns]


def _is_learned(entries: list[tuple[_Entry, int]], normal: Normal) -> bool:
    readings = {at: each.reading for each, at in entries if each.reading is not None}
    return normal.has_unit_at(readings, {at for each, at in entries if each.has_led})


def with_accepted_sizes(accepted: Sequence[bytes], normal: Normal) -> Normal:
    """In a column that was always 0 all readings score alike, so to accept one would be to accept any."""
    largest = np.zeros(len(normal.parts))
    for pattern in accepted:
        for entry, column in _in_columns(_decode(pattern), normal):
            largest[column] = max(largest[column], entry.largest)
    return normal.with_sizes_for_zeros(largest) if accepted else normal


def require_pattern(pattern: bytes) -> bytes:
    try:
        _decode(pattern)
    except msgspec.DecodeError as error:
        raise ValueError(f"an incident's pattern is malformed: {error}") from None
    return pattern


def envelopes_of(accepted: Sequence[bytes], normal: Normal, margin: float) -> Array:
    """For the kernel `excuse`."""
    envelopes = np.zeros((len(accepted), 2, len(SIGNS), room_for(len(normal.parts))), np.float32)
    for envelope, pattern in zip(envelopes, accepted, strict=True):
        known = _in_columns(_decode(pattern), normal)
        # Once the map has learned those readings, the same allowance on top would hide real faults.
        is_learned = _is_learned(known, normal)
        for entry, column in known:
            peak = min(entry.peak / margin, 1e29)
            reach = 1e30 if entry.row >= STUCK else 0 if is_learned and entry.row < NOISE else _SLACK * peak
            # A much smaller fault is not like a spike, though it may be how a longer incident begins.
            shows_from = max(peak / _SPIKE_RANGE if entry.is_spike else 0, _SHOWS_FROM)
            envelope[:, entry.row, column] = reach, entry.has_led / shows_from
    return envelopes
