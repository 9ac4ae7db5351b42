"""How fast a default LVQ learns and classifies `letter` through its public methods, beside River's defaults.

    python benchmarks/lvq_speed.py DATA [--rows N]

Everything runs on one core. River is given its maps ready made.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from lvq_streams import split
from river import forest, neighbors

import somstream
from somstream.models import warm_up

REPEATS = 5


def microseconds(work: Callable[[], object], count: int, repeats: int = REPEATS) -> float:
    """For each of `count` samples, at best."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times) / count * 1e6


def for_each(call: Callable[..., object], *columns: Iterable[object]) -> Callable[[], object]:
    return lambda: list(map(call, *columns))


def main(data: Path, rows: int | None) -> None:
    letter = split(data, "letter")
    x, y, test = *(part[:rows] for part in letter.shuffled(0)), letter.test_x[:rows]
    maps, test_maps = ([dict(enumerate(row)) for row in part.tolist()] for part in (x, test))
    warm_up()

    model = somstream.LVQ()
    model.learn(x, y)
    learn = microseconds(lambda: somstream.LVQ().learn(x, y), len(x))
    classify = microseconds(lambda: model.classify(test), len(test))
    classify_one = microseconds(for_each(model.classify, test), len(test))
    alternate = for_each(
        lambda row, label: (model.classify(row), model.learn(row, label)), x[:2000], y.tolist()
    )
    both = microseconds(alternate, len(x[:2000]))

    trees, knn = forest.ARFClassifier(seed=0), neighbors.KNNClassifier()
    forest_learn = microseconds(for_each(trees.learn_one, maps, y.tolist()), len(x), 1)
    for_each(knn.learn_one, maps, y.tolist())()
    knn_classify = microseconds(for_each(knn.predict_one, test_maps), len(test), 2)

    print("microseconds for each sample")
    print(f"learn, in a batch: {learn:.2f}; River forest {forest_learn:.1f} ({forest_learn / learn:.1f}x)")
    print(
        f"classify, in a batch: {classify:.2f}; River kNN {knn_classify:.1f} ({knn_classify / classify:.0f}x)"
    )
    print(f"classify, one at a time: {classify_one:.1f}")
    print(f"classify and then learn, one at a time: {both:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="use only so many")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    main(arguments.data, arguments.rows)
