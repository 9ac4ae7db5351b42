"""Whether a file's points and commas mark decimals or thousands."""

import re
from collections import Counter
from itertools import chain, islice

from somstream.files.spelling import AMBIGUOUS_NUMBER, Notation, is_number_like
from somstream.files.tables.source import ReadOptions
from somstream.files.text import Lines
from somstream.protocol.errors import BadRequest

_OTHER_MARK = {".": ",", ",": "."}
_MARK = re.compile("[.,]")
_MAX_LATER_CELLS = 1000
_MIN_CELLS_WITH_THOUSANDS = 3  # Fewer may be typing errors.


def find_notation(columns: list[list[str]], head: Lines, sep: str, options: ReadOptions) -> Notation:
    """The notation that these columns of numbers prove. What they leave open is refused, never guessed."""
    if options.decimal or options.thousands:
        return options.notation
    cells = [cell for cell in chain(*columns) if ("." in cell or "," in cell) and is_number_like(cell)]
    if not cells and sep != "," and "," in head.text:
        # The first rows hold only whole numbers, so look for a comma further down.
        inside = rf"[^\n{re.escape(sep)}]"
        later = re.finditer(rf"(?<!{inside})-?\d+,\d+(?!{inside})", head.text)
        cells = [match[0] for match in islice(later, _MAX_LATER_CELLS)]
    decimals: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for cell in cells:
        marks = _MARK.findall(cell)
        if len(marks) > 1:
            groups[marks[0]] += _MIN_CELLS_WITH_THOUSANDS
            decimals[_OTHER_MARK[marks[0]]] += 1
        else:
            (groups if AMBIGUOUS_NUMBER.fullmatch(cell) else decimals)[marks[0]] += 1
    decimal = decimals.most_common(1)[0][0] if decimals else "."
    # Semicolons come from the countries that may write a thousand as 1.000.
    ambiguous = [] if decimals else [cell for cell in cells if "," in cell or sep == ";"]
    if decimal == "," or sep == ";":
        ambiguous += filter(None, (_like_thousands(column, decimal, options) for column in columns))
    if ambiguous:
        mark = "," if "," in ambiguous[0] else "."
        line = head.first + head.text.partition(ambiguous[0])[0].count("\n")
        advice = f"give --decimal {mark} or --thousands {mark}"
        raise BadRequest(f"line {line}: {ambiguous[0]} may be a decimal or thousands; {advice}")
    other = _OTHER_MARK[decimal]
    return Notation(
        decimal,
        other if groups[other] >= _MIN_CELLS_WITH_THOUSANDS and not decimals[other] else None,
        options.missing,
    )


def _like_thousands(column: list[str], mark: str, options: ReadOptions) -> str | None:
    """A cell such as 1.046, in a column whose other kind of cell is a whole number such as 955."""
    marked = [cell for cell in column if mark in cell and is_number_like(cell)]
    whole = [cell for cell in column if re.fullmatch(r"[0-9]{1,3}", cell) and cell not in options.missing]
    if not (marked and whole and all(map(AMBIGUOUS_NUMBER.fullmatch, marked))):
        return None
    largest = max(abs(int(cell.partition(mark)[0])) for cell in marked)
    return marked[0] if max(map(int, whole)) > 10 * (largest + 1) else None
