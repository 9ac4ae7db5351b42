"""A default LVQ on real tables, beside faiss and River's defaults. River is given its maps ready made."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from river import forest, neighbors

import somstream
from benchmarks.lvq_streams import split
from benchmarks.speed_in_process import BATCH, index_of
from benchmarks.speed_one_sample import table
from benchmarks.timing import Row, faster, one_core, race, repeated, seconds_of

_TABLES = ("letter", "pendigits", "optdigits", "eeg_eye_state", "noaa_weather", "skab")


def classify(data: Path) -> Iterator[Row]:
    """The vote of all near prototypes, beside a search for the nearest alone, with no learned metric."""
    with one_core():
        for name in _TABLES:
            x, y = table(data, name)
            model, learned = somstream.LVQ(), 3 * len(x) // 4
            model.learn(x[:learned], y[:learned])
            model.publish()
            (index, scale), test = (
                index_of(model),
                np.resize(x[learned:], (BATCH, x.shape[1])).astype(np.float32),
            )
            ours, peer = race(
                partial(model.classify, test), partial(index.search, test / scale, 1), rounds=15
            )
            what = f"LVQ classify, {name}, {index.ntotal} prototypes"
            yield faster(what, ours / BATCH, peer / BATCH, "faiss", 1.5)


def lvq(data: Path) -> Iterator[Row]:
    letter = split(data, "letter")
    (x, y), test = letter.shuffled(0), letter.test_x
    maps, test_maps = ([dict(enumerate(row)) for row in part.tolist()] for part in (x, test))
    pairs = list(zip(maps, y.tolist(), strict=True))
    model, trees, knn = somstream.LVQ(), forest.ARFClassifier(seed=0), neighbors.KNNClassifier()
    with one_core():
        ours = race(lambda: somstream.LVQ().learn(x, y))[0]
        peer = seconds_of(repeated(lambda pair: trees.learn_one(*pair), pairs))
        yield faster("LVQ learn, letter", ours / len(x), peer / len(x), "River's forest", 5)
        model.learn(x, y)
        repeated(lambda pair: knn.learn_one(*pair), pairs)()
        ours, peer = race(partial(model.classify, test), repeated(knn.predict_one, test_maps), rounds=3)
        yield faster("LVQ classify, letter", ours / len(test), peer / len(test), "River's kNN", 100)
