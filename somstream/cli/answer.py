"""The encode and classify commands: a table's answers, as CSV or as a compact file."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, cast

import click
import numpy as np

from somstream.cli.confusion import LabelPairs, confusion_report, count_pairs
from somstream.cli.options import model_command
from somstream.cli.printing import NO_NOVELTY, tell
from somstream.cli.reading import with_table
from somstream.cli.router import Router, Target, encoding_version
from somstream.client import Client
from somstream.files.tables.rows import FileRows
from somstream.files.tables.table import MAX_ROWS_AT_ONCE, Table
from somstream.files.writer import Column, matrix_columns, write_csv
from somstream.protocol.errors import BadRequest
from somstream.protocol.results import Classified, Encoded

_FIELDS = {"encode": ("version", "code", "distance", "novelty"), "classify": ("label", "confidence")}
_WIDE_EXTRAS = {"scores", "energy"}  # Each may add thousands of columns.
_MAX_WIDE_ROWS = 2048
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOLERANCE = re.compile(rf"\s*(?:(.+?)\s*=\s*)??({_NUMBER})\s*(?:,|$)")


def _with_extras(names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--with",
        "extras",
        metavar="FIELD",
        multiple=True,
        callback=lambda ctx, param, given: list(dict.fromkeys(",".join(given).split(","))) if given else [],
        help=f"More columns: {names}. May be repeated.",
    )


def _read_tolerance(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str | None, float]:
    """A bare number must come first, so that the decimal comma in `heat=0,5` is never read as two."""
    tolerance: dict[str | None, float] = {}
    for text in given:
        at = 0
        while at < max(len(text), 1):
            if not (found := _TOLERANCE.match(text, at)) or found[1] in tolerance or (at and not found[1]):
                raise click.BadParameter(f"{text!r} is not like 0.5 or heat=0.1,flow=2, with each name once")
            tolerance[found[1]], at = float(found[2]), found.end()
    return tolerance


@model_command
@click.option("--version", metavar="V", help="The version to use.  [default: the pinned one, or the latest]")
@_with_extras("residual, missing, label, position, second, state, energy or coefficients")
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write a compact file, which `decode FILE` reads with no daemon; or CSV if it ends in .csv.",
)
@click.option(
    "--tolerance",
    metavar="[NAME=]T,...",
    multiple=True,
    callback=_read_tolerance,
    help="In a compact file, keep each value within T, in place of codes. A sensor with no T stays exact.",
)
@click.option(
    "--codes-only", is_flag=True, help="In a compact file, keep no novel row. It can erase a fault."
)
@with_table
def encode(
    client: Client,
    model: str,
    table: Table,
    version: str | None,
    extras: list[str],
    output: str | None,
    tolerance: dict[str | None, float],
    codes_only: bool,
) -> None:
    """Write each row's code, distance and novelty as CSV.

    One version serves the whole of FILE, which is read as by `somstream feed`. A compact file has the codes,
    and beside them the rows that the version does not describe.
    """
    if output is not None and table.is_at(output):
        raise click.UsageError("--output would overwrite the file that is being read")
    if output is None or output.lower().endswith(".csv"):
        if tolerance or codes_only:
            raise click.UsageError("--tolerance and --codes-only are for a compact file; give --output FILE")
        router = Router(client, model, table, version=encoding_version(version))
        _save(_answers(router, "encode", version, extras), output or "-")
    elif extras or table.options.model_column:
        raise click.UsageError(
            "a compact file holds one model's readings alone; leave out --with and --model-column"
        )
    elif tolerance and codes_only:
        raise click.UsageError("codes keep no tolerance; give --tolerance or --codes-only")
    else:
        # It loads Numba, which the other answers do not need.
        from somstream.cli.compact import write_compact

        write_compact(client, model, table, output, version, tolerance, codes_only)


@model_command
@click.option(
    "--version", metavar="V", help="The version to use.  [default: the pinned one, or the live model]"
)
@_with_extras("novelty, scores or reasons")
@with_table
def classify(client: Client, model: str, table: Table, version: str | None, extras: list[str]) -> None:
    """Write each row's label and confidence as CSV.

    FILE is read as by `somstream feed`. Given the true labels, it also reports accuracy and confusion.
    """
    pairs = LabelPairs()
    router = Router(client, model, table, version=lambda own: version or own.describe().pinned)
    _save(_answers(router, "classify", version, extras, pairs), "-")
    for line in confusion_report(pairs):
        tell(line)


def _save(runs: Iterator[list[Column]], output: str) -> None:
    """Waits for the first answer, so that a mistake in the command overwrites no file."""
    first = next(runs)
    with click.open_file(output, "wb") as stream:
        write_csv(cast(BinaryIO, stream), chain([first], runs))


def _answers(
    router: Router, op: str, version: str | None, extras: list[str], pairs: LabelPairs | None = None
) -> Iterator[list[Column]]:
    """The columns for each run of rows. Where the file has true labels, they are counted in `pairs`."""
    headings, has_told = None, False
    for batches in router.batches(_MAX_WIDE_ROWS if _WIDE_EXTRAS & set(extras) else MAX_ROWS_AT_ONCE):
        parts = []
        for target, rows in batches.items():
            ask, name = getattr(target.model, op), target.model.name
            result = ask(**rows.arguments, version=target.version or version, with_=extras)
            target.version = result.version
            if not has_told and _lacks_novelty(result):
                has_told = True
                tell(NO_NOVELTY)
            if pairs is not None and rows.batch.labels is not None:
                count_pairs(pairs, rows.batch.labels, result.label.tolist())
            model: list[Column] = [] if None in router.targets else [("model", name)]
            answers = _columns(result, [*_FIELDS[op], *extras], target)
            parts.append([*rows.leading_columns, *model, *answers])
            own = [heading for heading, _ in parts[-1]]
            if own != (headings := headings or own):
                raise BadRequest(
                    f"from line {rows.lines[0]} on, {name} would give other columns than the "
                    "header has; ask one model, or give --version"
                )
        yield parts[0] if len(parts) == 1 else _interleaved(parts, list(batches.values()))


def _lacks_novelty(result: Encoded | Classified) -> bool:
    if result.novelty is None or not np.isnan(result.novelty).all():
        return False
    return bool(np.isfinite(result.distance if isinstance(result, Encoded) else result.confidence).any())


def _columns(result: Encoded | Classified, fields: Sequence[str], target: Target) -> list[Column]:
    columns: list[Column] = []
    for field in fields:
        values = getattr(result, field)
        if isinstance(values, list):
            values = np.reshape(values, (len(values), -1))
        if isinstance(values, str) or values.ndim == 1:
            columns.append((field, values))
            continue
        features = (target.options.get("features") or ())[: values.shape[1]] or None
        names = {
            "residual": features,
            "reasons": features,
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
