"""Which prototypes could vote on any of a register of samples, by distances in 16-bit integers.

Integers take half the time of floats. Rounding moves a distance by a known most, so no voter is left out.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.metric import SPAN
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, item, load, put, round_up, store

_LONGEST_UNIT, _LONGEST_SAMPLE = 4000, 16_000  # in steps. No score or squared distance then reaches _NEVER.
_NEVER = 2**30
_LEAST_STEP = 1e-12  # so that what the vote adds to a squared distance is far less than a step


class Rounded(NamedTuple):
    """The prototypes' images w in whole steps. The score |w|² - 2 w . x is the squared distance less |x|²."""

    pairs: Array
    """[span, pair of axes, lane]: -2 w, as two int16 in each int32."""
    starts: Array
    """[lane]: |w|², and _NEVER past the last prototype."""
    gain: float
    """Steps in one unit of the frame."""


class Scratch(NamedTuple):
    pairs: Array
    """[pair of axes, sample]: the samples' images, in whole steps."""
    lengths: Array
    """[sample]: their squared lengths."""
    scores: Array
    """[4, lane]: of four samples at a time."""
    margins: Array
    """[lane]: the least that a prototype's score was over a sample's limit."""


def to_rounded(images: Array) -> Rounded:
    units, rank = images.shape
    longest = float(np.einsum("ua,ua->u", images, images, dtype=np.float64).max()) ** 0.5
    gain = 1 / max(longest / _LONGEST_UNIT, _LEAST_STEP)
    steps = np.zeros((round_up(units, SPAN), round_up(rank, 2)), np.int16)
    steps[:units, :rank] = np.rint(images * gain)
    starts = aligned(len(steps), np.int32, _NEVER)
    starts[:units] = np.einsum("ua,ua->u", steps[:units], steps[:units], dtype=np.int32)
    pairs = aligned((len(steps) // SPAN, steps.shape[1] // 2, SPAN), np.int32)
    pairs[:] = (-2 * steps).view(np.int32).reshape(len(pairs), SPAN, -1).transpose(0, 2, 1)
    return Rounded(pairs, starts, gain)


def new_scratch(rounded: Rounded) -> Scratch:
    shapes = (rounded.pairs.shape[1], WIDTH), WIDTH, (4, len(rounded.starts)), len(rounded.starts)
    return Scratch(*(aligned(shape, np.int32) for shape in shapes))


@inline
def _round_samples(rounded: Rounded, scratch: Scratch, images: Array, first: int) -> bool:
    """Fill in `pairs` and `lengths`. Return False if a sample is too far out for the integers."""
    lengths, too_long = lanes.splat(0, np.int32, WIDTH), lanes.splat(0, np.float32, WIDTH)
    for pair in range(len(scratch.pairs)):
        low = load(images, 2 * pair * images.shape[1] + first, WIDTH) * rounded.gain
        high = load(images, (2 * pair + 1) * images.shape[1] + first, WIDTH) * rounded.gain
        too_long = lanes.fma(low, low, lanes.fma(high, high, too_long))
        both = lanes.reinterpret(low + ROUNDER, np.int32) & 0xFFFF
        both = both + (lanes.reinterpret(high + ROUNDER, np.int32) << 16)
        store(scratch.pairs, pair * WIDTH, both)
        lengths = add_pair_dots(lengths, both, both)
    store(scratch.lengths, 0, lengths)
    return not lanes.bits(too_long > _LONGEST_SAMPLE**2)


@inline
def _add(sums: Vector, units: Vector, pair: int) -> Vector:
    return add_pair_dots(sums, units, lanes.splat(pair, np.int32, SPAN))


@inline
def _keep(scores: Array, at: int, sums: Vector, least: Vector) -> Vector:
    store(scores, at, sums)
    return lanes.minimum(lanes.fold_minimum(sums, WIDTH), least)


@inline
def _limit(scratch: Scratch, sample: int, least: Vector, ratio: float, error: float) -> int:
    """The highest score that a voter can have, given the least."""
    length = item(scratch.lengths, sample)
    farthest = (np.sqrt(np.float32(lanes.least(least) + length)) + error) * ratio + error
    return np.int32(min(farthest * farthest - length, _NEVER - 1))  # type: ignore[return-value]


@inline
def list_voters(
    rounded: Rounded, scratch: Scratch, images: Array, first: int, reach: float, listed: Array
) -> int:
    """List them in order for the samples images[:, first : first + WIDTH], and return how many, or else 0."""
    if not _round_samples(rounded, scratch, images, first):
        return 0
    scores, size, pairs = scratch.scores, len(rounded.starts), len(scratch.pairs)
    # Each axis of a prototype and of a sample is off by half a step. The rest is for float32's rounding.
    ratio, error = np.sqrt(reach) * 1.001, np.sqrt(2 * pairs) + 1
    for sample in range(0, WIDTH, 4):
        least_a = least_b = least_c = least_d = lanes.splat(_NEVER, np.int32, WIDTH)
        for unit in range(0, size, SPAN):
            a = b = c = d = load(rounded.starts, unit, SPAN)
            for pair in range(pairs):
                units, at = load(rounded.pairs, unit * pairs + pair * SPAN, SPAN), pair * WIDTH + sample
                a, b = _add(a, units, item(scratch.pairs, at)), _add(b, units, item(scratch.pairs, at + 1))
                c = _add(c, units, item(scratch.pairs, at + 2))
                d = _add(d, units, item(scratch.pairs, at + 3))
            least_a, least_b = _keep(scores, unit, a, least_a), _keep(scores, size + unit, b, least_b)
            least_c = _keep(scores, 2 * size + unit, c, least_c)
            least_d = _keep(scores, 3 * size + unit, d, least_d)
        limit_a = _limit(scratch, sample, least_a, ratio, error)
        limit_b = _limit(scratch, sample + 1, least_b, ratio, error)
        limit_c = _limit(scratch, sample + 2, least_c, ratio, error)
        limit_d = _limit(scratch, sample + 3, least_d, ratio, error)
        for unit in range(0, size, SPAN):
            over = lanes.minimum(
                load(scores, unit, SPAN) - limit_a, load(scores, size + unit, SPAN) - limit_b
            )
            over = lanes.minimum(load(scores, 2 * size + unit, SPAN) - limit_c, over)
            over = lanes.minimum(load(scores, 3 * size + unit, SPAN) - limit_d, over)
            store(
                scratch.margins,
                unit,
                lanes.minimum(load(scratch.margins, unit, SPAN), over) if sample else over,
            )
    count = 0
    for unit in range(0, size, SPAN):
        mask = lanes.bits(load(scratch.margins, unit, SPAN) <= 0)
        while mask:
            put(listed, count, unit + lanes.lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    return count
