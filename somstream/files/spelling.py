"""How people spell numbers, missing values, times and labels in a cell."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somstream.protocol.arrays import Array
from somstream.protocol.labels import Label

_MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "nil", "missing", r"\n")
_MISSING_MARKS = ("", "?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}")
_OF_SPREADSHEETS = ("#div/0!", "#value!", "#num!", "#ref!")
_OF_HISTORIANS = ("unavailable", "no data", "bad input", "i/o timeout", "comm fail")
USUAL_MISSING = frozenset(_MISSING_WORDS + _MISSING_MARKS + _OF_SPREADSHEETS + _OF_HISTORIANS)
NO_READING = ("unknown", "offline", "bad")
"""What a tag says in place of a reading. In a wide table, these may also be a category's words."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet runs a cell that starts with one of these."""
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A number whose one mark may be for decimals or for thousands."""
COMMENT = re.compile(r"[#%]( |$)|// |```")
SUMMARY = re.compile(
    r"(?i:((grand |sub)?totals?|totaal|totale|sum|summe|(gesamt|teil)?ergebnis|gesamt|count"
    r"|(min|max)(imum)?|range|mean|median|average|avg|mittel(wert)?|moyenne"
    r"|st(andar)?d\.?([ _]?dev(iation)?)?|variance)[.:]?( \([^()\n]*\))?)"
)
"""The caption of a row of totals or statistics."""

_WORD = re.compile(r"[A-Za-z]{3,}")
_TRUTHS = {"true": 1.0, "false": 0.0}
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,18})(\.0*)?")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?")
_NUMBER_LIKE = re.compile(
    r"(?!(\d+\.){3}\d+$)"  # An IP address is not a number with thousands points.
    r"([-+] ?|\()?[$€£]?-?(\d{1,3}([.,' ]\d{3})+([.,]\d*)?|\d+([.,]\d*)?|[.,]\d+)"
    r"(e[-+]?\d+)? ?[%$€£]?[-)]?"
    r"|[-+]?inf(inity)?|true|false"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = re.compile(
    r"([a-z]{3,9},? )?("
    r"\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4(\d{4}|\d\d)|\d{4}-\d\d|\d{8}t\d{4,6}z?"
    rf"|\d\d?[-. ]*{_MONTH}[-, ]*\d{{2,4}}|{_MONTH} +\d\d?,?|\d\d?:\d\d(:\d\d)?([.,]\d+)?z?"
    r")([t ,_].*)?"
)
_TIME_NAME = re.compile(
    r"(.*[ _.])?(date|datetime|timestamp|datum|zeitstempel)([ _.(\[].*)?|ts|(created|updated|received)_at"
    r"|(time|zeit|unix|unix_?time|epoch)([ _]?[(\[]?(s|ms|us|ns|sec|seconds|min|h|utc|stamp)[)\]]?)?"
)


def folded(text: str) -> str:
    """`text` without the differences of case, width and spacing that people overlook."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").casefold().split())


def decoded(cells: Array) -> Array:
    """An array of lines in UTF-8 as strings. Any other stays as it is."""
    if cells.dtype.kind != "S":
        return cells
    # One split is quicker than decoding each.
    width = int(np.strings.str_len(cells).max(initial=0)) + 1
    lines = cells.astype(f"S{width}").view(np.uint8)
    lines[width - 1 :: width] = ord("\n")
    return np.fromiter(lines.tobytes().replace(b"\0", b"").decode().split("\n"), object, len(cells))


def is_number_like(cell: str) -> bool:
    """Whether a cell is meant as a number, in any notation, even one that is then refused."""
    return bool(_PLAIN_NUMBER.fullmatch(cell) or _NUMBER_LIKE.fullmatch(folded(cell)))


def is_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(folded(cell)))


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(folded(name)))


def has_summary(cell: str) -> bool:
    """Whether one of a cell's words is such as `Total`."""
    return any(map(SUMMARY.fullmatch, _WORD.findall(cell)))


def is_comment(line: str) -> bool:
    """Whether a line is a remark, or the fence around a table that was copied from a page."""
    return bool(COMMENT.match(line))


def read_label(cell: str) -> Label | None:
    """A cell that spells an integer is that integer, an empty one is no label, and any other is text."""
    cell = unicodedata.normalize("NFC", cell.strip())  # An accent may be stored apart from its letter.
    if (match := _INTEGER.fullmatch(cell)) and -(2**63) <= int(match[1]) < 2**63:
        return int(match[1])
    return unguarded(cell) or None


def unguarded(text: str) -> str:
    """`text` without the apostrophe that keeps a spreadsheet from running it."""
    return text.removeprefix("'") if text[1:].startswith(FORMULA_STARTS) else text


@dataclass(frozen=True)
class Notation:
    """How one file writes its numbers."""

    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    """Spellings of "missing" beyond the usual ones."""

    def is_missing(self, cell: str) -> bool:
        return folded(cell) in self._missing_words

    def read(self, cell: str) -> float | None:
        """The number in a cell, NaN if it is missing, or None if it is neither."""
        cell = folded(cell)
        return math.nan if cell in self._missing_words else self._number(cell)

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The numbers that stand for "missing", however a cell spells them. `INF` is a word."""
        numbers = (self._number(folded(word)) for word in self.missing)
        return [number for number in numbers if number is not None and math.isfinite(number)]

    @cached_property
    def _missing_words(self) -> frozenset[str]:
        return USUAL_MISSING | set(map(folded, self.missing))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        group, point = re.escape(" '" + (self.thousands or "")), re.escape(self.decimal)
        whole = rf"[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+|[0-9]+"
        return re.compile(rf"([-+] ?)?((({whole})({point}[0-9]*)?|{point}[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)")

    def _number(self, cell: str) -> float | None:
        foreign = "," if self.decimal == "." else "."
        if foreign != self.thousands and self.decimal not in cell and not AMBIGUOUS_NUMBER.fullmatch(cell):
            cell = cell.replace(foreign, self.decimal)  # It can mean nothing else.
        if not self._pattern.fullmatch(cell):
            return _TRUTHS.get(cell)
        for mark in " '" + (self.thousands or ""):
            cell = cell.replace(mark, "")
        return float(cell.replace(self.decimal, "."))
