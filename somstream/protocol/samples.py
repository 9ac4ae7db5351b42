"""Users' samples, in any of the forms that they come in, as one matrix."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.protocol.arrays import Array, Integers, is_packed, unpack
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.labels import as_name
from somstream.protocol.limits import MAX_MAGNITUDE

_NATIVE = (np.dtype(np.float32), np.dtype(np.float64))
_FLOAT = {float}
_PLAIN = {float, int, bool, type(None)}
_FEW = 64  # values, which Python checks sooner than NumPy starts
_MAX_FILLED = 2**26  # values, where absent names are filled in as missing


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

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        """Parts with the same columns as one. If any has episodes, a row that stands alone becomes one."""
        joined = replace(parts[0], values=np.concatenate([part.values for part in parts]), single=False)
        if any(part.offsets is not None for part in parts):
            lengths = [np.diff(part.row_offsets()) for part in parts]
            joined.offsets = np.cumsum(np.concatenate([[0], *lengths]))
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


def as_samples(x: Any = None, features: Sequence[str] | None = None, episodes: Any = None) -> Samples:
    """Read arrays, packed arrays, lists, maps or DataFrames. `require_in_range` checks the values."""
    if episodes is not None:
        if x is not None:
            raise BadRequest("give x or episodes, not both")
        samples = _read_episodes(episodes)
    elif x is None:
        raise BadRequest("x is required")
    else:
        samples = _read(x, "x")
    if features is not None and len(samples.values):
        names = as_features(features)
        if samples.features is not None and samples.features != names:
            raise BadRequest("the samples name their own features; leave out the field features")
        if len(names) != samples.values.shape[1]:
            raise BadRequest(f"features has {len(names)} names for {samples.values.shape[1]} columns")
        samples.features = names
    return samples


def as_features(names: Any) -> tuple[str, ...]:
    """Distinct feature names."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise BadRequest("features must be a list of strings")
    features = tuple(as_name(name, "a feature's name") for name in names)
    if len(set(features)) < len(features):
        raise BadRequest(f"feature {Counter(features).most_common(1)[0][0]!r} is named twice")
    return features


def require_in_range(samples: Samples) -> None:
    """Refuse infinities and magnitudes that no sensor gives."""
    values = samples.values
    if values.size <= _FEW:
        if math.hypot(*values.ravel().tolist()) <= MAX_MAGNITUDE:
            return
    elif values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
        return
    if (np.abs(values) > MAX_MAGNITUDE).any():  # The quick tests also fail on a missing value.
        row, column = np.argwhere(np.abs(values) > MAX_MAGNITUDE)[0]
        raise BadRequest(
            f"{samples.where(row, column)} is {values[row, column]:g}; the largest magnitude is "
            f"{MAX_MAGNITUDE:g} (send nil or NaN for a missing value)"
        )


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
    if names == features and values.shape[1] == dim and (ordered or names):
        return samples
    if not len(values):
        values = np.empty((0, dim))
    elif names is not None and features is not None:
        values = _by_name(values, names, features)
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
    return replace(samples, values=values, features=features, ordered=ordered)


def _by_name(values: Array, names: tuple[str, ...], features: tuple[str, ...]) -> Array:
    place = {name: column for column, name in enumerate(features)}
    if unknown := [name for name in names if name not in place]:
        raise BadRequest(f"unknown feature {listed(unknown)}; the model has {listed(features)}")
    arranged = _all_missing(len(values), len(features), values.dtype)
    arranged[:, [place[name] for name in names]] = values
    return arranged


def listed(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, quoted, with a count in place of all but the first few."""
    return ", ".join(map(repr, names[:most])) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )


def _all_missing(rows: int, columns: int, dtype: Any) -> Array:
    if rows * columns > _MAX_FILLED:
        raise TooLarge(f"{rows} samples of {columns} features are too many for one call; send fewer")
    return np.full((rows, columns), np.nan, dtype)


def _read(x: Any, field: str) -> Samples:
    if isinstance(x, np.ndarray):
        return _read_array(x, field)
    if type(x) is list and x and _FLOAT.issuperset(map(type, x)):
        return Samples(np.array(x, ndmin=2), single=True)
    if isinstance(x, list | tuple):
        if x and isinstance(x[0], Mapping):
            return _read_maps(x, field)
        return _read_lists(x, field)
    if is_packed(x):
        return _read_array(unpack(x, field), field)
    if isinstance(x, Mapping):
        samples = _read_maps([x], field)
        samples.single = True
        return samples
    if hasattr(x, "to_numpy"):
        return _read_frame(x, field)
    if hasattr(x, "__array__"):
        return _read_array(np.asarray(x), field)
    raise BadRequest(f"{field} must be a sample (a list or a map of numbers) or a batch of them")


def _read_array(array: Array, field: str) -> Samples:
    if type(array) is not np.ndarray:
        array = np.asarray(array.astype(float).filled(np.nan) if np.ma.isMaskedArray(array) else array)  # type: ignore[attr-defined]
    if array.dtype is not _NATIVE[1] and array.dtype not in _NATIVE:
        if array.dtype.kind not in "biuf":
            return _read_lists(array.tolist() if array.ndim else [None, array], field)
        array = array.astype(np.float32 if array.itemsize <= 2 else np.float64, order="C")
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy()
    if array.ndim == 1:
        return Samples(array[None], single=True) if len(array) else Samples(array.reshape(0, 0))
    if array.ndim != 2:
        raise BadRequest(f"{field} has {array.ndim} axes; a sample has 1 and a batch has 2")
    if len(array) and not array.shape[1]:
        raise BadRequest(f"{field} has samples with no values")
    return Samples(array)


def _read_lists(x: Sequence[Any], field: str) -> Samples:
    batch = bool(x) and isinstance(x[0], list | tuple | np.ndarray)
    try:
        kinds = set(map(type, chain.from_iterable(x) if batch else x))
        # NumPy would read the text "1" as a number, and bytes as a row.
        rows_are_lists = not batch or set(map(type, x)) <= {list, tuple, np.ndarray}
        if rows_are_lists and (kinds <= _PLAIN or all(map(_is_numeric, kinds))):
            return _read_array(np.array(x, np.float64), field)
    except BadRequest:
        raise
    except (TypeError, ValueError, OverflowError):
        pass
    raise _fault_in(x if batch else [x], field)


def _is_numeric(kind: type) -> bool:
    real = issubclass(kind, Number | np.bool_) and not issubclass(kind, complex | np.complexfloating)
    return real or kind is type(None)


def _fault_in(rows: Sequence[Any], field: str, names: Sequence[Any] | None = None) -> BadRequest:
    for row, values in enumerate(rows):
        if not (isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim)):
            return BadRequest(f"{field}, row {row}, is not a list like the first")
        if len(values) != len(rows[0]):
            return BadRequest(f"{field}, row {row}, has {len(values)} values; row 0 has {len(rows[0])}")
        for column, value in enumerate(values):
            if not _is_numeric(type(value)):
                shown = repr(value) if isinstance(value, str | bytes) else f"a {type(value).__name__}"
                feature = repr(names[column]) if names else column
                return BadRequest(f"{field}, row {row}, feature {feature}, is {shown:.40}, not a number")
    return BadRequest(f"{field} has a number that is out of range")


def _read_named(rows: list[list[Any]], names: Sequence[Any], field: str) -> Array:
    try:
        return _read_lists(rows, field).values
    except BadRequest:
        raise _fault_in(rows, field, names) from None


def _read_maps(maps: Sequence[Any], field: str) -> Samples:
    for row, sample in enumerate(maps):
        if not isinstance(sample, Mapping):
            raise BadRequest(f"{field}, row {row}, is not a map like the first")
    # Sorted, so that a model does not depend on the order in which a map happens to list its names.
    names = tuple(sorted(as_features(dict.fromkeys(chain.from_iterable(maps)))))
    values = _all_missing(len(maps), len(names), np.float64)
    if names:
        values[:] = _read_named([list(map(sample.get, names)) for sample in maps], names, field)
    return Samples(values, names, ordered=False)


def _read_frame(frame: Any, field: str) -> Samples:
    """A pandas DataFrame, or one of its rows."""
    columns = list(frame.columns if frame.ndim == 2 else frame.index)
    names = as_features(columns) if any(isinstance(name, str) for name in columns) else None
    kinds = {dtype.kind for dtype in (frame.dtypes if frame.ndim == 2 else [frame.dtype])}
    if kinds <= set("biuf"):
        array = frame.to_numpy()
        if array.dtype == object:
            array = frame.to_numpy(np.float64, na_value=np.nan)
        samples = _read_array(array, field)
    else:
        cells = np.where(frame.isna(), None, frame.to_numpy(object))
        samples = Samples(_read_named(np.atleast_2d(cells).tolist(), columns, field), single=frame.ndim == 1)
    samples.features = names
    return samples


def _read_episodes(episodes: Any) -> Samples:
    if is_packed(episodes):
        episodes = unpack(episodes, "episodes")
    if isinstance(episodes, np.ndarray) and episodes.ndim == 3:
        count, length, dim = episodes.shape
        if count and not (length and dim):
            raise BadRequest("episodes[0] is empty")
        samples = _read_array(episodes.reshape(count * length, dim), "episodes")
        samples.offsets = np.arange(count + 1) * length
        return samples
    if not isinstance(episodes, list | tuple):
        raise BadRequest("episodes must be a list of 2-D arrays, or one 3-D array")
    parts = [_read(episode, f"episodes[{index}]") for index, episode in enumerate(episodes)]
    if not parts:
        return Samples(np.empty((0, 0)), offsets=np.zeros(1, np.int64))
    first = parts[0]
    for index, part in enumerate(parts):
        if part.single or not part.values.size:
            raise BadRequest(f"episodes[{index}] must be a 2-D array with at least one sample")
        if part.values.shape[1] != first.values.shape[1] or part.features != first.features:
            raise BadRequest(f"episodes[{index}] has other features than episodes[0]")
    offsets = np.cumsum([0, *(len(part.values) for part in parts)])
    return replace(Samples.join(parts), offsets=offsets)
