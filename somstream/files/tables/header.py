"""Which of the lines above a table's rows names its columns, and where the rows start."""

import re
from itertools import groupby, pairwise

from somstream.files.spelling import Notation, is_comment, is_time, is_time_name
from somstream.files.tables.shape import Kind, Shape, SplitLine, kind_of
from somstream.protocol.errors import BadRequest

_LONG_RUN = 3
_ANNOTATIONS = ("#group", "#datatype", "#default")  # above the header of annotated CSV
_NAME_KINDS = (Kind.WORD, Kind.NUMBER_WITH_UNIT)
_TIME_WORD = re.compile(r"time|date|zeit|datum", re.IGNORECASE)
_REMARKS = re.compile(r"comments?|notes?|remarks?", re.IGNORECASE)


def find_header(rows: list[SplitLine], shape: Shape, has_header: bool | None) -> tuple[SplitLine | None, int]:
    """The header if there is one, and the index of the first row of data."""

    def is_data(cells: list[str]) -> bool:
        is_remark = is_comment(cells[0]) or set(cells) <= {"-", ""}  # A dash stands for no unit.
        return (shape.fits(cells) or shape.is_row(cells)) and not is_remark

    def first_row(start: int) -> int:
        return next((at for at in range(start, len(rows)) if is_data(rows[at].cells)), len(rows))

    if has_header is False:
        full = (at for at, row in enumerate(rows) if len(row.cells) == shape.width)
        return None, min(first_row(0), next(full))
    run = _start_of_long_run(rows, shape) if shape.typed else len(rows)
    index = _best_names(rows[:run], rows[run:], shape)
    if index is None and has_header:
        index = next((at for at, row in enumerate(rows) if names_in(row.cells, shape, rows[at + 1 :])), 0)
    if index is not None:
        return rows[index], first_row(index + 1)
    start = first_row(0) % len(rows)
    return (rows[start], start + 1) if _numbers_are_names(rows[start:], shape) else (None, start)


def names_in(header: list[str], shape: Shape, below: list[SplitLine]) -> list[str] | None:
    """The cells of a header, each above its column, or None if there are too few or too many."""
    cells, width = list(header), shape.width
    if cells[0].startswith("#"):  # as NumPy writes a header
        first = cells[0].removeprefix("#").strip()
        cells[:1] = [first or "#"] if first or len(cells) <= width else []
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if len(cells) >= width:  # Rows with no remark may end before that column.
        return cells if all(map(_REMARKS.fullmatch, cells[width:])) else None
    full = [row.cells for row in below if len(row.cells) == width]
    rest_is_empty = bool(full) and not any(any(row[len(cells) :]) for row in full)
    if len(cells) == width - 1 > 1 and _are_row_names([row[0] for row in full]):
        shifted = ["", *cells]  # R leaves out the name of its column of row names.
        dated = 0 not in shape.times and any(is_time_name(shifted[column]) for column in shape.times)
        if not rest_is_empty or not cells[-1] or dated:
            return shifted
    return cells + [""] * (width - len(cells)) if rest_is_empty else None


def _start_of_long_run(rows: list[SplitLine], shape: Shape) -> int:
    """Titles may look like rows too, but not several on end."""
    are_rows = [len(row.cells) >= shape.width and shape.fits(row.cells) for row in rows]
    runs = [list(run) for is_row, run in groupby(range(len(rows)), are_rows.__getitem__) if is_row]
    return max(runs, key=lambda run: min(len(run), _LONG_RUN), default=[len(rows)])[0]


def _best_names(above: list[SplitLine], below: list[SplitLine], shape: Shape) -> int | None:
    """The line with the most different words. Group names and units repeat themselves, or leave gaps."""
    ranks: dict[int, tuple[int, bool, int, int]] = {}
    paragraph = 0
    for index, row in enumerate(above):
        names = names_in(row.cells, shape, below) or []
        kinds = {name: kind_of(name, shape.notation) for name in names}
        paragraph += index > 0 and row.line > above[index - 1].line + 1
        is_new = all(row.cells != above[other].cells for other in ranks)
        if names and is_new and row.cells[0] not in _ANNOTATIONS and _may_be_names(names, shape):
            words = sum(kind in _NAME_KINDS and not name.endswith(":") for name, kind in kinds.items())
            dated = any(map(_TIME_WORD.search, names))
            # On a tie, names are nearer to the rows than titles are, but have their units right below them.
            ranks[index] = (words, dated, paragraph, -index)
        if not names or (set(kinds.values()) & {Kind.NUMBER, Kind.TIME} and not shape.fits(row.cells)):
            paragraph += 1
    return max(ranks, key=ranks.__getitem__, default=None) if shape.typed else min(ranks, default=None)


def _may_be_names(names: list[str], shape: Shape) -> bool:
    if any(is_time(names[column]) for column in shape.times):
        return False
    if not shape.typed:
        return 2 * sum(map(bool, names)) > len(names)
    _, others = shape.compare(names)
    over_time = any(column in others and names[column][0].isalpha() for column in shape.times)
    return 2 * len(others) > len(shape.typed) or (over_time and all(names[1:]))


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
