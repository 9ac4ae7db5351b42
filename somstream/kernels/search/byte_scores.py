"""A codebook rounded to bytes, which scores units several times as fast as float32 can.

With x and w rounded to whole steps, |x - w|^2 = |x|^2 + 2 score, where score = |w|^2 / 2 - w . x is
an exact integer sum (but for a half, lost when |w|^2 is odd). The instruction wants x unsigned,
so x is stored with BIAS added, and each unit's starting score makes up for that.

Scores are int32, or int16 where there are few features: twice as many of those fit in a register.
They may wrap around on the way, so long as the final score fits.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_byte_dots, to_words
from somstream.kernels.vectors.lanes import WIDTH, Vector, aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import TILE

LEVELS = 63
"""Values are rounded to -LEVELS..LEVELS."""
BIAS = 64
ROWS = 3
"""Samples that are scored at once, against two registers of units. More would not fit AVX2's registers."""
INT16_FEATURES = 16
"""The most features for which scores are int16."""
INT16_LENGTH = 150
"""How long, in steps, samples and units can be for such scores to fit."""


class ByteCodebook(NamedTuple):
    weights: Array
    """[strip, features, unit]: negated, in elements of a score's size. A strip fills two registers."""
    starts: Array
    """[unit]: the score before any feature is added."""
    half_squares: Array
    """[feature, unit]: half of each weight's square, to take out again where the feature is missing."""
    ceiling: int
    """A score above any real one."""
    max_norm: float
    """The greatest squared length of a sample whose scores fit."""


def to_bytes(rounded: Array) -> ByteCodebook:
    """Lay out [unit, feature] int8 weights, whose features are padded to a multiple of STRIDE."""
    units, dim = rounded.shape
    score: np.dtype[Any] = np.dtype(np.int16 if dim <= INT16_FEATURES else np.int32)
    padded = np.zeros((round_up(units, TILE), dim), np.int8)
    padded[:units] = rounded
    strip, depth = 8 * WIDTH // score.itemsize, dim // score.itemsize
    weights = aligned((-(-units // strip), depth, strip), score)
    weights[:] = (-padded[: len(weights) * strip]).view(score).reshape(-1, strip, depth).transpose(0, 2, 1)
    squares = np.square(padded, dtype=np.int16)
    norms, ceiling = squares[:units].sum(1), int(np.iinfo(score).max)
    starts = aligned(len(padded), score, ceiling)
    starts[:units] = (norms // 2 + BIAS * rounded.sum(1)).astype(score)
    half_squares = aligned((dim, len(padded)), np.int16)
    half_squares[:] = squares.T >> 1
    # A score is at most |w|^2 / 2 + |w| |x|, which must stay under the ceiling.
    room, norm = ceiling - 2.0 - dim, float(norms.max(initial=1))
    return ByteCodebook(weights, starts, half_squares, ceiling, min((room - norm / 2) ** 2 / norm, room))


def new_samples(rows: int, dim: int) -> Array:
    """Room for rounded samples, which are interleaved ROWS at a time."""
    return aligned(rows * dim // 2, np.int32)


@inline
def put_stride(book: ByteCodebook, samples: Array, first: int, row: int, at: int, values: Vector) -> None:
    """Store the STRIDE bytes from feature `at` of a sample, one of the ROWS from `first`."""
    place = first * len(book.half_squares) + at * ROWS + (row - first) * STRIDE
    store(samples, place // lanes.item_size(book.starts), to_words(values, book.starts))


@inline
def _add_dots(sums: Vector, samples: Array, at: int, weights: Vector) -> Vector:
    low = lanes.splat(item(samples, at), np.int32, WIDTH)
    high = lanes.splat(item(samples, at + 1), np.int32, WIDTH)
    return (
        add_byte_dots(sums[0], low, weights[0], high, weights[2]),
        add_byte_dots(sums[1], low, weights[1], high, weights[3]),
    )


@inline
def _store_scores(scores: Array, at: int, sums: Vector, lowest: Vector) -> Vector:
    store(scores, at, sums[0])
    store(scores, at + 4 * WIDTH // lanes.item_size(scores), sums[1])
    return lanes.minimum(lanes.minimum(sums[0], sums[1]), lowest)


@inline
def score_rows(book: ByteCodebook, samples: Array, first: int, scores: Array, lowest: Array) -> None:
    """Score the ROWS samples from `first` against every unit, and note each one's lowest score.

    The scores past the last strip are left as they are.
    """
    units, score_size = len(book.starts), lanes.item_size(scores)
    width, words = 4 * WIDTH // score_size, STRIDE // score_size
    start = first * book.weights.shape[1]
    stop = start + ROWS * book.weights.shape[1]
    low0 = low1 = low2 = lanes.load_register(book.starts, 0) * 0 + book.ceiling
    at = unit = 0
    while at < book.weights.size:
        starts = lanes.load_register(book.starts, unit), lanes.load_register(book.starts, unit + width)
        sums0 = sums1 = sums2 = starts
        stride = start
        while True:
            for word in range(0, words, 2):
                weights = (
                    lanes.load_register(book.weights, at),
                    lanes.load_register(book.weights, at + width),
                    lanes.load_register(book.weights, at + 2 * width),
                    lanes.load_register(book.weights, at + 3 * width),
                )
                sums0 = _add_dots(sums0, samples, stride + word, weights)
                sums1 = _add_dots(sums1, samples, stride + words + word, weights)
                sums2 = _add_dots(sums2, samples, stride + 2 * words + word, weights)
                at += 4 * width
            stride += ROWS * words
            if stride == stop:
                break
        low0 = _store_scores(scores, first * units + unit, sums0, low0)
        low1 = _store_scores(scores, (first + 1) * units + unit, sums1, low1)
        low2 = _store_scores(scores, (first + 2) * units + unit, sums2, low2)
        unit += 2 * width
    put(lowest, first, lanes.least(low0))
    put(lowest, first + 1, lanes.least(low1))
    put(lowest, first + 2, lanes.least(low2))


@inline
def leave_out(book: ByteCodebook, features: Array, count: int, scores: Array, row: int) -> int:
    """Take `count` missing features out of a row's scores, each to within a half. Return the lowest."""
    units, lowest = len(book.starts), book.ceiling
    for unit in range(0, units, TILE):
        sums = load(scores, row * units + unit, TILE)
        for index in range(count):
            halves = load(book.half_squares, item(features, index) * units + unit, TILE)
            sums = sums - lanes.convert(halves, scores.dtype)
        store(scores, row * units + unit, sums)
        lowest = min(lowest, lanes.least(sums))
    return lowest
