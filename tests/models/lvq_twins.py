"""Slow, obvious twins of the LVQ rules and answers, and data for them."""

import numpy as np

from somstream import Codebook


def blobs(count, classes=3, dim=4, gap=4.0, seed=0):
    """Unit Gaussians. The centers do not depend on the seed."""
    centers = np.random.default_rng(99).normal(size=(classes, dim))
    apart = np.linalg.norm(centers[:, None] - centers, axis=2)
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    return centers[y] * gap / apart[apart > 0].min() + rng.normal(size=(count, dim)), y


def random_codebook(units, dim, rank, offset=0.0, size=1.0, **fields):
    rng = np.random.default_rng(units)
    return Codebook(
        kind="lvq",
        seen=1,
        scale=rng.uniform(0.5, 2, dim),
        weights=offset + size * rng.normal(size=(units, dim)),
        projection=rank and rng.normal(size=(rank, dim)),
        hits=np.ones(units, np.int64),
        classes=(0, 1, 2),
        labels=np.arange(units) % 3,
        credit=rng.uniform(0, 6, units),
        power=4.2,
        **fields,
    )


def with_gaps(x, share, seed=0):
    """Every row keeps at least one value."""
    rng = np.random.default_rng(seed)
    hidden = rng.random(x.shape) < share
    hidden[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] = False
    return np.where(hidden, np.nan, x)


def accuracy(model, x, y):
    return np.mean(model.classify(x).label == y)


def distances(book, x):
    """[sample, unit], as a codebook defines them."""
    if book.distance == "cosine":
        weights, x = np.where(np.isnan(x)[:, None], 0, book.weights), np.nan_to_num(x)[:, None]
        return 1 - (x * weights).sum(2) / np.linalg.norm(x, axis=2) / np.linalg.norm(weights, axis=2)
    offsets = np.nan_to_num((x[:, None] - book.weights) / book.scale)
    return np.linalg.norm(offsets if book.projection is None else offsets @ book.projection.T, axis=2)


def vote_shares(book, x, least=1e-3):
    """[sample, class]"""
    squared = distances(book, x) ** (1 if book.distance == "cosine" else 2)
    weights = (squared.min(1, keepdims=True) / squared) ** round(book.power)
    votes = np.where(weights >= least, weights * np.maximum(book.credit, 0.01), 0)
    votes = votes @ (book.labels[:, None] == np.array(book.classes))
    return votes / votes.sum(1, keepdims=True)


def textbook(rule, weights, labels, x, y, rate_start, rate, steps):
    """The prototypes and the projection after learning."""
    weights, omega = weights.copy(), np.eye(x.shape[1])
    own_rates = np.full(len(weights), rate_start)
    for step, (sample, label) in enumerate(zip(x, y, strict=True)):
        alpha = rate_start * (rate / rate_start) ** min(step / steps, 1) if steps else None
        offsets = np.nan_to_num(sample - weights)
        squared = np.square(offsets @ omega.T).sum(1)
        first, second = np.argsort(squared, kind="stable")[:2]
        signs, rates = np.where(labels == label, 1, -1), np.zeros(len(weights))
        if rule == "lvq1":
            rates[first] = signs[first] * alpha
        elif rule == "olvq1":
            rates[first] = signs[first] * own_rates[first]
            own_rates[first] = np.clip(own_rates[first] / (1 + rates[first]), rate, rate_start)
        elif rule in ("lvq2.1", "lvq3"):
            if signs[first] != signs[second] and squared[first] / squared[second] > 0.7 / 1.3:
                rates[[first, second]] = signs[[first, second]] * alpha
            elif rule == "lvq3" and signs[first] == signs[second] == 1:
                rates[[first, second]] = 0.1 * alpha
        else:
            ally, rival = (np.where(signs == sign, squared, np.inf).argmin() for sign in (1, -1))
            both = squared[ally] + squared[rival]
            cost = 1 / (1 + np.exp(-4 * (squared[ally] - squared[rival]) / both))
            rates[[ally, rival]] = (
                alpha * 4 * cost * (1 - cost) * np.array([squared[rival], -squared[ally]]) / both
            )
            if rule == "gmlvq":
                omega = omega - 0.05 / both * omega @ (offsets.T * rates) @ offsets
                omega *= np.sqrt(len(omega)) / np.linalg.norm(omega)
        weights += rates[:, None] * offsets
    return weights, omega
