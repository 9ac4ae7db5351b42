"""Models of every kind and rule, and samples that all can learn."""

import numpy as np

CASES = [
    ("som", {"shape": (5, 4)}),
    ("som", {"shape": (5, 4), "rule": "kohonen"}),
    ("lvq", {"units": 64}),
    ("lvq", {"units": 64, "rule": "glvq"}),
    ("assom", {"shape": (6,), "rank": 1}),
]


def labelled(count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=count)
    return rng.normal(size=(count, 6)) + 8 * np.eye(6)[y], y


X, Y = labelled(1500)


def versions_of(model):
    return [(info.version, info.seen) for info in model.versions()]
