"""The samples and distances that a model keeps in order to measure, calibrate and label its versions."""

import numpy as np

from somstream.kernels.draws import HELD_SHARE
from somstream.kernels.jit import run
from somstream.kernels.kept_samples import LATEST, MEASURED, RECENT, Rings, keep
from somstream.models.features.growth import Widening
from somstream.models.learner import Learner
from somstream.models.reservoir import Reservoir, rows_within
from somstream.models.state import State, fill, fill_samples, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook

RECENT_ROWS = 512
"""How many of the latest samples or episodes a model's statistics are taken from."""
_HELD_ROWS, _DISTANCES, _LABELLED_ROWS_PER_UNIT = 2048, 2048, 16
_MAX_BYTES = 2**23  # each, for the recent rows, the held ones and the latest labelled ones
_LATEST_LABELLED_ROWS = 4096  # on which versions are evaluated
_MAX_LABELLED_BYTES = 2**26


class KeptSamples:
    """The latest rows and distances, a reservoir of held-out rows, and one of labelled rows."""

    def __init__(self, width: int, units: int, memory: float, seed: int) -> None:
        self._width, self._units, self._memory, self._seed = width, units, memory, seed
        recent, held = _recent_and_held_rows(width)
        self._rings = Rings(
            np.empty((recent, width)),  # not zeros, as in a `Reservoir`
            np.zeros(recent, np.int32),
            np.empty((_DISTANCES, 2)),
            np.zeros(3, np.int64),
            np.empty((0, width)),
            np.empty((0, 2), np.int64),
        )
        self.held = Reservoir(held, width, memory * HELD_SHARE)
        self.labelled = Reservoir(0, width, memory)

    @staticmethod
    def labelled_rows(width: int, units: int) -> int:
        return rows_within(_LABELLED_ROWS_PER_UNIT * max(units, 64), width, _MAX_LABELLED_BYTES, 1024)

    @staticmethod
    def full_bytes(width: int, labelled_rows: int, has_labels: bool) -> int:
        latest = has_labels * _latest_labelled_rows(width) * (8 * width + 16)
        rows = sum(_recent_and_held_rows(width)) + labelled_rows
        return Reservoir.full_bytes(rows, width) + 16 * _DISTANCES + latest

    @property
    def distance_count(self) -> int:
        return int(self._rings.counts[MEASURED])

    def recent(self, most: int = RECENT_ROWS) -> tuple[Floats, Array]:
        """The latest rows and their classes, oldest first."""
        recent, labels, _, counts, *_ = self._rings
        order = latest_in_ring(counts.item(RECENT), len(recent), most)
        return recent.take(order, axis=0, mode="wrap"), labels.take(order, mode="wrap")

    def distances(self, most: int = _DISTANCES) -> Floats:
        """[sample, 2]: the latest ones' distances from before they were learned, and the features lacked."""
        order = latest_in_ring(self.distance_count, _DISTANCES, most)
        return self._rings.measured.take(order, axis=0, mode="wrap")

    def latest_labelled(self, seen: int) -> tuple[Floats, Array, Integers]:
        """The latest rows with a label, of those after so many samples, with their classes and numbers."""
        rows, tags = self._latest()
        is_later = tags[:, 1] >= seen
        return rows[is_later], tags[is_later, 0], tags[is_later, 1]

    def _latest(self) -> tuple[Floats, Integers]:
        rings = self._rings
        order = latest_in_ring(rings.counts.item(LATEST), len(rings.latest) or 1, _LATEST_LABELLED_ROWS)
        return rings.latest.take(order, axis=0, mode="wrap"), rings.latest_tags.take(
            order, axis=0, mode="wrap"
        )

    def _set_latest(self, rows: Floats, tags: Integers, classes: int) -> None:
        self.make_room_for_latest()
        rings = self._rings
        rings.counts[LATEST] = count = min(len(tags), len(rings.latest))
        fill_samples(rings.latest[:count], rows[len(rows) - count :], "the latest labelled rows")
        fill(rings.latest_tags[:count], tags[len(tags) - count :], "their labels", 0, 2**62)
        require((rings.latest_tags[:count, 0] < classes).all(), "the latest labels")

    def make_room_for_latest(self) -> None:
        if not len(self._rings.latest):
            rows = _latest_labelled_rows(self._width)
            latest, tags = np.empty((rows, self._width)), np.empty((rows, 2), np.int64)
            self._rings = self._rings._replace(latest=latest, latest_tags=tags)

    def make_room_for_labelled(self) -> None:
        """Put off until a label comes, since most maps never get one."""
        if not self.labelled.slots:
            capacity = self.labelled_rows(self._width, self._units)
            self.labelled = Reservoir(capacity, self._width, self._memory)

    def add(self, rows: Floats, classes: Array, distances: Floats, seen: int) -> None:
        held, labelled = self.held.rows, self.labelled.rows
        run(keep, self._rings, held, labelled, rows, classes, distances, self._seed, seen)

    def recount_missing(self, counts: Integers) -> None:
        """Say how many features the samples measured last lacked. `add` counts columns."""
        order = latest_in_ring(self.distance_count, _DISTANCES, len(counts)) % _DISTANCES
        self._rings.measured[order, 1] = counts[len(counts) - len(order) :]

    def take_over(self, old: "KeptSamples", widening: Widening, classes: int) -> None:
        """Go on from those of a narrower model, in ones that are new."""
        state, (rows, labels) = old.state(), old.recent(len(self._rings.recent))
        state |= {"recent": widening.rows(rows), "recent_labels": labels}
        state |= {
            "counts": [len(rows), old.distance_count],
            "held": self.held.widened(state["held"], widening),
        }
        if state["labelled"] is not None:
            self.make_room_for_labelled()
            state["labelled"] = self.labelled.widened(state["labelled"], widening)
        if state["latest"] is not None:
            state["latest"][0] = widening.rows(state["latest"][0])
        self.restore(state, classes)

    def start_from(self, codebook: Codebook, learner: Learner, held: Floats | None) -> None:
        """Take up `held` rows, and make up labelled rows that would vote as the codebook's voters did."""
        if held is not None:
            self.held.start_with(held, -1, len(held), real=True)
        if codebook.votes is not None and learner.labels_by_vote:
            self.make_room_for_labelled()
            units, classes, counts = codebook.votes.T
            share = min(1, self.labelled.slots / max(counts.sum(), 1))
            entries = np.repeat(np.arange(len(counts)), np.ceil(counts * share).astype(np.int64))
            rows = learner.stand_ins(codebook, units[entries].astype(np.int64))
            # As lasting as real rows: labels may be scarce, and these may be all that is known of a class.
            self.labelled.start_with(rows, classes[entries].astype(np.int32), len(rows), real=True)

    def set_memory(self, half_life: float) -> None:
        self._memory = half_life
        self.held.set_half_life(half_life * HELD_SHARE)
        self.labelled.set_half_life(half_life)

    def relabel(self, new_index: Integers) -> None:
        self.labelled.relabel(new_index)
        for classes in (self.held.labels, self._rings.recent_labels[: self._rings.counts[RECENT]]):
            classes[:] = np.append(new_index, -1)[classes]
        if self._rings.counts[LATEST]:
            rows, tags = self._latest()
            tags[:, 0] = new_index[tags[:, 0]]
            self._set_latest(rows[tags[:, 0] >= 0], tags[tags[:, 0] >= 0], len(new_index))

    def state(self) -> State:
        recent, measured, latest = self._rings.counts.tolist()
        return {
            "counts": [recent, measured],
            "recent": self._rings.recent[:recent],
            "recent_labels": self._rings.recent_labels[:recent],
            "measured": self._rings.measured[:measured],
            "held": self.held.state(),
            "labelled": self.labelled.state() if self.labelled.slots else None,
            "latest": list(self._latest()) if latest else None,
        }

    def restore(self, state: State, classes: int) -> None:
        rings = self._rings
        recent, measured = rings.counts[:LATEST] = [
            whole(count, "a count of rows") for count in state["counts"]
        ]
        fill_samples(rings.recent[:recent], state["recent"], "the recent rows")
        fill(rings.recent_labels[:recent], state["recent_labels"], "the recent labels", -1, classes - 1)
        fill(rings.measured[:measured], state["measured"], "the recent distances", 0)
        self.held.restore(state["held"], classes)
        if state["labelled"] is not None:
            self.make_room_for_labelled()
            self.labelled.restore(state["labelled"], classes)
        if (latest := state.get("latest")) is not None:
            self._set_latest(latest[0], latest[1], classes)


def _latest_labelled_rows(width: int) -> int:
    return rows_within(_LATEST_LABELLED_ROWS, width, _MAX_BYTES, 64)


def _recent_and_held_rows(width: int) -> tuple[int, int]:
    return rows_within(RECENT_ROWS, width, _MAX_BYTES, 64), rows_within(_HELD_ROWS, width, _MAX_BYTES, 256)


def latest_in_ring(count: int, size: int, most: int) -> Integers:
    """Where the latest `most` entries lie, oldest first, in a ring of `size` that has been given `count`.

    The places run on past its end, rather than start again.
    """
    taken = min(count, size, most)
    return np.arange(first := (count - taken) % size, first + taken)
