"""How samples add columns to a layout, and how what was learned is carried over to the wider one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from somstream.models.features.layout import FULL_TURN, Layout
from somstream.models.features.words import first_rows, is_number, word_for
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.options import FeatureType
from somstream.protocol.samples import MAX_EXACT, Samples

MAX_CATEGORIES = 256
"""Of one feature."""


class Growth:
    """What some samples, which have no placeholders, bring that is new to a layout.

    It refuses a value that its category cannot take. Words among numbers are left to `require_numbers`.
    """

    def __init__(self, layout: Layout, samples: Samples) -> None:
        self._layout = layout
        self.categories = set(layout.words)
        """The features that are categories once the samples are learned."""
        for feature in layout.blank.intersection(samples.levels or ()):
            if (firsts := first_rows(samples, feature)) and not is_number(firsts[0][1]):
                self.categories.add(feature)
        self._new: list[tuple[int, int, str | None]] = []  # a row, and the part that it is the first to need
        for feature in self.categories:
            self._new += [(row, feature, word) for word, row in self._new_words(samples, feature).items()]
        if layout.parts is not None and len(layout.columns) < layout.count:
            for feature in set(range(layout.count)).difference(layout.columns, self.categories):
                if len(rows := np.flatnonzero(~np.isnan(samples.values[:, feature]))):
                    own = ("cos", "sin") if layout.types.get(feature) in FULL_TURN else (None,)
                    self._new += [(int(rows[0]), feature, part) for part in own]
        self._new.sort(key=itemgetter(0, 1))
        self._filled = layout.blank and layout.blank - _without_values(samples.values, list(layout.blank))

    def steps(self) -> Iterator[tuple[int, Layout]]:
        """Each row that needs new columns, and the layout from there on."""
        layout = self._layout
        for row, new in groupby(self._new, itemgetter(0)):
            yield row, (layout := self._with(layout, list(new)))

    def result(self) -> Layout:
        """The layout after the last row."""
        layout = self._with(self._layout, self._new) if self._new else self._layout
        return replace(layout, blank=layout.blank - self._filled) if self._filled else layout

    def _with(self, layout: Layout, new: Sequence[tuple[int, int, str | None]]) -> Layout:
        parts = list(layout.all_parts)
        for _, feature, part in new:
            own = layout.columns.get(feature)
            if own and parts[own[0]][1] is None:  # A first word takes the column that waited for it.
                parts[own[0]] = feature, part
            else:
                parts.append((feature, part))
        inferred = layout.inferred | (self.categories & {each[1] for each in new}).difference(layout.types)
        types: dict[int, FeatureType] = {**layout.types, **dict.fromkeys(inferred, "category")}
        return replace(
            layout, types=types, parts=tuple(parts), inferred=inferred, blank=layout.blank - inferred
        )

    def _new_words(self, samples: Samples, feature: int) -> dict[str, int]:
        layout, new = self._layout, dict[str, int]()
        known = layout.words.get(feature, {})
        is_declared = feature in layout.types and feature not in layout.inferred
        for row, level in first_rows(samples, feature):
            if level in known:
                continue
            if not is_declared and is_number(level):
                raise BadRequest(
                    f"{samples.where(row, feature)} is the number {level!r:.40}, but the feature began with "
                    "words; if a number can be one of its categories, declare it a category in option types"
                )
            if isinstance(level, float) and abs(level) >= MAX_EXACT:
                raise BadRequest(
                    f"{samples.where(row, feature)} is about {level:.6g}, too large a number to be told from "
                    "the next; send such a category as text"
                )
            if (word := word_for(level)) not in known:
                new.setdefault(word, row)
            if len(known) + len(new) > MAX_CATEGORIES:
                raise TooLarge(
                    f"{samples.where(row, feature)} is {level!r:.40}, which makes {MAX_CATEGORIES + 1} "
                    f"categories; the limit for a feature is {MAX_CATEGORIES}"
                )
        return new


def _without_values(values: Array, features: list[int]) -> set[int]:
    # The first row settles most, which saves a pass over a large first batch.
    unsettled = np.array(features)[np.isnan(values[:1, features]).all(0)]
    return set(unsettled[np.isnan(values[:, unsettled]).all(0)].tolist())


class Widening:
    """One of `Growth.steps`, for a rule's arrays. `first` is the row that needs it, in the new columns."""

    def __init__(self, old: Layout, new: Layout, first: Floats) -> None:
        self.old, self.new = old, new
        self.columns = np.flatnonzero(new.places_in(old) < 0)
        """Those that are added, or have been given their first word."""
        self.is_word = np.isin(self.columns, new.word_columns)
        features = new.owners[self.columns].tolist()
        self._siblings = np.array([next(iter(old.words.get(at, {}).values()), -1) for at in features])
        self.starts = np.where(self._siblings < 0, first[self.columns], 0)
        """What every unit starts from: 0 for one more word, and else the only value there has been."""

    def padded(self, array: Array, fill: Array | float, axis: int = -1) -> Array:
        """A copy with `fill` in the new columns, which lie along `axis`."""
        array = np.moveaxis(array, axis, -1)
        wider = np.empty((*array.shape[:-1], self.new.width), array.dtype)
        wider[..., : self.old.width], wider[..., self.columns] = array, fill
        return np.moveaxis(wider, -1, axis)

    def rows(self, rows: Floats) -> Floats:
        """Remembered rows. One that had another word did not have the new one; the rest are not known."""
        return self.padded(
            rows, np.where((self._siblings < 0) | np.isnan(rows[:, self._siblings]), np.nan, 0)
        )
