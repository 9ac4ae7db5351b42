"""How far each running average may go, from how far it went on held-out rows."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.averages import (
    AVERAGES,
    JUMP,
    LEVEL,
    RELATION,
    RELATION_JUMP,
    RUNNING_ROWS,
    SPANS,
    SPREAD,
    measure_averages,
    measure_wander,
)
from somstream.kernels.monitor.residuals import Explained
from somstream.models.monitor.columns import RECURRING, STRETCHES, picks
from somstream.protocol.arrays import Array, Integers

_MOST_ROWS, _MOST_VALUES = 2048, 2**20  # at which the averages are sampled
_TOP_SHARE, _TOP_ROWS = 0.05, 5  # A stretch's top has this share of its rows above it, but at most so many.
_ALLOWANCE = 2.42  # from the top to the limit, under the default margin
_IMPORTANCE = np.array([1, 1, 1, 1, 1, 1, 1, 0.7, 0.85])[:, None]  # of each average
_WANDER = 300.0  # independent values. A residual that has shown no more gets limits 1.4 times as wide.
_DRIFT = 30.0
_PEAK_SHARE = 0.8
_OWN_NOISE = 0.75  # of the mean jump, which is 1.13 deviations for white noise
_LONG_PAST = 8000  # rows
_OF_WHITE_NOISE = np.tile(np.sqrt(1 / (2 * np.array(SPANS) - 1)), 2)[:, None]
"""The size of each average of levels and relations, over that of the values, if those are independent."""


def maturity(rows: int) -> float:
    """From 0 to 1, as a past grows long enough to have rare states."""
    return min(rows / _LONG_PAST, 1)


def _sample_averages(rows: Explained, numbers: Integers) -> tuple[Array, Array]:
    """[stretch, row, average, column] at evenly spaced rows, and the peaks: [stretch, average, column]."""
    count, room = rows.values.shape
    every = -(-count // min(_MOST_ROWS, _MOST_VALUES // (AVERAGES * room)))
    sampled = np.empty((count // every // STRETCHES * STRETCHES, AVERAGES, room), np.float32)
    running, peaks = np.zeros((RUNNING_ROWS, room), np.float32), np.zeros_like(sampled[:STRETCHES])
    run(measure_averages, running, np.full_like(sampled[0], 1e30), rows, numbers, every, sampled, peaks)
    return sampled.reshape(STRETCHES, -1, AVERAGES, room), peaks


def usual_sizes(rows: Explained, numbers: Integers) -> Array:
    """[average, column]: its root mean square."""
    return np.asarray(np.sqrt(np.square(_sample_averages(rows, numbers)[0]).mean((0, 1))))


def _recurring(by_stretch: Array) -> Array:
    """The greatest that several stretches reach, so that one which had a fault counts for nothing."""
    return np.asarray(np.sort(by_stretch, axis=0)[-RECURRING])


def weights_for(rows: Explained, numbers: Integers, least: Array, varies: Array) -> Array:
    """[average, column]: one over its limit. No average's usual size is taken to be under `least`."""
    sampled, peaks = _sample_averages(rows, numbers)
    count = sampled.shape[1]
    # A column may have had no reading yet in the first stretches.
    present = np.count_nonzero(sampled[:, :, JUMP], axis=1)[:, None]
    ones, flat = np.ones(count, np.float32), sampled.reshape(STRETCHES, count, -1)
    means = (ones @ flat).reshape(STRETCHES, AVERAGES, -1) / count
    sizes = np.sqrt((ones @ np.square(flat, out=flat)).reshape(means.shape) / np.maximum(present, 1))
    usual = np.where(present[STRETCHES // 2] > 0, _recurring(sizes), sizes.max(0))
    # Some of the map's units lie along a column's own noise, but none does in a rare state.
    own_noise = _OWN_NOISE * maturity(len(numbers)) * np.fmin(usual[JUMP], _jump_within_a_state(rows.values))
    usual[:JUMP] *= np.maximum(own_noise / (usual[LEVEL] + 1e-9), 1)
    # A short past can be quieter than chance would have it.
    by_chance = usual[[LEVEL, RELATION]].repeat(len(SPANS), 0) * _OF_WHITE_NOISE
    usual[:RELATION_JUMP] = np.maximum(usual[:RELATION_JUMP], by_chance)

    # Columns are pooled in a score, so the top of each average is that of all its columns together.
    scale = np.hypot(usual, least)
    sampled *= np.square(varies / scale).astype(np.float32)
    pooled = np.einsum("srac,srac->sar", sampled, sampled)
    place = max(round((1 - _TOP_SHARE) * (count - 1)), count - _TOP_ROWS)
    tops = _recurring(np.partition(pooled, place)[..., place] ** 0.25)
    limits = _ALLOWANCE * np.maximum(tops, 1)[:, None] * scale

    for first, residuals in ((LEVEL, rows.levels), (RELATION, rows.relations)):
        own, wander = limits[first : first + len(SPANS)], _wander(rows.levels, residuals, 4 * usual[first])
        # How far the mean moved within the past tells how far it will move next.
        drift = _ALLOWANCE * _DRIFT * means[:, first].std(0) / len(residuals) ** 0.5
        own[:] = np.hypot(own * wander, drift)
        limits[SPREAD] *= wander if first == LEVEL else 1
    # Spikes that are too rare to reach the top may still come again and again.
    return np.asarray(varies / np.maximum(limits / _IMPORTANCE, _PEAK_SHARE * _recurring(peaks)))


def _jump_within_a_state(values: Array) -> Array:
    """[column]: about the mean jump, but from the small ones, which a change of state is not among."""
    earlier = picks(len(values) - 1, 256)
    jumps = np.sort(np.abs(values.take(earlier + 1, axis=0) - values.take(earlier, axis=0)).T)
    lower_quartile = jumps[np.arange(len(jumps)), (jumps == jumps).sum(1) // 4]
    return np.asarray(3 * lower_quartile)


def _wander(levels: Array, residuals: Array, reach: Array) -> Array:
    """[column]: by how much to widen the limits of a residual so slow that few of its values were seen."""
    sums = np.empty((4, levels.shape[1]), np.float32)
    run(measure_wander, levels, residuals, reach.astype(np.float32), sums)
    size, change = sums[1::2] / np.maximum(sums[::2], 1)
    ratio = (change / (size + 1e-9)).clip(2 / len(levels), 2)
    independent = np.maximum(sums[0], 1) / (4 / ratio - 1)  # as for a first-order autoregression
    return np.asarray(np.sqrt(1 + _WANDER / independent))
