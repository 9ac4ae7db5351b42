"""The text formats that are read line by line: JSON Lines, and SOM_PAK and LVQ_PAK data."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from somstream.files.pak import PakHeader, pak_rows
from somstream.files.spelling import is_comment
from somstream.files.tables.source import Block, ReadOptions, Source, numbered_names
from somstream.files.text import Lines
from somstream.protocol.errors import BadRequest, TooLarge

_PAK_LABEL = "label"
_MAX_CELLS = 2**26  # of a block, in which every row has a cell for every key


def read_json_lines(text: Iterable[Lines], options: ReadOptions, named: bool) -> Source:
    """Each line is an object, or else each is a list. Nested values get names such as `motor.rpm`."""
    blocks = (_json_block(lines, options, dict if named else list) for lines in text)
    return Source(blocks=blocks, notation=options.notation, named=named, sparse=named)


def _json_block(lines: Lines, options: ReadOptions, kind: type) -> Block:
    records, faults = {}, {}
    for number, line in lines.numbered():
        if is_comment(line):
            continue
        try:
            record = json.loads(line)  # which, unlike faster decoders, reads the NaN that Python writes
            if not isinstance(record, kind):
                faults[number] = f"it is not a JSON {'object' if kind is dict else 'list'} like the first"
            else:
                records[number] = flat_record(record)
        except BadRequest as error:
            faults[number] = error.message
        except (ValueError, RecursionError) as error:
            faults[number] = f"it is not one whole JSON value ({getattr(error, 'msg', error)})"
    if kind is list and records:
        width = len(next(iter(records.values())))
        for number in [number for number, record in records.items() if len(record) != width]:
            faults[number] = f"it has {len(records.pop(number))} values, but the lines above have {width}"
    if len(records) * len(keys := set().union(*records.values())) > _MAX_CELLS:
        raise TooLarge(f"line {lines.first}: {len(records)} lines from here have {len(keys)} different keys")
    cells = pd.DataFrame(list(records.values()), pd.Index(list(records), dtype=int), dtype=object)
    verbatim = options.verbatim(list(cells.columns))
    cells = cells.apply(lambda c: c if c.name in verbatim else _inferred(c)) if records else cells
    return Block(cells, faults | lines.faults())


def _inferred(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers as numbers, but for integers with gaps, which as floats could lose a timestamp's digits."""
    kind = pd.api.types.infer_dtype(column)
    exact = kind in ("floating", "mixed-integer-float") or (kind == "integer" and column.notna().all())
    return column.infer_objects() if exact else column


def flat_record(record: Any) -> dict[str, Any]:
    """A JSON object's or list's cells, by names such as `motor.rpm` and `axes.1`."""
    if len(named := dict(pairs := list(_flattened(record, "")))) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise BadRequest(f"a key and a nested value are both named {name!r:.80}")
    return named


def _flattened(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
        if isinstance(item, dict | list):
            yield from _flattened(item, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", item


def read_pak(text: Iterable[Lines], header: PakHeader, options: ReadOptions) -> Source:
    blocks = (_pak_block(lines, header) for lines in text)
    return Source(blocks=blocks, notation=options.notation, named=False, label=_PAK_LABEL)


def _pak_block(lines: Lines, header: PakHeader) -> Block:
    rows = pak_rows(lines, header)
    whole = [row for row in rows if len(row.values) == header.dim]
    cells = pd.DataFrame(
        [[*row.values, row.label] for row in whole],
        pd.Index([row.line for row in whole], dtype=int),
        [*numbered_names(header.dim), _PAK_LABEL],
        dtype=object,
    )
    short = (row for row in rows if len(row.values) < header.dim)
    faults = {row.line: f"it has {len(row.values)} of {header.dim} values" for row in short}
    return Block(cells, faults | lines.faults())
