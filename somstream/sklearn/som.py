"""The self-organizing map as a transformer."""

from typing import Any

import numpy as np

from somstream.models.answers.space import directions
from somstream.protocol.arrays import Array, Floats
from somstream.sklearn.base import Map


class SOM(Map):
    """Quantizes like `KMeans`, with similar rows on neighboring units. NaN is a missing value.

    >>> from somstream.sklearn import SOM
    >>> SOM(shape=(2, 3)).fit_transform([[0, 1], [5, 2], [9, 7]]).shape
    (3, 6)
    """

    _kind = "som"

    def __init__(
        self,
        shape: int | tuple[int, ...] = (16, 16),
        *,
        lattice: str = "rect",
        wrap: bool = False,
        neighborhood: str = "gaussian",
        sigma: float | None = None,
        scale: Any = None,
        distance: str = "euclidean",
        weights: Any = None,
        types: Any = None,
        missing: Any = None,
        memory: float | None = None,
        rule: str = "auto",
        sigma_start: float | None = None,
        rate_start: float | None = None,
        rate: float | None = None,
        steps: int | None = None,
        passes: int = 1,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self._store(locals())

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"monitor": False}  # The rows of a table are no stream.

    @property
    def cluster_centers_(self) -> Array:
        """The units' weights, in the units of X: [units, features]. With categories, an array of objects."""
        encoder = self._live()
        return np.array(encoder.decode(np.arange(encoder.codebook.units)))

    def transform(self, X: Any) -> Floats:
        """Each row's distance from every unit, over the features present: [rows, units]."""
        encoder = self._live()
        book, rows = encoder.codebook, encoder.to_columns(encoder.read(self._checked(X))).values
        present = ~np.isnan(rows)
        if book.distance == "cosine":
            units = directions(book.weights)
            lengths = np.sqrt(present @ np.square(units).T)
            cosines = np.nan_to_num(directions(rows)) @ units.T / np.where(lengths > 0, lengths, 1)
            distances = np.maximum(1 - cosines, 0)
        else:
            # Centered first, since the expansion below cancels badly at a large offset.
            center = np.median(book.weights, axis=0)
            x, units = np.nan_to_num((rows - center) / book.scale), (book.weights - center) / book.scale
            squared = np.square(x).sum(1, keepdims=True) - 2 * x @ units.T + present @ np.square(units).T
            distances = np.sqrt(np.maximum(squared, 0))
        distances[~present.any(axis=1)] = np.nan
        return np.asarray(distances)
