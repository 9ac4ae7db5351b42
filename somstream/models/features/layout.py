"""Which columns a model's features became, and the way from the one to the other and back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from somstream.models.features.words import is_number, levels_of, word_for
from somstream.models.state import State, require
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook, Part, first_parts, parts_fit
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.options import FeatureType, Options, by_index
from somstream.protocol.samples import Samples, with_float32

FULL_TURN = {"angle": 360.0, "radians": 2 * math.pi}


@dataclass(frozen=True)
class Layout:
    """A number is one column, an angle is its cosine and sine, and a category has a 0 or 1 for each word.

    A model's first features have a column from the start. Any other is added at the end, with the first
    value that needs it, so the columns depend on the samples alone, and not on how they were batched.
    """

    count: int
    """Of the user's features. The other fields know them by their index."""
    names: tuple[str, ...] | None = None
    types: Mapping[int, FeatureType] = field(default_factory=dict)
    missing: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    parts: tuple[Part, ...] | None = None
    """As in a `Codebook`. None while each feature is a number, and so its own column."""
    inferred: frozenset[int] = frozenset()
    """The categories that were not declared. They take no numbers."""
    blank: frozenset[int] = frozenset()
    """The features with no declared type that have had no value yet, so may still become categories."""

    @classmethod
    def first(cls, options: Options, count: int, names: tuple[str, ...] | None) -> Self:
        """That of a model which has learned nothing."""
        types = by_index(getattr(options, "types", None), "types", names, count)
        missing = by_index(getattr(options, "missing", None), "missing", names, count)
        blank = frozenset(range(count) if options.kind != "assom" else ()).difference(types)
        return cls(count, names, types, missing, first_parts(count, types) if types else None, blank=blank)

    @classmethod
    def of(cls, book: Codebook) -> Self:
        count, names = book.feature_count, book.features
        types, missing = by_index(book.types, "types", names, count), by_index(book.missing, "", names, count)
        return cls(count, names, types, missing, book.parts)

    def back_at(self, book: Codebook) -> Self:
        """With a version's columns and categories, but the features and placeholders that there are now."""
        then = Layout.of(book)
        declared = {feature: kind for feature, kind in self.types.items() if feature not in self.inferred}
        inferred = frozenset(then.types).difference(declared)
        blank = (self.blank | self.inferred | set(range(then.count, self.count))).difference(
            declared, inferred
        )
        types = {**then.types, **declared}
        parts = then.all_parts if types or then.count < self.count else then.parts
        return replace(self, types=types, parts=parts, inferred=inferred, blank=blank)

    def key(self, feature: int) -> str:
        """A feature as the options name it."""
        return self.names[feature] if self.names else str(feature)

    def codebook_fields(self) -> dict[str, Any]:
        return {
            "features": self.names,
            "types": {self.key(feature): kind for feature, kind in sorted(self.types.items())} or None,
            "missing": {self.key(feature): own for feature, own in sorted(self.missing.items())} or None,
            "parts": self.parts,
            "columns": self.parts and tuple(self._column_name(*part) for part in self.parts),
        }

    def _column_name(self, feature: int, part: str | None) -> str:
        if part is None:
            return self.key(feature)
        return f"{self.key(feature)}={part}" if feature in self.words else f"{part}({self.key(feature)})"

    def state(self) -> State:
        """What the options do not say."""
        return {"parts": self.parts, "inferred": sorted(self.inferred), "blank": sorted(self.blank)}

    def restored(self, state: State) -> Self:
        """From a `first` layout."""
        inferred, blank = (msgspec.convert(state[name], frozenset[int]) for name in ("inferred", "blank"))
        parts = msgspec.convert(state["parts"], tuple[Part, ...] | None)
        types: dict[int, FeatureType] = {**self.types, **dict.fromkeys(inferred, "category")}
        require(inferred | blank <= self.blank and not inferred & blank, "the list of categories")
        require(not types if parts is None else parts_fit(parts, types, self.count), "the list of columns")
        require(self.names or not parts or len(dict(parts)) == self.count, "the list of columns")
        return replace(self, types=types, parts=parts, inferred=inferred, blank=blank)

    @cached_property
    def is_plain(self) -> bool:
        """Whether samples are learned just as they come."""
        return self.parts is None and not self.missing

    @cached_property
    def has_huge_placeholders(self) -> bool:
        return any(abs(number) > MAX_MAGNITUDE for own in self.missing.values() for number in own)

    @property
    def width(self) -> int:
        return self.count if self.parts is None else len(self.parts)

    @property
    def all_parts(self) -> tuple[Part, ...]:
        return self.parts or first_parts(self.count, {})

    @cached_property
    def columns(self) -> dict[int, list[int]]:
        """Of each feature that has any."""
        columns: dict[int, list[int]] = {}
        for column, (feature, _) in enumerate(self.all_parts):
            columns.setdefault(feature, []).append(column)
        return columns

    @cached_property
    def words(self) -> dict[int, dict[str, int]]:
        """For each category, the column of each of its words."""
        words: dict[int, dict[str, int]] = {at: {} for at, kind in self.types.items() if kind == "category"}
        for column, (feature, word) in enumerate(self.parts or ()):
            if feature in words and word is not None:
                words[feature][word] = column
        return words

    @cached_property
    def angles(self) -> dict[int, list[int]]:
        """For each angle, the columns of its cosine and its sine."""
        return {at: own for at, own in self.columns.items() if self.types.get(at) in FULL_TURN}

    @cached_property
    def word_columns(self) -> Integers:
        return np.array([at for feature in self.words for at in self.columns.get(feature, ())], np.int64)

    @cached_property
    def owners(self) -> Integers:
        """[column]: its feature."""
        return np.array([feature for feature, _ in self.all_parts])

    @cached_property
    def _first_columns(self) -> Integers:
        return np.array([own[0] for own in self.columns.values()])

    @cached_property
    def number_columns(self) -> Integers:
        return np.flatnonzero(~np.isin(self.owners, list(self.types)))

    @cached_property
    def _placeholders(self) -> Floats:
        """[place, feature]: each as it was given and as float32 rounds it, filled up with NaN."""
        table = np.full((2 * max(map(len, self.missing.values())), self.count), np.nan)
        for feature, own in self.missing.items():
            numbers = with_float32(own)
            table[: len(numbers), feature] = numbers
        return table

    def without_placeholders(self, samples: Samples) -> Samples:
        """With NaN for the numbers that mean missing. The samples may have more features, or fewer."""
        if not self.missing:
            return samples
        table = self._placeholders[:, : samples.values.shape[1]]
        absent = np.zeros(samples.values.shape, bool)
        for placeholders in table:
            absent[:, : self.count] |= samples.values[:, : self.count] == placeholders
        for feature in self.missing.keys() & (samples.levels or ()):
            levels, places = levels_of(samples, feature)
            takes_text = feature in self.words and feature not in self.inferred
            numbers = [
                float(level) if isinstance(level, float) or (takes_text and is_number(level)) else np.nan
                for level in levels
            ]
            absent[:, feature] = np.isin([*numbers, np.nan], table[:, feature])[places]
        if not absent.any():
            return samples
        return msgspec.structs.replace(samples, values=np.where(absent, np.nan, samples.values))

    def to_columns(self, samples: Samples) -> Samples:
        """Samples that have no placeholders, as a rule takes them. An unseen word is 0 in every column.

        A feature that is no category here counts as missing if it has words, and later features are left out.
        """
        values, worded = samples.values, samples.levels or {}
        if self.parts is None and not worded and values.shape[1] == self.count:
            return samples
        rows, numbers = np.zeros((len(values), self.width)), self.number_columns
        rows[:, numbers] = values[:, self.owners[numbers]]
        for feature in worded.keys() - self.words.keys():
            rows[:, self.columns.get(feature, [])] = np.nan
        for feature, (cosine, sine) in self.angles.items():
            turn = FULL_TURN[self.types[feature]]
            radians = values[:, feature].astype(np.float64) % turn * (2 * math.pi / turn)
            rows[:, cosine], rows[:, sine] = np.cos(radians), np.sin(radians)
        for feature, words in self.words.items():
            levels, places = levels_of(samples, feature)
            columns = np.array([*(words.get(word_for(level), -1) for level in levels), -1])[places]
            known = np.flatnonzero(columns >= 0)
            rows[known, columns[known]] = 1
            if len(known) < len(rows):
                rows[np.flatnonzero(places < 0)[:, None], self.columns.get(feature, [])] = np.nan
        return Samples(rows, single=samples.single)

    def to_features(self, rows: Floats) -> Samples:
        """Rows or units in the user's features. A category is the word whose column is largest."""
        if self.parts is None:
            return Samples(rows)
        values, numbers = np.full((len(rows), self.count), np.nan), self.number_columns
        values[:, self.owners[numbers]] = rows[:, numbers]
        for feature, (cosine, sine) in self.angles.items():
            turn = FULL_TURN[self.types[feature]]
            # Twice, since a tiny negative angle first rounds up to a full turn.
            values[:, feature] = (
                np.arctan2(rows[:, sine], rows[:, cosine]) / (2 * math.pi) * turn % turn % turn
            )
        worded = {feature: words for feature, words in self.words.items() if words}
        for feature, words in worded.items():
            shares = rows[:, list(words.values())]
            values[:, feature] = np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(1))
        return Samples(values, levels={feature: tuple(words) for feature, words in worded.items()} or None)

    def places_in(self, other: "Layout") -> Integers:
        """[column]: the same column of another layout of the same model, or -1."""
        places = {part: column for column, part in enumerate(other.all_parts)}
        return np.array([places.get(part, -1) for part in self.all_parts])

    def absent(self, rows: Floats) -> Array:
        """[row, feature that has columns]: whether it is missing."""
        return np.isnan(rows if self.parts is None else rows[:, self._first_columns])

    def count_unseen(self, rows: Floats) -> Floats:
        """How many words each row of `to_columns` had that have no column."""
        firsts = [self.columns[feature][0] for feature in self.words if feature in self.columns]
        return np.asarray((~np.isnan(rows[:, firsts])).sum(1) - (rows[:, self.word_columns] == 1).sum(1))

    def residuals(self, offsets: Floats, rows: Floats) -> Floats:
        """[row, feature], from the scaled offsets of rows' columns. An angle's has a sign."""
        if self.parts is None:
            return offsets
        residuals = np.full((len(rows), self.count), np.nan)
        for feature, own in self.columns.items():
            is_number = feature not in self.types
            residuals[:, feature] = (
                offsets[:, own[0]] if is_number else np.linalg.norm(offsets[:, own], axis=1)
            )
        for feature, (cosine, sine) in self.angles.items():
            turned = rows[:, cosine] * offsets[:, sine] - rows[:, sine] * offsets[:, cosine]
            residuals[:, feature] = np.copysign(residuals[:, feature], turned)
        return residuals

    def sum_by_feature(self, values: Floats) -> Floats:
        """Along the last axis, which has a value for each column."""
        if self.parts is None:
            return values
        sums = np.zeros((*values.shape[:-1], self.count))
        np.add.at(sums.T, self.owners, values.T)
        return sums


class LiveLayout:
    """Where a model's encoders find its present layout, so that they can pass over what came after them."""

    layout: Layout | None = None


def as_objects(samples: Samples) -> Array:
    """Samples as an array of numbers and words. A missing word is None."""
    cells = samples.values.astype(object)
    for feature in samples.levels or ():
        cells[:, feature] = samples.cells(feature)
    return cells
