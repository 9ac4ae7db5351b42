"""Labelled data for the LVQ benchmarks: real splits, spoiled versions of them, and streams that drift."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import zoom

Stream = tuple[np.ndarray, np.ndarray]


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray

    def shuffled(self, seed: int) -> Stream:
        order = np.random.default_rng(seed).permutation(len(self.x))
        return self.x[order], self.y[order]

    def sorted_by_class(self, seed: int) -> Stream:
        """Successive seeds give two classes both of their orders."""
        x, y = self.shuffled(seed)
        classes, indices = np.unique(y, return_inverse=True)
        places = np.random.default_rng(seed // 2).permutation(len(classes)) * (-1) ** seed
        order = np.argsort(places[indices], kind="stable")
        return x[order], y[order]

    def mislabelled(self, seed: int, share: float = 0.1) -> Stream:
        """Each wrong label is one of the other classes."""
        x, y = self.shuffled(seed)
        rng = np.random.default_rng([seed, 1])
        classes, indices = np.unique(y, return_inverse=True)
        shifts = rng.integers(1, len(classes), len(y)) * (rng.random(len(y)) < share)
        return x, classes[(indices + shifts) % len(classes)]

    def swapping(self, seed: int, before: int, after: int) -> Stream:
        """Rows drawn again and again. Two classes trade labels after `before` of them."""
        rng = np.random.default_rng(seed)
        rows = rng.integers(len(self.x), size=before + after)
        y, (a, b) = self.y[rows], rng.choice(np.unique(self.y), 2, replace=False)
        y[before:] = np.where(y[before:] == a, b, np.where(y[before:] == b, a, y[before:]))
        return self.x[rows], y


def in_time_order(data: Path, name: str) -> Stream:
    archive = np.load(data / name / "data.npz")
    return archive["X"].astype(np.float64), archive["y"]


def split(data: Path, name: str) -> Split:
    """The standard split, or else a random quarter set aside."""
    (x, y), archive = in_time_order(data, name), np.load(data / name / "data.npz")
    if "n_train" in archive:
        train, test = np.split(np.arange(len(x)), [int(archive["n_train"])])
    else:
        train, test = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) * 3 // 4])
    return Split(x[train], y[train], x[test], y[test])


def enlarged(digits: Split, noise: float = 3.0) -> Split:
    """8x8 images of 0 to 16 as 28x28, with Gaussian noise on every pixel."""
    rng = np.random.default_rng(0)

    def enlarge(x: np.ndarray) -> np.ndarray:
        images = zoom(x.reshape(-1, 8, 8), (1, 3.5, 3.5), order=1).reshape(len(x), -1)
        return images + noise * rng.standard_normal(images.shape)

    return digits._replace(x=enlarge(digits.x), test_x=enlarge(digits.test_x))


def trading_places(seed: int, count: int = 24_000, classes: int = 12, every: int = 3000) -> Stream:
    """Fixed clusters in the unit square. At intervals, six of them pass their labels round."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.random((classes, 2)), np.arange(classes)
    clusters = rng.integers(classes, size=count)
    x, y = centers[clusters] + 0.03 * rng.standard_normal((count, 2)), np.zeros(count, int)
    for start in range(0, count, every):
        y[start : start + every] = labels[clusters[start : start + every]]
        moved = rng.choice(classes, 6, replace=False)
        labels[moved] = labels[np.roll(moved, 1)]
    return x, y


def orbiting(seed: int, period: int, count: int = 20_000, classes: int = 4) -> Stream:
    """Clusters that follow one another round a circle."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    angles = 2 * np.pi * (np.arange(count) / period + y / classes)
    return np.c_[np.cos(angles), np.sin(angles)] + 0.15 * rng.standard_normal((count, 2)), y
