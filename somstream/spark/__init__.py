"""A model for each machine in a Spark Structured Streaming job (`pip install 'somstream[spark]'`)."""

from importlib.util import find_spec
from typing import Any

from somstream.formats.versions import version_from_bytes
from somstream.models import Encoder, Model

__all__ = ["encoder", "monitor"]


def monitor(
    model: Model, stream: Any, by: str, time: str, *, skipped: bool = False, name: str = "somstream"
) -> Any:
    """Run a copy of a SOM for each value of the column `by` of a streaming DataFrame, in the order of `time`.

    The features are the columns that the model names, or else all the others. The result is a streaming
    DataFrame with the column `by`, `event` ("incident", "state" or "version"), and that event's fields.

    Rows that are late, repeated or bad are counted in the query's progress, as the observed metrics `name`.
    With `skipped`, the result also has events of that name, which say whose rows they were, and why.
    """
    # Only the plan of a query needs Spark, so that events can be decoded without it.
    if missing := [package for package in ("pyspark", "pyarrow") if find_spec(package) is None]:
        raise ImportError(f"somstream.spark.monitor needs {missing[0]}: pip install 'somstream[spark]'")
    from somstream.spark.query import monitored

    return monitored(model, stream, by, time, skipped, name)


def encoder(codebook: bytes) -> Encoder:
    """What encodes, decodes and scans by a version, from the `codebook` of its event."""
    return Encoder(version_from_bytes(bytes(codebook)))
