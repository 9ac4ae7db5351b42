"""A default LVQ on `letter`, beside River's defaults. River is given its maps ready made."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from river import forest, neighbors

import somstream
from benchmarks.lvq_streams import split
from benchmarks.timing import Row, faster, one_core, race, repeated, seconds_of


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
