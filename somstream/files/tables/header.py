"""Which of the lines above a table's rows names its columns, and where the rows start."""

import re
from itertools import islice, pairwise
from typing import NamedTuple

from somstream.files.spelling import Notation, is_time_name
from somstream.files.tables.shape import Shape, SplitLine
from somstream.protocol.errors import BadRequest

_LONG_RUN = 3
_TIME_WORD = re.compile(r"time|date|zeit|datum", re.IGNORECASE)
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,4}[°%/²³µΩ].{0,5}|[kMGmcdhnu]?([mgslLAVWJNKCFTh]|Pa|Hz|Wh|Ah|VAr?|Nm|m[23]|bar[ag]?|B)"
    r"|(?i:deg.{0,6}|rpm|pp[mb]|psi[ag]?|[gl]pm|[mk]ph|kn|ft|in|lbs?|min|sec|rad|dba?|lu?x|ph|rh|mmhg|ohms?|utc"
    r"|pct|percent|celsius|fahrenheit|kelvin|(volt|amp|ampere|watt|second|litre|liter|metre|meter|unit)s?"
    r"|yr|hr|mn|avg|smp|max|tot|float\d*|int\d*|double|string|bool)"
)
"""What the line under a header says of a column: its unit, type or statistic."""
_RULE = re.compile(r"[-=+:]*")
_REMARKS = re.compile(r"comments?|notes?|remarks?", re.IGNORECASE)


def find_header(
    rows: list[SplitLine], shape: Shape, has_header: bool | None
) -> tuple[SplitLine | None, int, str]:
    """The best line of names, if any, the index of the first row below it, and any doubt about that line."""
    if has_header is False:
        full = (at for at, (_, cells) in enumerate(rows) if len(cells) == shape.width or shape.is_row(cells))
        return None, next(full), ""
    ranks = _ranks(rows, shape)
    index = max(ranks, key=ranks.__getitem__, default=None)
    upper, doubt = index and _first_rival(rows, shape, ranks, index), ""
    if has_header:
        index = upper
    elif index and upper is not None and upper < index:
        doubt = (
            f"line {rows[upper].line} may be names over units, or a title over names; give --header if it "
            f"has the names, or --skip {rows[index].line - 1} if line {rows[index].line} does"
        )
    if index is None and has_header:
        index = next((at for at, row in enumerate(rows) if names_in(row.cells, shape, rows[at + 1 :])), 0)
    below = range(0 if index is None else index + 1, len(rows))
    # Under a header, a dash stands for no unit.
    starts = (at for at in below if shape.is_row(rows[at].cells) and not _is_rule(rows[at].cells))
    if index is not None:
        return rows[index], next(starts, len(rows)), doubt
    start = next(starts, 0)
    return (rows[start], start + 1, "") if _numbers_are_names(rows[start:], shape) else (None, start, "")


def _is_rule(cells: list[str]) -> bool:
    return all(map(_RULE.fullmatch, cells))


def names_in(header: list[str], shape: Shape, below: list[SplitLine]) -> list[str] | None:
    """The cells of a header, each above its column, or None if there are too few or too many."""
    cells, width = list(header), shape.width
    if cells[0].startswith("#"):  # as NumPy writes a header
        first = cells[0].removeprefix("#").strip()
        cells[:1] = [first or "#"] if first or len(cells) <= width else []
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if len(cells) >= width:  # Rows may end before a column that few of them have, such as remarks.
        fits = all(map(_REMARKS.fullmatch, cells[width:])) or len(cells) in (
            len(row.cells) for row in below[:1]
        )
        return cells if fits else None
    halves = [at for at in shape.times if at + 1 in shape.times]
    if shape.is_spaced and halves and len(cells) == width - 1:  # The space has cut a date from its time.
        return [*cells[: halves[0] + 1], "", *cells[halves[0] + 1 :]]
    full = [row.cells for row in below if len(row.cells) == width]
    rest_is_empty = bool(full) and not any(any(row[len(cells) :]) for row in full)
    if len(cells) == width - 1 > 1 and _are_row_names([row[0] for row in full]):
        shifted = ["", *cells]  # R leaves out the name of its column of row names.
        dated = 0 not in shape.times and any(is_time_name(shifted[column]) for column in shape.times)
        if not rest_is_empty or not cells[-1] or dated:
            return shifted
    return cells + [""] * (width - len(cells)) if rest_is_empty else None


def _is_sound(cells: list[str], shape: Shape) -> bool:
    return len(cells) >= shape.width and shape.is_row(cells) and not shape.misfits(cells)


def _start_of_long_run(rows: list[SplitLine], shape: Shape) -> int:
    """Titles may look like rows too, but not several on end, each with every cell of the right kind."""
    starts: dict[int, int] = {}
    length = 0
    for index, row in enumerate(rows):
        length = length + 1 if _is_sound(row.cells, shape) else 0
        if length:
            starts.setdefault(length, index + 1 - length)
        if length == _LONG_RUN:
            break
    return starts[max(starts)] if starts else len(rows)


class _Rank(NamedTuple):
    """How much a line is like the names. The first field that differs decides."""

    words: int
    """How many different ones. Group names and units repeat themselves, or leave gaps."""
    names_time: bool = False
    is_not_units: bool = True
    place: tuple[int, int] = (0, 0)
    """Its paragraph, and less how many rows lie above it, since words among the first rows are a fault."""
    is_terse: bool = True
    """Titles lie above the names, and descriptions below them. Both are mostly phrases."""
    order: int = 0


def _ranks(rows: list[SplitLine], shape: Shape) -> dict[int, _Rank]:
    """Of the lines above the long run of rows that may be names, by index."""
    if not shape.typed:  # Nothing tells the names from the rows, so they come first.
        lines = (names_in(row.cells, shape, rows) or [] for row in rows)
        full = (at for at, names in enumerate(lines) if 2 * sum(map(bool, names)) > len(names))
        return dict.fromkeys(islice(full, 1), _Rank(1))
    run = _start_of_long_run(rows, shape)
    ranks: dict[int, _Rank] = {}
    paragraph = rows_above = 0
    for index, (line, cells) in enumerate(rows[:run]):
        names = names_in(cells, shape, rows[run:])
        paragraph += line > rows[index - 1].line + 1
        rows_above += _is_sound(cells, shape)
        if names and _may_be_names(names, shape) and all(cells != rows[other].cells for other in ranks):
            words = {name for name in names if shape.kind_of(name) in ("word", "quantity")}
            units = sum(bool(_UNIT.fullmatch(name)) for name in words)
            is_units = units > min(len(words) / 2, 1 + len(words) / 5)  # A name such as `rpm` is not enough.
            ranks[index] = _Rank(
                len(words) + (not names[0]),  # A column of row numbers often has no name.
                any(_TIME_WORD.search(names[at]) or is_time_name(names[at]) for at in shape.axes),
                not is_units,
                (paragraph, -rows_above),
                2 * sum(" " in name for name in words) <= len(words),
                -index if is_units else index,
            )
    return ranks


def _first_rival(rows: list[SplitLine], shape: Shape, ranks: dict[int, _Rank], best: int) -> int:
    """The first of the lines on end, down to the `best`, that may be the names if those below are units."""
    own, first = ranks[best], best
    if best + 1 in ranks and not ranks[best + 1].is_not_units:  # A table has one line of units.
        return best
    rivals = {at for at, rank in ranks.items() if (rank[:2], rank.place) == (own[:2], own.place)}
    while first - 1 in rivals and not shape.is_remark(rows[first - 1].cells):
        first -= 1
    return first


def _may_be_names(names: list[str], shape: Shape) -> bool:
    """Whether most readings have something else above them. Beside a name for the time, numbers will do."""
    misfits = shape.misfits(names)
    over_time = any(column in misfits and names[column][0].isalpha() for column in shape.times)
    return not (shape.has_time(names) or _is_rule(names)) and (
        2 * len(misfits) > len(shape.typed) or (over_time and all(names[1:]))
    )


def _numbers_are_names(rows: list[SplitLine], shape: Shape) -> bool:
    """Whether a first row of numbers is a header, as of numbered columns or of a spectrum."""
    first, *below = ([row.cells[at] for at in shape.numbers if at < len(row.cells)] for row in rows)
    numbers = _even_steps(first)
    if len(rows[0].cells) != shape.width or not numbers or any(map(_even_steps, below[:3])):
        return False
    fractions = any(re.search(r"[.,]", cell) for cells in below for cell in cells)
    if len(numbers) >= 8 or (numbers[:2] in ([0, 1], [1, 2]) and len(numbers) > 2 and fractions):
        return True
    if numbers[:2] == [0, 1] and (len(numbers) > 2 or fractions):
        raise BadRequest(f"line {rows[0].line} may be column numbers or data; give --header or --no-header")
    return False


def _even_steps(cells: list[str]) -> list[float]:
    """The numbers in `cells`, if they rise in equal steps."""
    numbers = [number for number in map(Notation().read, cells) if number is not None]
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    return numbers if len(numbers) == len(cells) and len(steps) == 1 and min(steps) > 0 else []


def _are_row_names(cells: list[str]) -> bool:
    fractions = any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in cells)
    return len(set(cells)) == len(cells) and not fractions
