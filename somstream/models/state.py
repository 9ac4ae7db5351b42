"""Reading saved state back with care, since the kernels trust it."""

from typing import Any

import msgspec
import numpy as np

from somstream.protocol.arrays import Array
from somstream.protocol.limits import MAX_MAGNITUDE

State = dict[str, Any]
"""Plain values and arrays. Whatever restores one raises one of `MALFORMED` if it is wrong."""
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, msgspec.ValidationError)


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is out of range")


def fill(
    target: Array, saved: Any, what: str, low: float, high: float = 1e100, *, allows_nan: bool = False
) -> None:
    """Copy a saved array into its place, if it has that type and shape and lies within bounds.

    With `allows_nan`, it may hold NaN.
    """
    if not (isinstance(saved, np.ndarray) and saved.dtype == target.dtype and saved.shape == target.shape):
        raise ValueError(f"{what} has the wrong type or shape")
    within = (saved >= np.float64(low)) & (saved <= np.float64(high))
    require((within | np.isnan(saved) if allows_nan else within).all(), what)
    target[...] = saved


def fill_samples(target: Array, saved: Any, what: str) -> None:
    """`fill`, for rows that came from the user and may have missing values."""
    fill(target, saved, what, -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE, allows_nan=True)


def whole(saved: Any, what: str, low: int = 0, high: int = 2**62) -> int:
    """A saved integer, if it lies within bounds."""
    require(type(saved) is int and low <= saved <= high, what)
    return int(saved)


def real(saved: Any, what: str, low: float = 0, high: float = 1e200) -> float:
    """A saved number, if it lies within bounds."""
    require(low <= saved <= high, what)
    return float(saved)
