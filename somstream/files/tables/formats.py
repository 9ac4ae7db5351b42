"""Which reader a file needs. Its first bytes decide, so that a pipe is read like a file."""

import re
from collections.abc import Iterator
from itertools import chain

from somstream.files.pak import PakHeader, pak_header, pak_rows
from somstream.files.spelling import is_comment
from somstream.files.tables.binary import read_npy, read_parquet
from somstream.files.tables.delimited import read_delimited
from somstream.files.tables.records import read_json_lines, read_pak
from somstream.files.tables.source import ReadOptions, Source
from somstream.files.tables.wav import read_wav
from somstream.files.text import Input, Lines, read_lines
from somstream.protocol.errors import BadRequest

_REFUSED = {
    b"PK\x03\x04": "it is a workbook or a zip archive; save the table as CSV or .npy",
    b"\xd0\xcf\x11\xe0": "it is a workbook; save the table as CSV",
    b"\x1f\x8b": "it is compressed; pipe it through `gzip -dc`, and give - as the file",
}
_PEEK_CHARACTERS = 2**20


def open_source(file: Input, options: ReadOptions) -> Source:
    start = file.peek(4)
    if start == b"RIFF":
        return read_wav(file, options)
    if start == b"\x93NUM":
        return read_npy(file.seekable_path(), options)
    if start == b"PAR1" and not file.peek(5).decode("latin-1").isprintable():
        return read_parquet(file.seekable_path(), options)
    for magic, advice in _REFUSED.items():
        if start.startswith(magic):
            raise BadRequest(advice)
    return _open_text(read_lines(file, options.encoding), options)


def _open_text(text: Iterator[Lines], options: ReadOptions) -> Source:
    text = (lines.starting_at(options.skip + 1) for lines in text)
    head = next((lines for lines in text if not lines.text.isspace() and lines.text), None)
    if head is None:
        raise BadRequest("it is empty")
    if (header := pak_header(head)) and not pak_rows(_start_of(head), header):
        head = Lines(head.text + next(text, Lines("", 0)).text, head.first)
    text = chain([head], text)
    if options.sep is None and options.header is None:
        first = next((line for _, line in _start_of(head).numbered() if not is_comment(line)), "").strip()
        if re.match(r"\[\s*\{|[\[{]$", first):
            raise BadRequest("it is one JSON document; write one object on each line, as `jq -c '.[]'` does")
        if re.match(r'\{\s*["}]', first):
            return read_json_lines(text, options, named=True)
        if re.match(r"\[\s*(-?\d|null|NaN).*(\]|[\d,])$", first):
            return read_json_lines(text, options, named=False)
        if header and _is_pak(head, header):
            return read_pak(text, header, options)
    return read_delimited(text, options)


def _start_of(head: Lines) -> Lines:
    return Lines(head.text[:_PEEK_CHARACTERS], head.first)


def _is_pak(head: Lines, header: PakHeader) -> bool:
    """A lone integer on the first line may also start a column of numbers."""
    rows = pak_rows(_start_of(head), header)
    return bool(header.topology) or any(
        len(row.values) == header.dim and (header.dim > 1 or row.label) for row in rows
    )
