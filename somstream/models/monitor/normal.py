"""What is normal for a stream. It is fitted once, and never changes."""

from collections.abc import Container, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from somstream.kernels.monitor import signs
from somstream.kernels.monitor.averages import AVERAGES, LEVEL, RELATION
from somstream.kernels.monitor.residuals import MOST_TERM, UNIT_ROOM, UNITS, Scaling, SmallMap
from somstream.kernels.monitor.signs import HABIT_ROWS, Limits
from somstream.kernels.vectors.lanes import round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Part
from somstream.protocol.incidents import DEFAULT_MARGIN

Parts = tuple[Part, ...]

MOST_COLUMNS = 512
"""That are watched. Only categories with many words make more."""
FARTHEST = 1e9
"""The greatest standard value."""
ANY_CHANGE = 1e30
"""The gain of a column that was always zero."""
FIRST_OF_ITS_KIND = 6.0
"""The score of a new word, or of a reading in a column that was always zero. One row of it is an incident."""

_ALIKE = 0.1  # of a deviation
_NO_HABITS = np.array([np.nan, np.nan, np.inf, np.inf, 1, 1, 0, 0])[:, None]


class Normal(Struct, frozen=True):
    """The last axis of each array is the column."""

    parts: Parts
    rows: int
    """From how many it was fitted."""
    frame: Floats
    """The center, and the gain, which is 0 for a column that had too few readings to be judged."""
    sizes: Array
    """The least size of a standard value that is not 0, and the greatest."""
    units: Array
    influence: Array
    links: Array
    weights: Array
    """One over the limit of each average, under the default margin."""
    habits: Floats

    @classmethod
    def blank(cls, parts: Parts, rows: int) -> Self:
        """One that finds fault with nothing."""
        width = len(parts)
        return cls(
            parts,
            rows,
            np.zeros((2, width)),
            np.zeros((2, width), np.float32),
            np.zeros((UNITS, width), np.float32),
            np.zeros(width, np.float32),
            np.eye(width, dtype=np.float32),
            np.zeros((AVERAGES, width), np.float32),
            _NO_HABITS.repeat(width, 1),
        )

    def in_columns(self, parts: Parts) -> "Normal":
        """For other columns of the same model. A word that it never saw is a fault, and a feature is not."""
        if parts == self.parts:
            return self
        places, wider = places_of(parts, self.parts), Normal.blank(parts, self.rows)
        known = np.flatnonzero(places >= 0)
        for name in ("frame", "sizes", "units", "influence", "weights", "habits"):
            getattr(wider, name)[..., known] = getattr(self, name)[..., places[known]]
        wider.links[np.ix_(known, known)] = self.links[np.ix_(places[known], places[known])]
        judged = {
            feature for (feature, part), gain in zip(self.parts, self.frame[1], strict=True) if gain and part
        }
        unseen = [
            column for column, (feature, _) in enumerate(parts) if places[column] < 0 and feature in judged
        ]
        wider.frame[1, unseen], wider.sizes[1, unseen] = ANY_CHANGE, FIRST_OF_ITS_KIND
        wider.weights[LEVEL, unseen] = 1
        return wider

    def with_sizes_for_zeros(self, largest: Floats) -> "Normal":
        """In a column that was always 0, measure readings by this one, unless it is 0 too."""
        columns = (self.sizes[0] > 0) & (self.sizes[1] < FARTHEST) & (largest > 0)
        frame, sizes = self.frame.copy(), self.sizes.copy()
        frame[1, columns], sizes[1, columns] = 1 / np.maximum(largest[columns], 1 / ANY_CHANGE), FARTHEST
        return msgspec.structs.replace(self, frame=frame, sizes=sizes)

    def is_like(self, other: "Normal") -> bool:
        """Whether every column has much the same mean and spread."""
        if self.parts != other.parts:
            return False
        gain, (center_change, gain_change) = self.frame[1], np.abs(self.frame - other.frame)
        return bool(((center_change * gain <= _ALIKE) & (gain_change <= _ALIKE * gain)).all())

    def has_unit_at(self, readings: Mapping[int, float], closely: Container[int]) -> bool:
        """Whether readings, by column, are within the limits of one unit. False if there are none.

        Those of the columns in `closely` must be so near that even their longest average would stay quiet.
        """
        columns = list(readings)
        center, gain = self.frame[:, columns]
        offsets = (np.array(list(readings.values())) - center) * gain - self.units[:, columns]
        lone, longest = self.weights[LEVEL, columns], self.weights[RELATION - 1, columns]
        weights = np.where([column in closely for column in columns], 2 * np.maximum(lone, longest), lone)
        return bool(columns and (np.abs(offsets) * weights < 1).all(1).any())

    def laid_out(self, margin: float) -> tuple[Scaling, SmallMap, Limits]:
        """For the kernels."""
        weights, habits = padded(self.weights), _NO_HABITS.repeat(room_for(len(self.parts)), 1)
        habits[:, : len(self.parts)] = self.habits
        stretch = margin / DEFAULT_MARGIN
        limits = Limits(
            1 / np.maximum(weights, np.float32(1e-30)), weights / np.float32(stretch), habits, stretch
        )
        small = empty_map(self.influence)
        small.by_column[:, :UNITS], small.by_unit[:, : len(self.parts)] = self.units.T, self.units
        small.links[:, : len(self.parts)] = self.links
        least, greatest = self.sizes
        return Scaling(padded(self.frame), padded(np.array([-greatest, greatest, least]))), small, limits

    def state(self) -> State:
        return msgspec.structs.asdict(self)

    @classmethod
    def restored(cls, state: State) -> Self:
        parts = msgspec.convert(state["parts"], Parts)
        require(0 < len(parts) <= MOST_COLUMNS, "the monitor's columns")
        normal = cls.blank(parts, whole(state["rows"], "the rows of what is normal"))
        fill(normal.frame, state["frame"], "the monitor's frame", -1e200, 1e200)
        fill(normal.sizes, state["sizes"], "the monitor's sizes", 0, FARTHEST)
        fill(normal.units, state["units"], "the monitor's units", -FARTHEST, FARTHEST)
        fill(normal.influence, state["influence"], "the monitor's influence", 0, 1)
        fill(normal.links, state["links"], "the monitor's links", -1e12, 1e12)
        fill(normal.weights, state["weights"], "the monitor's weights", 0, 1e12)
        fill(normal.habits, state["habits"], "the monitor's habits", -np.inf, np.inf, allows_nan=True)
        finest, coarsest = normal.habits[[signs.FINEST_GRID, signs.COARSEST_GRID]]
        require(((finest > 0) & np.isfinite(coarsest)).all(), "the monitor's grid")
        return normal

    @staticmethod
    def full_bytes(width: int) -> int:
        return 4 * (width + STRIDE) * (width + UNITS + UNIT_ROOM + 2 * AVERAGES + 2 * HABIT_ROWS + 8)


def room_for(width: int) -> int:
    return round_up(width, STRIDE)


def padded(array: Array) -> Array:
    """A copy with zeros that bring its columns to whole strides."""
    wider = np.zeros((*array.shape[:-1], room_for(array.shape[-1])), array.dtype)
    wider[..., : array.shape[-1]] = array
    return wider


def empty_map(influence: Array) -> SmallMap:
    width, room = len(influence), room_for(len(influence))
    by_column, by_unit = np.zeros((width, UNIT_ROOM), np.float32), np.zeros((UNITS, room), np.float32)
    most_terms = np.full(room, MOST_TERM, np.float32)
    return SmallMap(by_column, by_unit, influence, most_terms, np.zeros((width, room), np.float32))


def places_of(parts: Sequence[Part], among: Sequence[Part]) -> Integers:
    """Each part's place among the others, or -1."""
    places = {part: place for place, part in enumerate(among)}
    return np.array([places.get(part, -1) for part in parts])
