"""exp and log of float32 vectors, to about six digits. LLVM would call the C library lane by lane."""

import math

import numpy as np

from somstream.kernels.jit import inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import ROUNDER, Vector, fma

_LOG_OF_2 = math.log(2)
_FRACTION_BITS, _EXPONENT_OF_1 = 23, 127
_BITS_OF_ROOT_HALF = 0x3F3504F3
LOWEST = -30.0
"""`exp` takes anything lower for this, so that not even its square is subnormal, which is slow."""


@inline
def exp(x: Vector) -> Vector:
    """For x up to 80: 2 to a whole power, times the series for what is left."""
    x = lanes.maximum(x, LOWEST)
    whole = (x * (1 / _LOG_OF_2) + ROUNDER) - ROUNDER
    left = fma(whole, -_LOG_OF_2, x)
    series = fma(fma(fma(fma(fma(left, 1 / 120, 1 / 24), left, 1 / 6), left, 0.5), left, 1), left, 1)
    power = (lanes.convert(whole, np.int32) + _EXPONENT_OF_1) << _FRACTION_BITS
    return series * lanes.reinterpret(power, np.float32)


@inline
def log(x: Vector) -> Vector:
    """For positive x: its exponent, plus the series of 2 artanh((m - 1) / (m + 1)) for its fraction m."""
    bits = lanes.reinterpret(x, np.int32)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _FRACTION_BITS
    fraction = lanes.reinterpret(bits - (exponent << _FRACTION_BITS), np.float32)
    ratio = (fraction - 1) / (fraction + 1)
    series = fma(fma(ratio * ratio, 2 / 5, 2 / 3), ratio * ratio, 2) * ratio
    return fma(lanes.convert(exponent, np.float32), _LOG_OF_2, series)
