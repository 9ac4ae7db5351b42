"""A table's answers from encode and classify, as CSV or as a compact file."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO, TypeVar, cast

import click
import numpy as np
import pandas as pd

from somstream.cli.confusion import Confusion
from somstream.cli.printing import tell
from somstream.cli.progress import counted
from somstream.cli.routes import Route, Router
from somstream.client import Client, RemoteModel
from somstream.files.batches import Batch
from somstream.files.compact import Codes, CompactWriter
from somstream.files.table import MOST_ROWS, Table
from somstream.files.writer import Column, CsvWriter, spread
from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest
from somstream.protocol.results import Classified, Encoded

_WIDE_EXTRAS = {"scores", "energy"}  # Each may add thousands of columns.
_WIDE_ROWS = 2048

T = TypeVar("T")
Answerer = Callable[[Route, Batch], list[Column]]


def encode_table(
    client: Client, name: str, table: Table, version: str | None, extras: list[str], output: str
) -> None:
    versions: dict[Route, str] = {}

    def answer(route: Route, batch: Batch) -> list[Column]:
        result = route.model.encode(**batch.arguments, version=versions.get(route, version), with_=extras)
        versions[route] = result.version
        return _columns(result, ["version", "code", "distance", "novelty", *extras], route)

    _write_csv(_answers(Router(client, name, table, _described), answer, extras), output)


def classify_table(client: Client, name: str, table: Table, version: str | None, extras: list[str]) -> None:
    versions: dict[Route, str | None] = {}
    confusion = Confusion()

    def answer(route: Route, batch: Batch) -> list[Column]:
        result = route.model.classify(**batch.arguments, version=versions.get(route, version), with_=extras)
        versions[route] = result.version
        if batch.labels is not None:
            confusion.add(batch.labels, result.label)
        return _columns(result, ["label", "confidence", *extras], route)

    _write_csv(_answers(Router(client, name, table, _described), answer, extras), "-")
    for line in confusion.report():
        tell(line)


def pack_table(client: Client, name: str, table: Table, version: str | None, output: str) -> None:
    runs = _started(_codes(Router(client, name, table, _described), version))
    with _opened(output) as stream:
        writer = CompactWriter(stream)
        try:
            for codes in runs:
                writer.write(codes)
        except KeyboardInterrupt:  # The usual way to end an endless pipe.
            writer.finish()
            raise
        writer.finish()
    tell(f"Packed {counted(writer.count, 'code')} and their codebook into {counted(writer.size, 'byte')}.")


def _codes(router: Router, version: str | None) -> Iterator[Codes]:
    codebook = None
    for batches in router.batches():
        [(route, batch)] = batches.items()
        codebook = codebook or route.model.codebook(version)
        extras = ["coefficients"] if route.kind == "assom" else []
        result = route.model.encode(**batch.arguments, version=codebook.version, with_=extras)
        front = batch.times if batch.starts is None else {**batch.times, "start": batch.starts.astype(str)}
        yield Codes(codebook, result.code, front, np.array(result.coefficients) if extras else None)


def _described(model: RemoteModel, rows: pd.DataFrame) -> tuple[str, dict[str, Any]]:
    description = model.describe()
    return description.kind, description.options


def _opened(output: str) -> BinaryIO:
    return cast(BinaryIO, click.open_file(output, "wb"))


def _started(answers: Iterator[T]) -> Iterator[T]:
    """Waits for the first answer, so that a mistake in the command overwrites no file."""
    return chain([next(answers)], answers)


def _write_csv(answers: Iterator[list[Column]], output: str) -> None:
    answers = _started(answers)
    with _opened(output) as stream:
        writer = CsvWriter(stream)
        for columns in answers:
            writer.write(columns)


def _answers(router: Router, answer: Answerer, extras: list[str]) -> Iterator[list[Column]]:
    headings = None
    for batches in router.batches(_WIDE_ROWS if _WIDE_EXTRAS & set(extras) else MOST_ROWS):
        parts = []
        for route, batch in batches.items():
            model: list[Column] = [] if None in router.routes else [("model", route.model.name)]
            parts.append([*_front(batch), *model, *answer(route, batch)])
            own = [heading for heading, _ in parts[-1]]
            if own != (headings := headings or own):
                raise BadRequest(
                    f"from line {batch.lines[0]} on, {route.model.name} would give other columns than the "
                    "header has; ask one model, or give --version"
                )
        yield parts[0] if len(parts) == 1 else _interleaved(parts, list(batches.values()))


def _front(batch: Batch) -> list[tuple[str, Array]]:
    return [*batch.times.items(), *([] if batch.starts is None else [("start", batch.starts)])]


def _columns(result: Encoded | Classified, fields: Sequence[str], route: Route) -> list[Column]:
    columns: list[Column] = []
    for field in fields:
        values = getattr(result, field)
        if isinstance(values, list):
            values = np.reshape(values, (len(values), -1))
        if isinstance(values, str) or values.ndim == 1:
            columns.append((field, values))
            continue
        names = {
            "residual": route.options.get("features"),
            "scores": getattr(result, "classes", None),
            "energy": range(values.shape[1]),
        }
        columns += spread(f"{field}.", values, names.get(field))
    return columns


def _interleaved(parts: list[list[Column]], batches: list[Batch]) -> list[Column]:
    """Several models' answers, back in the order of the file's rows."""
    order = np.argsort(np.concatenate([batch.lines for batch in batches]))
    columns: list[Column] = []
    for pieces in zip(*parts, strict=True):
        arrays = [
            np.full(len(batch), values, object) if isinstance(values, str) else values
            for (_, values), batch in zip(pieces, batches, strict=True)
        ]
        columns.append((pieces[0][0], np.concatenate(arrays)[order]))
    return columns
