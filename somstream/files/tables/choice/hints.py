"""What a table's first rows suggest that the user may have meant, and the flag that says so."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from somstream.files.spelling import Notation
from somstream.files.tables.cells import SAMPLE_ROWS
from somstream.files.tables.choice.roles import MIN_ROWS_FOR_PATTERN, Role, first_numbers, words_of
from somstream.protocol.arrays import Floats

_MAX_CLASSES = 20
_MAX_WORDS = 100
_MAX_POINTED_OUT = 6
_LABEL_NAME = re.compile(r"(.* )?(label|class|target|category|fault|failure|anomaly|state|status|digit)|y")
_TAG_NAME = re.compile(
    r"(tag|entity|sensor|point|item|signal|channel|metric|variable|parameter|measure)( ?(id|name|path))?"
    r"|field|topic|name|key"
)
_VALUE_NAME = re.compile(r"(.* )?(value|val|reading|wert)|state")


def has_few_words(cells: "pd.Series[str]") -> bool:
    return 1 < cells.nunique() <= min(len(cells) / 2, _MAX_WORDS)


def like_labels(cells: pd.DataFrame, roles: Mapping[str, Role], notation: Notation) -> list[str]:
    """The columns that repeat a few words, or a few integers in a way that readings seldom do."""
    # Data sets put a class last by custom, unless it is in a column of words.
    last = None if Role.TEXT in roles.values() else cells.columns[-1]
    found, named = [], []
    for name, role in roles.items():
        if role is Role.NUMBER:
            values = set(first_numbers(cells[name], notation).tolist())
            is_named = _LABEL_NAME.fullmatch(words_of(name))
            is_few = (0 if is_named else 1) < len(values) <= min(len(cells) / 2, _MAX_CLASSES)
            if (
                is_few
                and all(map(float.is_integer, values))
                and (is_named or name == last or values == {0, 1})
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
        if len(steps) >= 2 * MIN_ROWS_FOR_PATTERN and (steps >= 0).all() and (steps > 0).mean() > 0.5:
            yield name


def value_column(roles: Mapping[str, Role]) -> str | None:
    """The column of readings, if the table has one reading a row."""
    named = [name for name in roles if _VALUE_NAME.fullmatch(words_of(name))]
    numbers = [name for name, role in roles.items() if role is Role.NUMBER]
    choices = ([name for name in named if name in numbers], named, numbers)
    return next((names[0] for names in choices if len(names) == 1), None)


def tag_column(
    cells: pd.DataFrame, roles: Mapping[str, Role], times: Floats | None, whole: bool
) -> str | None:
    """The column that says which sensor each row is from, if the table seems to have one reading a row."""
    if times is None or (value := value_column(roles)) is None:
        return None
    names = [name for name, role in roles.items() if role in (Role.TEXT, Role.ID) and name != value]
    is_only_number = [name for name, role in roles.items() if role is Role.NUMBER] == [value]
    is_named = _VALUE_NAME.fullmatch(words_of(value)) and (is_only_number or words_of(value) != "state")
    for name in names:
        if is_named and _TAG_NAME.fullmatch(words_of(name)) and (cells[name].nunique() > 1 or not whole):
            return name
    # Whatever the names: times that repeat or start again, but never for one value of a column.
    steps = np.diff(times[~np.isnan(times)])
    if is_only_number and not ((steps > 0).all() or (steps < 0).all()):
        for name in names:
            pairs = pd.DataFrame({"tag": cells[name].to_numpy(), "time": times}).dropna().iloc[:SAMPLE_ROWS]
            own = pairs.groupby("tag")["time"].diff().dropna()
            if (
                2 * len(own) >= len(pairs)
                and ((own > 0).all() or (own < 0).all())
                and cells[name].nunique() > 1
            ):
                return name
    return None
