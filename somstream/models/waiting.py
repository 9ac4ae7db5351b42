"""Samples that came one at a time, and wait to be learned together.

A call through all the layers costs several times what the rule takes for a sample. What a model learns does
not depend on how samples are batched, so it can put them off until anything could tell the difference.
"""

import math

import numpy as np

from somstream.models.trainer import Trainer
from somstream.protocol.arrays import Floats
from somstream.protocol.batch import Batch
from somstream.protocol.labels import Label
from somstream.protocol.samples import Samples

_MOST_ROWS = 128
_MOST_WORK = 2**22  # rows x weights, so that the call which learns them takes only milliseconds
_MOST_VALUES = 2**13


class WaitingSamples:
    """They have passed the intake. Only `seen` and `count` may be read without the model's lock."""

    def __init__(self) -> None:
        self.count = self.seen = 0
        """How many wait, and the model's sample count with the last that was added."""
        self._rows: Floats = np.empty((0, 0))
        self._labels: list[Label | None] = []
        self._times = np.empty(_MOST_ROWS)
        self._room = 0
        self.follows_learn = False
        """Whether the last call was a `learn`. Where a read follows each, waiting only adds to the cost."""

    def add(self, batch: Batch, trainer: Trainer) -> bool:
        """Keep a checked batch, if it is one plain sample that can wait. If not, it must be learned next."""
        values, count = batch.samples.values, self.count
        if not count:
            self._room = self._room_in(trainer) if self.follows_learn and len(values) == 1 else 0
        if (
            count >= self._room
            or len(values) != 1
            or batch.samples.levels
            or batch.samples.offsets is not None
        ):
            return False
        # A sample with no values does not count as seen, and such a one lacks its first.
        if (first := values.item(0)) != first:
            return False
        self._rows[count], self._times[count] = values, math.nan if batch.times is None else batch.times[0]
        self._labels.append(batch.labels[0] if batch.labels else None)
        self.count, self.seen = count + 1, trainer.seen + count + 1
        return True

    def _room_in(self, trainer: Trainer) -> int:
        """No sample waits that could bring a version or change the layout, since `encode` would show that."""
        layout = trainer.layout
        if trainer.learner is None or trainer.is_new or layout is None or layout.blank or not layout.is_plain:
            return 0
        if self._rows.shape[1] != (dim := layout.count):
            rows = min(_MOST_ROWS, _MOST_WORK // (trainer.options.vector_count * dim), _MOST_VALUES // dim)
            self._rows = np.empty((rows, dim))
        return min(len(self._rows), trainer.publisher.next_check - trainer.seen - 1)

    def teach(self, trainer: Trainer) -> None:
        """Have them learned. If that is interrupted, the rest go on waiting."""
        count, labels, seen = self.count, self._labels, trainer.seen
        try:
            given = labels if labels.count(None) < count else None
            trainer.absorb(Batch(Samples(self._rows[:count]), given, self._times[:count]))
        finally:
            done = trainer.seen - seen
            self._rows[: count - done] = self._rows[done:count]
            self._times[: count - done] = self._times[done:count]
            self._labels, self._room, self.count = labels[done:], 0, count - done
