"""The one spelling of a category, however it was sent."""

import math
import re
from functools import lru_cache

import numpy as np

from somstream.protocol.arrays import Integers
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Level, Samples

_INTEGER = re.compile(r"\s*[-+]?\d+\s*", re.ASCII)
_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


def is_number(level: Level) -> bool:
    """Whether it is a number, or text that spells one."""
    return not isinstance(level, str) or (bool(_NUMBER.fullmatch(level)) and math.isfinite(float(level)))


@lru_cache(4096)
def word_for(level: Level) -> str:
    """A word as it is, and a number in its shortest form: 3, 3.0 and "3.0" are all "3"."""
    if isinstance(level, str) and not is_number(level):
        return level
    if isinstance(level, str) and _INTEGER.fullmatch(level):
        return str(int(level))  # A float would round a long serial number.
    number = float(level)
    if abs(number) > MAX_MAGNITUDE:
        return repr(number)
    if number.is_integer():
        return str(int(number))
    # So that 0.1 is one category in float32 and in float64.
    return repr(float(str(np.float32(number))) if float(np.float32(number)) == number else number)


def levels_of(samples: Samples, feature: int) -> tuple[tuple[Level, ...], Integers]:
    """A feature's distinct values, and each row's place among them, or -1. Some may be in no row."""
    values = samples.values[:, feature]
    absent = np.isnan(values)
    if (levels := (samples.levels or {}).get(feature)) is not None:
        return levels, np.where(absent, -1, values).astype(np.int64)
    distinct = np.unique(values[~absent])
    return tuple(distinct.tolist()), np.where(absent, -1, np.searchsorted(distinct, values))


def first_rows(samples: Samples, feature: int) -> list[tuple[int, Level]]:
    """Each value that a feature has, after the row where it first has it, in the order of the rows."""
    levels, places = levels_of(samples, feature)
    used, rows = np.unique(places, return_index=True)
    return sorted((row, levels[at]) for row, at in zip(rows.tolist(), used.tolist(), strict=True) if at >= 0)
