"""The tables that hold the models, and the statements that change them, which every database understands."""

from collections.abc import Iterable, Iterator
from typing import Any

from somstream.store.records import Update, checksum_at

COLUMNS = {
    "heads": "model, position",
    "snapshots": "model, position, part, checksum, data",
    "log": "model, position, checksum, data",
    "versions": "model, version, data",
    "receipts": "model, token, checksum, data",
}
RECEIPTS_KEPT = 100_000

_PART = 2**20  # SQLite copies a value with the GIL held, and neither database takes one over 1 GB.

Statement = tuple[str, tuple[Any, ...]]
"""SQL in which {schema} stands before each table and ? for each value, and those values."""

Dump = Iterable[tuple[str, Iterable[tuple[Any, ...]]]]
"""Each table's name and rows, as of one moment. Receipts come oldest first."""


class Token(str):
    """A client's own text, in which any character may occur."""


def statements(update: Update) -> Iterator[Statement]:
    model, position = update.model, update.position
    if update.receipt:
        token, data = update.receipt
        yield _SET_RECEIPT, (model, Token(token), checksum_at(data, token), data)
        yield _FORGET_RECEIPTS, (RECEIPTS_KEPT,)
    if update.dropped:
        yield from (_clear(table, model) for table in ("heads", "snapshots", "log", "versions"))
        return
    yield _SET_HEAD, (model, position)
    for version in update.removed:
        yield "DELETE FROM {schema}.versions WHERE model = ? AND version = ?", (model, version)
    for version, data in update.added.items():
        yield _SET_VERSION, (model, version, data)
    if update.record is not None:
        yield _ADD_RECORD, (model, position, checksum_at(update.record, model, position), update.record)
    if update.snapshot is not None:
        yield from (_clear(table, model) for table in ("log", "snapshots"))
        starts = range(0, len(update.snapshot), _PART)
        for part, start in enumerate(starts):
            piece = memoryview(update.snapshot)[start : start + _PART]
            checksum = checksum_at(piece, model, position, part, len(starts))
            yield _ADD_PART, (model, position, part, checksum, piece)


def insertion(table: str) -> str:
    marks = ", ".join("?" for _ in COLUMNS[table].split())
    return f"INSERT INTO {{schema}}.{table} ({COLUMNS[table]}) VALUES ({marks})"


def selection(table: str) -> str:
    """Of the table's rows for a `Dump`."""
    return f"SELECT {COLUMNS[table]} FROM {table}{' ORDER BY rowid' if table == 'receipts' else ''}"


def _setting(table: str, key: str, *others: str) -> str:
    assignments = ", ".join(f"{column} = excluded.{column}" for column in others)
    return f"{insertion(table)} ON CONFLICT ({key}) DO UPDATE SET {assignments}"


def _clear(table: str, model: str) -> Statement:
    return f"DELETE FROM {{schema}}.{table} WHERE model = ?", (model,)


_ADD_RECORD, _ADD_PART = insertion("log"), insertion("snapshots")
_SET_HEAD = _setting("heads", "model", "position")
_SET_VERSION = _setting("versions", "model, version", "data")
_SET_RECEIPT = _setting("receipts", "model, token", "checksum", "data")
_FORGET_RECEIPTS = (
    "DELETE FROM {schema}.receipts WHERE rowid <= (SELECT max(rowid) FROM {schema}.receipts) - ?"
)
