"""The format that this release writes for each stored thing. It reads that one and all before it.

Raise a number when an older release would misread what is written, and go on reading the earlier form.
"""

from somstream.protocol.errors import Conflict

VERSION_FORMAT = 3
"""Since 2, it may have `types`, `missing` and `parts`, and since 3 `monitor`. One with none is in 1."""
MONITOR_FORMAT = 1
"""A version's `monitor`, which has what is normal and the operating states, and a scan's cursor."""
STATE_FORMAT = 3
"""A model without its versions' contents, as it lies in a snapshot or a model file.

Since 2, it may have the latest time that it was given, and features that are not plain numbers.
Since 3, it may have a monitor.
"""
MODEL_FILE_FORMAT = 1
COMPACT_FORMAT = 2
"""Format 1 has codes alone, in other frames."""
SNAPSHOT_FORMAT = 1
LOG_FORMAT = 2
"""In format 1, a record and each of its batches were lists. Since 2 they are maps."""
DATABASE_FORMAT = 2
"""Since 2, snapshots and log records state their own format, which a reader of format 1 would not check."""
POSTGRES_FORMAT = 1
SPARK_FORMAT = 1
"""A machine's state in the checkpoint of a Spark query."""


def require_readable(number: int, newest: int, what: str) -> None:
    """Refuse what a later release wrote. It is not damaged, so the error is not `Damaged`."""
    if number > newest:
        raise Conflict(
            f"{what} has format {number}, and this release reads up to {newest}; upgrade somstream"
        )
