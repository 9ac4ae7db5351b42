"""The decode command. Codes are decoded in this process, so a file can do without a daemon."""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise

import click
import numpy as np
import pandas as pd

from somstream.cli.options import client_command
from somstream.client import Client
from somstream.files.codebooks import codebook_finder, feature_columns
from somstream.files.compact import MAGIC, Codes, read_compact
from somstream.files.tables.roles import Role, role_of
from somstream.files.tables.selection import Selection
from somstream.files.tables.source import ReadOptions, same_name
from somstream.files.tables.table import ModelKey, Table
from somstream.files.text import Input
from somstream.files.writer import Column, write_csv
from somstream.models import Encoder
from somstream.protocol.arrays import Array
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import listed

_PART_CELLS = 2**19
_CACHED_VERSIONS = 16


@client_command
@click.argument("arguments", metavar="[MODEL] FILE", nargs=-1, required=True)
@click.option(
    "--codebook",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="Take the versions from an exported model or .npz file, with no daemon.",
)
@click.option("--version", metavar="V", help="The version of codes that have no column `version`.")
def decode(client: Client, arguments: tuple[str, ...], codebook: str | None, version: str | None) -> None:
    """Write the readings that codes stand for as CSV.

    FILE is the CSV from `somstream encode`, whose versions come from MODEL or from --codebook; or it
    is a compact file, which needs neither. - is standard input.
    """
    *model, path = arguments
    if len(model) > 1:
        raise click.UsageError("give MODEL and FILE, or FILE alone")
    find = codebook_finder(codebook) if codebook else client.model(model[0]).codebook if model else None
    with Input(path) as file:
        if file.peek(len(MAGIC)) == MAGIC:
            runs = read_compact(file)
        elif find is None:
            raise BadRequest(f"{file.name} is not a compact file, so give its MODEL first, or --codebook")
        else:
            table = Table(file, ReadOptions(), lambda note: None)
            runs = _read_table(table, lru_cache(_CACHED_VERSIONS)(find), version)
        write_csv(sys.stdout.buffer, _readings(runs))


def _readings(runs: Iterator[Codes]) -> Iterator[list[Column]]:
    encoder, headings = None, None
    for codes in runs:
        if encoder is None or encoder.codebook is not codes.codebook:
            encoder = Encoder(codes.codebook)
        samples = 1 if codes.coefficients is None else codes.coefficients.shape[1]
        for part in codes.parts(_PART_CELLS // (codes.codebook.dim * samples) + 1):
            columns = _decoded(part, encoder, samples)
            own = [heading for heading, _ in columns]
            if own != (headings := headings or own):
                raise BadRequest(f"version {encoder.version} has other columns than the rows above it")
            yield columns


def _decoded(codes: Codes, encoder: Encoder, samples: int) -> list[Column]:
    columns: list[Column] = [(name, cells.repeat(samples)) for name, cells in codes.text_columns.items()]
    if samples > 1:
        columns.append(("window", np.tile(np.arange(samples), len(codes.code))))
    values = encoder.decode(codes.code, None if codes.coefficients is None else list(codes.coefficients))
    return columns + feature_columns(np.reshape(values, (-1, codes.codebook.dim)), codes.codebook)


def _read_table(table: Table, find: Callable[[str], Codebook], version: str | None) -> Iterator[Codes]:
    """The CSV of `encode`, in runs of rows that share a version."""

    def choose(_: ModelKey, cells: pd.DataFrame) -> Selection:
        names = list(cells.columns)
        code = same_name(names, "code") if len(names) > 1 else names[0]
        if code is None:
            raise BadRequest(f"it has no column 'code', only {listed(names)}")
        versions = same_name(names, "version")
        if not (versions or version):
            raise BadRequest(
                "it has no column 'version', and a code means nothing without one; give --version"
            )
        notation = table.source.notation
        return Selection(
            columns=[code, *(name for name in names if name.startswith("coefficients."))],
            times=[n for n in names if n == "start" or role_of(n, cells[n], notation) is Role.TIME],
            label=versions,
            left_out=dict.fromkeys(names, "not needed"),
        )

    for batches in table.batches(choose):
        rows = batches[None]
        versions = np.array(rows.batch.labels or [version] * len(rows), object)
        changes = np.flatnonzero(versions[1:] != versions[:-1]) + 1
        for start, stop in pairwise([0, *changes, len(rows)]):
            run = rows.part(start, stop)
            if not (name := versions[start] or version):
                raise table.bad_line(run.lines[0], "it has no version")
            codebook = find(str(name))
            values = run.batch.samples.values
            code = values[:, 0]
            if (bad := ~((code >= -1) & (code < codebook.units) & (code == np.floor(code)))).any():
                fault = f"the code must be a whole number from -1 to {codebook.units - 1}"
                raise table.bad_line(run.lines[bad.argmax()], fault)
            yield Codes(
                codebook, code.astype(np.int64), run.time_columns, _coefficients(values[:, 1:], codebook)
            )


def _coefficients(values: Array, codebook: Codebook) -> Array | None:
    if codebook.bases is None:
        return None
    width = codebook.bases.shape[1] + 1
    if not values.size or values.shape[1] % width:
        raise BadRequest("an assom's codes need their coefficients; encode with --with coefficients")
    return values.reshape(len(values), -1, width)
