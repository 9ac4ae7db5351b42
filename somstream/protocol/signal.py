"""The way from a raw signal to the episodes that an ASSOM learns."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest

_WINDOW, _EPISODE = 64, 32


def default_cut(window: int | None = None) -> dict[str, int]:
    """The `window`, `hop` and `episode` for a signal, given the window or not."""
    window = window or _WINDOW
    # Odd, so that successive windows meet most tones at many different phases.
    return {"window": window, "hop": window // 5 | 1, "episode": _EPISODE}


def cut_episodes(signal: Any, window: int, hop: int, episode: int) -> Array:
    """Cut a signal into [episodes, episode, window]: runs of `episode` windows, `hop` samples apart.

    Episode i starts at sample `i * episode * hop`. A tail too short for a whole episode is left out.
    The result is a read-only view, so overlapping windows take no memory.

    >>> import somstream
    >>> somstream.cut_episodes(range(9), window=3, hop=1, episode=2)[1].tolist()
    [[2, 3, 4], [3, 4, 5]]
    """
    for name, value in {"window": window, "hop": hop, "episode": episode}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise BadRequest(f"{name} is {value!r:.40}; it must be a whole number of at least 1")
    values = np.asarray(signal)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise BadRequest(
            f"a signal is one channel of numbers, but this has shape {list(values.shape)} "
            f"and type {values.dtype}"
        )
    span = (episode - 1) * hop + window
    if len(values) < span:
        return np.empty((0, episode, window), values.dtype)
    runs = sliding_window_view(values, span)[:: episode * hop]
    return sliding_window_view(runs, window, axis=1)[:, ::hop]
