"""The encode and classify commands: a table's answers, as CSV or as a compact file."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, TypeVar, cast

import click
import numpy as np

from somstream.cli.confusion import Confusion
from somstream.cli.options import with_client
from somstream.cli.printing import counted, tell
from somstream.cli.reading import with_table
from somstream.cli.routes import Route, Router
from somstream.client import Client
from somstream.files.compact import Codes, CompactWriter
from somstream.files.tables.rows import FileRows
from somstream.files.tables.table import MAX_ROWS_AT_ONCE, Table
from somstream.files.writer import Column, CsvWriter, matrix_columns
from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest
from somstream.protocol.results import Classified, Encoded

_WIDE_EXTRAS = {"scores", "energy"}  # Each may add thousands of columns.
_MAX_WIDE_ROWS = 2048

T = TypeVar("T")
Answerer = Callable[[Route, FileRows], list[Column]]


def _with_extras(names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--with",
        "extras",
        metavar="FIELD",
        multiple=True,
        callback=lambda ctx, param, given: list(dict.fromkeys(",".join(given).split(","))) if given else [],
        help=f"More columns: {names}. May be repeated.",
    )


@click.command()
@click.option("--version", metavar="V", help="The version to use.  [default: the pinned one, or the latest]")
@_with_extras("residual, missing, label, position, second, energy or coefficients")
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write a compact file, which `decode FILE` reads with no daemon; or CSV if it ends in .csv.",
)
@with_table
@with_client
def encode(
    client: Client, model: str, table: Table, version: str | None, extras: list[str], output: str | None
) -> None:
    """Write each row's code, distance and novelty as CSV.

    One version serves the whole of FILE, which is read as by `somstream feed`.
    """
    if output is not None and table.is_at(output):
        raise click.UsageError("--output would overwrite the file that is being read")
    router = Router(client, model, table)
    versions: dict[Route, str] = {}

    def answer(route: Route, rows: FileRows) -> list[Column]:
        result = route.model.encode(**rows.arguments, version=versions.get(route, version), with_=extras)
        versions[route] = result.version
        return _columns(result, ["version", "code", "distance", "novelty", *extras], route)

    if output is None or output.lower().endswith(".csv"):
        _write_csv(_answers(router, answer, extras), output or "-")
    elif extras or table.options.model_column:
        raise click.UsageError(
            "a compact file holds one model's codes alone; leave out --with and --model-column"
        )
    else:
        _write_compact(_codes(router, version), output)


@click.command()
@click.option(
    "--version", metavar="V", help="The version to use.  [default: the pinned one, or the live model]"
)
@_with_extras("novelty or scores")
@with_table
@with_client
def classify(client: Client, model: str, table: Table, version: str | None, extras: list[str]) -> None:
    """Write each row's label and confidence as CSV.

    FILE is read as by `somstream feed`. Given the true labels, it also reports accuracy and confusion.
    """
    versions: dict[Route, str | None] = {}
    confusion = Confusion()

    def answer(route: Route, rows: FileRows) -> list[Column]:
        result = route.model.classify(**rows.arguments, version=versions.get(route, version), with_=extras)
        versions[route] = result.version
        if rows.batch.labels is not None:
            confusion.add(rows.batch.labels, result.label.tolist())
        return _columns(result, ["label", "confidence", *extras], route)

    _write_csv(_answers(Router(client, model, table), answer, extras), "-")
    for line in confusion.report():
        tell(line)


def _write_compact(runs: Iterator[Codes], output: str) -> None:
    runs = _with_first_ready(runs)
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
        [(route, rows)] = batches.items()
        codebook = codebook or route.model.codebook(version)
        extras = ["coefficients"] if route.kind == "assom" else []
        result = route.model.encode(**rows.arguments, version=codebook.version, with_=extras)
        coefficients = np.array(result.coefficients) if extras else None
        yield Codes(codebook, result.code, dict(_leading_columns(rows)), coefficients)


def _opened(output: str) -> BinaryIO:
    return cast(BinaryIO, click.open_file(output, "wb"))


def _with_first_ready(answers: Iterator[T]) -> Iterator[T]:
    """Waits for the first answer, so that a mistake in the command overwrites no file."""
    return chain([next(answers)], answers)


def _write_csv(answers: Iterator[list[Column]], output: str) -> None:
    answers = _with_first_ready(answers)
    with _opened(output) as stream:
        writer = CsvWriter(stream)
        for columns in answers:
            writer.write(columns)


def _answers(router: Router, answer: Answerer, extras: list[str]) -> Iterator[list[Column]]:
    headings = None
    for batches in router.batches(_MAX_WIDE_ROWS if _WIDE_EXTRAS & set(extras) else MAX_ROWS_AT_ONCE):
        parts = []
        for route, rows in batches.items():
            model: list[Column] = [] if None in router.routes else [("model", route.model.name)]
            parts.append([*_leading_columns(rows), *model, *answer(route, rows)])
            own = [heading for heading, _ in parts[-1]]
            if own != (headings := headings or own):
                raise BadRequest(
                    f"from line {rows.lines[0]} on, {route.model.name} would give other columns than the "
                    "header has; ask one model, or give --version"
                )
        yield parts[0] if len(parts) == 1 else _interleaved(parts, list(batches.values()))


def _leading_columns(rows: FileRows) -> list[tuple[str, Array]]:
    start = [] if rows.starts is None else [("start", rows.starts.astype(str))]
    return [*rows.time_columns.items(), *start]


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
        columns += matrix_columns(f"{field}.", values, names.get(field))
    return columns


def _interleaved(parts: list[list[Column]], batches: list[FileRows]) -> list[Column]:
    """Several models' answers, back in the order of the file's rows."""
    order = np.argsort(np.concatenate([rows.lines for rows in batches]))
    columns: list[Column] = []
    for pieces in zip(*parts, strict=True):
        arrays = [
            np.full(len(rows), values, object) if isinstance(values, str) else values
            for (_, values), rows in zip(pieces, batches, strict=True)
        ]
        columns.append((pieces[0][0], np.concatenate(arrays)[order]))
    return columns
