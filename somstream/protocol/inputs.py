"""Users' samples, in any of the forms that they come in, read as `Samples`."""

import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import chain
from numbers import Number, Real
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec.structs import replace

from somstream.protocol.arrays import Array, is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import as_name
from somstream.protocol.samples import Level, Samples, all_missing

_NATIVE = (np.dtype(np.float32), np.dtype(np.float64))
_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64}
_MAX_KEPT_NAMES = 1024
_MAX_PACKED = 2**16  # values, beyond which their copies would take much memory
_PLAIN = {float, int, bool, type(None)}


def as_samples(
    x: Any = None,
    features: Sequence[str] | None = None,
    episodes: Any = None,
    levels: Mapping[str, Sequence[Level]] | None = None,
    expected: tuple[str, ...] | None = None,
) -> Samples:
    """Read arrays, packed arrays, lists, maps or DataFrames. `require_in_range` checks the values.

    `levels` is how the wire sends words beside a packed array: by the number of their column.
    `expected` are the features of the model that it is for. A map of just those is read in their order.
    """
    if episodes is not None:
        if x is not None:
            raise BadRequest("give x or episodes, not both")
        samples = _read_episodes(episodes)
    elif x is None:
        raise BadRequest("x is required")
    else:
        # With `features`, the order in which a map is read has to be the same for every model.
        samples = _read(x, "x", expected if features is None else None)
    if features is not None and len(samples.values):
        names = as_features(features)
        if samples.features is not None and samples.features != names:
            raise BadRequest("the samples name their own features; leave out the field features")
        if len(names) != samples.values.shape[1]:
            raise BadRequest(f"features has {len(names)} names for {samples.values.shape[1]} columns")
        samples.features = names
    if levels:
        _set_levels(samples, levels)
    return samples


def _set_levels(samples: Samples, levels: Mapping[str, Sequence[Level]]) -> None:
    if samples.levels or samples.offsets is not None:
        raise BadRequest("levels goes only with an x of numbers")
    samples.values = samples.values.copy()  # It may be a view of the request.
    for key, own in levels.items():
        if not (key.isascii() and key.isdecimal() and len(key) < 10 and int(key) < samples.values.shape[1]):
            raise BadRequest(
                f"levels has the key {key!r:.40}, which is not the number of a column of x, from 0"
            )
        places = samples.values[:, int(key)]
        if len(wrong := np.flatnonzero(~(np.isin(places, range(len(own))) | np.isnan(places)))):
            raise BadRequest(
                f"{samples.where(wrong[0], int(key))} is not a place among its {len(own)} levels"
            )
        _fill(samples, int(key), np.nan_to_num(places, nan=-1).astype(np.int64), list(map(_as_cell, own)))


def _fill(samples: Samples, column: int, places: Array, cells: list[Level | None]) -> None:
    """Fill a column from each row's place among `cells`, which is -1 for a missing value."""
    is_level = np.array([cell is not None for cell in [*cells, None]])
    samples.values[:, column] = np.where(is_level, is_level.cumsum() - 1, np.nan)[places]
    samples.levels = {**(samples.levels or {}), column: tuple(cell for cell in cells if cell is not None)}


def as_features(names: Any) -> tuple[str, ...]:
    """Distinct feature names."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise BadRequest("features must be a list of strings")
    features = tuple(as_name(name, "a feature's name") for name in names)
    if len(set(features)) < len(features):
        raise BadRequest(f"feature {Counter(features).most_common(1)[0][0]!r} is named twice")
    return features


def _read(x: Any, field: str, expected: tuple[str, ...] | None = None) -> Samples:
    if type(x) is dict and not is_packed(x):
        return _read_dict(x, field, expected)
    if isinstance(x, np.ndarray):
        return _read_array(x, field)
    if isinstance(x, Samples):
        return replace(x)
    if type(x) is list and x and (row := _row_of_numbers(x)) is not None:
        return Samples(row, single=True)
    if isinstance(x, list | tuple):
        if x and isinstance(x[0], Mapping):
            return _read_maps(x, field)
        return _read_lists(x, field)
    if is_packed(x):
        return _read_array(unpack(x, field), field)
    if isinstance(x, Mapping):
        return replace(_read_maps([x], field), single=True)
    if hasattr(x, "to_numpy"):
        return _read_frame(x, field)
    if hasattr(x, "__array__"):
        return _read_array(np.asarray(x), field)
    raise BadRequest(f"{field} must be a sample (a list or a map of numbers) or a batch of them")


def _row_of_numbers(values: Sequence[Any]) -> Array | None:
    """A matrix of one row, if all are of the usual types. NumPy would take twice as long to make it."""
    try:
        # Only Python's own numbers add up to a float, and adding is the quickest way to look at them all.
        if (type(values[0]) is float and type(sum(values)) is float) or _NUMBERS.issuperset(
            map(type, values)
        ):
            return np.ndarray((1, len(values)), _NATIVE[1], _packer(len(values))(*values))
    except (TypeError, ValueError, OverflowError, struct.error):
        pass
    return None


@lru_cache(maxsize=256)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


def _read_dict(x: dict[Any, Any], field: str, expected: tuple[str, ...] | None) -> Samples:
    """One sample. What is not a number for each of several features is left to `_read_maps`."""
    if len(x) > 1:
        try:
            names = expected if expected and len(expected) == len(x) else _sorted_names(tuple(x))
            values = itemgetter(*names)(x)
        except KeyError:
            pass
        else:
            if (row := _row_of_numbers(values)) is not None:
                return Samples(row, names, True, False)
    return replace(_read_maps([x], field), single=True)


def _sorted_names(names: tuple[Any, ...]) -> tuple[str, ...]:
    """Sorted, so that a model does not depend on the order in which a map happens to list its names."""
    # A stream's maps have the same names again and again. Only short lists are kept, to bound the memory.
    return (_sort_names if len(names) <= _MAX_KEPT_NAMES else _sort_names.__wrapped__)(names)


@lru_cache(maxsize=32)
def _sort_names(names: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(sorted(as_features(names)))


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
    # Short lists of one length are read as one. The daemon stacks requests for one sample like this.
    is_table = batch and set(map(type, x)) == {list} and len(set(map(len, x))) == 1
    cells = list(chain.from_iterable(x)) if is_table and len(x) * len(x[0]) <= _MAX_PACKED else None
    if cells and (values := _row_of_numbers(cells)) is not None:
        return Samples(values.reshape(len(x), -1).copy())
    try:
        kinds = set(map(type, chain.from_iterable(x) if batch else x))
        # NumPy would read the text "1" as a number, and bytes as a row.
        rows_are_lists = not batch or set(map(type, x)) <= {list, tuple, np.ndarray}
        if rows_are_lists and (kinds <= _PLAIN or all(map(_is_numeric, kinds))):
            return _read_array(np.array(x, np.float64), field)
        if rows_are_lists and all(issubclass(kind, str) or _is_numeric(kind) for kind in kinds):
            samples = _read_columns(list(zip(*(x if batch else [x]), strict=True)))
            samples.single = not batch
            return samples
    except BadRequest:
        raise
    except (TypeError, ValueError, OverflowError):
        pass
    raise _fault_in(x if batch else [x], field)


def _read_columns(columns: Sequence[Sequence[Any]]) -> Samples:
    """Columns of numbers and None, of which some also have words."""
    samples = Samples(all_missing(len(columns[0]), len(columns), np.float64))
    for column, cells in enumerate(columns):
        if any(issubclass(kind, str) for kind in set(map(type, cells))):
            known = {cell: _as_cell(cell) for cell in set(cells)}
            samples.set_cells(column, [known[cell] for cell in cells])
        else:
            samples.values[:, column] = np.array(cells, np.float64)
    return samples


def _as_cell(value: Any) -> Level | None:
    if isinstance(value, str):
        return as_name(value, "a word in x") if value.strip() else None
    return None if value is None or value != value else float(value)


def _is_numeric(kind: type) -> bool:
    real = issubclass(kind, Number | np.bool_) and not issubclass(kind, complex | np.complexfloating)
    return real or kind is type(None)


def _fault_in(
    rows: Sequence[Any], field: str, names: Sequence[Any] | None = None, otherwise: BadRequest | None = None
) -> BadRequest:
    for row, values in enumerate(rows):
        if not (isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim)):
            return BadRequest(f"{field}, row {row}, is not a list like the first")
        if len(values) != len(rows[0]):
            return BadRequest(f"{field}, row {row}, has {len(values)} values; row 0 has {len(rows[0])}")
        for column, value in enumerate(values):
            if not (_is_numeric(type(value)) or isinstance(value, str)):
                shown = repr(value) if isinstance(value, bytes) else f"a {type(value).__name__}"
                feature = repr(names[column]) if names else column
                hint = "; give times as time, or as a DataFrame's index" if isinstance(value, date) else ""
                return BadRequest(
                    f"{field}, row {row}, feature {feature}, is {shown:.40}, not a number{hint}"
                )
    return otherwise or BadRequest(f"{field} has a number that is out of range")


def _read_named(rows: list[list[Any]], names: Sequence[Any], field: str) -> Samples:
    try:
        return _read_lists(rows, field)
    except BadRequest as error:
        raise _fault_in(rows, field, names, error) from None


def _read_maps(maps: Sequence[Any], field: str) -> Samples:
    for row, sample in enumerate(maps):
        if not isinstance(sample, Mapping):
            raise BadRequest(f"{field}, row {row}, is not a map like the first")
    names = _sorted_names(tuple(dict.fromkeys(chain.from_iterable(maps))))
    samples = Samples(all_missing(len(maps), len(names), np.float64))  # which refuses too many
    if names:
        samples = _read_named([list(map(sample.get, names)) for sample in maps], names, field)
    samples.features, samples.ordered = names, False
    return samples


def is_time_index(index: Any) -> bool:
    """Whether a pandas index has times or periods."""
    return bool(index.dtype.kind == "M" or hasattr(index.dtype, "freq"))


def _read_frame(frame: Any, field: str) -> Samples:
    """A pandas DataFrame, one of its rows, or a column that is indexed by time."""
    if frame.ndim == 1 and is_time_index(frame.index):
        frame = frame.to_frame()
    columns = list(frame.columns if frame.ndim == 2 else frame.index)
    names = None
    if any(isinstance(name, str) for name in columns):
        names = as_features(columns)
    elif frame.ndim == 2 and _are_meaningful_numbers(columns):
        names = as_features(list(map(str, columns)))
    kinds = {dtype.kind for dtype in (frame.dtypes if frame.ndim == 2 else [frame.dtype])}
    if kinds <= set("biuf"):
        array = frame.to_numpy()
        if array.dtype == object:
            array = frame.to_numpy(np.float64, na_value=np.nan)
        samples = _read_array(array, field)
    elif frame.ndim == 2 and (worded := _read_worded_frame(frame)) is not None:
        samples = worded
    else:
        cells = np.where(frame.isna(), None, frame.to_numpy(object))
        samples = _read_named(np.atleast_2d(cells).tolist(), columns, field)
        samples.single = frame.ndim == 1
    samples.features = names
    return samples


def _read_worded_frame(frame: Any) -> Samples | None:
    """Each distinct cell is looked at once. None if some cell is neither a word nor a number."""
    samples = Samples(all_missing(len(frame), frame.shape[1], np.float64))
    for column, (_, cells) in enumerate(frame.items()):
        if cells.dtype.kind in "biuf":
            samples.values[:, column] = cells.to_numpy(np.float64, na_value=np.nan)
            continue
        try:
            codes, distinct = cells.factorize()
            given = distinct.tolist()
            if not all(isinstance(cell, str) or _is_numeric(type(cell)) for cell in given):
                return None
            levels = list(map(_as_cell, given))
        except (TypeError, OverflowError):
            return None
        if any(isinstance(level, str) for level in levels):
            _fill(samples, column, codes, levels)
        else:
            samples.values[:, column] = np.array([*levels, None], np.float64)[codes]
    return samples


def _are_meaningful_numbers(columns: list[Any]) -> bool:
    """Such as wavelengths. Those that count up from 0 or 1 are pandas' way of giving no names."""
    return (
        all(isinstance(name, Real) for name in columns)
        and len(set(columns)) == len(columns)
        and not any(columns == list(range(first, first + len(columns))) for first in (0, 1))
    )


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
