"""What the first lines of a delimited file say: its separator, header, first row and decimal mark."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from somstream.files.spelling import Notation, is_comment, is_number_like, unguarded
from somstream.files.tables.decimal_marks import find_notation
from somstream.files.tables.header import find_header, names_in
from somstream.files.tables.shape import Shape, SplitLine
from somstream.files.tables.source import ReadOptions, numbered_names, passed_over, unnamed
from somstream.files.text import NOT_TEXT, UNDECODED, Lines
from somstream.protocol.errors import BadRequest

_SEPARATORS = ["\t", ";", "|", ",", " "]  # Of those that give a table, the earliest is taken.
_SPACED_DECIMAL_COMMAS = re.compile(r"\s*(?=\S+ +\S)(([-+]?\d+,\d+([eE][-+]?\d+)?|[^\s,]++)(\s+|$))+")
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**17
_MIN_SAMPLE_LINES = 20
_SEPARATOR_LINES = 100


@dataclass(frozen=True)
class Dialect:
    """How one delimited file is written."""

    sep: str
    shape: Shape
    names: list[str]
    header: str | None
    """Its line, as the file spells it."""
    first_line: int
    """Where the data starts."""
    required_fields: int
    """How many fields a row must have: those after are empty and unnamed, or remarks."""
    notation: Notation
    notes: list[str]
    doubt: str


def split_rows(lines: Lines, sep: str) -> Iterator[SplitLine]:
    """Each row's cells without their padding, and the line that it starts on."""
    text = re.sub(r" +\n", "\n", lines.text) if sep == " " else lines.text
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)
    line = lines.first
    try:
        for cells in reader:
            yield SplitLine(line, list(map(str.strip, cells)))
            line = lines.first + reader.line_num
    except csv.Error as error:
        raise BadRequest(f"line {line}: a quote is never closed, or a cell is too long ({error})") from None


def find_dialect(head: Lines, options: ReadOptions) -> Dialect:
    """The dialect of a table that starts with `head`. What the flags say is taken as it is."""
    lines = head.text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    lines = lines[: max(_MIN_SAMPLE_LINES, _SAMPLE_CHARACTERS * len(lines) // (sum(map(len, lines)) + 1))]
    sep = options.sep or _separator([line for line in lines if line.strip() and not is_comment(line)])
    rows = [row for row in split_rows(Lines("\n".join([*lines, ""]), head.first), sep) if any(row.cells)]
    if not rows:
        raise BadRequest("it is empty")
    plain = [row.cells for row in rows if not is_comment(lines[row.line - head.first])]
    shape = Shape(plain or [rows[-1].cells], options.notation, is_spaced=sep == " ")
    header, start, doubt = find_header(rows, shape, options.header)
    data = rows[start:]
    if header is None and options.header is None and start and data:
        _refuse_mismatched_header(rows[start - 1], data[0], sep)
    cells = [""] * shape.width if header is None else names_in(header.cells, shape, data)
    if cells is None:
        raise BadRequest(f"its header does not have {shape.width} fields like its rows; give --sep or --skip")
    body = [row.cells for row in data if len(row.cells) == shape.width]
    filled = [column for row in [*body, cells] for column, cell in enumerate(row) if cell]
    numbers = [[row[at] for row in body] for at in shape.numbers]
    notes = passed_over("titles or units", [row.line for row in rows[:start] if row is not header])
    if header is None and options.header is None and _starts_apart(numbers):
        line = data[0].line
        notes.append(f"Line {line} is unlike the rows below it. If it is a title, give --skip {line}.")
    return Dialect(
        sep=sep,
        shape=shape,
        names=numbered_names(shape.width) if header is None else _distinct_names(cells, header.line),
        header=lines[header.line - head.first] if header else None,
        first_line=data[0].line if data else rows[-1].line + 1,
        required_fields=min(max(filled, default=0) + 1, shape.width),
        notation=find_notation(numbers, head, sep, options),
        notes=notes,
        doubt=doubt,
    )


def _separator(lines: list[str]) -> str:
    """The separator that gives many rows of one width with numbers in them."""
    lines = lines[-_SEPARATOR_LINES:]
    scores = {sep: _score(lines, sep) for sep in _SEPARATORS}
    # Commas are decimal in `22,9 4,03`, unless a line such as a header has as many that cannot be.
    with_commas = {line for line in lines if "," in line}
    spaced = set(filter(_SPACED_DECIMAL_COMMAS.fullmatch, with_commas))
    rivals = {line.count(",") for line in with_commas - spaced}
    if 2 * sum(line.count(",") not in rivals for line in spaced) > len(with_commas):
        scores[","] = 0
    best = max(*scores.values(), sum(is_number_like(line.strip(' "')) and "," not in line for line in lines))
    # Where none does, the table has one column.
    return next((sep for sep, score in scores.items() if score and 2 * score >= best), "\t")


def _score(lines: list[str], sep: str) -> float:
    """How many lines have the commonest width. Without numbers, the mark may be part of a text."""
    scores: defaultdict[int, float] = defaultdict(float)
    for line in lines:
        cells = next(
            csv.reader([line[: csv.field_size_limit()].strip(" ")], delimiter=sep, skipinitialspace=True)
        )
        share = sum(map(is_number_like, cells)) / len(cells)
        # Sentences have spaces too, so such a line counts only as far as it is numbers.
        scores[len(cells)] += max(share, 0.01) if sep == " " else 1 if share else 0.4
    return max((score for width, score in scores.items() if width > 1), default=0)


def _starts_apart(columns: list[list[str]]) -> bool:
    """Whether most numbers of the first row lie far outside their columns, as a station's number does."""
    apart = 0
    for cells in columns:
        values = [value for value in map(Notation().read, cells) if value is not None and value == value]
        if len(values) > 10:
            low, high = min(values[1:]), max(values[1:])
            apart += abs(values[0] - high) > 20 * (high - low)
    return 2 * apart > len(columns)


def _refuse_mismatched_header(above: SplitLine, first: SplitLine, sep: str) -> None:
    """Stop where the line above the data may be a header that does not fit it."""
    if above.line + 1 < first.line or above.cells[0].startswith(("#", "`", "%", "sep=")):
        return
    names = sum(bool(cell) and not is_number_like(cell) for cell in above.cells)
    split_decimals = sep == "," and re.fullmatch(r"-?\d+,\d+", ",".join(first.cells))
    if (names > 1 and 2 * names >= len(first.cells)) or split_decimals:
        raise BadRequest(
            f"line {above.line} has {names} names, but line {first.line} has {len(first.cells)} fields when "
            f"split at {sep!r}; give --sep if that is wrong, or --skip {above.line} if it is a title"
        )


def _distinct_names(cells: list[str], line: int) -> list[str]:
    names = [
        unguarded(" ".join(cell.split("\n"))) or unnamed(position) for position, cell in enumerate(cells)
    ]
    if UNDECODED in "".join(names):
        raise BadRequest(f"line {line}: {NOT_TEXT}")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadRequest(
            f"line {line}: {count} columns are named {name!r}; rename them, or give --skip {line} --no-header"
        )
    return names
