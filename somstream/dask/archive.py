"""A Dask collection as numbered partitions of samples, and a pass over them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import dask.array as da
import dask.dataframe as dd
from dask import delayed

from somstream.protocol.errors import BadRequest, Error

Result = TypeVar("Result")

_FAN_IN = 4  # results that one task merges
_LABELS = "__somstream_labels__"


class Partition(NamedTuple):
    """Rows as the user gave them, on a worker."""

    number: int
    block: Any
    y: Any = None

    @property
    def as_argument(self) -> dict[str, Any]:
        """The rows as an op's argument. An array with three axes holds episodes."""
        return {"episodes" if self.block.ndim == 3 else "x": self.block}


@contextmanager
def errors_located_at(place: str) -> Iterator[None]:
    """Say where an error arose, since its row number counts from there."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{place}: {error.message}", **error.details) from None


def blocks_of(data: Any) -> list[Any]:
    """Delayed blocks of whole rows."""
    if isinstance(data, dd.DataFrame):
        return list(data.to_delayed())
    if isinstance(data, da.Array) and data.ndim in (2, 3):
        return list(data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel())
    raise BadRequest(
        "data must be a Dask DataFrame, or a Dask array with a row for each sample; "
        "for data in memory, use the model's own methods"
    )


def require_column(data: Any, name: Hashable, role: str) -> None:
    if not isinstance(data, dd.DataFrame):
        raise BadRequest(f"{role} names a column, so data must be a Dask DataFrame")
    if name not in data.columns:
        raise BadRequest(f"{role} is {name!r}, which is not a column of data")


class Archive:
    """Partitions are read again in each pass, so that a worker holds only those that it is working on."""

    def __init__(self, data: Any, y: Any, client: Any) -> None:
        if isinstance(data, dd.DataFrame) and isinstance(y, dd.Series):
            # Joined first, since Dask regroups the partitions of a file by the columns that are read.
            data, y = data.assign(**{_LABELS: y}), _LABELS
        blocks = blocks_of(data)
        if isinstance(y, str):
            require_column(data, y, "y")
        labels = [y] * len(blocks) if y is None or isinstance(y, str) else _label_blocks(y, data, len(blocks))
        self._client = client
        self._parts = list(zip(range(len(blocks)), blocks, labels, strict=True))

    def __iter__(self) -> Iterator[Partition]:
        """Bring the partitions to this process, one at a time and in order."""
        for part in self._parts:
            yield Partition(*delayed(_apply)(tuple, *part).compute(scheduler=self._client))

    def reduce(
        self, measure: Callable[[Partition], Result], merge: Callable[[list[Result]], Result]
    ) -> Result:
        """Measure every partition, and merge in a tree whose shape depends only on how many there are."""
        # Each is one node of the graph, so a worker receives it once rather than with every task.
        shared, join = delayed(measure, traverse=False), delayed(merge)
        level = [delayed(_apply)(shared, *part) for part in self._parts]
        while len(level) > 1:
            level = [join(level[first : first + _FAN_IN]) for first in range(0, len(level), _FAN_IN)]
        result: Result = level[0].compute(scheduler=self._client)
        return result


def _apply(measure: Callable[[Partition], Result], number: int, block: Any, y: Any) -> Result:
    if isinstance(y, str):
        block, y = block.drop(columns=y), block[y]
    with errors_located_at(f"partition {number}"):
        return measure(Partition(number, block, y))


def _label_blocks(y: Any, data: Any, count: int) -> list[Any]:
    if isinstance(y, dd.Series):
        blocks = list(y.to_delayed())
    else:
        y = da.asarray(y)
        # Lengths that are not known yet are NaN, and then the chunks have to match as they are.
        fits = isinstance(data, da.Array) and y.shape == data.shape[:1]
        blocks = list((y.rechunk(data.chunks[:1]) if fits and y.size > 0 else y).to_delayed().ravel())
    if len(blocks) != count:
        raise BadRequest("y must have a label for each row, in the same partitions as data")
    return blocks
