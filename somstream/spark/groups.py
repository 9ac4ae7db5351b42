"""What Spark calls on an executor, for each machine that has rows in a micro-batch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from somstream.protocol.arrays import Array
from somstream.spark.events import frame_of
from somstream.spark.rows import Skipped
from somstream.spark.template import Template

TIME = "time"


def feature_column(place: int) -> str:
    """The query renames its columns, so that a user's names cannot meet `KEY` or `TIME`."""
    return f"x{place}"


def follow_group(
    template: Template, keys: tuple[Any], chunks: Iterable[pd.DataFrame], state: Any
) -> Iterator[pd.DataFrame]:
    """`state` is Spark's `GroupState`. The chunks are in no order, so all are read before any is learned."""
    (key,), parts, skipped, events = keys, list(chunks), Skipped(), []
    if pd.isna(key):
        key = None
        skipped.add("bad", sum(map(len, parts)), "the key is null")
    else:
        key = key.item() if isinstance(key, np.generic) else key
        machine = template.machine(key, state.get[0] if state.exists else None)
        cells = {name: _joined(parts, feature_column(place)) for place, name in enumerate(template.columns)}
        # Spark's clock is the same when a micro-batch is run again.
        now = state.getCurrentProcessingTimeMs() / 1000
        events = machine.learn(_joined(parts, TIME), cells, now, skipped)
        state.update((machine.to_bytes(),))
    if events := events + skipped.events():
        yield frame_of(key, events)


def _joined(parts: list[pd.DataFrame], column: str) -> Array:
    return np.concatenate([part[column].to_numpy() for part in parts])
