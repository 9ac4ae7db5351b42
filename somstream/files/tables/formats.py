"""Which reader a file needs. Its first bytes decide, so that a pipe is read like a file."""

import re
import time
from collections.abc import Iterator
from itertools import chain

from somstream.files.pak import PakHeader, pak_header, pak_rows
from somstream.files.spelling import is_comment, is_number_like, is_time
from somstream.files.tables.binary import read_npy, read_parquet
from somstream.files.tables.delimited import read_delimited
from somstream.files.tables.records import read_json_lines, read_pak
from somstream.files.tables.source import ReadOptions, Source
from somstream.files.tables.wav import read_wav
from somstream.files.text import MARK_ERRORS, NOT_TEXT, NULL, UNDECODED, Input, Lines, read_lines
from somstream.protocol.errors import BadRequest

_REFUSED = {
    b"PK\x03\x04": "it is a workbook or a zip archive; save the table as CSV or .npy",
    b"\xd0\xcf\x11\xe0": "it is a workbook; save the table as CSV",
    b"\x89HDF": "it is HDF5 or NetCDF; save the table as CSV, Parquet or .npy",
    b"TDSm": "it is LabVIEW's TDMS; save the table as CSV or .lvm",
    b"\x1f\x8b": "it is compressed; pipe it through `gzip -dc`, and give - as the file",
}
_LIBSVM = (
    r"(?!\S+( +\d\d:\d\d)+$)"  # These are times of day.
    r"[-+\d.,]+( +qid:\d+)?(( +\d+:[-+.\de]+){2,}| +\d:-?\d*\.\d+)( +#.*)?$"
)
_REFUSED_TEXT = {
    r"\[\s*\{|[\[{]$": "it is one JSON document; write one object on each line, as `jq -c '.[]'` does",
    _LIBSVM: "it is in the sparse format of LIBSVM; save it as CSV, with a column for each feature",
    r"(?i)<(\?xml|!doctype|html|table)": "it is XML or HTML; save the table as CSV",
    r"[\d:.]+ -> \S+[,;\t]": "a reading shares a field with its time; replace ` -> ` by the separator",
    r"[\w.-]+(,[\w.-]+=\S+)* [\w.-]+=\S+ \d{10,19}$": "it is InfluxDB's line protocol; export it as CSV",
}
_PEEK_CHARACTERS = 2**20
_BINARY_CHARACTERS = 4096
_FILE_ROWS, _PIPE_ROWS = 200, 20
_WAIT_SECONDS = 30.0
_BURST_SECONDS = 0.1  # Titles with numbers in them look like rows, but the rest follows at once.


def open_source(file: Input, options: ReadOptions) -> Source:
    start = file.peek(4)
    if start in (b"RIFF", b"RF64"):
        return read_wav(file, options)
    if start == b"\x93NUM":
        return read_npy(file.seekable_path(), options)
    if start == b"PAR1" and not file.peek(5).decode("latin-1").isprintable():
        return read_parquet(file.seekable_path(), options)
    for magic, advice in _REFUSED.items():
        if start.startswith(magic):
            raise BadRequest(advice)
    return _open_text(file, options)


def _open_text(file: Input, options: ReadOptions) -> Source:
    rest = (lines.starting_at(options.skip + 1) for lines in read_lines(file, options.encoding, MARK_ERRORS))
    parts = _first_parts(file, rest, options)
    head = Lines.join(parts)
    text = chain([head] if options.wait_for_rows else parts, rest)
    if not head.text or head.text.isspace():
        raise BadRequest("it is empty")
    first = next((line for _, line in _start_of(head).numbered() if not is_comment(line)), "").strip()
    if NULL in first or {NULL, UNDECODED} <= set(head.text[:_BINARY_CHARACTERS]):
        raise BadRequest(NOT_TEXT)
    if options.sep is None and options.header is None:
        for start, advice in _REFUSED_TEXT.items():
            if re.match(start, first):
                raise BadRequest(advice)
        if re.match(r'\{\s*["}]', first):
            return read_json_lines(text, options, named=True)
        if re.match(r"\[\s*(-?\d|null|NaN).*(\]|[\d,])$", first):
            return read_json_lines(text, options, named=False)
        if (header := pak_header(_start_of(head))) and _is_pak(head, header):
            return read_pak(text, header, options)
        if first.lower().startswith(("@relation", "%")):
            head = _with_arff_header(head)
    return read_delimited(head, text, options)


def _first_parts(file: Input, text: Iterator[Lines], options: ReadOptions) -> list[Lines]:
    """Enough text to tell how it is written. The first part reaches to the first row."""
    patience = _WAIT_SECONDS if options.wait_for_rows else _BURST_SECONDS
    parts: list[Lines] = []
    size, run, deadline = 0, 0, 0.0
    for part in text:
        parts = [*parts, part] if deadline else [Lines.join([*parts, part])]
        for number, line in part.numbered():
            run = run + 1 if _has_readings(line, is_first=number == options.skip + 1) else 0
            if run >= (_FILE_ROWS if file.size else _PIPE_ROWS):
                return parts
            if run and not deadline:
                deadline = time.monotonic() + patience
        size += len(part.text)
        if size > _PEEK_CHARACTERS or (deadline and not file.arrives_within(deadline - time.monotonic())):
            break
    return parts


def _has_readings(line: str, is_first: bool) -> bool:
    """Whether a line counts toward the rows that are waited for, while the separator is still unknown."""
    if re.match(r"\s*[{\[][^a-zA-Z]", line):
        return True
    fields = re.split(r'[,;|\s"]+', line.strip(' "'), maxsplit=20)
    readings = [is_number_like(field) or is_time(field) for field in fields]
    if is_first:  # It may be names such as `pump 1`, or the lone number that starts a SOM_PAK file.
        return 2 * sum(readings) > len(fields) and not pak_header(Lines(line, 1))
    return any(readings) and fields[1:] != [""] and not is_comment(line)


def _with_arff_header(head: Lines) -> Lines:
    """ARFF is CSV, once the names that it declares stand in place of its line `@data`."""
    above, *data = re.split(r"(?im)^@data[ \t]*$", head.text, maxsplit=1)
    if not data:
        return head
    if re.search(r"(?m)^\{", data[0]):
        raise BadRequest("it is sparse ARFF; save it as CSV, with a column for each feature")
    names = re.findall(r"""(?im)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)""", above)
    header = ",".join('"' + name.strip("'\"") + '"' for name in names)
    return Lines(header + data[0], head.first + above.count("\n"))


def _start_of(head: Lines) -> Lines:
    return Lines(head.text[:_PEEK_CHARACTERS], head.first)


def _is_pak(head: Lines, header: PakHeader) -> bool:
    """A lone integer on the first line may also start a column of numbers."""
    rows = pak_rows(_start_of(head), header)
    return bool(header.topology) or any(
        len(row.values) == header.dim and (header.dim > 1 or row.label) for row in rows
    )
