"""Fitting one model to each group of a Dask DataFrame."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from dask import delayed
from distributed import Client

from somstream.dask.archive import errors_located_at, require_column
from somstream.models import Model
from somstream.protocol.errors import BadRequest

_PLACE = "__somstream_place__"


def fit_groups(
    model: Model,
    data: Any,
    by: str,
    y: str | None = None,
    *,
    client: Any = None,
    then: Callable[[Any, Model], Any] | None = None,
) -> dict[Any, Any]:
    """For each value of the column `by`, a copy of `model` that has learned its rows in order, and published.

    Every other column but `y` is a feature. With `then`, the worker calls `then(group, fitted)` and its
    result is returned in the model's place: use that to save a fleet that is too large to bring here.
    """
    require_column(data, by, "by")
    if y is not None:
        require_column(data, y, "y")
    # A shuffle does not keep the order of rows, on which a model depends.
    numbered = data.map_partitions(_numbered, meta=_numbered(data._meta, {"number": 0}))
    # Dask picks a method by the default scheduler, and without a cluster's it would shuffle on a local disk.
    grouped = numbered.shuffle(by, shuffle_method="p2p" if isinstance(client, Client) else None)
    template = delayed(model, traverse=False)
    tasks = [delayed(_fit_each)(template, block, by, y, then) for block in grouped.to_delayed()]
    return dict(pair for pairs in delayed(tasks).compute(scheduler=client) for pair in pairs)


def _numbered(block: Any, partition_info: Any = None) -> Any:
    """With a column that sorts the rows by partition, and then by their place in it."""
    return block.assign(**{_PLACE: (partition_info["number"] << 40) + np.arange(len(block))})


def _fit_each(
    template: Model, block: Any, by: str, y: str | None, then: Callable[[Any, Model], Any] | None
) -> list[tuple[Any, Any]]:
    if block[by].isna().any():
        raise BadRequest(f"some rows have no value in the column {by!r}; drop them, or give them a group")
    results = []
    for group, rows in block.sort_values(_PLACE).groupby(by, observed=True):
        model = deepcopy(template)
        with errors_located_at(f"group {group!r}"):
            labels = None if y is None else rows.pop(y)
            if model.learn(rows.drop(columns=[by, _PLACE]), labels).seen:
                model.publish()
        results.append((group, model if then is None else then(group, model)))
    return results
