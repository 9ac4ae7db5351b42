"""The rough pass for large codebooks, in bytes, which a CPU multiplies up to twice as fast as 16-bit values.

It leaves several candidates a sample, so it pays only where scoring costs far more than measuring, and where
the units are well apart. One lane is one unit, and every score is kept. Scores are those of `quick`, but the
instruction wants x unsigned. So x is stored with BIAS added, and a unit's starting score makes up for that.
"""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel, run
from somstream.kernels.search.index import Index
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import BYTE_LEVELS, HAS_AVX2, add_byte_dots, repeated
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, aligned, item, load, put, store
from somstream.kernels.vectors.rows import STRIDE, in_frame
from somstream.kernels.vectors.tiles import TILE, place_of

ROWS = 6 if WIDTH == 16 else 3
"""The rows that are scored at once: as many as the registers can hold against a strip."""
STRIP = 2 * WIDTH
"""Units whose bytes lie together."""
_BIAS = BYTE_LEVELS + 1
_MIN_FEATURES, _MIN_WEIGHTS = 64, 2**16
_MAX_FEATURES = 8192  # up to which the sums are exact
_PADDING_SCORE = 2**29  # above any real one


class ByteIndex(NamedTuple):
    strips: Array
    """[strip, entry, unit]: int32. A unit's starting score, and then minus its levels, four to an entry."""
    level: float
    """The steps in one level."""
    slack: float
    """The farthest that rounding moved a unit, in levels."""


def suits(units: int, dim: int) -> bool:
    return HAS_AVX2 and _MIN_FEATURES <= dim <= _MAX_FEATURES and units * dim >= _MIN_WEIGHTS


def new_byte_index(index: Index, spread: float) -> ByteIndex:
    """Most samples should lie within the scaled distance `spread` of a unit."""
    (units, size), tiles = index.weights.shape, index.tiles
    strips = aligned((len(tiles) * TILE // STRIP, 1 + size // 4, STRIP), np.int32)
    level = max(index.extent + spread / index.step / math.sqrt(size), 1.0) / BYTE_LEVELS
    return ByteIndex(strips, level, run(_fill_strips, tiles, units, level, strips))


@kernel
def _fill_strips(tiles: Array, units: int, level: float, strips: Array) -> float:
    moved = 0.0
    for strip in range(len(strips)):
        first, is_real = strip * strips.shape[1] * STRIP, lanes.lane_numbers(STRIP) < units - strip * STRIP
        doubled = errors = lanes.splat(0, np.float64, STRIP)
        for feature in range(tiles.shape[1]):
            lanes.as_written()
            steps = load(tiles, place_of(tiles, strip * STRIP) + feature * TILE, STRIP)
            levels = lanes.clamp(lanes.where(is_real, steps, 0) * (1 / level), BYTE_LEVELS)
            whole = (levels + ROUNDER) - ROUNDER
            doubled = doubled + lanes.convert(whole * (whole + 2 * _BIAS), np.float64)
            errors = errors + lanes.convert((levels - whole) * (levels - whole), np.float64)
            at, low_byte = first + (1 + feature // 4) * STRIP, lanes.convert(0 - whole, np.int32) & 0xFF
            store(strips, at, load(strips, at, STRIP) + (low_byte << feature % 4 * 8))
        # Less one, since a negative half would be rounded up.
        store(strips, first, lanes.where(is_real, lanes.convert(doubled * 0.5 - 1, np.int32), _PADDING_SCORE))
        moved = max(moved, -lanes.least(0 - errors))
    return math.sqrt(moved)


@inline
def round_row(frame: Array, level: float, block: Array, row: int, rounded: Array) -> tuple[int, float]:
    """Round a row into [stride, row], with 0 for a gap. Return its squared length and how far it moved."""
    size, gain = block.shape[1], np.float32(1 / level)
    norm = errors = lanes.splat(0, np.float32, STRIDE)
    for at in range(0, size, STRIDE):
        lanes.as_written()
        levels = lanes.clamp(in_frame(frame, load(block, row * size + at, STRIDE), at) * gain, BYTE_LEVELS)
        levels = lanes.where(levels == levels, levels, 0)
        biased = levels + (ROUNDER + _BIAS)
        store(
            rounded, (at >> 2) * ROWS + 2 * row, lanes.convert(lanes.reinterpret(biased, np.int32), np.int8)
        )
        whole = biased - (ROUNDER + _BIAS)
        norm, errors = lanes.fma(whole, whole, norm), lanes.fma(levels - whole, levels - whole, errors)
    return lanes.total(lanes.convert(norm, np.int32)), math.sqrt(lanes.total(errors))


@inline
def list_gaps(block: Array, rows: int, gaps: Array) -> None:
    """List each row's missing features, with -1 after its last."""
    size, count = block.shape[1], 0
    for row in range(rows):
        for at in range(0, size, STRIDE):
            lanes.as_written()
            values = load(block, row * size + at, STRIDE)
            missing = lanes.bits(values != values)
            while missing:
                put(gaps, count, at + lanes.lowest_bit(missing))
                count, missing = count + 1, missing & (missing - 1)
        put(gaps, count, -1)
        count += 1


@inline
def score_strip(strips: Array, strip: int, rounded: Array, norms: Array, whole: bool, rough: Array) -> None:
    """Put the rows' squared distances from a strip's units, in levels, into `rough`: [row, unit].

    With `whole` they are left as integers for `take_out_gaps`, since float32 could lose what remains.
    """
    first = strip * strips.shape[1] * STRIP
    scores, place = repeated(load(strips, first, STRIP), ROWS), 0
    for at in range(first + STRIP, first + strips.shape[1] * STRIP, 2 * STRIP):
        lanes.as_written()
        scores = add_byte_dots(
            rounded, place, load(strips, at, STRIP), load(strips, at + STRIP, STRIP), scores
        )
        place += 2 * ROWS
    for row in range(ROWS):
        squared = scores[row] * 2 + item(norms, row)
        kept = lanes.reinterpret(squared, np.float32) if whole else lanes.convert(squared, np.float32)
        store(rough, (row * len(strips) + strip) * STRIP, kept)


@inline
def take_out_gaps(strips: Array, strip: int, rows: int, gaps: Array, rough: Array) -> None:
    """A gap was scored as 0, which added the square of each unit's own level."""
    listed = 0
    for row in range(rows):
        place = (row * len(strips) + strip) * STRIP
        squared = lanes.reinterpret(load(rough, place, STRIP), np.int32)
        while item(gaps, listed) >= 0:
            lanes.as_written()
            feature, listed = item(gaps, listed), listed + 1
            entry = load(strips, (strip * strips.shape[1] + 1 + (feature >> 2)) * STRIP, STRIP)
            levels = (entry << 24 - 8 * (feature & 3)) >> 24  # the feature's byte, with its sign
            squared = squared - levels * levels
        store(rough, place, lanes.convert(squared, np.float32))
        listed += 1
