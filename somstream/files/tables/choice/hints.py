"""What a table's first rows suggest that the user may have meant, and the flag that says so."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from somstream.files.spelling import Notation
from somstream.files.tables.cells import Cells, as_numbers, is_numeric, is_switch_word
from somstream.files.tables.choice.roles import MIN_ROWS_FOR_PATTERN, Role, first_numbers, words_of
from somstream.protocol.arrays import Array, Floats

_MAX_CLASSES = 20
_MAX_WORDS = 100
_MIN_RISES = 4
_MAX_POINTED_OUT = 6
_LABEL_NAME = re.compile(r"(.* )?(label|class|target|category|fault|failure|anomaly|state|status|digit)|y")
_TAG_NAME = re.compile(
    r"(tag|entity|sensor|point|item|signal|channel|metric|var|variable|parameter|measure)( ?(id|name|path))?"
    r"|field|topic|name|key|messstelle"
)
_VALUE_NAME = re.compile(r".*(value|wert)|(.* )?(val|reading)|state")


def has_few_words(cells: Cells) -> bool:
    return 1 < cells.nunique() <= min(len(cells) / 2, _MAX_WORDS)


def is_mostly_switch(cells: Cells) -> bool:
    """Whether words such as `on` and `off` fill most of a column, beside others such as `Fault`."""
    counts = cells.value_counts()
    return bool(2 * counts[[is_switch_word(str(word)) for word in counts.index]].sum() > counts.sum())


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(words_of(name)))


def like_labels(cells: pd.DataFrame, roles: Mapping[str, Role], notation: Notation) -> list[str]:
    """The columns that repeat a few words, or a few integers in a way that readings seldom do."""
    # Data sets put a class last by custom, unless it is in a column of words.
    last = None if Role.TEXT in roles.values() else cells.columns[-1]
    found, named = [], []
    for name, role in roles.items():
        if role is Role.NUMBER:
            values = set(first_numbers(cells[name], notation).tolist())
            is_named = is_label_name(name)
            is_few = (0 if is_named else 1) < len(values) <= min(len(cells) / 2, _MAX_CLASSES)
            if (
                is_few
                and all(map(float.is_integer, values))
                and (is_named or (is_numeric(cells[name]) and (name == last or values == {0, 1})))
            ):
                found.append(name)
                named += [name] if is_named else []
        elif role is Role.TEXT and has_few_words(cells[name]):
            found.append(name)
            named.append(name)
    # Where many columns are flags, they are the features.
    return found if len(found) <= 3 else named[:_MAX_POINTED_OUT]


def like_counters(cells: pd.DataFrame, names: Sequence[str], notation: Notation) -> Iterator[str]:
    for name in names:
        steps = np.diff(first_numbers(cells[name], notation))
        if len(steps) >= 2 * MIN_ROWS_FOR_PATTERN and (steps >= 0).all() and (steps > 0).sum() >= _MIN_RISES:
            yield name


def value_column(cells: pd.DataFrame, roles: Mapping[str, Role]) -> str | None:
    """The column of readings, if the table has one reading a row."""
    named = [name for name in roles if _VALUE_NAME.fullmatch(words_of(name))]
    numbers = _varying(cells, roles)
    plain = [name for name in named if words_of(name) == "value"]
    choices = (plain, [name for name in named if name in numbers], named, numbers)
    return next((names[0] for names in choices if len(names) == 1), None)


def _varying(cells: pd.DataFrame, roles: Mapping[str, Role]) -> list[str]:
    """The columns of numbers, less those such as a quality code, which never change."""
    numbers = [name for name, role in roles.items() if role is Role.NUMBER]
    return [name for name in numbers if cells[name].nunique() > 1] or numbers


def series_columns(cells: pd.DataFrame, times: Floats) -> Iterator[str]:
    """The columns that tell series apart: times repeat or start again, but never for one of their values."""
    if _runs_one_way(np.diff(times[~np.isnan(times)])):
        return
    for name in cells.columns:
        if cells[name].dtype.kind != "f" and 1 < cells[name].nunique() <= len(cells) / 2:
            steps = pd.Series(times).groupby(cells[name].to_numpy()).diff().dropna().to_numpy()
            if 2 * len(steps) >= len(cells) and _runs_one_way(steps):
                yield name


def _runs_one_way(steps: Array) -> bool:
    return bool((steps > 0).all() or (steps < 0).all())


def tag_column(
    cells: pd.DataFrame, roles: Mapping[str, Role], times: Floats, notation: Notation, whole: bool
) -> str | None:
    """The column that says which sensor each row is from, if the table seems to have one reading a row."""
    series = list(series_columns(cells[[name for name in roles if roles[name] is not Role.TIME]], times))
    for name in sorted(roles, key=lambda name: not _TAG_NAME.fullmatch(words_of(name))):
        is_key = roles[name] in (Role.TEXT, Role.ID)
        if not (is_key or name in series):
            continue
        others = {other: roles[other] for other in roles if other != name}
        numbers, value = _varying(cells, others), value_column(cells, others)
        is_only = numbers == [value]
        has_value = (
            value and _VALUE_NAME.fullmatch(words_of(value)) and (is_only or words_of(value) != "state")
        )
        if _TAG_NAME.fullmatch(words_of(name)) and has_value and (cells[name].nunique() > 1 or not whole):
            return name
        # Whatever the names. Sensors that are polled in turn have no time in common.
        takes_turns = is_only and (cells[name] != cells[name].shift()).all()
        if (name in series and is_only and is_key) or (
            (name in series or takes_turns)
            and numbers
            and all(_sets_level(cells[name], as_numbers(cells[other], notation)) for other in numbers)
        ):
            return name
    return None


def _sets_level(keys: Cells, values: Array) -> bool:
    """Whether values differ far more from key to key than under one key, as different quantities do."""
    known = pd.Series(np.where(np.isfinite(values), values, np.nan), keys.index)
    return bool(has_few_words(keys) and 100 * known.groupby(keys).var().mean() < known.var())
