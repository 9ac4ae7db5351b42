"""Samples as one matrix, and how its columns are matched to a model's features."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.protocol.arrays import Array, Integers
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.limits import MAX_MAGNITUDE

_VERY_FEW = 32  # values, which Python looks through before NumPy has begun
_FEW = 4096  # values, whose squares are added up sooner than their least and greatest are found
_SAFE_SQUARES = MAX_MAGNITUDE**2 / 2
_MAX_FILLED = 2**26  # values, where absent names are filled in as missing

MAX_EXACT = 2**53
"""From here on, a float stands for several integers."""

Level = str | float
"""One of the distinct values in a column that has words."""


class Samples(Struct):
    """Samples as the rows of a contiguous float32 or float64 matrix, with NaN for what is missing."""

    values: Array
    features: tuple[str, ...] | None = None
    single: bool = False
    """One sample was given rather than a batch, so the answer is scalars."""
    ordered: bool = True
    """False if the columns came from maps, whose order means nothing."""
    offsets: Integers | None = None
    """Episode i is the rows offsets[i] to offsets[i + 1]. With None, each row stands alone."""
    levels: dict[int, tuple[Level, ...]] | None = None
    """By column, for those that have words: their distinct values. There `values` holds places among them."""

    @property
    def count(self) -> int:
        """How many answers are due: one for each episode, or else for each row."""
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    def part(self, start: int, stop: int) -> "Samples":
        """A view of some of the samples or episodes."""
        if self.offsets is None:
            return replace(self, values=self.values[start:stop], single=False)
        offsets = self.offsets[start : stop + 1]
        rows = self.values[offsets[0] : offsets[-1]]
        return replace(self, values=rows, single=False, offsets=offsets - offsets[0])

    def take(self, places: Integers) -> "Samples":
        """A copy of some of the samples or episodes."""
        if self.offsets is None:
            return replace(self, values=self.values[places], single=False)
        lengths = np.diff(self.offsets)[places]
        offsets = np.append(0, np.cumsum(lengths))
        rows = np.repeat(self.offsets[places] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return replace(self, values=self.values[rows], single=False, offsets=offsets)

    def cells(self, column: int) -> list[Level | None]:
        """A column as it was given, with None for what is missing."""
        values, levels = self.values[:, column].tolist(), (self.levels or {}).get(column)
        return [None if value != value else levels[int(value)] if levels else value for value in values]

    def set_cells(self, column: int, cells: Sequence[Level | None]) -> None:
        """Fill a column, in place, from words, numbers and None."""
        places: dict[Level | None, int] = {None: -1}
        codes = np.array([places.setdefault(cell, len(places) - 1) for cell in cells], np.float64)
        self.values[:, column] = np.where(codes < 0, np.nan, codes)
        self.levels = {**(self.levels or {}), column: tuple(level for level in places if level is not None)}

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        """Parts with the same columns as one. If any has episodes, a row that stands alone becomes one."""
        joined = replace(parts[0], values=np.concatenate([part.values for part in parts]), single=False)
        if any(part.offsets is not None for part in parts):
            lengths = [np.diff(part.row_offsets()) for part in parts]
            joined.offsets = np.cumsum(np.concatenate([[0], *lengths]))
        if worded := {column for part in parts for column in part.levels or ()}:
            joined.values = joined.values.astype(np.float64, copy=False)
            for column in sorted(worded):
                joined.set_cells(column, [cell for part in parts for cell in part.cells(column)])
        return joined

    def row_offsets(self) -> Integers:
        """`offsets`, taking a row that stands alone as an episode of one."""
        return np.arange(len(self.values) + 1) if self.offsets is None else self.offsets

    def where(self, row: int, column: int) -> str:
        """The place of one value, in the user's terms."""
        feature = f"feature {self.features[column]!r}" if self.features else f"feature {column}"
        if self.offsets is None:
            return f"x, {feature}," if self.single else f"x, row {row}, {feature},"
        episode = int(np.searchsorted(self.offsets, row, "right")) - 1
        return f"episodes[{episode}], row {row - self.offsets[episode]}, {feature},"


def is_in_range(values: Array) -> bool:
    """Whether there is no infinity, and no magnitude that no sensor gives."""
    if (size := values.size) <= _VERY_FEW:
        if math.hypot(*values.ravel().tolist()) <= MAX_MAGNITUDE / 2:
            return True
    elif size <= _FEW:
        if float(np.vdot(values, values)) <= _SAFE_SQUARES:
            return True
    elif values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
        return True
    return not (np.abs(values) > MAX_MAGNITUDE).any()  # The quick tests also fail on a missing value.


def require_in_range(samples: Samples) -> None:
    if not is_in_range(samples.values):
        _refuse_first(samples, np.abs(samples.values) > MAX_MAGNITUDE)


def require_finite(samples: Samples) -> None:
    """Refuse what no model takes. Any finite number may be a placeholder."""
    if (is_infinite := np.isinf(samples.values)).any():
        _refuse_first(samples, is_infinite)


def _refuse_first(samples: Samples, is_wrong: Array) -> None:
    row, column = np.argwhere(is_wrong)[0]
    value = float(samples.values[row, column])
    advice = "" if math.isinf(value) else ", or list this one in option missing"
    raise BadRequest(
        f"{samples.where(row, column)} is {value}; the largest magnitude is "
        f"{MAX_MAGNITUDE:g} (send nil or NaN for a missing value{advice})"
    )


def with_float32(placeholders: Sequence[float]) -> list[float]:
    """The numbers, and each as float32 rounds it, if that can hold it."""
    with np.errstate(over="ignore"):
        rounded = np.array(placeholders, np.float32)
    return [*placeholders, *rounded[np.isfinite(rounded)].tolist()]


def within_range(samples: Samples, missing: Mapping[int, Sequence[float]]) -> Samples:
    """With NaN for those of each column's placeholders that are out of range. Any other such is refused."""
    if is_in_range(samples.values):
        return samples
    values = samples.values.copy()
    for column, own in missing.items():
        if column < values.shape[1]:
            huge = [number for number in with_float32(own) if abs(number) > MAX_MAGNITUDE]
            values[np.isin(values[:, column].astype(np.float64), huge), column] = np.nan
    samples = replace(samples, values=values)
    require_in_range(samples)
    return samples


def require_numbers(samples: Samples, categories: Container[int] = ()) -> Samples:
    """Refuse a word in any column but those of `categories`. In the result, no other column has levels."""
    if not (worded := [column for column in samples.levels or () if column not in categories]):
        return samples
    values = samples.values.astype(np.float64)
    for column in worded:
        cells = samples.cells(column)
        for row, cell in enumerate(cells):
            if isinstance(cell, str):
                raise BadRequest(f"{samples.where(row, column)} is {cell!r:.40}, not a number")
        values[:, column] = np.array(cells, np.float64)
    levels = {column: own for column, own in (samples.levels or {}).items() if column in categories}
    numbers = replace(samples, values=values, levels=levels or None)
    # The other columns may still have their placeholders.
    if (is_huge := (np.abs(values) > MAX_MAGNITUDE) & np.isin(range(values.shape[1]), worded)).any():
        _refuse_first(numbers, is_huge)
    return numbers


def require_suitable(samples: Samples, kind: str) -> None:
    """Only an ASSOM takes episodes, and only it cannot take missing values."""
    if kind != "assom":
        if samples.offsets is not None:
            raise BadRequest(f"episodes are for assom models; give a {kind} model x")
    elif samples.values.size and np.isnan(samples.values.min()):
        place = samples.where(*np.argwhere(np.isnan(samples.values))[0])
        raise BadRequest(f"{place} is missing; an assom model needs every value")


def arrange(samples: Samples, dim: int, features: tuple[str, ...] | None, ordered: bool) -> Samples:
    """`samples` with the columns of a model that has these features, in its order."""
    values, names = samples.values, samples.features
    if (names is features or names == features) and values.shape[1] == dim and (ordered or names):
        return samples
    levels = samples.levels
    if not len(values):
        values, levels = np.empty((0, dim)), None
    elif names is not None and features is not None and not _are_only_places(names, features):
        values = _by_name(values, names, features)
        levels = levels and {features.index(names[column]): own for column, own in levels.items()}
    elif not samples.ordered:
        raise BadRequest("x is a map, but the model's features have no names; send a list")
    elif not ordered:
        raise BadRequest(
            "the model took its features from a map, so they have no order; send a map, or name the "
            f"columns in features (it has {listed(features or ())})"
        )
    elif values.shape[1] != dim:
        field = "x" if samples.offsets is None else "episodes"
        raise BadRequest(f"{field} has {values.shape[1]} values a sample; the model has {dim} features")
    return replace(samples, values=values, features=features, ordered=ordered, levels=levels)


def _are_only_places(names: tuple[str, ...], features: tuple[str, ...]) -> bool:
    """Whether columns are numbered, as those of a table with no header are, while the model's have words."""
    return (
        len(names) == len(features)
        and all(map(str.isdecimal, names))
        and not any(map(str.isdecimal, features))
    )


def _by_name(values: Array, names: tuple[str, ...], features: tuple[str, ...]) -> Array:
    place = {name: column for column, name in enumerate(features)}
    if unknown := [name for name in names if name not in place]:
        raise BadRequest(f"unknown feature {listed(unknown)}; the model has {listed(features)}")
    arranged = all_missing(len(values), len(features), values.dtype)
    arranged[:, [place[name] for name in names]] = values
    return arranged


def listed(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, quoted, with a count in place of all but the first few."""
    return ", ".join(map(repr, names[:most])) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )


def all_missing(rows: int, columns: int, dtype: Any) -> Array:
    if rows * columns > _MAX_FILLED:
        raise TooLarge(f"{rows} samples of {columns} features are too many for one call; send fewer")
    return np.full((rows, columns), np.nan, dtype)
