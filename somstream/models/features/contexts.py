"""What a version knows of the rows in which each word occurs, and the words that a row's values rule out."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from somstream.formats.numbers import VERSION_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.models.state import require
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import Damaged

RULED_OUT_NOVELTY = 1.5
"""The least novelty of a row with such a word."""
_ROWS_AT_A_TIME = 2048


class Exclusions(Struct):
    """Ranges of single columns in which a word hardly ever occurs. Each array has an entry for each range."""

    words: Array
    """The column of the word."""
    columns: Array
    low: Array
    high: Array

    def cover(self, rows: Floats) -> Array:
        """[row, range]: whether the row has the word, and a value in the range."""
        values = rows[:, self.columns]
        return np.asarray((rows == 1)[:, self.words] & (values > self.low) & (values <= self.high))

    def take(self, chosen: Array) -> "Exclusions":
        return Exclusions(*(array[chosen] for array in msgspec.structs.astuple(self)))

    def check(self, width: int) -> None:
        _require_columns(width, self.words, self.columns)
        _require_numbers(self.words.shape, self.low, self.high)
        require(self.words.shape == self.columns.shape, "an array's shape")


class Discriminant(Struct):
    """Tells a category's words apart by several columns together, as linear discriminant analysis does."""

    words: Array
    """[word]: its column. Words that are too rare to be judged are left out."""
    log_shares: Array
    """[word]: of the rows that have it."""
    columns: Array
    low: Array
    high: Array
    """[column]: the bounds that values are held within, so that a glitch counts for little."""
    weights: Array
    """[column, word]"""
    offsets: Array
    """[word]"""
    limit: float
    """The most evidence against a word that is still normal."""

    def evidence(self, rows: Floats) -> Floats:
        """[row, word]: the log of how much rarer the row's values make the word. NaN if one is missing."""
        values = rows[:, self.columns].clip(self.low, self.high) - self.low
        # Not as a matrix product, whose rounding depends on the number of threads.
        fits = np.einsum("nc,cw->nw", values, self.weights) + self.offsets
        return np.asarray((fits + self.log_shares).max(1, keepdims=True) - fits)

    def check(self, width: int) -> None:
        _require_columns(width, self.words, self.columns)
        require(len(self.words), "the number of words")
        _require_numbers(self.words.shape, self.log_shares, self.offsets)
        _require_numbers(self.columns.shape, self.low, self.high)
        _require_numbers((len(self.columns), len(self.words)), self.weights)


class Contexts(Struct):
    """Both ways to rule out a word: the one finds ranges of any shape, and the other adds up weak signs."""

    exclusions: Exclusions
    discriminants: list[Discriminant]
    false_alarms: float
    """The share of normal rows in which a word is ruled out."""

    def rule_out(self, rows: Floats) -> Array:
        """[row]: whether it has a word that its other values rule out."""
        found = np.zeros(len(rows), bool)
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            for verdicts in self._verdicts(rows[part]):
                found[part] |= verdicts.any(1)
        return found

    def _verdicts(self, rows: Floats) -> Iterator[Array]:
        yield self.exclusions.cover(rows)
        for each in self.discriminants:
            yield (rows[:, each.words] == 1) & (each.evidence(rows) > each.limit)

    def to_array(self) -> Array:
        """For `Codebook.contexts`."""
        fields = msgspec.structs.asdict(self) | {
            "exclusions": msgspec.structs.asdict(self.exclusions),
            "discriminants": list(map(msgspec.structs.asdict, self.discriminants)),
        }
        return np.frombuffer(seal(fields, VERSION_FORMAT), np.uint8)

    @classmethod
    def of(cls, book: Codebook) -> Self | None:
        stored = book.contexts
        return None if stored is None else cls.from_array(stored, book.dim, f"version {book.version}")

    @classmethod
    def from_array(cls, stored: Array, width: int, owner: str) -> Self:
        what = f"what {owner} knows of its words"
        try:
            require(isinstance(stored, np.ndarray), "its type")
            contexts = msgspec.convert(unseal(stored.tobytes(), VERSION_FORMAT, what), cls)
            contexts.exclusions.check(width)
            for each in contexts.discriminants:
                each.check(width)
            require(0 <= contexts.false_alarms < 0.01, "the share of false alarms")
        except (ValueError, msgspec.ValidationError) as error:
            raise Damaged(f"{what} is malformed: {error}") from None
        return contexts


def _require_columns(width: int, *arrays: Array) -> None:
    for array in arrays:
        require(array.dtype == np.int64 and array.ndim == 1, "an array's shape")
        require(((array >= 0) & (array < width)).all(), "a column")


def _require_numbers(shape: tuple[int, ...], *arrays: Array) -> None:
    require(all(array.dtype == np.float64 and array.shape == shape for array in arrays), "an array's shape")
