"""What the daemon counts as it works: plain numbers, which a scrape reads later.

Nothing here takes a lock, so each meter must be written by one thread at a time.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

OK = "ok"
INVALID_OP = "invalid"
BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
"""The upper ends of the histograms' buckets, in seconds."""


class Durations:
    """A histogram of seconds, with a count for each way that the work ended."""

    __slots__ = ("buckets", "statuses", "total")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.statuses: defaultdict[str, int] = defaultdict(int, {OK: 0})
        self.total = 0.0

    def observe(self, seconds: float, status: str = OK, count: int = 1) -> None:
        """Count `count` pieces of work that each took `seconds`. `status` is `ok` or an error's code."""
        self.buckets[bisect_left(BOUNDS, seconds)] += count
        self.statuses[status] += count
        self.total += seconds * count


class _ByOp(dict[str, Durations]):
    def __missing__(self, op: str) -> Durations:
        # Whatever a client sends as its op must not become a series of its own.
        return self[INVALID_OP]


class Meters:
    """The daemon's counters. Add to them directly: `meters.requests[op].observe(seconds, status)`."""

    def __init__(self, ops: Iterable[str]) -> None:
        self.requests = _ByOp({op: Durations() for op in (*ops, INVALID_OP)})
        """From a request's arrival to its reply, ingested ones included."""
        self.commits = Durations()
        self.snapshots = Durations()
        self.received_bytes = 0
        self.sent_bytes = 0
        self.dropped_replies = 0
        self.ingested = 0
        self.ingest_errors = 0
        self.events = 0
        self.refused_keys = 0
