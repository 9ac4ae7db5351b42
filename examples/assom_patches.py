"""Episodes of image patches for the ASSOM experiments of Kohonen, Kaski and Lappalainen.

A round field looks at colored noise. The samples of an episode are one spot, shifted, turned or zoomed.
"""

import numpy as np
from scipy import fft, ndimage

LATTICES = {"translation": (8, 8), "rotation": (24,), "zoom": (24,)}
DIAMETER = 16
_AXIS = np.arange(DIAMETER) - (DIAMETER - 1) / 2
INSIDE = np.hypot(_AXIS[:, None], _AXIS) <= DIAMETER / 2
PIXELS = (_AXIS + 1j * _AXIS[:, None])[INSIDE]
"""The field's 208 pixels as x + iy from its center, row by row."""

CUTOFF = 0.3  # cycles a pixel, which is 0.6 of the Nyquist frequency
SHIFT, TURN, ZOOM = 2.0, np.pi / 3, 2.5
_SIDE, _FINER, _SPOTS = 256, 4, 1000  # of one image; how much finer it is sampled; the episodes cut from it


def colored_noise(rng):
    """White noise through a second-order Butterworth low-pass filter, _FINER points to a pixel."""
    half, fine = _SIDE // 2, _SIDE * _FINER
    frequency = np.hypot(fft.fftfreq(_SIDE)[:, None], fft.rfftfreq(_SIDE))
    filtered = fft.rfft2(rng.standard_normal((_SIDE, _SIDE))) / np.sqrt(1 + (frequency / CUTOFF) ** 4)
    spectrum = np.zeros((fine, fine // 2 + 1), np.complex64)
    spectrum[:half, :half], spectrum[1 - half :, :half] = filtered[:half, :half], filtered[1 - half :, :half]
    return fft.irfft2(spectrum) * _FINER**2


def make_episodes(kind, count, seed=0, samples=5, zoom=ZOOM):
    """[count, samples, pixel]. `zoom` is the largest ratio of two scales in an episode."""
    rng = np.random.default_rng(seed)
    margin, parts = DIAMETER + SHIFT, []
    for start in range(0, count, _SPOTS):
        image = colored_noise(rng)
        spots = rng.uniform(margin, _SIDE - margin, (2, _SPOTS, 1, 1))[:, : count - start]
        u, v = rng.uniform(-1, 1, (2, _SPOTS, samples, 1))[:, : count - start]
        if kind == "translation":
            points = PIXELS + SHIFT * (u + 1j * v)
        else:
            points = PIXELS * {"rotation": np.exp(0.5j * TURN * (u + 1)), "zoom": zoom ** (u / 2)}[kind]
        parts.append(
            ndimage.map_coordinates(image, _FINER * (spots + np.array([points.imag, points.real])), order=1)
        )
    return np.concatenate(parts)


def as_images(vectors, outside=0.0):
    """Lay the last axis out as the round field."""
    images = np.full((*vectors.shape[:-1], DIAMETER, DIAMETER), outside)
    images[..., INSIDE] = vectors
    return images
