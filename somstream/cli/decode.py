"""The decode command. Codes are decoded in this process, so a file can do without a daemon."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import click
import numpy as np
import pandas as pd

from somstream.cli.options import client_command, is_pattern
from somstream.cli.printing import tell
from somstream.client import Client
from somstream.files.codebooks import codebook_finder
from somstream.files.compact import MAGIC, read_compact
from somstream.files.tables.cells import as_texts
from somstream.files.tables.formats import open_source
from somstream.files.tables.source import ReadOptions, same_name
from somstream.files.text import Input
from somstream.files.writer import Column, write_csv
from somstream.models import Encoder
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, UnknownModel, UnknownVersion
from somstream.protocol.samples import listed

_PART_CELLS = 2**19
_CACHED_VERSIONS = 64
_EXTRAS = {"residual", "missing", "label", "position", "second", "energy", "coefficients", "state"}
_ANSWERS = {"version", "code", "distance", "novelty", *_EXTRAS}

_Find = Callable[[str, str], Encoder]
"""Gives a version, from a row's cells `model` and `version`."""


class _Rows(NamedTuple):
    """Some rows of codes, each under one of `encoders`."""

    encoders: list[Encoder]
    which: Integers
    code: Integers
    copied: dict[str, Array]
    coefficients: Array | None
    """[episodes, samples, rank + 1], for an ASSOM."""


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

    After `encode MODEL --model-column`, give the same MODEL: each row is decoded by its column `model`.
    """
    *model, path = arguments
    if len(model) > 1:
        raise click.UsageError("give MODEL and FILE, or FILE alone")
    with Input(path) as file:
        if file.peek(len(MAGIC)) == MAGIC:
            readings = _readings(_read_compact(file))
        elif codebook:
            find = codebook_finder(codebook)
            readings = _readings(_read_table(file, lambda _, name: Encoder(find(name)), version))
        elif model:
            readings = _Fleet(client, model[0]).readings(file, version)
        else:
            raise BadRequest(f"{file.name} is not a compact file, so give its MODEL first, or --codebook")
        write_csv(sys.stdout.buffer, readings)


class _Fleet:
    """MODEL on a daemon, and the models that --model-column makes of that name."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self._pattern = name.replace("{}", "*") if "{}" in name or is_pattern(name) else name + ".*"

    def readings(self, file: Input, version: str | None) -> Iterator[list[Column]]:
        runs = _read_table(file, self._find, version)
        first = next(runs)
        ahead, features = [], []
        if "model" in first.copied and fnmatchcase(first.copied["model"][0], self._pattern):
            # The header must also suit the models that only later rows name. A pipe is not waited for.
            ahead = list(islice(runs, 1 if file.size else 0))
            features = self._all_features() if ahead or not file.size else []
        return _readings(chain([first], ahead, runs), features)

    def _find(self, model: str, version: str) -> Encoder:
        # Another column may happen to be called `model`.
        if not fnmatchcase(model, self._pattern):
            if self._pattern != self._name + ".*":
                raise BadRequest(f"its model, {model!r:.130}, does not match {self._name}")
            model = self._name
        return Encoder(self._client.model(model).codebook(version))

    def _all_features(self) -> list[str]:
        names = [name for name in self._client.models() if fnmatchcase(name, self._pattern)]
        options = (self._client.model(name).describe().options for name in names)
        return [name for own in options for name in own.get("features") or _unnamed(own.get("dim") or 0)]


def _unnamed(count: int) -> list[str]:
    return [f"x{number}" for number in range(1, count + 1)]


def _features_of(codebook: Codebook) -> Sequence[str]:
    return codebook.features or _unnamed(codebook.feature_count)


def _readings(runs: Iterable[_Rows], more_features: Sequence[str] = ()) -> Iterator[list[Column]]:
    """The header has the features of the first run's versions. A row leaves those that it lacks empty."""
    features: dict[str, None] = {}
    first_layout = None
    for rows in runs:
        own = [name for encoder in rows.encoders for name in _features_of(encoder.codebook)]
        features = features or dict.fromkeys([*own, *more_features])
        samples = 1 if rows.coefficients is None else rows.coefficients.shape[1]
        layout = list(rows.copied), samples > 1
        if layout != (first_layout := first_layout or layout):
            raise BadRequest(f"version {rows.encoders[0].version} has other columns than the rows above it")
        if new := [name for name in own if name not in features]:
            raise BadRequest(
                f"later rows have the feature {listed(new)}, which the header lacks; split the file"
            )
        step = _PART_CELLS // (len(features) * samples) + 1
        for start in range(0, len(rows.code), step):
            yield _decoded(rows, slice(start, start + step), list(features), samples)


def _decoded(rows: _Rows, part: slice, features: list[str], samples: int) -> list[Column]:
    code, which = rows.code[part], rows.which[part]
    columns: list[Column] = [(name, cells[part].repeat(samples)) for name, cells in rows.copied.items()]
    if samples > 1:
        columns.append(("window", np.tile(np.arange(samples), len(code))))
    table: dict[str, Array] = {name: np.full((len(code), samples), np.nan) for name in features}
    for number, places in pd.Series(which).groupby(which).indices.items():
        encoder = rows.encoders[int(number)]  # type: ignore[call-overload]
        coefficients = None if rows.coefficients is None else list(rows.coefficients[part][places])
        values = np.reshape(encoder.decode(code[places], coefficients), (len(places), samples, -1))
        for name, cells in zip(_features_of(encoder.codebook), np.moveaxis(values, 2, 0), strict=True):
            if cells.dtype == object and any(isinstance(cell, str) for cell in cells.flat):
                table[name] = table[name].astype(object, copy=False)
            table[name][places] = cells
    return columns + [(name, cells.ravel()) for name, cells in table.items()]


def _read_compact(file: Input) -> Iterator[_Rows]:
    encoder = None
    for codes in read_compact(file):
        if encoder is None or encoder.codebook is not codes.codebook:
            encoder = Encoder(codes.codebook)
        yield _Rows([encoder], np.zeros_like(codes.code), codes.code, codes.text_columns, codes.coefficients)


class _CodesOptions(ReadOptions):
    def verbatim(self, names: Sequence[str]) -> list[str]:
        return [*_copied(names), *filter(None, [same_name(names, "version")])]


def _copied(names: Sequence[str]) -> list[str]:
    """The columns that `encode` put in front of its answers, and any that were added behind them."""
    if len(names) == 1:
        return []
    own = [name for wanted in ("version", "code") if (name := same_name(names, wanted))]
    first = min(map(names.index, own), default=0)
    return [*names[:first], *(name for name in names[first:] if name.lower().split(".")[0] not in _ANSWERS)]


def _read_table(file: Input, find: _Find, version: str | None) -> Iterator[_Rows]:
    """The CSV of `encode`. The rows above a bad line are given before it is refused."""
    find, is_empty = lru_cache(_CACHED_VERSIONS)(find), True
    with file.named_in_errors():
        source = open_source(file, _CodesOptions())
        for block in source.blocks:
            for note in block.notes:
                tell(note)
            faults = dict(block.faults)
            while len(cells := block.cells.loc[: min(faults) - 1] if faults else block.cells):
                if rows := _read_rows(cells, find, version, faults):
                    is_empty = False
                    yield rows
                    break
            if faults:
                raise BadRequest(f"{source.unit} {min(faults)}: {faults[min(faults)]}")
        if is_empty:
            raise BadRequest("it has no rows of data")


def _read_rows(cells: pd.DataFrame, find: _Find, version: str | None, faults: dict[int, str]) -> _Rows | None:
    """The rows, or else None, with a fault added to `faults` under its line."""
    names, lines = list(cells.columns), cells.index.to_numpy()
    code_column = same_name(names, "code") if len(names) > 1 else names[0]
    version_column, copied = same_name(names, "version"), _copied(names)
    if code_column is None:
        raise BadRequest(f"it has no column 'code', only {listed(names)}")
    if not (version_column or version):
        raise BadRequest("it has no column 'version', and a code means nothing without one; give --version")
    model_column = "model" if "model" in copied else None
    blank = np.full(len(cells), "", object)
    models, versions = (as_texts(cells[name]) if name else blank for name in (model_column, version_column))
    which = pd.factorize(pd.factorize(models)[0] * len(cells) + pd.factorize(versions)[0])[0]
    encoders = []
    for row in np.unique(which, return_index=True)[1]:
        try:
            if not (name := versions[row].strip() or version):
                raise BadRequest("it has no version")
            encoders.append(find(models[row].strip(), name))
        except (BadRequest, UnknownModel, UnknownVersion) as error:
            faults[lines[row]] = error.message
            return None
    wanted = [code_column, *(name for name in names if name.startswith("coefficients."))]
    code, *numbers = (pd.to_numeric(cells[name], errors="coerce").to_numpy(float) for name in wanted)
    units = np.array([encoder.codebook.units for encoder in encoders])[which]
    if (bad := ~((code >= -1) & (code < units) & (code == np.floor(code)))).any():
        faults[lines[bad.argmax()]] = f"the code must be a whole number from -1 to {units[bad.argmax()] - 1}"
        return None
    if numbers and (bad := ~np.isfinite(numbers).all(axis=0) & (code >= 0)).any():
        faults[lines[bad.argmax()]] = "a coefficient is missing, or is not a number"
        return None
    texts = {name: as_texts(cells[name]) for name in copied}
    return _Rows(encoders, which, code.astype(np.int64), texts, _coefficients(numbers, encoders))


def _coefficients(columns: list[Array], encoders: list[Encoder]) -> Array | None:
    widths = {0 if (bases := each.codebook.bases) is None else bases.shape[1] + 1 for each in encoders}
    if len(widths) > 1:
        raise BadRequest("its models differ in kind or in rank; decode each one's rows apart")
    if not (width := widths.pop()):
        return None
    if not columns or len(columns) % width:
        raise BadRequest("an assom's codes need their coefficients; encode with --with coefficients")
    return np.column_stack(columns).reshape(len(columns[0]), -1, width)
