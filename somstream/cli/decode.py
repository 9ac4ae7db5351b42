"""The decode command. Codes are decoded in this process, so a file can do without a daemon."""

import sys
from collections import Counter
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
from somstream.compact.arrays import as_dates
from somstream.compact.frames import MAGIC
from somstream.compact.unpacking import PART_CELLS, Readings, decoded_columns, read_compact
from somstream.files.codebooks import codebook_finder
from somstream.files.tables.cells import as_texts
from somstream.files.tables.formats import open_source
from somstream.files.tables.source import ReadOptions, same_name
from somstream.files.text import Input
from somstream.files.writer import Column, write_csv
from somstream.models import Encoder
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.errors import BadRequest, UnknownModel, UnknownVersion
from somstream.protocol.samples import listed
from somstream.protocol.wording import counted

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
    is_novel: Array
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
            _write(read_compact(file.take, file.name))
        elif codebook:
            find = codebook_finder(codebook)
            _write(_readings(_read_table(file, lambda _, name: Encoder(find(name)), version)))
        elif model:
            _write(*_Fleet(client, model[0]).readings(file, version))
        else:
            raise BadRequest(f"{file.name} is not a compact file, so give its MODEL first, or --codebook")


class _Fleet:
    """MODEL on a daemon, and the models that --model-column makes of that name."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self._pattern = name.replace("{}", "*") if "{}" in name or is_pattern(name) else name + ".*"

    def readings(self, file: Input, version: str | None) -> tuple[Iterator[Readings], list[str]]:
        """And the features that the header needs beside those of the first rows."""
        runs = _read_table(file, self._find, version)
        first = next(runs)
        ahead, features = [], []
        if "model" in first.copied and fnmatchcase(first.copied["model"][0], self._pattern):
            # The header must also suit the models that only later rows name. A pipe is not waited for.
            ahead = list(islice(runs, 1 if file.size else 0))
            features = self._all_features() if ahead or not file.size else []
        return _readings(chain([first], ahead, runs)), features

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


def _write(runs: Iterable[Readings], more_features: Sequence[str] = ()) -> None:
    counts = Counter[str]()
    write_csv(sys.stdout.buffer, _under_one_header(runs, more_features, counts))
    if counts["novel"]:
        tell(
            f"{counts['novel']:,} of {counted(counts['all'], 'code')} were of novel rows, which they do not "
            "describe. By default, `encode --output FILE` keeps such rows as they are."
        )


def _under_one_header(
    runs: Iterable[Readings], more_features: Sequence[str], counts: Counter[str]
) -> Iterator[list[Column]]:
    """The header has the features of the first run. A row leaves those that it lacks empty."""
    features: dict[str, None] = {}
    layouts = set()
    for run in runs:
        own = dict(zip(run.features or _unnamed(len(run.columns)), run.columns, strict=True))
        features, rows = features or dict.fromkeys([*own, *more_features]), len(run.columns[0])
        texts = run.texts if run.times is None else {"time": _iso_times(run.times)}
        front: list[Column] = [(name, cells.repeat(run.length)) for name, cells in texts.items()]
        if run.length > 1:
            front.append(("window", np.arange(rows) % run.length))
        layouts.add(tuple(name for name, _ in front))
        if len(layouts) > 1:
            raise BadRequest("later rows have other columns than the rows above them; split the file")
        if new := [name for name in own if name not in features]:
            raise BadRequest(
                f"later rows have the feature {listed(new)}, which the header lacks; split the file"
            )
        counts.update(all=rows // run.length, novel=run.novel)
        yield [*front, *((name, own.get(name, "")) for name in features)]


def _iso_times(seconds: Array) -> Array:
    dates = as_dates(seconds)
    return np.where(np.isnat(dates), "", np.datetime_as_string(dates, "us", "UTC"))


def _readings(runs: Iterable[_Rows]) -> Iterator[Readings]:
    for rows in runs:
        features = list(dict.fromkeys(chain.from_iterable(map(_features_of, rows.encoders))))
        length = 1 if rows.coefficients is None else rows.coefficients.shape[1]
        step = PART_CELLS // (len(features) * length) + 1
        for start in range(0, len(rows.code), step):
            yield _decoded(rows, slice(start, start + step), features, length)


def _features_of(encoder: Encoder) -> Sequence[str]:
    return encoder.codebook.features or _unnamed(encoder.codebook.feature_count)


def _decoded(rows: _Rows, part: slice, features: list[str], length: int) -> Readings:
    code, which = rows.code[part], rows.which[part]
    table: dict[str, Array] = {name: np.full((len(code), length), np.nan) for name in features}
    for number, places in pd.Series(which).groupby(which).indices.items():
        encoder = rows.encoders[int(number)]  # type: ignore[call-overload]
        coefficients = None if rows.coefficients is None else rows.coefficients[part][places]
        columns = decoded_columns(encoder, code[places], coefficients)
        for name, cells in zip(_features_of(encoder), columns, strict=True):
            table[name] = table[name].astype(np.result_type(table[name], cells), copy=False)
            table[name][places] = cells.reshape(len(places), length)
    texts = {name: cells[part] for name, cells in rows.copied.items()}
    columns, novel = [cells.ravel() for cells in table.values()], int(rows.is_novel[part].sum())
    return Readings(features, columns, texts, length, novel=novel)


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
    is_novel = np.zeros(len(cells), bool)
    if novelty := same_name(names, "novelty"):
        is_novel = pd.to_numeric(cells[novelty], errors="coerce").to_numpy(float) > 1
    return _Rows(encoders, which, code.astype(np.int64), is_novel, texts, _coefficients(numbers, encoders))


def _coefficients(columns: list[Array], encoders: list[Encoder]) -> Array | None:
    widths = {0 if (bases := each.codebook.bases) is None else bases.shape[1] + 1 for each in encoders}
    if len(widths) > 1:
        raise BadRequest("its models differ in kind or in rank; decode each one's rows apart")
    if not (width := widths.pop()):
        return None
    if not columns or len(columns) % width:
        raise BadRequest("an assom's codes need their coefficients; encode with --with coefficients")
    return np.column_stack(columns).reshape(len(columns[0]), -1, width)
