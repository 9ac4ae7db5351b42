"""How a version measures samples against its units."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from somstream.kernels.search.block import directions as directions
from somstream.kernels.search.cosines import cosines
from somstream.kernels.search.nearest import NearestUnit
from somstream.kernels.search.nearest import search_bytes as search_bytes
from somstream.models.answers.cores import MIN_WORK_PER_THREAD, in_parts
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Samples, require_in_range

Matches = tuple[Integers, Floats, Floats]
"""Each sample's code, distance and novelty."""


class Space(ABC):
    """The geometry of one codebook. It never changes, so any thread may use it."""

    extras: ClassVar[tuple[str, ...]]
    """What `explain` can tell."""

    def __init__(self, codebook: Codebook) -> None:
        self.codebook = codebook

    @abstractmethod
    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        """Find each sample's unit, other than the one `excluded` for it. Refuse values out of range."""

    def match_one(self, sample: Samples) -> tuple[int, float, float]:
        """`match`, for just one sample or episode."""
        codes, distances, novelty = self.match(sample)
        return codes.item(), distances.item(), novelty.item()

    @abstractmethod
    def explain(self, extra: str, samples: Samples, codes: Integers) -> Any:
        """One of `extras`, with an entry for each sample or episode."""

    @abstractmethod
    def decode(self, codes: Integers, coefficients: Any) -> Any:
        """What codes that are known to be valid stand for. `codes` has no axis if there is just one."""

    def take_over(self, other: Self) -> None:  # noqa: B027
        """Use what a space of the same units has prepared. Its thresholds may be others."""

    def novelty(self, distances: Floats, missing: Array | int = 0) -> Floats:
        thresholds = self.codebook.thresholds
        if thresholds is None:
            return np.full_like(distances, np.nan)
        return np.asarray(distances / thresholds.take(missing, mode="clip"))


def search(nearest: NearestUnit, samples: Samples, excluded: Integers | None) -> Matches:
    """Search on all cores if that pays. Refuse values out of range."""
    x, count = samples.values, len(samples.values)
    codes, distances, novelty = np.empty(count, np.int64), np.empty(count), np.empty(count)
    if count * nearest.cost < 2 * MIN_WORK_PER_THREAD:  # `in_parts` would only add its overhead
        in_range = nearest.search(x, codes, distances, novelty, excluded)
    else:

        def run(start: int, stop: int) -> bool:
            part = slice(start, stop)
            others = None if excluded is None else excluded[part]
            return nearest.search(x[part], codes[part], distances[part], novelty[part], others)

        in_range = all(in_parts(run, count, nearest.cost))
    if not in_range:
        require_in_range(samples)  # which names the value
    assert in_range
    return codes, distances, novelty


class PointSpace(Space):
    """Units that are points in the users' own units."""

    extras = ("residual",)

    @staticmethod
    def full_bytes(units: int, dim: int, is_cosine: bool) -> int:
        """Of a codebook with no learned metric, and its search."""
        return 8 * units * (dim * (1 + is_cosine) + 3) + search_bytes(units, dim)

    def explain(self, extra: str, samples: Samples, codes: Integers) -> Floats:
        return np.asarray((samples.values - self.decode(codes, None)) / self.codebook.scale)

    def decode(self, codes: Integers, coefficients: Any) -> Floats:
        if coefficients is not None:
            raise BadRequest(f"coefficients are for assom models, and this is a {self.codebook.kind}")
        values: Floats = self.codebook.weights.take(codes, axis=0)
        values[codes < 0] = np.nan
        return values


class EuclideanSpace(PointSpace):
    """|(x - w) / scale| over the features present."""

    def take_over(self, other: Self) -> None:
        self._nearest = self._new_nearest(other._nearest)

    @cached_property
    def _nearest(self) -> NearestUnit:
        return self._new_nearest(None)

    def _new_nearest(self, like: NearestUnit | None) -> NearestUnit:
        book = self.codebook
        return NearestUnit(book.weights, book.scale, book.thresholds, MAX_MAGNITUDE, like=like)

    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        return search(self._nearest, samples, excluded)

    def match_one(self, sample: Samples) -> tuple[int, float, float]:
        return self._nearest.search_one(sample.values) or super().match_one(sample)


class CosineSpace(EuclideanSpace):
    """1 - cos over the features present. A vector of zeros is at distance 1 from all."""

    def __init__(self, codebook: Codebook) -> None:
        super().__init__(codebook)
        self._directions = directions(codebook.weights)
        self._has_zero = not self._directions.any(axis=1).all()

    def _new_nearest(self, like: NearestUnit | None) -> NearestUnit:
        book = self.codebook
        return NearestUnit(self._directions, book.scale, book.thresholds, MAX_MAGNITUDE, True, like)

    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        codes, distances, novelty = search(self._nearest, samples, excluded)
        if not self._has_zero and codes.min(initial=0) == 0:
            return codes, distances, novelty
        # The search needs lengths of 1, which a gap or a vector of zeros spoils, so measure those directly.
        others = np.flatnonzero((codes < 0) | self._has_zero)
        for part in np.array_split(others, 1 + len(others) * self.codebook.units // 2**20):
            x = directions(samples.values[part])
            table, missing = cosines(x, self._directions), np.count_nonzero(np.isnan(x), axis=1)
            if excluded is not None:
                table[np.arange(len(part)), excluded[part]] = -np.inf
            has_code = (missing < x.shape[1]) & (table.max(1) > -np.inf)
            codes[part] = np.where(has_code, table.argmax(1), -1)
            distances[part] = np.where(has_code, np.maximum(1 - table.max(1), 0), np.nan)
            novelty[part] = self.novelty(distances[part], missing)
        return codes, distances, novelty

    def match_one(self, sample: Samples) -> tuple[int, float, float]:
        return Space.match_one(self, sample) if self._has_zero else super().match_one(sample)

    def explain(self, extra: str, samples: Samples, codes: Integers) -> Floats:
        units = np.where(np.isnan(samples.values), np.nan, self.decode(codes, None))
        return directions(samples.values) - directions(units)
