"""Whether an ASSOM of rank 2 has learned what each of the three experiments should teach it.

Every measure depends on the subspaces alone, not on the bases chosen in them.
"""

from functools import cache

import numpy as np
from scipy import fft

from examples.assom_patches import DIAMETER, LATTICES, PIXELS, as_images, make_episodes

HELD_OUT_SEED = 99
BATCH_ERROR = {"translation": 0.9067, "rotation": 0.9129, "zoom": 0.9142}
"""The held-out error of subspaces fitted offline to 120,000 episodes, by alternating winners and PCA."""
MINIMUMS = {
    "translation": {
        "quadrature": 0.85,
        "band_pass": 0.55,
        "gap": 0.85,
        "stability": 0.24,
        "invariance": 0.55,
    },
    "rotation": {"azimuthal": 0.38, "gap": 0.85, "stability": 0.50, "invariance": 0.80},
    "zoom": {"radial": 0.61, "gap": 0.91, "stability": 0.37, "invariance": 0.44},
}
_SHARED_MINIMUMS = {"order": 3.0, "spread": 0.85}


@cache
def held_out(kind):
    episodes = make_episodes(kind, 3000, HELD_OUT_SEED)
    episodes -= episodes.mean(-1, keepdims=True)
    return episodes / np.linalg.norm(episodes, axis=-1, keepdims=True)


def skew(bases):
    """How far the bases are from orthonormal."""
    return np.abs(bases @ bases.swapaxes(1, 2) - np.eye(bases.shape[1])).max()


def _energies(bases, episodes):
    """[episode, sample, module]"""
    return np.square(np.tensordot(episodes, bases.astype(np.float32), (2, 2))).sum(-1)


def gap_closed(kind, bases):
    """The held-out error, on a scale from 0 for random subspaces to 1 for the offline fit."""
    draws = np.random.default_rng(0).standard_normal(bases.swapaxes(1, 2).shape)
    chance, error = (
        1 - _energies(each, held_out(kind)).mean(1).max(1).mean()
        for each in (np.linalg.qr(draws)[0].swapaxes(1, 2), bases)
    )
    return (chance - error) / (chance - BATCH_ERROR[kind])


def _on_episodes(bases, episodes):
    energies = _energies(bases, episodes).astype(np.float64)
    alone, (first, second) = energies.argmax(2), np.triu_indices(episodes.shape[1], 1)
    shares = np.unique(energies.sum(1).argmax(1), return_counts=True)[1] / len(episodes)
    return {
        # How often two samples of an episode have the same winner, and how their energies correlate.
        "stability": np.mean(alone[:, first] == alone[:, second]),
        "invariance": np.mean(1 - energies.var(1, ddof=1).mean(0) / energies.var((0, 1))),
        "spread": np.exp(-shares @ np.log(shares)) / len(bases),  # 1 if all modules win equally often
    }


def _order(bases, shape):
    """How much more the subspaces of neighbors overlap than those of any two modules."""
    overlaps = np.square(np.tensordot(bases, bases, (2, 2))).sum((1, 3))
    places = np.indices(shape).reshape(len(shape), -1).T
    gaps = np.linalg.norm(places[:, None] - places, axis=-1)
    return overlaps[gaps == 1].mean() / overlaps[gaps > 0].mean()


def _as_plane_waves(pairs):
    """For b1 + i b2: how one-sided its spectrum is, and how much of it lies near the peak."""
    size = 4 * DIAMETER
    images = as_images(pairs.real) + 1j * as_images(pairs.imag)
    power = np.abs(fft.fft2(images, (size, size))) ** 2
    power /= power.sum((1, 2), keepdims=True)
    mirrored = np.roll(power[:, ::-1, ::-1], 1, (1, 2))
    peaks = np.array(np.unravel_index(power.reshape(len(power), -1).argmax(1), (size, size)))
    apart = (np.indices((size, size))[:, None] - peaks[..., None, None] + size // 2) % size - size // 2
    return {
        "quadrature": np.abs(power - mirrored).sum((1, 2)) / 2,
        "band_pass": (power * (np.hypot(*apart) <= size / DIAMETER)).sum((1, 2)),
    }


def _as_polar_waves(pairs, rings=32, angles=64):
    """For b1 + i b2: the share of its strongest wave around the center, and along the radius."""
    radii = (np.arange(rings)[:, None] + 0.5) / rings * (DIAMETER - 1) / 2
    apart = (radii * np.exp(2j * np.pi * np.arange(angles) / angles))[..., None] - PIXELS
    polar = np.tensordot(pairs, np.sinc(apart.real) * np.sinc(apart.imag) * np.sqrt(radii)[..., None], (1, 2))
    around = (np.abs(fft.fft(polar)) ** 2).sum(1)
    along = (np.abs(fft.fft(polar, 8 * rings, axis=1)) ** 2).sum(2)
    return {"azimuthal": around.max(1) / around.sum(1), "radial": 8 * along.max(1) / along.sum(1)}


def measures(kind, bases):
    """Those that have a threshold in this experiment. Measures of single modules are medians."""
    pairs = bases[:, 0] + 1j * bases[:, 1]
    by_module = _as_plane_waves(pairs) if kind == "translation" else _as_polar_waves(pairs)
    values = {name: np.median(each) for name, each in by_module.items()} | _on_episodes(bases, held_out(kind))
    values |= {"gap": gap_closed(kind, bases), "order": _order(bases, LATTICES[kind])}
    return {name: float(values[name]) for name in MINIMUMS[kind] | _SHARED_MINIMUMS}


def failures(kind, bases):
    """The measures that miss their thresholds."""
    minimums = MINIMUMS[kind] | _SHARED_MINIMUMS
    missed = {name: value for name, value in measures(kind, bases).items() if not value >= minimums[name]}
    return missed if skew(bases) <= 1e-5 else {**missed, "skew": skew(bases)}
