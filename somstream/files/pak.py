"""The text format of SOM_PAK and LVQ_PAK, which holds both data (.dat) and codebooks (.cod)."""

import re
from typing import NamedTuple

from somstream.files.text import Lines

_HEADER = re.compile(
    r"\s*(?P<dim>[1-9]\d{0,5})(\s+(?P<topology>lvq|hexa|rect)"
    r"(\s+(?P<columns>\d{1,6})\s+(?P<rows>\d{1,6})(\s+(?P<neighborhood>bubble|gaussian))?)?)?\s*",
    re.IGNORECASE,
)
_QUALIFIERS = ("weight=", "fixed=")


class PakHeader(NamedTuple):
    line: int
    dim: int
    topology: str | None
    shape: tuple[int, int] | None
    """Rows, then columns: the reverse of the file's order."""
    neighborhood: str | None


class PakRow(NamedTuple):
    line: int
    values: list[str]
    """Up to `dim` of them. A missing one is empty."""
    label: str | None


def pak_header(lines: Lines) -> PakHeader | None:
    """The header, if the first line that is no comment is one."""
    number, line = next((pair for pair in lines.numbered() if not pair[1].startswith("#")), (0, ""))
    match = _HEADER.fullmatch(line.lower())
    if match is None:
        return None
    shape = (int(match["rows"]), int(match["columns"])) if match["rows"] else None
    return PakHeader(number, int(match["dim"]), match["topology"], shape, match["neighborhood"])


def pak_rows(lines: Lines, header: PakHeader) -> list[PakRow]:
    """The rows below the header, each with its first label."""
    rows = []
    for number, line in lines.numbered():
        if number > header.line and not line.startswith("#"):
            fields = line.split()
            values = ["" if field == "x" else field for field in fields[: header.dim]]
            labels = (field for field in fields[header.dim :] if not field.startswith(_QUALIFIERS))
            rows.append(PakRow(number, values, next(labels, None)))
    return rows
