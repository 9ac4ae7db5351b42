"""A payload as rows of named cells."""

import json
from typing import Any

import msgspec

from somstream.files.spelling import Notation, is_number_like
from somstream.files.tables.cells import unit_of
from somstream.files.tables.records import flat_record
from somstream.mqtt.messages import MAX_PAYLOAD_BYTES, Message, Record

BARE = "value"
"""The name of a cell that is a whole payload."""

_decode = msgspec.json.Decoder().decode
_has_none_nested = frozenset([dict, list]).isdisjoint


def records_of(message: Message) -> list[Record]:
    """A message that cannot be read is refused, and has none."""
    try:
        value = _decoded(message.payload)
        if type(value) is dict:
            return [
                Record(message, value if _has_none_nested(map(type, value.values())) else flat_record(value))
            ]
        if type(value) is list:
            rows = value if value and all(type(row) is dict for row in value) else [value]
            return [Record(message, flat_record(row), place) for place, row in enumerate(rows)]
        if type(value) is str and message.feature is None and not _is_reading(value):
            raise ValueError("it is neither a JSON object nor a number")
        return [Record(message, {BARE: value})]
    except (ValueError, RecursionError) as error:
        message.refuse("bad", str(error))
        return []


def _decoded(payload: bytes) -> Any:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it has over {MAX_PAYLOAD_BYTES:,} bytes")
    try:
        return _decode(payload)
    except (ValueError, msgspec.DecodeError):
        pass
    try:
        text = payload.decode("utf-8-sig").strip(" \t\r\n\0")  # Firmware in C may send its closing zero.
        return _decode_leniently(text) if text.startswith(("{", "[")) else text
    except UnicodeError:
        raise ValueError("it is not text in UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not one whole JSON value ({error.msg})") from None


def _decode_leniently(text: str) -> Any:
    """Slower, but it reads the NaN that Python writes."""
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False).encode()  # It fails on half a character, which cannot be stored.
    return value


def _is_reading(text: str) -> bool:
    return is_number_like(text) or bool(unit_of(text)) or Notation().is_missing(text)
