"""Telling the labelled rows that were sent again after a rollback from those that are new."""

from hashlib import blake2b

import numpy as np

from somstream.kernels.fingerprints import HASH, NUMBER, TIMES, note_rows
from somstream.kernels.jit import run
from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.models.kept_samples import latest_in_ring
from somstream.models.lineage import Line
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Part

_ROWS_PER_UNIT, _FEWEST_ROWS, _MOST_ROWS = 64, 2**12, 2**16


def _rows_for(units: int) -> int:
    """A small model must stay small. The fewest are as many as `evaluate` ever takes."""
    return min(max(_ROWS_PER_UNIT * units, _FEWEST_ROWS), _MOST_ROWS)


class ResentRows:
    """Hashes of the latest labelled rows, and of those that were the latest at the last rollback.

    They leave out the label, since a row may come back with a better one.
    """

    def __init__(self, units: int, start: int = 0) -> None:
        self._units, self._rows = units, _rows_for(units)
        self._log, self._count = np.empty((0, 2), np.int64), 0
        self._start = self._known_from = start
        """The numbers of the samples from which the log began, and from which `_before` lacks none."""
        self._before, self._times = np.empty((0, 2), np.int64), np.empty((0, 2), np.int64)
        self._parts: tuple[Part, ...] | None = None
        self._keys = np.empty(0, np.int64)

    @staticmethod
    def full_bytes(units: int) -> int:
        return 3 * 16 * _rows_for(units)

    def make_room(self, width: int, parts: tuple[Part, ...] | None) -> None:
        """Before `add`, for rows with these columns."""
        if not len(self._log):
            self._log = np.empty((self._rows, 2), np.int64)
        if parts != self._parts or len(self._keys) < width:
            # By what a column holds, since after a rollback a word may get another.
            named = [*(parts or ()), *((at, None) for at in range(len(parts or ()), round_up(width, STRIDE)))]
            digests = b"".join(blake2b(f"{at} {word}".encode(), digest_size=8).digest() for at, word in named)
            self._parts, self._keys = parts, np.frombuffer(digests, np.int64) | 1

    def add(self, rows: Floats, classes: Array, seen: int) -> None:
        self._count = run(note_rows, self._log, self._count, self._times, self._keys, rows, classes, seen)

    def _latest(self) -> tuple[Integers, int]:
        """Oldest first, and the number of the sample from which they lack none."""
        rows = self._log.take(latest_in_ring(self._count, self._rows, self._rows), axis=0, mode="wrap")
        return rows, int(rows[0, NUMBER]) if len(rows) == self._rows else self._start

    def at_rollback(self) -> "ResentRows":
        """What takes its place then. It is made first, so that a lack of memory changes nothing."""
        after = ResentRows(self._units, self._start)
        after._log, after._count = self._log, self._count
        after._set_before(*self._latest())
        return after

    def _set_before(self, rows: Integers, known_from: int) -> None:
        hashes = np.unique(rows[:, HASH])
        self._before, self._known_from, self._times = rows, known_from, np.zeros((len(hashes), 2), np.int64)
        self._times[:, HASH] = hashes

    def can_tell(self, seen: int, line: Line, live: Line) -> bool:
        """Whether it knows every row that a version learned and a rollback undid."""
        # If there is any other, the first of them is at the edge of a gap.
        edges = np.array([*line.gaps, *live.gaps], np.int64).reshape(-1)
        return not (live.lacks(edges) & ~line.lacks(edges) & (edges < min(seen, self._known_from))).any()

    def learned_by(self, seen: int, line: Line, live: Line) -> Integers:
        """The numbers of those rows since the last rollback that repeat one which a version learned.

        Where there are few distinct rows, new ones repeat old ones by chance. So a row stands for only one
        repeat, and one that the version had more than once counts only as often as it was undone.
        """
        if not len(self._before):
            return np.empty(0, np.int64)
        hashes, numbers, later = self._times[:, HASH], self._before[:, NUMBER], self._latest()[0]
        places = np.searchsorted(hashes, self._before[:, HASH])
        is_own = (numbers < seen) & ~line.lacks(numbers)
        learned = np.bincount(places[is_own], minlength=len(hashes))
        undone = np.bincount(places[is_own & live.lacks(numbers)], minlength=len(hashes))
        later = later[(later[:, NUMBER] > numbers[-1]) & np.isin(later[:, HASH], hashes)]
        later = later[np.argsort(later[:, HASH], kind="stable")]
        places = np.searchsorted(hashes, later[:, HASH])
        # How often each had come since the rollback: all its times, less this one and those after it.
        from_here = np.searchsorted(places, places, "right") - np.arange(len(places))
        turns = self._times[places, TIMES] - from_here
        return np.asarray(later[turns < np.where(learned == 1, 1, undone)[places], NUMBER])

    def state(self) -> State:
        return {
            "latest": _packed(self._latest()[0]),
            "before": _packed(self._before),
            "times": self._times[:, TIMES].copy(),
            "starts": [self._start, self._known_from],
        }

    def restore(self, state: State) -> None:
        self._start, known_from = (whole(start, "a count of rows") for start in state["starts"])
        self._set_before(_unpacked(*state["before"]), known_from)
        fill(self._times[:, TIMES], state["times"], "the counts of repeated rows", 0, 2**62)
        if len(latest := _unpacked(*state["latest"])):
            self._log = np.empty((self._rows, 2), np.int64)
            self._log[: len(latest)], self._count = latest, len(latest)


def _packed(rows: Integers) -> list[Array]:
    return [rows[:, NUMBER].copy(), rows[:, HASH].astype(np.uint32)]


def _unpacked(numbers: Array, hashes: Array) -> Integers:
    rows, own = np.empty((len(numbers), 2), np.int64), np.empty(len(numbers), np.uint32)
    fill(rows[:, NUMBER], numbers, "the rows' numbers", 0, 2**62)
    fill(own, hashes, "the rows' hashes", 0)
    rows[:, HASH] = own
    return rows
