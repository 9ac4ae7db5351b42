"""The exact nearest unit of a frozen codebook, by whichever search suits it."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from somstream.kernels.jit import Array, bound, read_only
from somstream.kernels.search import general, small
from somstream.kernels.search.byte_scores import INT16_FEATURES, INT16_LENGTH, LEVELS
from somstream.kernels.search.exact import greatest_length, to_exact
from somstream.kernels.vectors.lanes import aligned

_NO_INTEGERS, _NO_FLOATS = np.empty(0, np.int64), np.empty(0)
_SMALL_SEARCH_FROM = 256  # samples, from which it repays its setting up
_MAX_SHARED_SIZES = 8
_TINY = 1e-150  # keeps a step above zero when all units are the same
_shared = threading.local()


class NearestUnit:
    """Finds the unit that minimizes |(x - w) / scale| over the features present, the lowest on a tie.

    `thresholds` are the distances at which novelty is 1, by the number of features that are missing.
    Any thread may search.
    """

    def __init__(
        self, weights: Array, scale: Array, thresholds: Array | None = None, largest: float = 1e38
    ) -> None:
        units, dim = weights.shape
        self.cost = units * max(dim, 16)
        """About how many multiply-adds a sample takes."""
        low, high = weights.min(0), weights.max(0)
        center, half_range = (low + high) / 2, float(((high - low) / scale).max()) / 2
        # With a center that float32 can hold, float32 samples are converted in their own type.
        center32 = np.clip(center, -1e37, 1e37).astype(np.float32)
        fits_float32 = bool((np.abs(center32 - center) / scale).max() <= half_range / LEVELS)
        self._center = center32.astype(np.float64) if fits_float32 else center
        offsets = (weights - self._center) / scale
        # Samples stray past the outermost units, by about as far as they lie from any.
        spread = 0.0 if thresholds is None else min(float(thresholds[0]), 2 * half_range * dim**0.5)
        self._radius = greatest_length(offsets) * 1.01 + spread / 4 + _TINY
        """The scaled distance from the center within which all units, and most samples, lie."""
        step = (half_range + spread / dim**0.5) / LEVELS + _TINY
        if dim <= INT16_FEATURES:
            step = max(step, self._radius / INT16_LENGTH)
        offsets /= step
        self._index = general.new_index(to_exact(weights, scale, thresholds), offsets, step, largest)
        self._takes_float32 = fits_float32 and scale.min() * step > 1e-30 and scale.max() * step < 1e30
        # The small search checks no range, so every sample that it could settle must be within `largest`.
        farthest = (np.abs(self._center) + 2 * self._radius * scale).max()
        self._is_small = small.suits(units, dim) and bool(farthest < largest)
        self._threads = threading.local()

    def search(
        self, x: Array, codes: Array, distances: Array, novelty: Array, excluded: Array | None = None
    ) -> bool:
        """Fill in each row's answers: code -1 and NaN if it has no values.

        `x` is a contiguous float32 or float64 matrix. `excluded` names a unit for each row that may not
        win. Return False, with the answers unfinished, if a value's magnitude is over `largest`.
        """
        if not self._takes_float32:
            x = x.astype(np.float64, copy=False)
        search_all = self._threads.__dict__.get(x.dtype.char) or self._prepare_general(x)
        if len(x) < _SMALL_SEARCH_FROM or not self._is_small or excluded is not None:
            return search_all(x, _NO_INTEGERS if excluded is None else excluded, codes, distances, novelty)
        search_clear = self._threads.__dict__.get(f"small {x.dtype.char}") or self._prepare_small(x)
        rest = np.empty(len(x), np.int64)
        rest = rest[: search_clear(x, codes, distances, novelty, rest)]
        answers = np.empty(len(rest), np.int64), np.empty(len(rest)), np.empty(len(rest))
        in_range = search_all(x.take(rest, axis=0), _NO_INTEGERS, *answers)
        codes[rest], distances[rest], novelty[rest] = answers
        return in_range

    def _frame(self, step: float, x: Array) -> Array:
        """What takes samples to steps from the center, in their own type."""
        gain = self._index.exact.gain
        frame = aligned((2, len(gain)), x.dtype)
        frame[0, : len(self._center)], frame[1] = self._center, gain / step
        return frame

    def _prepare_general(self, x: Array) -> Callable[..., bool]:
        """The general search for samples of this type, with this thread's scratch space."""
        index = self._index
        fixed = index, self._frame(index.step, x), _scratch_for(index)
        rest = read_only(x), _NO_INTEGERS, _NO_INTEGERS, _NO_FLOATS, _NO_FLOATS
        compiled = bound(general.search_all, (x.dtype, index.rounded.starts.dtype), *fixed, *rest)
        prepared = self._threads.__dict__[x.dtype.char] = partial(compiled, *fixed)
        return prepared

    def _prepare_small(self, x: Array) -> Callable[..., int]:
        exact, dim, step = self._index.exact, len(self._center), self._radius / small.RANGE
        book = small.to_pairs((exact.weights[:, :dim] - self._center) * exact.gain[:dim] / step)
        fixed = book, exact, self._frame(step, x), small.new_scratch()
        rest = read_only(x), _NO_INTEGERS, _NO_FLOATS, _NO_FLOATS, _NO_INTEGERS
        compiled = bound(small.search_clear_cases, x.dtype, *fixed, *rest)
        prepared = self._threads.__dict__[f"small {x.dtype.char}"] = partial(compiled, *fixed)
        return prepared


def _scratch_for(index: general.Index) -> general.Scratch:
    """A thread's codebooks of one size share it, which saves memory when there are thousands of models."""
    shared, size = _shared.__dict__, f"{len(index.exact.weights)}x{index.tiles.shape[1]}"
    if size not in shared:
        if len(shared) >= _MAX_SHARED_SIZES:
            shared.clear()
        shared[size] = general.new_scratch(index)
    scratch: general.Scratch = shared[size]
    return scratch
