"""Codes from a file, decoded in this process."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pandas as pd

from somstream.files.codebooks import feature_columns
from somstream.files.compact import MAGIC, Codes, read_compact
from somstream.files.roles import Role, role_of
from somstream.files.selection import Selection
from somstream.files.source import ReadOptions, same_name
from somstream.files.table import Key, Table
from somstream.files.text import Input
from somstream.files.writer import Column, CsvWriter
from somstream.models import Encoder
from somstream.protocol.arrays import Array
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import listed

_PART_CELLS = 2**19
_CACHED_VERSIONS = 16

Finder = Callable[[str], Codebook]


def decode_file(path: str, find: Finder | None, version: str | None, stream: BinaryIO) -> None:
    with Input(path) as source:
        if source.peek(len(MAGIC)) == MAGIC:
            _write(read_compact(source), stream)
        elif find is None:
            raise BadRequest(f"{source.name} is not a compact file, so give its MODEL first, or --codebook")
        else:
            with Table(source, ReadOptions(), lambda note: None) as table:
                _write(_read_table(table, lru_cache(_CACHED_VERSIONS)(find), version), stream)


def _write(runs: Iterator[Codes], stream: BinaryIO) -> None:
    writer, encoder, headings = CsvWriter(stream), None, None
    for codes in runs:
        if encoder is None or encoder.codebook is not codes.codebook:
            encoder = Encoder(codes.codebook)
        samples = 1 if codes.coefficients is None else codes.coefficients.shape[1]
        for part in codes.parts(_PART_CELLS // (codes.codebook.dim * samples) + 1):
            columns = _decoded(part, encoder, samples)
            own = [heading for heading, _ in columns]
            if own != (headings := headings or own):
                raise BadRequest(f"version {encoder.version} has other columns than the rows above it")
            writer.write(columns)


def _decoded(codes: Codes, encoder: Encoder, samples: int) -> list[Column]:
    columns: list[Column] = [(name, cells.repeat(samples)) for name, cells in codes.front.items()]
    if samples > 1:
        columns.append(("window", np.tile(np.arange(samples), len(codes.code))))
    values = encoder.decode(codes.code, None if codes.coefficients is None else list(codes.coefficients))
    return columns + feature_columns(np.reshape(values, (-1, codes.codebook.dim)), codes.codebook)


def _read_table(table: Table, find: Finder, version: str | None) -> Iterator[Codes]:
    """The CSV of `encode`, in runs of rows that share a version."""

    def choose(_: Key, rows: pd.DataFrame) -> Selection:
        names = list(rows.columns)
        code = same_name(names, "code") if len(names) > 1 else names[0]
        if code is None:
            raise BadRequest(f"it has no column 'code', only {listed(names)}")
        versions = same_name(names, "version")
        if not (versions or version):
            raise BadRequest(
                "it has no column 'version', and a code means nothing without one; give --version"
            )
        return Selection(
            columns=[code, *(name for name in names if name.startswith("coefficients."))],
            times=[
                n for n in names if n == "start" or role_of(n, rows[n], table.source.notation) is Role.TIME
            ],
            label=versions,
            left_out=dict.fromkeys(names, "not needed"),
        )

    for batches in table.batches(choose):
        batch = batches[None]
        versions = np.full(len(batch), version) if batch.labels is None else batch.labels
        changes = np.flatnonzero(versions[1:] != versions[:-1]) + 1
        for start, stop in pairwise([0, *changes, len(batch)]):
            run = batch[start:stop]
            if not (name := versions[start] or version):
                raise table.bad_line(run.lines[0], "it has no version")
            codebook = find(str(name))
            code = run.values[:, 0]
            if (bad := ~((code >= -1) & (code < codebook.units) & (code == np.floor(code)))).any():
                fault = f"the code must be a whole number from -1 to {codebook.units - 1}"
                raise table.bad_line(run.lines[bad.argmax()], fault)
            yield Codes(
                codebook, code.astype(np.int64), run.times, _coefficients(run.values[:, 1:], codebook)
            )


def _coefficients(values: Array, codebook: Codebook) -> Array | None:
    if codebook.bases is None:
        return None
    width = codebook.bases.shape[1] + 1
    if not values.size or values.shape[1] % width:
        raise BadRequest("an assom's codes need their coefficients; encode with --with coefficients")
    return values.reshape(len(values), -1, width)
