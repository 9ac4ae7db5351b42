"""From rows to a compact file: each value within a tolerance, or as codes with the rows that they miss."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
from msgspec.structs import replace

from somstream.compact.coding import Coder
from somstream.compact.columns import (
    Column,
    pack_column,
    pack_mask,
    pack_numbers,
    pack_text,
    pack_words,
)
from somstream.compact.frames import MAGIC, MAX_ROWS, MAX_VALUES, Codes, End, Head, Part, write_frame
from somstream.models.features.layout import FULL_TURN, Layout
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Samples, arrange, listed, require_suitable, within_range

_PART_VALUES = 2**21
_TIME_TOLERANCE = 5e-7  # which makes the step a microsecond


class Rows(NamedTuple):
    """Samples, or episodes of one length, with what goes in front of each."""

    samples: Samples
    texts: Mapping[str, Array] = {}
    times: Floats | None = None

    def parts(self) -> Iterator["Rows"]:
        size = self.samples.values.size // max(self.samples.count, 1)
        if size > MAX_VALUES:
            raise TooLarge(f"a row has {size:,} values; a compact file takes up to {MAX_VALUES:,}")
        step = min(_PART_VALUES // max(size, 1) + 1, MAX_ROWS)
        for start in range(0, self.samples.count, step):
            texts = {name: cells[start : start + step] for name, cells in self.texts.items()}
            times = None if self.times is None else self.times[start : start + step]
            yield Rows(self.samples.part(start, start + step), texts, times)


@dataclass
class Errors:
    """Of each feature's decoded values. That of a word is 1 if it is another."""

    types: Mapping[int, str] = field(default_factory=dict)
    sums: dict[int, tuple[int, float, float]] = field(default_factory=dict)
    """How many values there were, the sum of their squared errors, and the worst."""

    def add(self, feature: int, errors: Array) -> None:
        if turn := FULL_TURN.get(self.types.get(feature, "")):
            errors = (errors + turn / 2) % turn - turn / 2
        errors = np.abs(errors[~np.isnan(errors)], dtype=np.float64)
        count, squares, worst = self.sums.get(feature, (0, 0.0, 0.0))
        self.sums[feature] = count + len(errors), squares + float(errors @ errors), errors.max(initial=worst)

    def typical_and_worst(self, features: Sequence[int]) -> tuple[float, float] | None:
        """The root mean square and the largest, over these features together. None if they had no value."""
        counts, squares, worst = np.array([self.sums.get(each, (0, 0, 0)) for each in features]).T
        return (float(squares.sum() / counts.sum()) ** 0.5, float(worst.max())) if counts.any() else None


class Packer:
    """Writes one file, and counts what went into it.

    With a `coder`, rows become its codes, and unless `codes_only`, those that it does not describe are kept.
    With none, each feature is rounded to its tolerance, which is by its key, or under None for all others.
    """

    def __init__(
        self,
        coder: Coder | None = None,
        tolerance: Mapping[str | None, float] | None = None,
        codes_only: bool = False,
        errors: Errors | None = None,
    ) -> None:
        self._coder, self._tolerance, self._codes_only = coder, tolerance or {}, codes_only
        self._errors = errors
        self.count = self.size = self.kept = self.novel = 0
        """The rows or episodes, the bytes, the rows kept beside the codes, and the novel ones not kept."""

    def _head(self, rows: Rows, is_flat: bool) -> Head:
        names, width = rows.samples.features, rows.samples.values.shape[1]
        self._tolerances = _by_feature(self._tolerance, names, width)
        codebook = self._coder.stored() if self._coder else None
        return Head(names, width, is_flat, rows.times is not None, codebook)

    def write(self, stream: BinaryIO, first: Rows, later: Iterable[Rows] = (), is_flat: bool = False) -> None:
        """The stream is untouched until the first rows are packed, which shows most mistakes."""
        head = self._head(first, is_flat)
        first_parts = list(map(self._packed, first.parts()))
        self.size = stream.write(MAGIC) + write_frame(stream, head)
        try:
            for part in chain(first_parts, (self._packed(rows) for run in later for rows in run.parts())):
                self.size += write_frame(stream, part)
                self.count += part.count
        except KeyboardInterrupt:  # The usual way to end an endless pipe.
            with suppress(OSError):
                write_frame(stream, End(self.count))
            raise
        self.size += write_frame(stream, End(self.count))

    def _packed(self, rows: Rows) -> Part:
        samples = rows.samples
        part = Part(samples.count, len(samples.values) // samples.count)
        part.texts = {name: pack_text(name, cells) for name, cells in rows.texts.items()}
        if rows.times is not None:
            part.times = pack_column(rows.times, _TIME_TOLERANCE)[0]
        if self._coder is None:
            part.columns = list(self._columns(samples, self._tolerances, self._errors))
            return part
        coded = self._coder.code(samples)
        is_kept = np.zeros(samples.count, bool) if self._codes_only else ~coded.is_described
        is_coded = np.repeat(~is_kept, part.length)
        part.codes = Codes(pack_numbers(np.where(is_kept, -1, coded.codes).astype(np.int32)))
        if coded.coefficients is not None:
            part.codes.coefficients = pack_numbers(coded.coefficients[is_coded].T.ravel())
        if self._codes_only:
            part.codes.novel = coded.novel
        else:
            part.codes.gaps = pack_mask(np.isnan(coded.samples.values[is_coded]).T)
        if is_kept.any():
            kept = coded.samples.take(np.flatnonzero(is_kept))
            part.columns = list(self._columns(kept, self._tolerances, None))
        self.kept, self.novel = self.kept + int(is_kept.sum()), self.novel + part.codes.novel
        for feature, errors in enumerate(coded.errors.T) if self._errors else ():
            is_exact = ~is_coded & ~np.isnan(coded.samples.values[:, feature])
            self._errors.add(feature, np.where(is_exact, 0, errors))  # type: ignore[union-attr]
        return part

    @staticmethod
    def _columns(samples: Samples, tolerances: Sequence[float], errors: Errors | None) -> Iterator[Column]:
        for feature, values in enumerate(np.ascontiguousarray(samples.values.T)):
            if (words := (samples.levels or {}).get(feature)) is None:
                column, read = pack_column(values, tolerances[feature])
            else:
                column, read = pack_words(values, words), values
            if errors:
                errors.add(feature, np.subtract(read, values, dtype=np.float64))
            yield column


def arranged(samples: Samples, book: Codebook) -> Samples:
    """The version's features in its order, and then any others that have names."""
    layout, names = Layout.of(book), book.features
    if names and samples.features and set(names) & set(samples.features):
        names += tuple(name for name in samples.features if name not in names)
    samples = arrange(samples, len(names) if names else layout.count, names, book.ordered)
    samples = layout.without_placeholders(within_range(samples, layout.missing))
    require_suitable(samples, book.kind)
    return _with_words(samples, layout.words)


def _with_words(samples: Samples, categories: Iterable[int]) -> Samples:
    """With levels for these categories, even if they came as numbers, so that none is rounded."""
    if numbered := [each for each in categories if each not in (samples.levels or ())]:
        samples = replace(samples, values=samples.values.astype(np.float64))
        for feature in numbered:
            samples.set_cells(feature, samples.cells(feature))
    return samples


def _by_feature(
    tolerance: Mapping[str | None, float], names: Sequence[str] | None, width: int
) -> list[float]:
    keys = names or list(map(str, range(width)))
    for key, value in tolerance.items():
        if key is not None and key not in keys:
            has = (
                f"are {listed(names)}" if names else f"have no names, so give an index from 0 to {width - 1}"
            )
            raise BadRequest(f"tolerance has the unknown feature {key!r:.40}; the features {has}")
        if not 0 <= value <= MAX_MAGNITUDE:
            raise BadRequest(f"a tolerance is from 0 to {MAX_MAGNITUDE:g}, and not {value}")
    return [tolerance.get(key, tolerance.get(None, 0.0)) for key in keys]
