"""What the monitor reports of a machine's operating states."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from somstream.protocol.arrays import Integers
from somstream.protocol.errors import BadRequest
from somstream.protocol.results import PlainResult

MOST_STATES = 16
"""That a model tells apart at one time."""
MOST_NAME_LENGTH = 128

_TELLING_FEATURES = 6


class OperatingState(PlainResult):
    """One way in which a machine runs.

    `id` lasts through later versions, and so does `name`, which is None until one is given or learned from
    labels. `share` is its part of the rows, and `dwell` the mean rows in a stay. Rows with no values count
    for neither. `center` has each feature's mean, in the user's units, and `contrast` how far that is from
    the farthest state's, in deviations of short averages within a state. If it is `current`, then `since` and
    `since_time` are the first row of this stay and its time, in Unix seconds. Otherwise they are None.
    """

    id: int
    name: str | None
    share: float
    center: list[float | str | None]
    contrast: list[float]
    dwell: float
    current: bool
    since: int | None = None
    since_time: float | None = None


class Span(PlainResult):
    """A stay in one state: its first and last rows, from 0, and their times in Unix seconds, or None."""

    state: int
    start: int
    end: int
    start_time: float | None
    end_time: float | None


def latest_spans(spans: Iterable[Span]) -> list[Span]:
    """From those of a scan's parts, in order. A later part has the last word on the rows that it covers."""
    kept: list[Span] = []
    for span in spans:
        while kept and kept[-1].start >= span.start:
            kept.pop()
        kept.append(span)
    return kept


def states_of_rows(spans: Sequence[Span], count: int) -> Integers:
    """[row]: the state of each of the last `count` rows of the spans, or -1 if there are none."""
    if not spans:
        return np.full(count, -1, np.int64)
    first = spans[-1].end + 1 - count
    lengths = [max(span.end + 1 - max(span.start, first), 0) for span in spans]
    return np.repeat(np.array([span.state for span in spans], np.int64), lengths)


def state_at(spans: Sequence[Span], row: int) -> int | None:
    place = bisect_right(spans, row, key=lambda span: span.start)
    return spans[place - 1].state if place else None


def telling_features(states: Sequence[OperatingState]) -> list[int]:
    """Of many features, the few in which the states differ most for their noise."""
    contrasts = [max(own) for own in zip(*(state.contrast for state in states), strict=True)]
    return sorted(sorted(range(len(contrasts)), key=lambda at: -contrasts[at])[:_TELLING_FEATURES])


def state_id_of(state: Any) -> int:
    """Of a state that a caller gives whole, or by its id."""
    if isinstance(state, bool) or not isinstance(state, OperatingState | Integral):
        raise BadRequest(f"state is {state!r:.40}; give the id of one, which is an integer")
    number = state.id if isinstance(state, OperatingState) else int(state)
    if not 0 < number < 2**53:
        raise unknown_state(number)
    return number


def require_name(name: Any) -> str | None:
    if name is None:
        return None
    if not (isinstance(name, str) and name.strip() and len(name) <= MOST_NAME_LENGTH and name.isprintable()):
        raise BadRequest(
            f"name is {name!r:.40}; give printable text of up to {MOST_NAME_LENGTH} characters, "
            "or none to take the name away"
        )
    return str(name)


def unknown_state(number: int) -> BadRequest:
    return BadRequest(f"the model has no state {number!s:.40}; states lists those that it has")
