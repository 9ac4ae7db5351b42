"""The states that one fit found. A table never changes."""

from typing import Self

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from somstream.kernels.jit import run
from somstream.kernels.monitor import states as kernels
from somstream.kernels.monitor.states import AXES, CENTER, GAIN, TAILS, Contest, Rule
from somstream.models.monitor.normal import FARTHEST, MOST_COLUMNS, Parts, places_of
from somstream.models.monitor.watcher import NO_TIMES
from somstream.models.state import State, fill, fill_samples, real, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import MOST_STATES

MOST_ID = 2**31 - 1


class Table(Struct, frozen=True):
    """Each state is a Student distribution, on a few axes that all share. See `Rule` for the arrays."""

    parts: Parts
    ids: tuple[int, ...]
    centers: Floats
    """[state, column], in the user's units. NaN for a column that had no readings."""
    spreads: Floats
    """[state, column]: the deviation of the mean of a few rows."""
    frame: Floats
    axes: Array
    shapes: Array
    """Upper triangles, with zeros for the axes that are not used."""
    patience: float
    """The lead in evidence that a switch needs."""
    by_motion: bool
    """Whether the states differ in how the sensors move, and not just in their levels."""
    rows: int
    """From how many it was fitted."""

    def rule(self) -> Rule:
        return rule_for(self.frame, self.axes, standard_values(self.centers, self.frame), self.shapes)

    def states_of(self, rows: Floats) -> Integers:
        """Each row's likeliest id, with no regard to the other rows. -1 for one that has no values."""
        ids = np.array(self.ids)[path_of(self.rule(), rows, 0.0)]
        return np.where(have_values(rows), ids, -1)

    def shown_centers(self) -> Floats:
        """With 0 where only the rounding of the standard values, which are float32, has left another."""
        return np.where(np.abs(self.centers) < 5e-7 * np.abs(self.frame[CENTER]), 0.0, self.centers)

    def contrasts(self) -> Floats:
        """[state, column]: how many spreads lie between its center and that of the farthest state."""
        spreads = self.spreads + 1e-6 * np.abs(self.centers) + 1e-100
        apart = np.abs(self.centers - self.centers[:, None]) / ((spreads + spreads[:, None]) / 2)
        return np.asarray(np.fmax.reduce(apart, initial=0))

    def in_columns(self, parts: Parts) -> "Table":
        """For other columns of the same model. Those that it does not know count for nothing."""
        if parts == self.parts:
            return self
        places = places_of(parts, self.parts)
        is_known = places >= 0
        return replace(
            self,
            parts=parts,
            centers=np.where(is_known, self.centers[:, places], np.nan),
            spreads=self.spreads[:, places] * is_known,
            frame=self.frame[:, places] * is_known,
            axes=self.axes[places] * is_known[:, None],
        )

    def state(self) -> State:
        return msgspec.structs.asdict(self)

    @classmethod
    def restored(cls, state: State) -> Self:
        parts, ids = msgspec.convert(state["parts"], Parts), msgspec.convert(state["ids"], tuple[int, ...])
        width, count = len(parts), len(ids)
        require(0 < width <= MOST_COLUMNS, "the states' columns")
        require(0 < len(set(ids)) == count <= MOST_STATES and 0 < min(ids) <= max(ids) <= MOST_ID, "a state")
        table = cls(
            parts,
            ids,
            np.empty((count, width)),
            np.empty((count, width)),
            np.empty((4, width)),
            np.empty((width, AXES), np.float32),
            np.empty((count, AXES, AXES), np.float32),
            real(state["patience"], "the states' patience", 0, 1e6),
            bool(state["by_motion"]),
            whole(state["rows"], "the rows of the states"),
        )
        fill_samples(table.centers, state["centers"], "a state's center")
        fill(table.spreads, state["spreads"], "a state's spread", 0, 1e200)
        fill(table.frame, state["frame"], "the states' frame", -1e200, 1e200)
        fill(table.axes, state["axes"], "the states' axes", -1e6, 1e6)
        fill(table.shapes, state["shapes"], "a state's shape", -1e6, 1e6)
        return table

    @staticmethod
    def full_bytes(width: int) -> int:
        return MOST_STATES * (16 * width + 4 * AXES**2) + width * (32 + 4 * AXES) + 1000


def standard_values(rows: Floats, frame: Floats) -> Floats:
    """With 0 for what is missing."""
    values = (rows - frame[CENTER]) * frame[GAIN]
    return np.where(values == values, np.minimum(np.maximum(values, -FARTHEST), FARTHEST), 0)


def have_values(rows: Floats) -> Array:
    """[row]: whether it has any."""
    found: Array = rows[:, 0] == rows[:, 0]
    found[~found] = ~np.isnan(rows[~found]).all(1)
    return found


def rule_for(frame: Floats, axes: Array, centers: Array, shapes: Array) -> Rule:
    """`centers` are standard values."""
    axes, centers, shapes = (np.ascontiguousarray(each, np.float32) for each in (axes, centers, shapes))
    gains = shapes.diagonal(0, 1, 2).astype(np.float64)
    power = float(TAILS + np.count_nonzero(gains[0])) / 2
    widths = np.where(gains > 0, gains, 1).prod(1) ** (-1 / power)
    return Rule(np.ascontiguousarray(frame), axes, centers, centers @ axes, shapes, widths, power)


def new_contest(states: int) -> Contest:
    rivals, offsets = np.zeros((states, kernels.RIVAL_FIELDS)), np.empty((states, AXES), np.float32)
    return Contest(np.array([-1, np.nan, 0]), rivals, offsets, np.empty(states))


def path_of(rule: Rule, rows: Array, patience: float) -> Integers:
    """[row]: the index of its state."""
    if len(rule.widths) == 1:
        return np.zeros(len(rows), np.int64)
    rows, contest = np.require(rows, np.float64, ["C", "A"]), new_contest(len(rule.widths))
    switches = np.empty((len(rows) + 1, kernels.SWITCH_FIELDS))
    switches[0] = 0  # in case no row has a value
    count = run(kernels.follow_states, rule, contest, float(patience), rows, NO_TIMES, 0, switches)
    starts, states = switches[: max(count, 1), [kernels.START, kernels.STATE]].astype(np.int64).T
    return np.repeat(states, np.append(starts[1:], len(rows)) - np.append(0, starts[1:]))
