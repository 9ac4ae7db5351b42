"""A column of a file as a signal, cut into episodes as it arrives."""

from dataclasses import replace

import numpy as np

from somstream.files.tables.rows import FileRows
from somstream.protocol.arrays import Integers
from somstream.protocol.labels import Label
from somstream.protocol.samples import Samples
from somstream.protocol.signal import cut_episodes


class EpisodeCutter:
    """Gives the episodes that `cut_episodes` would give for the whole signal, however it is batched."""

    def __init__(self, window: int, hop: int, episode: int, start: int = 0) -> None:
        self._cut = window, hop, episode
        self._stride = episode * hop
        self.span = (episode - 1) * hop + window
        """How many samples one episode covers."""
        self._position = self._next_start = start
        self._held: FileRows | None = None
        """The samples that wait for the rest of their episode."""
        self.next_line = 0
        """The first line that no episode has taken or passed over."""

    def cut(self, rows: FileRows) -> FileRows | None:
        """The episodes that these samples complete, with the time and line of each one's first sample."""
        held = rows.part(max(self._next_start - self._position, 0), len(rows))
        self._position += len(rows)
        self._held = held = held if self._held is None else FileRows.join([self._held, held])
        if len(held) < self.span:
            return None
        episodes = cut_episodes(held.batch.samples.values[:, 0], *self._cut)
        count, length, window = episodes.shape
        firsts = np.arange(count) * self._stride
        cut = replace(held.take(firsts), starts=self._next_start + firsts)
        cut.batch.samples = Samples(episodes.reshape(-1, window), offsets=np.arange(count + 1) * length)
        cut.batch.labels = held.batch.labels and self._episode_labels(held.batch.labels, firsts)
        self._held = held.part(count * self._stride, len(held))
        self._next_start += count * self._stride
        self.next_line = int(self._held.lines[0] if len(self._held) else held.lines[-1] + 1)
        return cut

    def _episode_labels(self, labels: list[Label | None], firsts: Integers) -> list[Label | None]:
        """Each episode's label, or None if its samples disagree."""
        cells = np.array(labels, object)
        changes = np.r_[0, np.cumsum(cells[1:] != cells[:-1])]
        return [labels[row] if changes[row] == changes[row + self.span - 1] else None for row in firsts]
