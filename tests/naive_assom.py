"""Slow, obvious twins of the ASSOM's kernels."""

import numpy as np


def directions(episode, center=True):
    """The samples that are not silent, with length 1."""
    x = np.array(episode, np.float64)
    if center:
        x -= x[:, :1].copy()
        x -= x.mean(1, keepdims=True)
    x = x[x.any(1)]
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def errors(bases, x):
    """Each module's mean squared projection error."""
    return np.array([np.square(x - x @ basis.T @ basis).sum() / len(x) for basis in bases])


def orthonormalized(basis):
    q, r = np.linalg.qr(basis.T)
    return (q * np.sign(np.diag(r))).T


def neighborhood(gaps, sigma, shape, cutoff):
    if shape == "bubble":
        return 1.0 * (gaps <= sigma + 1e-9)
    exponents = gaps**2 / (2 * sigma**2)
    return np.where(exponents <= cutoff * 1.0001, np.exp(-exponents), 0)


def textbook(bases, episodes, gaps, rule, shape, *, rate_start, rate, sigma_start, sigma, steps):
    """Equation 71 or 72."""
    bases = bases.copy()
    for step, x in enumerate(map(directions, episodes)):
        done = min(step / steps, 1)
        eta, width = rate_start * (rate / rate_start) ** done, sigma_start * (sigma / sigma_start) ** done
        weights = neighborhood(gaps[errors(bases, x).argmin()], width, shape, 6.9)
        for basis, weight in zip(bases, weights, strict=True):
            if rule == "sum":
                basis += eta * weight * basis @ x.T @ x
            for row in x if rule == "product" else ():
                basis += eta * weight * np.outer(basis @ row, row) / np.linalg.norm(basis @ row)
            basis[:] = orthonormalized(basis)
    return bases


def auto(bases, episodes, gaps, hot, sigma, floor):
    """The bases, and how many jumps there were."""
    bases, (units, rank, dim), jumps = bases.copy(), bases.shape, 0
    previous = dwell = 0
    tallies = experience, energy, evidence, wins, blame, use = np.zeros((6, units))
    for step, x in enumerate(map(directions, episodes)):
        error = errors(bases, x)
        winner, (least, second) = error.argmin(), np.sort(error)[:2]
        fit = 1 - (error[previous] - least) / (error.mean() - least + 0.02 * (1 - least))
        previous, dwell = winner, dwell + (max(fit, -1) - dwell) / 16
        near = (gaps[winner] < 1.42) | (dwell > 0.5)
        tallies[3:, winner] += 1, least, second - least
        tallies[3:] *= 1 - floor / units
        spare = np.flatnonzero(near & (wins < 0.5 * wins.mean()) & (use < 0.1 * blame[winner]))
        if wins[winner] > 16 and blame[winner] > 1.5 * blame.mean() and len(spare := spare[spare != winner]):
            idle = spare[use[spare].argmin()]
            overlaps = np.square(bases @ bases[idle].T).sum((1, 2)) / rank - 9 * (np.arange(units) == idle)
            loss = (wins[idle] - blame[idle]) * (1 - overlaps.max())
            if loss >= 0.1 * blame[winner]:
                use[idle] = loss
            else:
                tallies[3:5, overlaps.argmax()] += tallies[3:5, idle]
                experience[winner], jumps = min(experience[winner], 20), jumps + 1
                tallies[3:, winner] /= 2
                bases[idle], tallies[:, idle], error[idle] = bases[winner], tallies[:, winner], least
        width = sigma if dwell > 0.5 else sigma + (hot - sigma) * np.exp(-step / 1000)
        weights = neighborhood(gaps[winner], width, "gaussian", 3.9)
        weights *= ((least + 1e-4) / (error + 1e-4)) ** (8 if dwell > 0.5 else 0)
        for unit in np.flatnonzero(weights >= 1e-4):
            experience[unit] += weights[unit]
            share = weights[unit] * max(7 / (experience[unit] + 7), floor)
            energy[unit] += share * ((1 - error[unit]) / rank - energy[unit])
            evidence[unit] += share * (1 - evidence[unit])
            rate = share / len(x) / max(energy[unit] / evidence[unit], 1 / dim)
            bases[unit] = orthonormalized(bases[unit] + rate * bases[unit] @ x.T @ x)
    return bases, jumps


def tones(frequencies, dim=16, samples=5, noise=0.1, seed=0):
    """An episode for each frequency: that tone at random phases."""
    rng = np.random.default_rng(seed)
    phases = np.reshape(frequencies, (-1, 1, 1)) * np.arange(dim)
    phases = phases + rng.uniform(0, 2 * np.pi, (len(phases), samples, 1))
    return np.sin(phases) + rng.normal(0, noise, phases.shape)
