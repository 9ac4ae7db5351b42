"""The geometry of a codebook with a learned metric."""

from functools import cached_property

import numpy as np

from somstream.kernels.jit import read_only, run
from somstream.kernels.lvq.exact import Exact, match_gaps, project_rows
from somstream.kernels.lvq.metric import LIMIT, NARROW, Layout, lanes_for, lay_out, new_probe
from somstream.kernels.search.nearest import NearestUnit
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import TILE
from somstream.models.answers.space import Matches, PointSpace, directions, search
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.samples import Samples, require_in_range

_LANDMARKS = 8  # prototypes whose median is the origin
_PART = 2**20  # values that are converted or projected at a time


def as_float64(rows: Array) -> Floats:
    """Users' rows in the one type that the kernels take."""
    return read_only(np.ascontiguousarray(rows, np.float64))


def parts_of(count: int, width: int) -> list[slice]:
    """Slices over `count` rows, each small enough to copy."""
    step = max(_PART // width, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def new_layout(weights: Floats, dim: int, rank: int | None, cosine: bool) -> Layout:
    """Room for the images of some weights, under a projection of `rank` or none. `lay_out` fills it."""
    lanes = round_up(len(weights), TILE)
    return Layout(
        weights,
        labels=np.zeros(lanes, np.int32),
        credit=np.ones(lanes, np.float32),
        tiles=aligned((lanes // TILE, rank or dim, TILE), np.float32),
        frame=np.zeros((2, round_up(dim, STRIDE))),
        matrix=aligned((dim if rank else 0, lanes_for(rank or 1)), np.float32),
        cosine=cosine,
    )


def layout_of(codebook: Codebook) -> tuple[Layout, float]:
    """A codebook ready to measure against, and its distances there over the true ones."""
    dim, projection, cosine = codebook.dim, codebook.projection, codebook.distance == "cosine"
    weights = np.require(directions(codebook.weights) if cosine else codebook.weights, float, ("C", "W"))
    layout = new_layout(weights, dim, None if projection is None else len(projection), cosine)
    origin, gain, stretch = 0.0, 1.0, 1.0
    if not cosine:
        landmarks = np.sort(weights[:: len(weights) // _LANDMARKS + 1], axis=0)
        origin = landmarks[len(landmarks) // 2]
        spans = np.sort((np.abs(landmarks - origin) / codebook.scale).max(1))
        span = spans[len(spans) // 2] or (np.abs(weights - origin) / codebook.scale).max()
        gain = 1 / max(span or 1, 1e-100)
    if projection is not None:
        stretch = 1 / max(np.abs(projection).max(), 1e-100)
        layout.matrix[:, : len(projection)] = projection.T * stretch
    layout.frame[0, :dim], layout.frame[1, :dim] = origin, gain / codebook.scale
    run(lay_out, layout, new_probe(layout, dim, 0), len(weights))
    return layout, gain * stretch


class MetricSpace(PointSpace):
    """|projection @ ((x - w) / scale)|, where the differences of missing features count as zero.

    Nothing is prepared before it is needed, since most views of a live model answer only one `classify`.
    """

    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        require_in_range(samples)
        count = len(samples.values)
        codes, distances, missing = np.full(count, -1), np.full(count, np.nan), np.zeros(count, np.int64)
        for part in parts_of(count, self.codebook.dim):
            x, others = as_float64(samples.values[part]), None if excluded is None else excluded[part]
            if not np.isnan(x.min()):
                codes[part], distances[part] = self._match_whole(x, others)
                continue
            missing[part] = gaps = np.count_nonzero(np.isnan(x), axis=1)
            for chosen, find in (
                (gaps == 0, self._match_whole),
                ((gaps > 0) & (gaps < x.shape[1]), self._match_gaps),
            ):
                if chosen.any():
                    found = find(read_only(x[chosen]), None if others is None else others[chosen])
                    codes[part][chosen], distances[part][chosen] = found
        return codes, distances, self.novelty(distances, missing)

    def _match_whole(self, x: Floats, excluded: Integers | None) -> tuple[Integers, Floats]:
        images = self._project(x)
        matches = search(self._nearest, images, self.codebook.units * max(images.shape[1], 16), excluded)
        assert matches is not None
        return matches[:2]

    def _match_gaps(self, x: Floats, excluded: Integers | None) -> tuple[Integers, Floats]:
        layout, codes, distances = self._layout[0], np.empty(len(x), np.int64), np.empty(len(x))
        probe, image = new_probe(layout, x.shape[1], 0), np.empty(self._matrix.shape[1])
        others = np.full(len(x), -1) if excluded is None else excluded
        run(match_gaps, self._exact, layout, probe, x, others, image, codes, distances)
        return codes, distances

    def _project(self, x: Floats) -> Floats:
        images = np.empty((len(x), len(self.codebook.projection)))
        run(project_rows, self._matrix, self._layout[0].frame, x, np.empty(self._matrix.shape[1]), images)
        return images

    @cached_property
    def _layout(self) -> tuple[Layout, float]:
        return layout_of(self.codebook)

    @cached_property
    def _matrix(self) -> Floats:
        book = self.codebook
        matrix = aligned((book.dim, round_up(len(book.projection), NARROW)), np.float64)
        matrix[:, : len(book.projection)] = (book.projection / book.scale).T
        return matrix

    @cached_property
    def _nearest(self) -> NearestUnit:
        images = self._project(as_float64(self.codebook.weights))
        return NearestUnit(images, np.ones(images.shape[1]), largest=np.inf)

    @cached_property
    def _exact(self) -> Exact:
        (layout, zoom), dim = self._layout, self.codebook.dim
        rounding = (2 * dim + layout.tiles.shape[1] + 8) * 2.0**-23 * float(np.linalg.norm(layout.matrix))
        lengths = np.linalg.norm((layout.weights - layout.frame[0, :dim]) * layout.frame[1, :dim], axis=1)
        slack = np.zeros(len(layout.labels), np.float32)
        slack[: len(lengths)] = np.where(lengths < LIMIT, lengths * rounding + 1e-18, np.inf)
        return Exact(self._matrix, slack, rounding, zoom)
