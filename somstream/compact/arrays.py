"""The compact file in Python: from an array or a DataFrame to bytes, and back."""

import io
from collections.abc import Mapping, Sequence
from mmap import mmap
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from somstream.compact.coding import Coder
from somstream.compact.packing import Packer, Rows, arranged
from somstream.compact.unpacking import Readings, read_compact
from somstream.models import Encoder
from somstream.models.features.layout import Layout
from somstream.protocol.arrays import Array
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Damaged
from somstream.protocol.samples import MAX_EXACT, Samples, require_numbers

Tolerance = float | Sequence[float] | Mapping[Any, float]


def compress(
    x: Any,
    model: Any = None,
    tolerance: Tolerance | None = None,
    time: Any = None,
    *,
    codes_only: bool = False,
) -> bytes:
    """A compact file's bytes, which `decompress` and `somstream decode` read with nothing else.

    Args:
        x: Rows, as for `learn`. A flat array is one sensor's readings, unless the model has several.
        model: A model, in process or remote, or a codebook. With no `tolerance`, a row that its version
            describes becomes a code, and any other is kept exactly.
        tolerance: The most by which a value may change, in its own unit: one for all features, a list, or a
            map by name or index. A feature with none is kept exactly, as all are with no model either.
        time: As for `learn`. It is kept to the microsecond.
        codes_only: Keep no row beside the codes. That can erase a fault.

    Example:
        >>> import somstream
        >>> data = somstream.compress([[20.04, 3.0], [20.31, None]], tolerance=0.05)
        >>> somstream.decompress(data).tolist()
        [[20.0, 3.0], [20.3, nan]]
    """
    if codes_only and (model is None or tolerance is not None):
        raise BadRequest("codes_only needs a model, and takes no tolerance")
    book = None if model is None else _codebook_of(model)
    _require_exact(x)
    if is_flat := _is_flat(x) and (book is None or book.feature_count == 1):
        x = _as_column(x)
    batch = Batch.read(x, time=time)
    rows = Rows(batch.samples if book is None else arranged(batch.samples, book), {}, batch.times)
    if not (width := rows.samples.values.shape[1]):
        raise BadRequest("x has no columns")
    if book and codes_only:  # which would otherwise take a word's place in its list for a reading
        require_numbers(rows.samples, {*Layout.of(book).words, *range(book.feature_count, width)})
    if tolerance is not None:
        by_key = _by_key(tolerance, rows.samples)
        by_key.update((key, 0.0) for key in _categories(x, rows.samples))
        packer = Packer(tolerance=by_key)
    elif book is None:
        packer = Packer()
    else:
        packer = Packer(Coder(book), codes_only=codes_only)
    stream = io.BytesIO()
    packer.write(stream, rows, is_flat=is_flat)
    return stream.getvalue()


def decompress(data: bytes, *, partial: bool = False) -> Array | pd.DataFrame | pd.Series:
    """The readings in a compact file: an array, or a DataFrame if they have names or times.

    Times that `compress` was given are its index, in UTC. A file's own time columns come as their text.

    Args:
        data: One file's bytes, or those of several joined.
        partial: If they are cut short or damaged, give the rows that can be read. `Damaged` is then raised
            only if there are none.
    """
    if not isinstance(data, bytes | bytearray | memoryview | mmap):
        raise BadRequest(f"data is {data!r:.40}, not a file's bytes, such as Path(name).read_bytes() gives")
    parts = []
    try:
        for part in read_compact(io.BytesIO(data).read, "the data"):
            parts.append(part)
    except Damaged:
        if not (partial and parts):
            raise
    if len({part.times is None for part in parts}) > 1:
        raise BadRequest("the data joins files with times and files without")
    if any(part.features or part.texts or part.times is not None for part in parts):
        table = pd.concat(map(_as_frame, parts), ignore_index=all(part.times is None for part in parts))
        return table.iloc[:, 0] if all(part.is_flat for part in parts) else table
    if len({len(part.columns) for part in parts}) > 1:
        raise BadRequest("the data joins files that have different numbers of columns")
    # By column, which takes a fraction of the time of laying the values out by row.
    values = np.concatenate([np.array(part.columns) for part in parts], axis=1).T
    return values[:, 0] if all(part.is_flat for part in parts) else values


def _as_frame(part: Readings) -> pd.DataFrame:
    named = zip(part.features or range(len(part.columns)), part.columns, strict=True)
    columns = [*((name, cells.repeat(part.length)) for name, cells in part.texts.items()), *named]
    table = pd.DataFrame(dict(enumerate(cells for _, cells in columns)))
    table.columns = pd.Index([name for name, _ in columns])
    if part.times is not None:
        table.index = pd.DatetimeIndex(as_dates(part.times), name="time", tz="UTC")
    return table


def as_dates(seconds: Array) -> Array:
    """NaN becomes NaT."""
    whole = np.floor(seconds)  # Apart, since a float has too few digits for far dates' microseconds.
    return np.asarray(whole.astype("M8[s]") + np.rint((seconds - whole) * 1e6).astype("m8[us]"))


def _codebook_of(model: Any) -> Codebook:
    if isinstance(model, Codebook | Encoder):
        return model if isinstance(model, Codebook) else model.codebook
    if isinstance(model, type) or not callable(getattr(model, "codebook", None)):
        raise BadRequest(f"model is {model!r:.40}, not a model or a codebook; name a tolerance as tolerance=")
    book: Codebook = model.codebook()
    return book


def _is_flat(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return not x or x[0] is None or np.isscalar(x[0])
    return bool(getattr(x, "ndim", 0) == 1)


def _as_column(x: Any) -> Any:
    if isinstance(x, pd.Series):
        return x.to_frame()
    column = np.asanyarray(x)  # which keeps a mask
    # NumPy would spell the numbers among words.
    return (np.array(x, object) if column.dtype.kind == "U" else column)[:, None]


def _categories(x: Any, samples: Samples) -> list[str]:
    """The keys of pandas' categorical columns, which come as numbers if that is what they hold."""
    if not isinstance(x, pd.DataFrame):
        return []
    names = samples.features or ()
    return [
        str(name if str(name) in names else names[at] if names else at)
        for at, (name, dtype) in enumerate(x.dtypes.items())
        if isinstance(dtype, pd.CategoricalDtype)
    ]


def _require_exact(x: Any) -> None:
    for column in (own for _, own in x.items()) if isinstance(x, pd.DataFrame) else [x]:
        is_whole = hasattr(column, "dtype") and column.dtype.kind in "iu"
        if is_whole and ((column > MAX_EXACT) | (column < -MAX_EXACT)).any():
            raise BadRequest("x has an integer beyond 2^53, which a float cannot hold; give it as text")


def _by_key(tolerance: Any, samples: Samples) -> dict[str | None, float]:
    names, width = samples.features, samples.values.shape[1]
    if isinstance(tolerance, Mapping | pd.Series):
        pairs = list(tolerance.items())
    elif np.ndim(tolerance) == 0:
        pairs = [(None, tolerance[()] if isinstance(tolerance, np.ndarray) else tolerance)]
    elif len(tolerance) == width:
        pairs = list(zip(names or range(width), tolerance, strict=True))
    else:
        raise BadRequest(f"tolerance has {len(tolerance)} values for {width} features")
    by_key: dict[str | None, float] = {}
    for key, value in pairs:
        if not isinstance(value, Real) or isinstance(value, bool):
            raise BadRequest(f"a tolerance is a number, and not {value!r:.40}")
        if names and isinstance(key, Integral) and str(key) not in names and 0 <= int(key) < width:
            key = names[int(key)]
        by_key[None if key is None else str(key)] = float(value)
    return by_key
