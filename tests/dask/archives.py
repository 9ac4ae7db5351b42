"""Generated data for the Dask tests."""

import numpy as np

NAMES = ["flow", "pressure", "heat", "noise"]
UNITS = np.array([0.01, 300.0, 5.0, 1.0])


def regimes(rows, seed=0):
    """Six clusters, one after another in time, with features of very different sizes; and their labels."""
    centers = np.random.default_rng(99).normal(size=(6, 4)) * 4
    labels = np.arange(rows) * 6 // rows
    return (centers[labels] + np.random.default_rng(seed).normal(size=(rows, 4))) * UNITS + 1000, labels


def error_of(model, x):
    """The mean distance on a scale that does not depend on the model."""
    encoded = model.encode(x)
    return np.linalg.norm((x - model.decode(encoded.code, encoded.version)) / x.std(0), axis=1).mean()
