"""Which fields of a machine's messages are features, and their cells as values, by the rules for files."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from somstream.files.columns.classes import Classes
from somstream.files.columns.placeholders import Placeholders
from somstream.files.columns.rates import Rate, counter_of, rate_name
from somstream.files.spelling import NO_READING, Notation
from somstream.files.tables.cells import NumberForm, level_of
from somstream.files.tables.choice.roles import Role
from somstream.files.tables.choice.selection import how_to_add
from somstream.files.tables.rows import describe_fault
from somstream.files.tables.source import same_name, same_names
from somstream.files.tables.tags import MAX_TAGS
from somstream.mqtt.evidence import Evidence
from somstream.mqtt.settings import Settings
from somstream.mqtt.target import Target
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.incidents import MOST_FEATURES
from somstream.protocol.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH
from somstream.protocol.samples import listed

_PLAIN = frozenset([float, int, bool, type(None)])
_MAX_WORDS = 256

_log = logging.getLogger(__name__)


class Choice(Struct):
    """Kept from a machine's first messages on."""

    left_out: set[str]
    """The fields that those had, and that its model lacked on purpose."""


@dataclass
class Field:
    feature: str
    place: int
    kind: str | None
    """As in the option `types`, or `label`."""
    notation: Notation
    rate: Rate | None = None
    form: NumberForm | None = None
    """Known from its first cell that is not missing."""

    @property
    def has_words(self) -> bool:
        return self.kind in ("category", "label")


@lru_cache(4096)
def is_named(name: str, flags: tuple[str, ...]) -> bool:
    """Whether one of a flag's values, such as `a,b` or `Wifi.*`, means this field."""
    parts = (part.strip() for text in flags for part in (text, *text.split(",")))
    return any(same_name([name], part) or fnmatchcase(name, part) for part in parts)


@lru_cache(4096)
def _form_of(cell: str, notation: Notation) -> NumberForm:
    return NumberForm.of(pd.Series([cell], dtype=object), notation)


@lru_cache(4096)
def _number_in(cell: str, form: NumberForm) -> float | None:
    return form.read(cell)


class Fields:
    """A field is judged by its first value, since waiting for more would hold up the broker."""

    def __init__(self, target: Target, settings: Settings, choice: Choice | None) -> None:
        self._target, self._flags, self.choice = target, settings.reading, choice
        self._is_fixed = bool(settings.options.get("features") or self._flags.columns)
        self._waits_for_second = not settings.joins
        self._notation = replace(self._flags.notation, missing=(*self._flags.missing, *NO_READING))
        self.used: dict[str, Field] = {}
        self._unused: set[str] = set()
        self._doubtful: dict[str, Evidence] = {}
        """The fields that may yet turn out to be readings."""
        self._told: set[str] = set()
        self._words: set[tuple[str, str]] = set()
        self._classes = Classes(target.classes)
        self._watched: set[int] = set()
        self._placeholders = Placeholders({}, self._notation.missing_numbers, self._watched)

    @property
    def has_counters(self) -> bool:
        return any(field.rate for field in self.used.values())

    @property
    def types(self) -> dict[str, str]:
        return {own.feature: own.kind for own in self.used.values() if own.kind and own.kind != "label"}

    @property
    def missing(self) -> dict[str, list[float]]:
        found = self._placeholders.found
        return {own.feature: sorted(found[own.place]) for own in self.used.values() if found.get(own.place)}

    def settle(self, first: Collection[str]) -> Choice:
        """Take note of a machine's first fields. A model that has features lacks the others on purpose."""
        self._match(first)
        lacking = {*first} - {*self.used} - self._unused if self._target.features else set()
        if lacking:
            _log.info(
                "%s leaves out %s. %s", self._target.name, listed(sorted(lacking)), how_to_add(["NAME"])
            )
        self.choice = Choice(lacking | (self.choice.left_out if self.choice else set()))
        self._unused |= lacking
        return self.choice

    def unknown_among(self, names: Iterable[str]) -> list[str]:
        """Those that the model and the flags leave open. Each needs `consider`."""
        if len(self._unused) > MAX_TAGS:
            self._unused.clear()  # Keys that are ids or times would never end.
        if new := {*names} - self.used.keys() - self._unused - self._doubtful.keys():
            self._match(new)
        return sorted({*names} - self.used.keys() - self._unused)

    def consider(self, name: str, cells: Sequence[Any]) -> None:
        """Use a field from now on if these, its next cells, show that it has readings."""
        if name not in self._doubtful:
            if len(self._doubtful) >= MAX_TAGS:
                self._doubtful.clear()
            self._doubtful[name] = Evidence(name, self._notation)
        evidence = self._doubtful[name]
        # One stray key must not become a feature for good.
        role = evidence.weigh(cells, least=2 if self._waits_for_second and self._target.features else 1)
        if role is Role.NUMBER:
            del self._doubtful[name]
            self._add(name)
        elif role is not Role.EMPTY:
            self._tell(f"it leaves out {name!r:.60} ({role.value})")
            if evidence.is_final:
                del self._doubtful[name]
                self._unused.add(name)

    def values(self, name: str, cells: Sequence[Any]) -> tuple[Array, dict[int, str]]:
        """A used field's values, with NaN for what is missing, and by place the faults of its cells."""
        field = self.used[name]
        if field.has_words:
            return np.array([self._word(field, cell) for cell in cells], object), {}
        if field.form is None:
            first = next((cell for cell in cells if not field.notation.is_missing(str(cell))), None)
            if first is not None:
                is_text = isinstance(first, str | bool)
                field.form = _form_of(str(first), field.notation) if is_text else NumberForm(field.notation)
        form = field.form or NumberForm(field.notation)
        if _PLAIN.issuperset(map(type, cells)):
            try:
                values = np.array(cells, np.float64)
                if not (np.abs(values) > MAX_MAGNITUDE).any():
                    return values, {}
            except OverflowError:
                pass
        numbers = [self._number(name, cell, form) for cell in cells]
        bad = [place for place, number in enumerate(numbers) if number is None]
        faults = {at: f"field {name!r:.60} {describe_fault(str(cells[at]), form)}" for at in bad}
        return np.array(numbers, np.float64), faults

    def features_of(self, columns: dict[str, Array], times: Floats) -> dict[str, Array]:
        """The values of rows that are to be learned, in their order, with no placeholders and as rates."""
        used = self.used
        numbers = {used[name].place: own for name, own in columns.items() if own.dtype != object}
        for place, number, _ in self._placeholders.blank(numbers, is_all=False):
            name = next(name for name in columns if used[name].place == place)
            advice = "if it is a reading, give --no-placeholders"
            self._tell(f"{number:.10g} is taken for missing in {name!r}; {advice}")
        features = {}
        for name, values in columns.items():
            feature, rate = used[name].feature, used[name].rate
            features[feature] = (
                rate.of(values, times if feature.startswith("rate") else None) if rate else values
            )
        return features

    def _match(self, names: Collection[str]) -> None:
        """Decide on those that a flag names, or that are the model's."""
        flags, taken = self._flags, {field.feature for field in self.used.values()}
        free = [feature for feature in self._target.features if feature not in taken]
        found = same_names(list(names), free)
        counted = same_names(list(names), list(filter(None, map(counter_of, free))))
        features = {found[each] or counted.get(counter_of(each) or ""): each for each in free}
        for name in sorted({*names} - self.used.keys()):
            if is_named(name, flags.ignore) or not 0 < len(name) <= MAX_NAME_LENGTH - len("rate()"):
                self._unused.add(name)
            elif flags.label and is_named(name, (flags.label,)):
                self.used[name] = Field(flags.label, len(self.used), "label", self._notation)
            elif flags.columns and not is_named(name, flags.columns):
                self._unused.add(name)
            elif name in features:
                self._use(name, features[name], (self._target.options.get("types") or {}).get(features[name]))
            elif is_named(name, (*flags.columns, *flags.category, *flags.angle, *flags.counter)):
                self._add(name)
            elif self._is_fixed or (self.choice and name in self.choice.left_out):
                self._unused.add(name)

    def _add(self, name: str) -> None:
        flags = self._flags
        if len(self.used) >= (MOST_FEATURES if self._target.features else MAX_TAGS):
            self._unused.add(name)
            self._tell(f"it takes no further field, as a monitor watches at most {MOST_FEATURES}")
            return
        kind = (
            "category" if is_named(name, flags.category) else "angle" if is_named(name, flags.angle) else None
        )
        feature = rate_name(name, timed=True) if is_named(name, flags.counter) else name
        self._use(name, feature, kind or (self._target.options.get("types") or {}).get(feature))

    def _use(self, name: str, feature: str, kind: str | None) -> None:
        own = tuple(text for column, text in self._flags.missing_in if is_named(name, (column,)))
        notation = replace(self._notation, missing=(*self._notation.missing, *own)) if own else self._notation
        is_counter = counter_of(feature) and not same_name([name], feature)
        place = len(self.used)
        self.used[name] = Field(feature, place, kind, notation, Rate() if is_counter else None)
        remembered = (self._target.options.get("missing") or {}).get(feature, ())
        if numbers := {*remembered, *notation.missing_numbers} - {*self._notation.missing_numbers}:
            self._placeholders.found[place] |= numbers
        if self._flags.find_placeholders:
            self._watched.add(place)

    def _tell(self, note: str) -> None:
        if note not in self._told and len(self._told) < MOST_FEATURES:
            self._told.add(note)
            _log.info("%s: %s", self._target.name, note)

    def _number(self, name: str, cell: Any, form: NumberForm) -> float | None:
        if cell is None:
            return math.nan
        number = cell if type(cell) is float else _number_in(str(cell)[:MAX_NAME_LENGTH], form)
        if number is None and form.is_switch:  # The other fields matter most when a switch says `Fault`.
            self._tell(f"{cell!r:.40} is taken for missing in {name!r}; to learn it, give --category")
            return math.nan
        if number is None and self._flags.find_placeholders and not any(map(str.isdigit, str(cell))):
            # A lone word may be a damaged message. One that comes again is the device's way to say missing.
            if (word := (name, str(cell)[:MAX_NAME_LENGTH])) in self._words:
                self._tell(f"{cell!r:.40} is taken for missing in {name!r}, as by --missing")
                return math.nan
            if len(self._words) < _MAX_WORDS:
                self._words.add(word)
        if number is not None and abs(number) > MAX_MAGNITUDE:  # An overload, as in 9.9e37.
            return math.nan
        return number

    def _word(self, field: Field, cell: Any) -> Any:
        if cell is None:
            return math.nan
        text = str(cell).lower() if isinstance(cell, bool) else str(cell)
        word = self._classes.read(text) if field.kind == "label" else level_of(text, field.notation)
        return math.nan if word is None else word
