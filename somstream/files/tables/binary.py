"""Tables that are not text: Parquet and .npy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somstream.files.tables.source import Block, ReadOptions, Source, numbered_names
from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest

_BLOCK_CELLS = 2**19


def read_npy(path: Path, options: ReadOptions) -> Source:
    """A matrix, one column, or a structured array, whose fields are the columns."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise BadRequest(f"it is cut short, or holds objects rather than numbers ({error})") from None
    fields = array.dtype.names
    flat = all(not array.dtype[name].shape for name in fields or ())
    if array.ndim not in ((1,) if fields else (1, 2)) or not flat or array.dtype.kind not in "biufV":
        raise BadRequest(f"it holds {array.dtype} of shape {array.shape}; a table is real numbers on 2 axes")
    blocks = _array_blocks(array if fields or array.ndim == 2 else array[:, None])
    return Source(blocks=blocks, notation=options.notation, named=bool(fields), rows=len(array), unit="row")


def _array_blocks(array: Array) -> Iterator[Block]:
    names = list(array.dtype.names or numbered_names(array.shape[1]))
    step = _BLOCK_CELLS // (len(names) + 1) + 1
    for start in range(0, len(array), step):
        part = array[start : start + step].astype(array.dtype.newbyteorder("="))
        yield Block(pd.DataFrame(part, pd.RangeIndex(start + 1, start + 1 + len(part)), names))


def read_parquet(path: Path, options: ReadOptions) -> Source:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise BadRequest("Parquet needs pyarrow: pip install 'somstream[parquet]'") from None

    def blocks(file: Any) -> Iterator[Block]:
        start = 1
        try:
            for batch in file.iter_batches(_BLOCK_CELLS // (len(file.schema) + 1) + 1):
                table = pyarrow.Table.from_batches([batch]).flatten()
                cells = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                for field in table.schema:
                    if pyarrow.types.is_nested(field.type):
                        cells[field.name] = "a list"
                yield Block(cells.set_axis(pd.RangeIndex(start, start := start + len(cells))))
        except (pyarrow.ArrowException, OSError) as error:
            raise BadRequest(f"row {start}: the Parquet data is damaged ({error})") from None

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadRequest(f"it is not a whole Parquet file ({error})") from None
    return Source(blocks=blocks(file), notation=options.notation, rows=file.metadata.num_rows, unit="row")
