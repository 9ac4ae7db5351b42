"""The exact nearest unit of a frozen codebook."""

import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from somstream.kernels.jit import Array, bound
from somstream.kernels.search import coarse
from somstream.kernels.search.index import Index, has_room, new_index
from somstream.kernels.search.passes import Scratch, new_scratch, search_all
from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.rows import STRIDE, any_floats, by_type
from somstream.kernels.vectors.tiles import TILE

_NO_UNITS = np.empty(0, np.int64)
_MAX_SHARED_SIZES = 8
_shared = threading.local()


class _OneRow(threading.local):
    def __init__(self) -> None:
        self.answers = np.empty(1, np.int64), np.empty(1), np.empty(1)


_one_row = _OneRow()


class NearestUnit:
    """Finds the unit that minimizes |(x - w) / scale| over the features present, the lowest on a tie.

    `thresholds` are the distances at which novelty is 1, by the number of features that are missing.
    With `cosine`, the units must have length 1. Each sample is then scaled to length 1, and a distance is
    1 - cos. A sample of zeros, or with a gap, counts as having no values. Any thread may search.
    `like` has the same units and scale, so they need not be laid out again.
    """

    def __init__(
        self,
        weights: Array,
        scale: Array,
        thresholds: Array | None = None,
        largest: float = 1e38,
        cosine: bool = False,
        like: "NearestUnit | None" = None,
    ) -> None:
        units, dim = weights.shape
        self._shape, self._size = (units, dim), f"{units}x{dim}"
        self.cost = units * max(dim, 16)
        """About how many multiply-adds a sample takes."""
        spread = 0.0 if thresholds is None else float(thresholds[0])
        spread = math.sqrt(2 * spread) if cosine else spread
        index = like._index if like and has_room(like._index, spread) else new_index(weights, scale, spread)
        self._index: Index = index
        in_bytes = coarse.new_byte_index(index, spread) if coarse.suits(units, dim) else None
        by_missing = np.empty(dim + 1)
        by_missing[:dim], by_missing[dim] = np.nan if thresholds is None else thresholds, np.nan
        self._fixed = index, in_bytes, by_missing, float(largest), cosine
        self._search: Callable[..., bool] | None = None

    def search(
        self, x: Array, codes: Array, distances: Array, novelty: Array, excluded: Array | None = None
    ) -> bool:
        """Fill in each row's answers: code -1 and NaN if it has no values.

        `x` is a contiguous float32 or float64 matrix. `excluded` names a unit for each row that may not
        win. Return False, with the answers unfinished, if a value's magnitude is over `largest`.
        """
        scratch = _shared.__dict__.get(self._size) or self._share_scratch()
        others = _NO_UNITS if excluded is None else excluded
        if self._search is None:
            arguments = *self._fixed, scratch, any_floats(x), others, codes, distances, novelty
            self._search = partial(bound(search_all, type(self._fixed[1]), *arguments), *self._fixed)
        return self._search(scratch, by_type(x), others, codes, distances, novelty)

    def search_one(self, x: Array) -> tuple[int, float, float] | None:
        """`search` for one row, with no new arrays. None if it has no code, or is out of range."""
        code, distance, novelty = _one_row.answers
        if self.search(x, code, distance, novelty) and (unit := code.item()) >= 0:
            return unit, distance.item(), novelty.item()
        return None

    def _share_scratch(self) -> Scratch:
        """A thread's codebooks of one size share it, which saves memory with thousands of models."""
        shared = _shared.__dict__
        if len(shared) >= _MAX_SHARED_SIZES:
            shared.clear()
        scratch = shared[self._size] = new_scratch(*self._shape)
        return scratch


def search_bytes(units: int, dim: int) -> int:
    """What a `NearestUnit` holds, but for the scratch space, which all of one size share."""
    size = round_up(dim, STRIDE)
    return 8 * (units + 4) * size + round_up(units, TILE) * (8 * dim + 12 + size * coarse.suits(units, dim))
