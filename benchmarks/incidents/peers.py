"""Other ways to score rows. Each learns healthy rows, and returns a function that scores later ones."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

Scorer = Callable[[np.ndarray], np.ndarray]

_SPAN = 8  # rows, over which a peer's score is averaged: each ranks faults better for it


def mahalanobis(rows: np.ndarray) -> Scorer:
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    whitening = axes / np.sqrt(variances + 1e-4)
    return lambda x: np.linalg.norm(x @ whitening, axis=1)


def nearest_neighbors(rows: np.ndarray) -> Scorer:
    index = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(rows[:: -(-len(rows) // 4096)])
    return lambda x: index.kneighbors(x)[0].mean(1)


def isolation_forest(rows: np.ndarray) -> Scorer:
    forest = IsolationForest(random_state=0).fit(rows)
    return lambda x: -forest.score_samples(x)


PEERS = {
    "Mahalanobis": mahalanobis,
    "nearest neighbors": nearest_neighbors,
    "isolation forest": isolation_forest,
}


def fitted(peer: Callable[[np.ndarray], Scorer], train: np.ndarray) -> Scorer:
    """On standardized rows. 1 is the 99th percentile of the last quarter, under a fit to the rest."""
    center, scale = train.mean(0), np.where(train.std(0) > 1e-9, train.std(0), 1)
    rows, cut = (train - center) / scale, 3 * len(train) // 4
    limit, score = np.quantile(_averaged(peer(rows[:cut])(rows[cut:])), 0.99), peer(rows)
    return lambda x: _averaged(score((x - center) / scale)) / limit


def _averaged(scores: np.ndarray) -> np.ndarray:
    rate = 1 / _SPAN
    return lfilter([rate], [1, rate - 1], scores, zi=[(1 - rate) * scores[0]])[0]
