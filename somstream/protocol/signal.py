"""The way from a raw signal to the episodes that an ASSOM learns, or the spectra that a SOM or LVQ learns."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import MAX_MAGNITUDE

_WINDOW, _EPISODE = 64, 32
_SPECTRUM_WINDOW = 256
_SPECTRUM_SECONDS = 0.025  # the usual frame in the analysis of sound
_MAX_BANDS = 32
_WIDENING = 8  # the highest band is about this many times as wide as the lowest
# The power of silence, -200 dB: below any sensor, and so far from a recording that a SOM takes the jump into
# a gap for a glitch. At -150 dB, one short gap could raise the threshold of novelty tenfold.
_SILENCE = 1e-20
_VALUES_AT_ONCE = 2**20  # Overlapping windows are copied, so a long signal is taken in parts.


def default_cut(window: int | None = None) -> dict[str, int]:
    """The `window`, `hop` and `episode` for a signal, given the window or not."""
    window = window or _WINDOW
    # Odd, so that successive windows meet most tones at many different phases.
    return {"window": window, "hop": window // 5 | 1, "episode": _EPISODE}


def default_spectra(window: int | None = None, sample_rate: float | None = None) -> dict[str, int]:
    """The `window` and `hop` for spectra, given the window or not."""
    if window is None:
        window = 2 ** round(math.log2(max((sample_rate or 0) * _SPECTRUM_SECONDS, _SPECTRUM_WINDOW)))
    _require_counts(window=window)
    # At a quarter, the tapered windows together give every sample the same weight.
    return {"window": window, "hop": max(window // 4, 1)}


def cut_episodes(signal: Any, window: int, hop: int, episode: int) -> Array:
    """Cut a signal into [episodes, episode, window]: runs of `episode` windows, `hop` samples apart.

    Episode i starts at sample `i * episode * hop`. A tail too short for a whole episode is left out.
    The result is a read-only view, so overlapping windows take no memory. Masked values become NaN.

    >>> import somstream
    >>> somstream.cut_episodes(range(9), window=3, hop=1, episode=2)[1].tolist()
    [[2, 3, 4], [3, 4, 5]]
    """
    _require_counts(window=window, hop=hop, episode=episode)
    values = np.asarray(signal)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise BadRequest(
            f"a signal is one channel of numbers, but this has shape {list(values.shape)} "
            f"and type {values.dtype}"
        )
    if np.ma.is_masked(signal):
        values = np.where(signal.mask, np.nan, values)
    span = (episode - 1) * hop + window
    if len(values) < span:
        return np.empty((0, episode, window), values.dtype)
    runs = sliding_window_view(values, span)[:: episode * hop]
    return sliding_window_view(runs, window, axis=1)[:, ::hop]


def spectra(signal: Any, window: int = _SPECTRUM_WINDOW, hop: int | None = None) -> Floats:
    """A row for each window of a signal: its power in up to 32 frequency bands, in decibels.

    Window i starts at sample `i * hop`, and `hop` is a quarter of the window by default. The bands widen
    from low to high. Loudness is kept: ten times the amplitude adds 20 to each band. A constant offset
    counts for nothing, silence is -200, and a window with a NaN or masked value gives a row of NaN.

    >>> import numpy as np, somstream
    >>> noise = np.random.default_rng(0).normal(size=2048)
    >>> quiet, loud = somstream.spectra(noise, 1024, 512), somstream.spectra(10 * noise, 1024, 512)
    >>> quiet.shape, np.allclose(loud - quiet, 20)
    ((3, 32), True)
    """
    hop = default_spectra(window)["hop"] if hop is None else hop
    windows = cut_episodes(signal, window, hop, 1)[:, 0]
    edges = _band_edges(window)
    taper = np.hanning(window + 1)[:-1]
    taper *= np.sqrt(2 / window / (taper @ taper))  # so that the bands add up to the variance
    rows = np.empty((len(windows), len(edges) - 1))
    step = max(_VALUES_AT_ONCE // window, 1)
    for start in range(0, len(windows), step):
        part = np.array(windows[start : start + step], np.float64, order="C")
        if (np.abs(part) > MAX_MAGNITUDE).any():
            raise BadRequest(f"the signal has a value beyond {MAX_MAGNITUDE:g} (give NaN for a missing one)")
        waves = np.fft.rfft((part - part.mean(axis=1, keepdims=True)) * taper)
        power = np.add.reduceat(waves.real**2 + waves.imag**2, edges[:-1], axis=1)
        rows[start : start + step] = 10 * np.log10(power + _SILENCE)
    return rows


def band_names(window: int, sample_rate: float | None) -> list[str]:
    """A name for each column of `spectra`: `47-94 Hz`, or with no sample rate, `band 2`."""
    edges = _band_edges(window) - 1
    if not sample_rate:
        return [f"band {band}" for band in range(1, len(edges))]
    hertz = edges * sample_rate / window
    decimals = max(int(np.ceil(-np.log10(np.diff(hertz).min() / 2))), 0)
    return [f"{low:.{decimals}f}-{high:.{decimals}f} Hz" for low, high in pairwise(hertz)]


def _band_edges(window: int) -> Integers:
    """The FFT line at which each band starts, and the end of the last. Line 0, the mean, is in none."""
    if window < 4:
        raise BadRequest(f"window is {window}; a spectrum needs at least 4 samples")
    lines = window // 2
    # The power of a single line of noise varies widely, so a band has 8 lines on average, if it can.
    bands = min(max(lines // 8, 8), lines // 2, _MAX_BANDS)
    shares = (np.geomspace(1, _WIDENING, bands + 1) - 1) / (_WIDENING - 1)
    return np.asarray(1 + np.arange(bands + 1) + np.rint(shares * (lines - bands)), np.int64)


def _require_counts(**counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise BadRequest(f"{name} is {value!r:.40}; it must be a whole number of at least 1")
