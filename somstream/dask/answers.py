"""Encoding and classifying a Dask collection, partition by partition."""

from collections.abc import Sequence
from functools import partial
from operator import call
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

from somstream.dask.archive import Partition, blocks_of, errors_located_at
from somstream.models import Encoder, Model
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest

_COLUMNS = {"encode": ("version", "code", "distance", "novelty"), "classify": ("label", "confidence")}


def encode(model: Any, data: Any, *, with_: Sequence[str] = ()) -> Any:
    """A lazy DataFrame of `version`, `code`, `distance` and `novelty`, with the rows and index of `data`.

    `model` is a codebook, or a local or remote model, whose current version answers for every partition.
    A field of `with_` that has several values gives several columns, such as `residual_NAME`.
    """
    return _answers("encode", model, data, with_)


def classify(model: Any, data: Any, *, with_: Sequence[str] = ()) -> Any:
    """A lazy DataFrame of `label` and `confidence`. The arguments are those of `encode`."""
    return _answers("classify", model, data, with_)


def _answers(op: str, model: Any, data: Any, with_: Sequence[str]) -> Any:
    extras = (with_,) if isinstance(with_, str) else tuple(with_)
    if "coefficients" in extras:
        raise BadRequest(
            "coefficients differ in size, so they fit no table; use an Encoder on each partition"
        )
    # A local model's own encoder knows of the features that came after its version.
    book = model if isinstance(model, Codebook) else model.codebook()
    encoder = model.encoder(book.version) if isinstance(model, Model) else Encoder(book)
    answer = partial(_answer, encoder, op, extras)
    # Answering for no rows gives the columns, and refuses a bad request before anything is computed.
    if isinstance(data, dd.DataFrame):
        return data.map_partitions(answer, meta=answer(data._meta))
    blocks, shared = blocks_of(data), delayed(answer, traverse=False)
    # Where the blocks' lengths are not known yet, each one's rows are numbered from 0.
    starts = [0] * len(blocks) if np.isnan(data.shape[0]) else np.cumsum([0, *data.chunks[0]]).tolist()
    parts = [delayed(call)(shared, block, {"number": at}, starts[at]) for at, block in enumerate(blocks)]
    return dd.from_delayed(parts, answer(np.empty((0, book.feature_count))))


def _answer(
    encoder: Encoder, op: str, extras: tuple[str, ...], block: Any, partition_info: Any = None, start: int = 0
) -> pd.DataFrame:
    number = partition_info["number"] if partition_info else 0
    with errors_located_at(f"partition {number}"):
        result = getattr(encoder, op)(**Partition(number, block).as_argument, with_=extras)
    book, columns = encoder.codebook, {}
    for field in (*_COLUMNS[op], *extras):
        values = getattr(result, field)
        if field == "version":
            columns[field] = pd.Categorical.from_codes(np.zeros(len(block), np.int8), pd.Index([values]))
        elif field == "label":
            # Categories keep each label's type, and leave room for rows that have none.
            if not (classes := pd.Index(book.classes)).is_unique:
                raise BadRequest("pandas cannot tell the class True from 1, or False from 0; relabel one")
            columns[field] = pd.Categorical(values, classes)
        elif values.ndim == 1:
            columns[field] = values
        else:
            known = {"residual": book.features, "reasons": book.features, "scores": book.classes}
            names = known.get(field) or range(values.shape[1])
            columns |= {f"{field}_{name}": column for name, column in zip(names, values.T, strict=True)}
    index = block.index if isinstance(block, pd.DataFrame) else pd.RangeIndex(start, start + len(block))
    return pd.DataFrame(columns, index)
