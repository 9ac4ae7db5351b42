import numpy as np
import pytest

from somstream.files.tables.rows import FileRows
from somstream.files.tables.signals import EpisodeCutter
from somstream.protocol.batch import Batch
from somstream.protocol.samples import Samples
from somstream.protocol.signal import cut_episodes


@pytest.mark.parametrize("cut", [(8, 3, 4), (4, 9, 2), (5, 5, 1)])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_batches_give_the_episodes_of_the_whole_signal(cut, size):
    signal = np.arange(200.0)
    batch = Batch(Samples(signal[:, None]), ["a"] * 92 + ["b"] * 108, times=1000 + signal)
    whole, cutter = FileRows(batch, np.arange(200) + 2, {}), EpisodeCutter(*cut)
    parts = [cutter.cut(whole.part(start, start + size)) for start in range(0, 200, size)]
    joined, episodes = FileRows.join([part for part in parts if part]), cut_episodes(signal, *cut)
    starts = episodes[:, 0, 0]
    np.testing.assert_array_equal(joined.arguments["episodes"], episodes)
    np.testing.assert_array_equal(joined.starts, starts)
    np.testing.assert_array_equal(joined.lines, starts + 2)
    np.testing.assert_array_equal(joined.batch.times, starts + 1000)
    labels = ["a" if each.max() < 92 else "b" if each.min() >= 92 else None for each in episodes]
    assert joined.batch.labels == labels
