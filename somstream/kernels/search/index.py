"""A codebook laid out for searching: in float64, in float32 and in 16-bit integers.

Rough values count steps from a center. The shorter the step, the fewer the candidates, but the units must
fit 16 bits. So a few units that lie far from all others are clamped, rather than allowed to lengthen it.
"""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel, run
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import aligned, item, load, put, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import FARTHEST, PADDING, TILE, place_of

GROUP = 4
"""Units whose 16-bit values lie together, since they are scored at once: two each, of two lines."""
LINE = 16
"""Consecutive units that `quick` takes as one line. There is an even number of lines."""
CEILING = 2**31 - 1
"""A score above any real one."""
LONGEST_UNIT, LONGEST_SAMPLE = 24_000.0, 75_000.0
"""The lengths, in steps, up to which scores stay under CEILING."""
GAP_FACTOR = 9000
"""Half of a weight's square fits 16 bits when divided by this."""
CENTER, STEP_GAIN, GAIN = range(3)
"""The rows of `Index.frame`. STEP_GAIN takes the user's units to steps, and GAIN is one over the scale."""

_MAX_STEPS = 32_767.0
_CENTER_UNITS = 9  # whose median is the center
_OUTLYING_SHARE, _OUTLYING_FACTOR = 0.1, 6.0  # the box is halved while few units lie beyond a sixth of it
_MAX_HALVINGS = 64
_MAX_SPREAD = 8.0  # times the longest unit
_USUAL_WEIGHTS = 3.2  # times their root mean square
_TINY, _HUGE = 1e-150, 1e150  # keep the step usable when units are all the same, or absurdly far apart


class Index(NamedTuple):
    weights: Array
    """[unit, feature]: float64, in the user's units, padded with zeros to whole strides."""
    frame: Array
    tiles: Array
    """The weights in steps, as float32."""
    pairs: Array
    """[group, entry, unit]: int32. With w the weights in whole steps, a unit's first entry is |w|^2 / 2. Then
    comes -w, two features to an entry, and then in the same way w^2 / 2 over GAP_FACTOR, rounded up."""
    step: float
    """The scaled distance of one step."""
    box: float
    """The most steps that a 16-bit value has."""
    slack: float
    """The farthest that rounding to whole steps can move a sample, plus the farthest that it moved a unit."""
    extent: float
    """The steps within which nearly all weights lie."""


def new_index(weights: Array, scale: Array, spread: float) -> Index:
    """Most samples should lie within the scaled distance `spread` of a unit."""
    units, dim = weights.shape
    floats = aligned((units + 3, round_up(dim, STRIDE)), np.float64)
    padded, frame = floats[:units], floats[units:]
    some = weights[:: max(units // _CENTER_UNITS, 1)].copy()
    some.sort(axis=0)
    padded[:, :dim], frame[CENTER, :dim], frame[GAIN, :dim] = weights, some[len(some) // 2], 1 / scale
    tiles = aligned((round_up(units, TILE) // TILE, dim, TILE), np.float32)
    pairs = np.zeros((round_up(units, 2 * LINE) // GROUP, 1 + round_up(dim, 2), GROUP), np.int32)
    sizes = run(_lay_out, padded, frame, spread, np.empty(units), tiles, pairs)
    return Index(padded, frame, tiles, pairs, *sizes)


def has_room(index: Index, spread: float) -> bool:
    """Whether its step is long enough for samples within this scaled distance of a unit."""
    return spread <= (LONGEST_SAMPLE - LONGEST_UNIT) * index.step


@inline
def _measure_lengths(weights: Array, frame: Array, box: float, squares: Array) -> float:
    """Fill in each unit's squared scaled distance from the center, once clamped. Return the greatest root."""
    size, greatest = weights.shape[1], 0.0
    for unit in range(len(weights)):
        sums = lanes.splat(0, np.float64, STRIDE)
        for at in range(0, size, STRIDE):
            lanes.as_written()
            offsets = load(weights, unit * size + at, STRIDE) - load(frame, CENTER * size + at, STRIDE)
            offsets = lanes.minimum(lanes.absolute(offsets * load(frame, GAIN * size + at, STRIDE)), box)
            sums = lanes.fma(offsets, offsets, sums)
        put(squares, unit, lanes.total(sums))
        greatest = max(greatest, item(squares, unit))
    return math.sqrt(greatest)


@kernel
def _lay_out(
    weights: Array, frame: Array, spread: float, squares: Array, tiles: Array, pairs: Array
) -> tuple[float, float, float, float]:
    """Fill in STEP_GAIN, the tiles and the pairs. Return the step, the box, the slack and the extent."""
    (units, size), dim, entries = weights.shape, tiles.shape[1], pairs.shape[1]
    box = 2 * _measure_lengths(weights, frame, _HUGE, squares)
    for _ in range(_MAX_HALVINGS):
        outlying = apart = 0
        for unit in range(units):
            outlying += item(squares, unit) > (box / _OUTLYING_FACTOR) ** 2
            apart += item(squares, unit) > 0  # Those at the very center gain nothing from a smaller box.
        if outlying >= _OUTLYING_SHARE * apart:
            break
        box /= 2
    longest = _measure_lengths(weights, frame, box, squares)
    step = max(longest / LONGEST_UNIT, min(longest + spread, _MAX_SPREAD * longest) / LONGEST_SAMPLE) + _TINY
    box = min(box / step, _MAX_STEPS)
    for feature in range(dim):
        lanes.as_written()
        put(frame, STEP_GAIN * size + feature, min(item(frame, GAIN * size + feature) / step, 1e300))

    moved = peak = norms = 0.0
    for unit in range(len(tiles) * TILE):
        line, column = divmod(unit, LINE)
        first = ((line & -2) * LINE + (column & -2) * 2) * entries + (line & 1) * 2 + (column & 1)
        place = place_of(tiles, unit)
        if unit >= units:
            for feature in range(dim):
                lanes.as_written()
                put(tiles, place + feature * TILE, PADDING)
            if first < pairs.size:
                put(pairs, first, CEILING)
            continue
        norm = errors = 0.0
        for feature in range(dim):
            lanes.as_written()
            offset = item(weights, unit * size + feature) - item(frame, CENTER * size + feature)
            steps = offset * item(frame, STEP_GAIN * size + feature)
            put(tiles, place + feature * TILE, min(max(steps, -FARTHEST), FARTHEST))
            steps = min(max(steps, -box), box)
            whole, peak = np.rint(steps), max(peak, abs(steps))
            norm, errors = norm + whole * whole, errors + (steps - whole) ** 2
            at, shift = first + GROUP * (1 + (feature >> 1)), 16 * (feature & 1)
            put(pairs, at, item(pairs, at) | (-int(whole) & 0xFFFF) << shift)
            at += GROUP * (entries >> 1)
            put(pairs, at, item(pairs, at) | int(whole * whole * (0.5 / GAP_FACTOR) + 1) << shift)
        put(pairs, first, norm / 2)
        moved, norms = max(moved, errors), norms + norm
    extent = min(peak, _USUAL_WEIGHTS * math.sqrt(norms / (units * dim)))
    return step, box, math.sqrt(moved) + 0.51 * math.sqrt(dim), extent
