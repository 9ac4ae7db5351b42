"""Slow, obvious twins of the kernels."""

import numpy as np


def distances(weights, scale, x):
    """[sample, unit], over the features present."""
    x = np.asarray(x, np.float64)
    return np.array([np.sqrt(np.nansum(((row - weights) / scale) ** 2, axis=1)) for row in x])


def cosine_distances(weights, x):
    table = np.ones((len(x), len(weights)))
    for i, row in enumerate(x):
        present = ~np.isnan(row)
        for j, unit in enumerate(weights):
            lengths = np.linalg.norm(row[present]) * np.linalg.norm(unit[present])
            if lengths:
                table[i, j] = 1 - row[present] @ unit[present] / lengths
    return table


def lattice_gaps(shape, lattice="rect", wrap=False):
    """[unit, unit]: distances on the lattice, trying every way round it."""
    places = np.array(list(np.ndindex(*shape)), float)
    sizes = np.array(shape, float)
    if lattice == "hex":
        places = np.c_[places[:, 0] * 3**0.5 / 2, places[:, 1] + places[:, 0] % 2 / 2]
        sizes[0] *= 3**0.5 / 2
    laps = [np.array(lap) - 1 for lap in np.ndindex(*[3] * len(shape))] if wrap else [0]
    return np.min([np.linalg.norm(places[:, None] - places + lap * sizes, axis=2) for lap in laps], axis=0)


def kohonen(weights, x, gaps, *, rate_start, rate, sigma_start, sigma, steps, neighborhood="gaussian"):
    weights = np.array(weights, np.float64)
    for n, row in enumerate(x):
        done = min(n / steps, 1)
        eta, width = rate_start * (rate / rate_start) ** done, sigma_start * (sigma / sigma_start) ** done
        gap = gaps[distances(weights, 1, [row])[0].argmin()]
        h = np.exp(-(gap**2) / (2 * width**2)) if neighborhood == "gaussian" else gap <= width + 1e-9
        weights += eta * h[:, None] * np.nan_to_num(row - weights)
    return weights


def uniform(seed, count, purpose):
    """The kernels' random number in [0, 1): SplitMix64, in Python's integers."""
    z = (seed * 0x2545F4914F6CDD1D + count * 256 + purpose) * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return ((z ^ z >> 31) >> 11) / 2**53
