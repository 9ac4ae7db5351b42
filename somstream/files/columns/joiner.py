"""Single readings, each of one tag, joined into samples of all tags."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somstream.protocol.arrays import Array, Floats, Integers

_PATIENCE = 5
"""A tag has stopped once it has been silent for this many times its longest recent pause."""
_RECENT = 16  # pauses
_MIN_PAUSES = 8
"""Fewer say too little of a tag that is logged only when it changes."""
_TICKS = 1e6  # in a second. Whole ticks put a reading in the same sample whatever the rounding.


class Joined(NamedTuple):
    times: Floats
    columns: list[Array]
    """For each tag so far, its value in each sample, with NaN where it has none."""


class JoinerState(NamedTuple):
    """All that a joiner holds, as plain values."""

    open: float | None
    slots: list[list[float]]
    values: list[list[Any]]


class Joiner:
    """Makes a sample of each time at which there is a reading, or of each interval of `every` seconds.

    A tag keeps its latest value until it has stopped. The samples are the same however the readings are
    batched. A reading that comes late counts as one of the sample that is still open.
    """

    def __init__(self, every: float | None = None) -> None:
        self._width = max(round((every or 0) * _TICKS), 1)
        self._open: float | None = None
        """The start of the sample that may still get readings, in ticks."""
        self._slots: list[Floats] = []
        """For each tag, the starts of the latest samples in which it had a reading."""
        self._values: list[Array] = []

    def state(self) -> JoinerState:
        slots, values = ([own.tolist() for own in arrays] for arrays in (self._slots, self._values))
        return JoinerState(None if self._open is None else float(self._open), slots, values)

    def restore(self, state: JoinerState) -> None:
        self._open, self._slots = state.open, [np.array(own, np.float64) for own in state.slots]
        self._values = [
            np.array(own, None if set(map(type, own)) <= {float} else object) for own in state.values
        ]

    def start_of(self, time: float) -> float:
        """The time of the sample that a reading belongs to, if it does not come late."""
        return round(time * _TICKS) // self._width * self._width / _TICKS

    def add(self, times: Floats, tags: Integers, values: Array) -> Joined:
        """The samples that these readings close. `tags` count from 0, and `values` may be any objects."""
        new = int(tags.max(initial=0)) + 1 - len(self._slots)
        self._slots += [np.empty(0)] * new
        self._values += [np.empty(0)] * new
        starts = np.round(times * _TICKS) // self._width * self._width
        starts = np.maximum.accumulate(np.r_[[] if self._open is None else [self._open], starts])
        samples = np.unique(starts)
        starts = starts[len(starts) - len(times) :]
        self._open = samples[-1] if len(samples) else None
        order = np.argsort(tags, kind="stable")
        by_tag = np.split(order, np.searchsorted(tags[order], np.arange(1, len(self._slots))))
        columns = [
            self._follow(tag, starts[own], values[own], samples[:-1]) for tag, own in enumerate(by_tag)
        ]
        return Joined(samples[:-1] / _TICKS, columns)

    def close(self) -> Joined:
        """The sample that is open, if any."""
        samples, none = np.array([] if self._open is None else [self._open]), np.empty(0)
        self._open = None
        return Joined(
            samples / _TICKS, [self._follow(tag, none, none, samples) for tag in range(len(self._slots))]
        )

    def go_back(self, start: float) -> None:
        """Move all readings to before the sample at `start`, so the tags keep their values. None is open."""
        last = max((slots[-1] for slots in self._slots if len(slots)), default=0.0)
        shift = max(last + self._width - round(start * _TICKS), 0)
        self._slots = [slots - shift for slots in self._slots]

    @property
    def expects_more(self) -> bool:
        """Whether the tags' habits say that the open sample has not had all its readings."""
        if self._open is None:
            return False
        others = [slots for slots in self._slots if len(slots) and slots[-1] < self._open]
        pauses = [np.diff(slots).min() if len(slots) > 1 else np.inf for slots in self._slots]
        shortest = min(pauses)
        return self._width > 1 or any(
            # A tag that has had one reading may be as quick as any.
            np.isclose(self._open - slots[-1], np.diff(slots) if len(slots) > 1 else shortest).any()
            for slots in others
        )

    def _follow(self, tag: int, starts: Floats, values: Array, samples: Floats) -> Array:
        """Take in a tag's readings, and return its value in each of `samples`."""
        slots = np.r_[self._slots[tag], starts]
        if not len(slots):
            return np.full(len(samples), np.nan)
        values = np.concatenate([self._values[tag].repeat(len(self._slots[tag])), values])
        is_last = np.r_[slots[1:] != slots[:-1], True]
        slots, values = slots[is_last], values[is_last]
        self._slots[tag], self._values[tag] = slots[-_RECENT - 1 :].copy(), values[-1:].copy()
        longest = sliding_window_view(np.r_[np.zeros(_RECENT), np.diff(slots)], _RECENT).max(1)
        ends = slots + np.where(np.arange(len(slots)) >= _MIN_PAUSES, _PATIENCE * longest, np.inf)
        latest = np.searchsorted(slots, samples, "right") - 1
        return np.where((latest >= 0) & (samples <= ends[latest]), values[latest], np.nan)
