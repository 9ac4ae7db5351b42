"""Calls with one sample each, on real data: as maps, and classifying before learning beside River."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from river import forest

import somstream
from benchmarks.timing import Row, duration, faster, one_core, race, repeated, seconds_of

_TIMED, _WIDE = 2000, 384


def table(data: Path, name: str) -> tuple[np.ndarray, list[int]]:
    """A labelled table's rows, shuffled, and each one's class as a number."""
    stored = np.load(data / name / "data.npz")
    order = np.random.default_rng(0).permutation(len(stored["X"]))
    return stored["X"][order].astype(float), np.unique(stored["y"], return_inverse=True)[1][order].tolist()


def as_maps(x: np.ndarray) -> list[dict[str, float]]:
    names = [f"sensor {column}" for column in range(x.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in x.tolist()]


def widened(x: np.ndarray) -> np.ndarray:
    """As wide as a sentence embedding: random mixtures of the real features, squashed, with noise."""
    rng = np.random.default_rng(0)
    mixed = (x - x.mean(0)) @ rng.normal(size=(x.shape[1], _WIDE))
    return np.tanh(mixed / mixed.std()) + 0.2 * rng.normal(size=mixed.shape)


def classify_then_learn(data: Path) -> Iterator[Row]:
    """Both models are new, and are given the same maps."""
    digits, their_labels = table(data, "optdigits")
    streams = {
        "letter": table(data, "letter"),
        "pendigits": table(data, "pendigits"),
        f"optdigits widened to {_WIDE}": (widened(digits), their_labels),
    }
    with one_core():
        for name, (x, y) in streams.items():
            pairs = list(zip(as_maps(x), y, strict=True))
            model, trees = somstream.LVQ(), forest.ARFClassifier(seed=0)
            model.learn(*pairs.pop())
            ours, peer = (
                seconds_of(repeated(lambda pair, ask=ask, tell=tell: (ask(pair[0]), tell(*pair)), pairs))
                for ask, tell in ((model.classify, model.learn), (trees.predict_one, trees.learn_one))
            )
            what = f"LVQ classify then learn, {name}"
            yield faster(what, ours / len(pairs), peer / len(pairs), "River's forest", 5)


def maps(data: Path) -> Iterator[Row]:
    with one_core():
        for name in ("skab", "letter"):
            x = table(data, name)[0]
            rows, samples = list(x[-_TIMED:]), as_maps(x[-_TIMED:])
            som = somstream.SOM(features=list(samples[0]), monitor=False)
            som.learn(x[:-_TIMED])
            for op, call, target in (("encode", som.encode, 1.5), ("learn", som.learn, None)):
                ours, peer = race(repeated(call, samples), repeated(call, rows), rounds=9)
                each, beside = duration(ours / _TIMED), f"{duration(peer / _TIMED)}, an array's row"
                yield Row(f"{op} one map, {name}", each, beside, ours / peer, "x", target, True)
