"""A column of a file as a signal, cut into episodes as it arrives."""

from dataclasses import replace

import numpy as np

from somstream.files.batches import Batch
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.signal import cut_episodes


class Cutter:
    """Gives the episodes that `cut_episodes` would give for the whole signal, however it is batched."""

    def __init__(self, window: int, hop: int, episode: int, start: int = 0) -> None:
        self._cut = window, hop, episode
        self._stride = episode * hop
        self.span = (episode - 1) * hop + window
        """How many samples one episode covers."""
        self._position = self._next_start = start
        self._held: Batch | None = None
        self.next_line = 0
        """The first line that no episode has taken or passed over."""

    def cut(self, batch: Batch) -> Batch | None:
        """The episodes that these samples complete, with the time and line of each one's first sample."""
        held = batch[max(self._next_start - self._position, 0) :]
        self._position += len(batch)
        self._held = held = held if self._held is None else Batch.join([self._held, held])
        if len(held) < self.span:
            return None
        episodes = cut_episodes(held.values[:, 0], *self._cut)
        firsts = np.arange(len(episodes)) * self._stride
        starts = self._next_start + firsts
        self._held = held[len(episodes) * self._stride :]
        self._next_start += len(episodes) * self._stride
        self.next_line = int(self._held.lines[0] if len(self._held) else held.lines[-1] + 1)
        labels = None if held.labels is None else self._shared(held.labels, firsts)
        return replace(held[firsts], values=episodes, features=None, labels=labels, starts=starts)

    def _shared(self, labels: Array, firsts: Integers) -> Array:
        """Each episode's label, or None if its samples disagree."""
        changes = np.r_[0, np.cumsum(labels[1:] != labels[:-1])]
        return np.where(changes[firsts] == changes[firsts + self.span - 1], labels[firsts], None)  # type: ignore[call-overload,no-any-return]
