"""What every format's reader is given, and what it gives: blocks of cells under column names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from somstream.files.columns.rates import rate_name
from somstream.files.spelling import Notation, folded
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import listed


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The flags of the commands that read tables. None leaves a choice to the reader."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip: int = 0
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    label: str | None = None
    label_value: str | None = None
    model_column: str | None = None
    from_line: int = 0
    wait_for_rows: bool = False
    """For a new model: a pipe's first block waits for 20 rows, but no longer than 30 s after the first."""
    learning: bool = False
    """Pass over a row that is likely to be totals. Otherwise it is kept, since it may also be a fault."""

    @property
    def notation(self) -> Notation:
        """The notation that the flags alone give."""
        return Notation(self.decimal or ("," if self.thousands == "." else "."), self.thousands, self.missing)

    def verbatim(self, names: Sequence[str]) -> list[str]:
        """The columns whose cells must not be taken for numbers, where 008 is not 8."""
        given = (self.label, self.model_column)
        return [name for text in given if text and (name := match_column(names, text))]


class Block(NamedTuple):
    """Some rows of a table."""

    cells: pd.DataFrame
    """Indexed by line number, or by row number from 1 where the format has no lines.

    After the first block, a column of times may be an array of UTF-8 bytes.
    """
    faults: Mapping[int, str] = {}
    """What is wrong with each line that could not be made into a row."""
    notes: Sequence[str] = ()
    """To be said when the block is reached, even if it has no rows: footers and repeated headers."""


@dataclass
class Source:
    """An open table in any format."""

    blocks: Iterator[Block]
    notation: Notation
    named: bool = True
    """False if the columns have only numbers, from 1."""
    sparse: bool = False
    """Each row names its own columns, so any block may have other ones."""
    rows: int | None = None
    """How many there are, if the format says."""
    unit: str = "line"
    """What the index of a block counts."""
    label: str | None = None
    """The column that the format itself keeps labels in."""
    sample_rate: int | None = None
    notes: list[str] = field(default_factory=list)
    doubt: str = ""
    """Why another line may hold the names. A model or --columns with these names settles it."""


def passed_over(what: str, lines: Sequence[int]) -> list[str]:
    """A note that lists these lines, if there are any."""
    shown = ", ".join(map(str, lines)) if len(lines) <= 8 else f"{lines[0]} and {len(lines) - 1} more"
    return [f"Passed over as {what}: line {shown}."] if lines else []


def numbered_names(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def unnamed(position: int) -> str:
    """What stands for the name of a column that a header leaves blank."""
    return f"column {position + 1}"


def same_names(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str | None]:
    """For each of `wanted`, that name, or else the only one that differs in case or spacing alone."""

    def key(name: str) -> str:
        return re.sub(r"[ _]", "", folded(name))

    exact = set(names) & set(wanted)
    alike: dict[str, str | None] = {}
    for name in set(names) - exact if len(exact) < len(wanted) else ():
        alike[key(name)] = None if key(name) in alike else name
    return {name: name if name in exact else alike.pop(key(name), None) for name in wanted}


def same_name(names: Sequence[str], wanted: str) -> str | None:
    return same_names(names, [wanted])[wanted]


def match_column(names: Sequence[str], given: str) -> str | None:
    """The column that a flag means: by name, or by number from 1, or from the end if negative."""
    # With --tag, a counter has become its rate before the other flags name it.
    name = same_name(names, given.strip()) or same_name(names, rate_name(given.strip(), timed=True))
    if name is None and re.fullmatch(r"-?[1-9]\d{0,8}", given) and abs(number := int(given)) <= len(names):
        return names[number - (number > 0)]
    return name


def find_column(names: Sequence[str], given: str, flag: str) -> str:
    if (name := match_column(names, given)) is None:
        raise BadRequest(f"{flag}: there is no column {given!r}; the columns are {listed(names)}")
    return name


def find_columns(names: Sequence[str], given: Sequence[str], flag: str) -> list[str]:
    """The columns in lists such as `a,b` or `2-5`. A name may itself contain a comma."""
    found: list[str] = []
    for text in given:
        for part in [text] if match_column(names, text) else filter(None, text.split(",")):
            if not match_column(names, part) and (ends := re.fullmatch(r"(\d+)-(\d+)", part)):
                first, last = sorted(names.index(find_column(names, end, flag)) for end in ends.groups())
                found += names[first : last + 1]
            else:
                found.append(find_column(names, part, flag))
    return list(dict.fromkeys(found))
