"""The adaptive-subspace SOM as a transformer."""

from typing import Any

import numpy as np

from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import BadRequest
from somstream.sklearn.base import Map


class ASSOM(Map):
    """Learns invariant features. Each row of X is one episode.

    With `window`, a row is a stretch of signal, and its episode is the windows that start every `hop`
    values. Without, the row is the episode's only sample.

    >>> import numpy as np
    >>> from somstream.sklearn import ASSOM
    >>> tones = np.sin(np.outer([0.4, 0.9, 1.7], np.arange(100)))
    >>> ASSOM(shape=(2, 2), window=32, hop=4).fit_transform(tones).shape
    (3, 4)
    """

    _kind = "assom"
    _allows_nan = False
    rank: int
    window: int | None
    hop: int | None

    def __init__(
        self,
        shape: int | tuple[int, ...] = (8, 8),
        *,
        rank: int = 2,
        center: bool = True,
        window: int | None = None,
        hop: int | None = None,
        lattice: str = "rect",
        wrap: bool = False,
        neighborhood: str = "gaussian",
        sigma: float | None = None,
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

    @property
    def components_(self) -> Floats:
        """Each module's orthonormal basis: [modules, rank, features or window]."""
        return np.array(self._live().codebook.bases)

    def transform(self, X: Any) -> Floats:
        """The share of each episode's energy that every module captures: [rows, modules]."""
        return np.asarray(self._live().encode(**self._as_argument(self._checked(X)), with_=["energy"]).energy)

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool = False, **checks: Any) -> Any:
        fewest = (self.window or self.rank) if reset else 1
        return super()._checked(X, y, reset=reset, ensure_min_features=fewest, **checks)

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if self.window is None:
            if self.hop is not None:
                raise BadRequest("hop applies only with window")
            return options
        hop = 1 if self.hop is None else self.hop
        episode = (self.n_features_in_ - self.window) // max(hop, 1) + 1
        return {**options, "features": None, "hop": hop, "episode": episode}

    def _as_argument(self, X: Array) -> dict[str, Any]:
        if self.window is None:
            return {"x": X}
        windows = np.lib.stride_tricks.sliding_window_view(X, self.window, axis=1)
        return {"episodes": windows[:, :: self.hop or 1]}
