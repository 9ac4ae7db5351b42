"""The monitor's kernels, written out plainly in float64."""

from itertools import groupby

import numpy as np


def winner(units, influence, row, most=10):
    return np.nansum(np.minimum(influence * (units - row) ** 2, most), axis=1).argmin()


def batch_som(rows, influence, neighborhoods):
    codes = np.arange(len(rows)) * len(neighborhoods[0]) // len(rows)
    for step, pulls in enumerate(neighborhoods, 1):
        if step == len(neighborhoods):
            pulls = np.where(np.isin(range(len(pulls)), codes)[:, None], pulls, pulls[codes[-1]])
        units = pulls[:, codes] @ np.nan_to_num(rows) / (pulls[:, codes] @ ~np.isnan(rows) + 1e-12)
        codes = np.array([winner(units, influence, row) for row in rows])
    return units


def explain(units, influence, links, row, most=10):
    level = row - units[winner(units, influence, row, most)]
    filled = np.nan_to_num(level)
    for _ in range(4):
        for column in np.flatnonzero(np.isnan(level)):
            filled[column] -= filled @ links[:, column]
    return level, filled @ links


def averages(values, levels, relations, limits, restarts=()):
    """[row, average, column]"""
    out = np.zeros((len(values), *limits.shape))
    for column in range(values.shape[1]):
        mean, limit, last = np.zeros(9), limits[:, column], None
        for row in range(len(values)):
            value, level, relation = values[row, column], levels[row, column], relations[row, column]
            last = None if row in restarts else last
            if not np.isnan(value):
                for first, residual in ((0, level), (3, relation)):
                    mean[first], most = residual, limit[first] + 2 * abs(mean[first + 1])
                    believed = np.clip(residual, -most, most)
                    most = abs(believed) + limit[first + 1] / 2
                    mean[first + 1] = np.clip(0.75 * mean[first + 1] + believed / 4, -most, most)
                    most = abs(mean[first + 1]) + 2 * limit[first + 2]
                    mean[first + 2] = np.clip(mean[first + 2] * 11 / 12 + believed / 12, -most, most)
                sizes = {7: level} | ({} if last is None else {6: relation - last[1], 8: value - last[0]})
                for average, size in sizes.items():
                    mean[average] += (min(abs(size), 4 * limit[average]) - mean[average]) / 16
                last = value, relation
            out[row, :, column] = mean
    return out


def counts_up_to(flags):
    """[row]: how many of the flags in a row are true, up to this one."""
    return np.array([(at + 1) * flag for flag, run in groupby(flags) for at, _ in enumerate(run)])


def scores(normal, x):
    """For readings that are not rounded, under the default margin, with nothing accepted."""
    values = (x - normal.frame[0]) * normal.frame[1]
    values = np.sign(values) * np.abs(values).clip(*normal.sizes)
    # Which sensors are doubted depends on the rows before, so this goes on until nothing changes.
    most, before = np.full(x.shape, 10), None
    while not np.array_equal(most, before):
        pairs, before = zip(values, most, strict=True), most.copy()
        explained = [explain(normal.units, normal.influence, normal.links, *pair) for pair in pairs]
        means = averages(values, *np.swapaxes(explained, 0, 1), 1 / np.maximum(normal.weights, 1e-30))
        most[1:] = np.where(np.abs(means[:-1, 2]) * normal.weights[2] > 4, 1, 10)
    silences = np.column_stack([counts_up_to(np.isnan(column)) for column in x.T])
    runs = np.column_stack([counts_up_to(np.diff(column, prepend=np.nan) == 0) for column in x.T])
    overdue = np.maximum(runs / normal.habits[2], silences / normal.habits[3]).max(1)
    pooled = ((means * normal.weights * (silences < 8)[:, None]) ** 4).sum((1, 2)) ** 0.25
    mean, steadied = 0.0, []
    for score in pooled:
        believed = min(score, 1.5 * max(mean, 1))
        mean = min(mean + (believed - mean) / 16, 2 * score)
        steadied.append(score + (mean - believed) / 2)
    return np.maximum(steadied, np.where(overdue > 1, np.minimum(overdue**2, 3), 0))


def lone_incidents(scores):
    """The first and last row, and the peak, of faults that come one at a time and end."""
    found, start = [], None
    for row, score in enumerate(scores):
        if start is None:
            if score <= 1:
                continue
            start, excess, level, top, peak, last, is_open = row, 0, 0, 0, 0, row, False
        level += (score - level) / 16
        top, excess = max(top, level), excess + score - 1
        if score > max(0.7, top / 3):
            last, peak = row, max(peak, score)
        is_open = is_open or excess > 3
        if is_open and row - last >= 100:
            found.append((start, last, peak))
        if row - last >= 100 if is_open else excess <= 0:
            start = None
    return found


def habits(column):
    """Of a column whose rows follow each other, and which ends neither in a run nor in a gap."""
    readings = column[~np.isnan(column)]
    changes = np.abs(np.diff(readings))
    runs = {}
    for value, run in groupby(readings):
        runs[value] = max(runs.get(value, 0), len(list(run)) - 1)
    since_first = np.isnan(column[np.flatnonzero(~np.isnan(column))[0] :])
    gaps = [len(list(run)) for is_missing, run in groupby(since_first) if is_missing]
    return [
        *(len(readings), readings.mean(), readings.std(), readings.min(), readings.max()),
        *(np.sqrt(np.sum(changes**2) / len(readings)), np.count_nonzero(changes), changes[changes > 0].min()),
        *sorted([*gaps, 0, 0], reverse=True)[:2],
        *sorted([*runs.values(), 0, 0], reverse=True)[:3],
    ]
