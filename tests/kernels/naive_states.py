"""Slow, obvious twins of the kernels that follow and find states."""

import numpy as np


def log_densities(row, centers, axes, covariances):
    """Student's, but for a constant. A missing value counts as being at each state's center."""
    offsets = np.nan_to_num(row - centers) @ axes
    squares = np.einsum("ki,kij,kj->k", offsets, np.linalg.inv(covariances), offsets)
    return -np.log(np.linalg.det(covariances)) / 2 - (6 + axes.shape[1]) / 2 * np.log1p(squares / 6)


def switches(rows, centers, axes, covariances, patience):
    """Each is its first row and its state. A rival leads by its best sum over the rows since any row."""
    found, since = [], []
    for number, row in enumerate(rows):
        if np.isnan(row).all():
            continue
        evidence = log_densities(row, centers, axes, covariances)
        if not found:
            found.append((number, int(evidence.argmax())))
            continue
        evidence = np.maximum(evidence, evidence.max() - 2)
        since.append((number, evidence - evidence[found[-1][1]]))
        leads = np.cumsum([each for _, each in since][::-1], 0)
        if leads.max() > patience:
            state = int(leads.max(0).argmax())
            back = int(np.argmax(leads[:, state] >= leads[:, state].max() - 1e-9))
            found.append((since[-1 - back][0], state))
            since = []
    return found


def walk(apart):
    order, steps = [0], [np.inf]
    while len(order) < len(apart):
        step, point = min((apart[a, b], b) for a in order for b in range(len(apart)) if b not in order)
        order.append(point)
        steps.append(step)
    return order, steps


def clumps(lengths, allowances, least, start, stop):
    """The start and stop of each in this run of a walk, which is cut at its longest step."""
    if stop - start < 2:
        return []
    cut = start + 1 + int(lengths[start + 1 : stop].argmax())
    sides = [(start, cut), (cut, stop)]
    inner = [clumps(lengths, allowances, least, *side) for side in sides]
    parted = [
        own or [(a, b)] * int(b - a >= least and lengths[cut] > allowances[a:b].mean())
        for own, (a, b) in zip(inner, sides, strict=True)
    ]
    left, right = parted if all(parted) else inner
    return left + right


def is_strange(rows, centers, spreads):
    means = np.ma.masked_invalid(rows).mean(0).filled(np.nan)
    known = [far[far == far] for far in np.abs(means - centers) / spreads]
    return all((far > 4).any() or far @ far > 2 * len(far) + 10 for far in known)
