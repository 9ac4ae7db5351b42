"""What there is to see in a version, as arrays. The live page and the plots only draw them."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from somstream.models import quality
from somstream.models.answers.prototype_vote import classes_of
from somstream.models.answers.space import directions
from somstream.models.features.layout import FULL_TURN, Layout
from somstream.models.reservoir import some_of
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.lattice import Lattice

_MAX_UNFOLDED_UNITS = 12  # A longer chain is folded into rows.
_FOLDED_ROW_SPACING = 1.3
_MAX_UNITS_FOR_AXES = 512
_MIN_PATCH_SIDE = 4
_MIN_COLUMN_STEP_RATIO = 2.5  # between the largest and the smallest energy of a column's steps
_MIN_PATCH_ROWS_IN_USE = 2.5


class UnitLayout(NamedTuple):
    """Where the units are drawn. Cells are 1 apart, and y grows downwards."""

    cell: Literal["square", "hex", "dot"]
    centers: Floats
    """[units, 2]: x and y."""
    chained: bool = False
    """Whether the units form a chain, which a line through them should show."""


def lattice_layout(grid: Lattice) -> UnitLayout:
    """Two axes as they are, a long chain folded back and forth, and three axes as slices side by side."""
    if len(grid.shape) == 2:
        return UnitLayout("hex" if grid.hex else "square", grid.positions[:, ::-1].copy())
    if len(grid.shape) == 1:
        rows = 1 if grid.units <= _MAX_UNFOLDED_UNITS else round(math.sqrt(grid.units / 2))
        width = math.ceil(grid.units / rows)
        row, column = np.divmod(np.arange(grid.units), width)
        x = np.where(row % 2, width - 1 - column, column)
        return UnitLayout("square", np.c_[x, row * _FOLDED_ROW_SPACING], chained=True)
    depth, height, width = grid.shape
    across = min(depth, math.ceil(math.sqrt(depth * (height + 1) / (width + 1))))
    layer, y, x = grid.indices.T
    row, column = np.divmod(layer, across)
    return UnitLayout("square", np.c_[column * (width + 1.0) + x, row * (height + 1.0) + y])


class CodebookViews:
    """The views of one codebook, each worked out when it is first asked for."""

    def __init__(self, codebook: Codebook) -> None:
        self.codebook = codebook
        self.grid, self.features = codebook.grid, Layout.of(codebook)

    @cached_property
    def layout(self) -> UnitLayout:
        """The lattice, or for prototypes, which have none, their places on the plane of `flatten`."""
        return UnitLayout("dot", self.points * (1, -1)) if self.grid is None else lattice_layout(self.grid)

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self.codebook.features or (f"feature {index}" for index in range(self.features.count)))

    def plane(self, feature: int) -> Floats:
        """[units]: a feature's values in the user's units, or for a category, places among its `words`."""
        values: Floats = self._unit_values[:, feature]
        if feature in self.features.angles:  # Angles around north run from -10 to 10, and not from 0 to 360.
            turn = FULL_TURN[self.features.types[feature]]
            return min(
                values, (values + turn / 2) % turn - turn / 2, key=lambda angles: round(np.ptp(angles), 6)
            )
        return values

    def words(self, feature: int) -> list[str] | None:
        return list(self.features.words.get(feature, ())) or None

    @cached_property
    def _unit_values(self) -> Floats:
        return self.features.to_features(self.codebook.weights).values

    @cached_property
    def u_matrix(self) -> Floats | None:
        """[units]: the mean distance to the neighbors on the lattice."""
        heights = quality.u_matrix(self.codebook)
        return None if heights is None else heights.ravel()

    @cached_property
    def unit_classes(self) -> Integers | None:
        """[units]: an index into the codebook's classes, or -1."""
        return None if self.codebook.labels is None else classes_of(self.codebook).astype(np.int64)

    def hits(self, codes: Integers | None = None) -> Integers:
        """[units]: how many of `codes` each unit has, or else of the samples that the model remembered."""
        if codes is None:
            return np.asarray(self.codebook.hits)
        return np.bincount(codes[codes >= 0], minlength=self.codebook.units)

    def most_varying_features(self, most: int) -> list[int]:
        """The features that vary most among the units, in their own order. An ASSOM has none."""
        book = self.codebook
        if book.weights is None:
            return []
        spread = (book.weights / book.scale).std(0)
        if book.projection is not None:
            spread = spread * np.linalg.norm(book.projection, axis=0)
        if book.parts is not None:
            spread = np.sqrt(self.features.sum_by_feature(np.square(spread)))
        order = np.argsort(-spread, kind="stable")
        return sorted(order[~np.isnan(self._unit_values[0, order])][:most].tolist())

    def filters(self, patches: bool | None = None) -> Floats | None:
        """[units, rank, samples] as waves, or [units, rank, side, side] as patches, scaled to a peak of 1.

        By default they are patches if they look it. Those of a signal never are.
        """
        book = self.codebook
        if book.bases is None:
            return None
        bases: Floats = book.bases / np.maximum(np.abs(book.bases).max((1, 2), keepdims=True), 1e-30)
        side = math.isqrt(book.dim)
        if side * side != book.dim:
            if patches:
                raise BadRequest(f"{book.dim} values do not make a square patch")
            return bases
        if patches is None:
            patches = not book.signal and side >= _MIN_PATCH_SIDE and _look_like_patches(bases, side)
        return bases.reshape(*bases.shape[:2], side, side) if patches else bases

    @property
    def points(self) -> Floats:
        """[units, 2]: the weights on the plane of `flatten`. With the lattice's edges, they are the mesh."""
        return self.flatten(self.codebook.weights)

    @property
    def axis_names(self) -> tuple[str, str]:
        """Of the plane of `flatten`."""
        if self.codebook.dim > 2:
            return "principal axis 1", "principal axis 2"
        first, second, *_ = (*list(self.codebook.columns or self.feature_names), "")
        return first, second

    def flatten(self, values: Array) -> Floats:
        """Rows as points on a plane: as they are with up to two columns, or else on the units' main axes."""
        if self.codebook.dim <= 2:
            return np.pad(np.asarray(values, np.float64), ((0, 0), (0, 2 - self.codebook.dim)))
        middle, axes = self._principal_plane
        return np.asarray(np.nan_to_num(self._scaled(values) - middle) @ axes)

    def _scaled(self, values: Array) -> Floats:
        book = self.codebook
        return directions(values) if book.distance == "cosine" else np.asarray(values / book.scale)

    @cached_property
    def _principal_plane(self) -> tuple[Floats, Floats]:
        """The units' middle, and the [dim, 2] map to where they spread most under the model's metric."""
        rows = self._scaled(some_of(self.codebook.weights, _MAX_UNITS_FOR_AXES))
        middle, projection = rows.mean(0), self.codebook.projection
        centered = rows - middle if projection is None else (rows - middle) @ projection.T
        axes = np.linalg.svd(centered, full_matrices=False).Vh[:2].T
        axes = axes if projection is None else projection.T @ axes
        # An axis may point either way, and a picture should not flip between two similar versions.
        axes = axes * np.where(np.sum(axes**3, axis=0) < 0, -1, 1)
        return middle, np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))


def _look_like_patches(bases: Floats, side: int) -> bool:
    """Whether steps between values depend on their column, as at an image's edges. A wave has no columns."""
    steps = np.diff(bases[..., : side * (side - 1) + 1]).reshape(len(bases), -1, side)
    by_column = np.log(np.square(steps).sum(1) + 1e-12).mean(0)
    # A short pulse is uneven too, but lies within a row or two.
    by_row = np.square(bases).reshape(len(bases), -1, side, side).sum((1, 3)) + 1e-12
    rows_in_use = np.square(by_row.sum(1)) / np.square(by_row).sum(1)
    return bool(
        np.ptp(by_column) > math.log(_MIN_COLUMN_STEP_RATIO)
        and np.median(rows_in_use) > _MIN_PATCH_ROWS_IN_USE
    )
