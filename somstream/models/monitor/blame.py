"""What an incident's signs say: which features to blame, and how to know its like again."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, get_args

import msgspec
import numpy as np
from msgspec import Meta

from somstream.kernels.monitor.signs import MISSING, NOISE, SIGNS, STUCK
from somstream.models.monitor.normal import Parts, room_for
from somstream.protocol.arrays import Array
from somstream.protocol.incidents import Sign

_LINKED_SHARE = 0.1  # of the worst relation, from which a column may be the one that broke it
_LISTED_SHARE, _MOST_LISTED = 0.25, 16
_CLEAR = 0.6  # mean squared sign, from which one that needs no other sensor is the better explanation
_LEAST_PEAK = 0.4  # A lower sign is normal, and is left out of a pattern.
_SLACK = 1.5  # by which the like of an accepted incident may be worse than it was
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


_Entry = tuple[int, str | None, Annotated[int, Meta(ge=0, lt=len(SIGNS))], Annotated[float, Meta(ge=0)], bool]
"""A column's part, a row of the table, its peak times the margin, and whether it was ever the worst."""
_decode = msgspec.msgpack.Decoder(list[_Entry]).decode


def pattern_of(peaks: Array, led: Array, parts: Parts, margin: float) -> bytes:
    """What is kept of an incident, so that it can be accepted later."""
    rows, columns = np.nonzero(np.maximum(peaks, led)[:, : len(parts)] > _LEAST_PEAK)
    entries = zip(rows.tolist(), columns.tolist(), peaks[rows, columns].tolist(), strict=True)
    return msgspec.msgpack.encode(
        [(*parts[column], row, peak * margin, bool(led[row, column])) for row, column, peak in entries]
    )


def require_pattern(pattern: bytes) -> bytes:
    try:
        _decode(pattern)
    except msgspec.DecodeError as error:
        raise ValueError(f"an incident's pattern is malformed: {error}") from None
    return pattern


def envelopes_of(patterns: Sequence[bytes], parts: Parts, margin: float) -> Array:
    """For the kernel `excuse`."""
    envelopes = np.zeros((len(patterns), 2, len(SIGNS), room_for(len(parts))), np.float32)
    columns = {part: column for column, part in enumerate(parts)} if patterns else {}
    for envelope, pattern in zip(envelopes, patterns, strict=True):
        for feature, part, row, peak, has_led in _decode(pattern):
            if (column := columns.get((feature, part))) is not None:
                reach = 1e30 if row >= STUCK else min(_SLACK * peak / margin, 1e30)
                envelope[:, row, column] = reach, has_led
    return envelopes
