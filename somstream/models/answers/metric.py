"""The geometry of a codebook with a learned metric."""

from functools import cached_property
from typing import Self

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.exact import ExactMetric, match_incomplete, project_rows
from somstream.kernels.lvq.metric import CLAMP, NARROW, Prototypes, lay_out, new_prototypes, new_query
from somstream.kernels.search.nearest import NearestUnit
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.tiles import TILE
from somstream.models.answers.space import Matches, PointSpace, directions, search, search_bytes
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.samples import Samples, require_in_range

_ORIGIN_UNITS = 8  # prototypes whose median is the frame's origin, and whose spread gives its gain
_PART_VALUES = 2**20  # that are converted or projected at a time


def as_float64(rows: Array) -> Floats:
    """Users' rows in the one type that the kernels take."""
    return np.ascontiguousarray(rows, np.float64)


def parts_of(count: int, width: int) -> list[slice]:
    """Slices over `count` rows, each small enough to copy."""
    step = max(_PART_VALUES // width, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def prototypes_of(codebook: Codebook) -> tuple[Prototypes, float]:
    """A codebook ready to measure against, in a frame that suits float32, and that frame's zoom."""
    dim, projection, cosine = codebook.dim, codebook.projection, codebook.distance == "cosine"
    weights = np.require(directions(codebook.weights) if cosine else codebook.weights, float, ("C", "W"))
    prototypes = new_prototypes(weights, dim, None if projection is None else len(projection), cosine)
    origin, gain, stretch = 0.0, 1.0, 1.0
    if not cosine:
        some = np.sort(weights[:: len(weights) // _ORIGIN_UNITS + 1], axis=0)
        origin = some[len(some) // 2]
        spans = np.sort((np.abs(some - origin) / codebook.scale).max(1))
        span = spans[len(spans) // 2] or (np.abs(weights - origin) / codebook.scale).max()
        gain = 1 / max(span or 1, 1e-100)
    if projection is not None:
        stretch = 1 / max(np.abs(projection).max(), 1e-100)
        prototypes.matrix[:, : len(projection)] = projection.T * stretch
    prototypes.frame[0, :dim], prototypes.frame[1, :dim] = origin, gain / codebook.scale
    run(lay_out, prototypes, new_query(prototypes, dim, 0), len(weights))
    return prototypes, gain * stretch


def prototypes_bytes(units: int, dim: int, rank: int | None) -> int:
    """What `new_prototypes` adds to the weights, and one `new_query`."""
    matrix = 4 * dim * (TILE + (TILE if rank > NARROW else NARROW)) if rank else 0
    return 4 * round_up(units, TILE) * ((rank or dim) + 3) + matrix + 80 * dim


class MetricSpace(PointSpace):
    """|projection @ ((x - w) / scale)|, where the differences of missing features count as zero.

    Nothing is prepared before it is needed, since most snapshots of a live model answer only one `classify`.
    """

    @staticmethod
    def full_bytes_at_rank(units: int, dim: int, rank: int) -> int:
        """Of the codebook, and all that is prepared for it."""
        arrays = 8 * units * (dim + 4) + 8 * dim * (rank + round_up(rank, NARROW))
        return arrays + prototypes_bytes(units, dim, rank) + search_bytes(units, rank)

    def take_over(self, other: Self) -> None:
        vars(self).update(vars(other), codebook=self.codebook)

    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        require_in_range(samples)
        count = len(samples.values)
        codes, distances, missing = np.full(count, -1), np.full(count, np.nan), np.zeros(count, np.int64)
        for part in parts_of(count, self.codebook.dim):
            x, others = as_float64(samples.values[part]), None if excluded is None else excluded[part]
            if not np.isnan(x.min()):
                codes[part], distances[part] = self._match_complete(x, others)
                continue
            missing[part] = lacks = np.count_nonzero(np.isnan(x), axis=1)
            complete, incomplete = lacks == 0, (lacks > 0) & (lacks < x.shape[1])
            for chosen, find in ((complete, self._match_complete), (incomplete, self._match_incomplete)):
                if chosen.any():
                    found = find(x[chosen], None if others is None else others[chosen])
                    codes[part][chosen], distances[part][chosen] = found
        return codes, distances, self.novelty(distances, missing)

    def _match_complete(self, x: Floats, excluded: Integers | None) -> tuple[Integers, Floats]:
        return search(self._nearest, Samples(self._project(x)), excluded)[:2]

    def _match_incomplete(self, x: Floats, excluded: Integers | None) -> tuple[Integers, Floats]:
        prototypes, codes, distances = self._prototypes[0], np.empty(len(x), np.int64), np.empty(len(x))
        query, image = new_query(prototypes, x.shape[1], 0), np.empty(self._matrix.shape[1])
        others = np.full(len(x), -1) if excluded is None else excluded
        run(match_incomplete, self._exact, prototypes, query, x, others, image, codes, distances)
        return codes, distances

    def _project(self, x: Floats) -> Floats:
        images = np.empty((len(x), len(self.codebook.projection)))
        run(
            project_rows,
            self._matrix,
            self._prototypes[0].frame,
            x,
            np.empty((4, self._matrix.shape[1])),
            images,
        )
        return images

    @cached_property
    def _prototypes(self) -> tuple[Prototypes, float]:
        return prototypes_of(self.codebook)

    @cached_property
    def _matrix(self) -> Floats:
        codebook = self.codebook
        matrix = aligned((codebook.dim, round_up(len(codebook.projection), NARROW)), np.float64)
        matrix[:, : len(codebook.projection)] = (codebook.projection / codebook.scale).T
        return matrix

    @cached_property
    def _nearest(self) -> NearestUnit:
        images = self._project(as_float64(self.codebook.weights))
        return NearestUnit(images, np.ones(images.shape[1]), largest=np.inf)

    @cached_property
    def _exact(self) -> ExactMetric:
        (prototypes, zoom), dim = self._prototypes, self.codebook.dim
        operations, (origin, gain) = 2 * dim + prototypes.tiles.shape[1] + 8, prototypes.frame[:, :dim]
        rounding = operations * 2.0**-23 * float(np.linalg.norm(prototypes.matrix))
        lengths = np.linalg.norm((prototypes.weights - origin) * gain, axis=1)
        slack = np.zeros(len(prototypes.labels), np.float32)
        slack[: len(lengths)] = np.where(lengths < CLAMP, lengths * rounding + 1e-18, np.inf)
        return ExactMetric(self._matrix, slack, rounding, zoom)
