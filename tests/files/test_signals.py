import numpy as np
import pytest

from somstream.files.batches import Batch
from somstream.files.signals import Cutter
from somstream.protocol.signal import cut_episodes


@pytest.mark.parametrize("cut", [(8, 3, 4), (4, 9, 2), (5, 5, 1)])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_batches_give_the_episodes_of_the_whole_signal(cut, size):
    signal = np.arange(200.0)
    whole = Batch(signal[:, None], None, np.arange(200) + 2, {}, np.array(["a"] * 92 + ["b"] * 108, object))
    cutter = Cutter(*cut)
    parts = [part for start in range(0, 200, size) if (part := cutter.cut(whole[start : start + size]))]
    episodes = cut_episodes(signal, *cut)
    np.testing.assert_array_equal(np.concatenate([part.values for part in parts]), episodes)
    np.testing.assert_array_equal(np.concatenate([part.starts for part in parts]), episodes[:, 0, 0])
    labels = ["a" if each.max() < 92 else "b" if each.min() >= 92 else None for each in episodes]
    assert [label for part in parts for label in part.labels] == labels
