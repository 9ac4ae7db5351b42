"""The columns of the events that a query gives."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

FIELDS = {
    "event": "string",
    "id": "long",
    "start": "long",
    "end": "long",
    "start_time": "double",
    "end_time": "double",
    "peak": "double",
    "features": "array<string>",
    "sign": "string",
    "outcome": "string",
    "state": "long",
    "name": "string",
    "previous": "long",
    "version": "string",
    "seen": "long",
    "time": "double",
    "codebook": "binary",
    "rows": "long",
    "error": "string",
}
"""With their types in Spark. The `TIMES` are Unix seconds, until the query gives them its input's type."""
TIMES = ("start_time", "end_time", "time")
OF_SKIPPED = ("rows", "error")
KEY = "key"

_COLUMNS = pd.Index([KEY, *FIELDS])


def frame_of(key: Any, events: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """It holds objects, since pandas would turn integers beside a gap into floats."""
    return pd.DataFrame([[key, *map(event.get, FIELDS)] for event in events], columns=_COLUMNS, dtype=object)
