"""Numbers such as -9999, which loggers write where they have no reading."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np

from somstream.protocol.arrays import Array

_NINES = [(10 ** (whole + decimals) - 1) / 10**decimals for whole in range(2, 8) for decimals in range(3)]
_LIMITS_OF_INTEGERS = (-32768, -32767, 32767, 65535, -3276.8, 3276.7, 6553.5, -(2**31), 2**31 - 1, 2**32 - 1)
_OF_MAKERS = (-127, -200, -999.25, -6999, 6999, -7999, 7999, -8888, -888)
USUAL = np.array(sorted([*_NINES, *(-value for value in _NINES), *_LIMITS_OF_INTEGERS, *_OF_MAKERS]), float)
_HUGE = 1e20
"""From here on, any number is a usual placeholder, such as 9.9e37 for an overload."""
_MAX_HUGE = 4  # in one column
_FEW_LEVELS = 2


@cache
def _as_stored(kind: str) -> dict[float, float]:
    """The usual placeholders, by what each becomes in floats of this size."""
    return dict(zip(USUAL.astype(kind).tolist(), USUAL.tolist(), strict=True))


class Placeholders:
    """Blanks the placeholders in one series of samples, each from the first time that it appears.

    A usual placeholder is one if it repeats, and lies far outside the rest of its column or fills all of it.
    """

    def __init__(
        self, known: Mapping[int, Collection[float]], given: Sequence[float], watched: Collection[int]
    ) -> None:
        """`known` are placeholders by column, and `given` those of any column. Others are looked for only
        in the `watched` columns.
        """
        self.found = defaultdict(set, {column: set(own) for column, own in known.items()})
        """By column. It has one of `given` only once that has appeared there."""
        self._given, self._watched = given, watched
        self._lone: Counter[tuple[int, float]] = Counter()
        self._levels: defaultdict[int, set[float]] = defaultdict(set)
        """Each column's first distinct readings, until there are more than a few."""
        self._ranges: dict[int, tuple[float, float]] = {}

    def blank(self, columns: Mapping[int, Array], is_all: bool) -> list[tuple[int, float, bool]]:
        """Put NaN in their places. Return those that are new, with their column and whether they repeat.

        One that has not repeated yet is blanked too, since it could not be taken back once it was learned,
        unless this `is_all` that there will be.
        """
        suspects = {}
        for column, values in columns.items():
            for number in {*self._given, *self.found.get(column, ())}:
                if (hits := values == values.dtype.type(number)).any():
                    values[hits] = np.nan
                    self.found[column].add(number)
            if column in self._watched:
                suspects[column] = self._suspects(column, values)
        news = []
        # What is plainly a placeholder in one column needs less evidence in the next.
        suspect_columns = sum(map(bool, suspects.values()))
        for others in (False, True):
            shown = set().union(*self.found.values()) if others else set()
            for column, counts in suspects.items():
                for number, count in list(counts.items()):
                    repeats = number in shown or count + self._lone[column, number] > 1
                    if not self._stands_out(column, number, shown, suspect_columns):
                        continue
                    if repeats or (others and not is_all):
                        columns[column][columns[column] == columns[column].dtype.type(number)] = np.nan
                        news.append((column, number, repeats))
                        self._lone[column, number] += counts.pop(number)
                    if repeats:
                        self.found[column].add(number)
        for column, counts in suspects.items():
            if counts:  # They are readings.
                self._widen(column, min(counts), max(counts))
        return news

    def _suspects(self, column: int, values: Array) -> dict[float, int]:
        """The usual placeholders at the ends of a column, with their counts. The rest widens its range."""
        counts: dict[float, int] = {}
        usual = _as_stored(values.dtype.str)
        while len(values):
            low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
            ends = [end for end in (low, high) if end in usual]
            ends += [end for end in (low, high) if _HUGE <= abs(end) < np.inf and len(counts) < _MAX_HUGE]
            if not ends:
                if low <= high:
                    self._widen(column, low, high)
                    if len(levels := self._levels[column]) <= _FEW_LEVELS:
                        levels.update(np.unique(values[~np.isnan(values)])[: _FEW_LEVELS + 1].tolist())
                break
            rest = values[values != ends[0]]
            counts[usual.get(ends[0], ends[0])], values = len(values) - len(rest), rest
        return counts

    def _widen(self, column: int, low: float, high: float) -> None:
        before = self._ranges.get(column, (low, high))
        self._ranges[column] = min(low, before[0]), max(high, before[1])

    def _stands_out(self, column: int, number: float, shown: Collection[float], suspect_columns: int) -> bool:
        if column not in self._ranges:
            # A humidity may well stay at 99, and a pressure at 999, but seldom both.
            return not 0 < number < 1000 or number in shown or suspect_columns > 2
        low, high = self._ranges[column]
        gap = max(low - number, number - high)
        is_likely = number in shown or number <= -888 or number > 1000
        if not is_likely and 0 < number < 100 and (high >= 50 or low == high):
            return False  # It may be the top of a percentage.
        # Beside a few levels, as of a setting, a negative number may be one more.
        if number < 0 <= low and (is_likely or len(self._levels[column]) > _FEW_LEVELS):
            return True
        return gap > max((0.4 if is_likely else 1.5) * (high - low), abs(number) / 4)
