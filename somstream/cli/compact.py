"""`encode --output`: a table as a compact file, and how large and how exact that is."""

from collections.abc import Iterator
from typing import BinaryIO, cast

import click
import pandas as pd
from msgspec.structs import replace

from somstream.cli.printing import as_table, shown, tell
from somstream.cli.router import Router, Target, encoding_version
from somstream.client import Client
from somstream.compact.coding import Coder
from somstream.compact.packing import Errors, Packer, Rows, arranged
from somstream.files.tables.choice.selection import Selection
from somstream.files.tables.rows import FileRows
from somstream.files.tables.source import match_column, same_name
from somstream.files.tables.table import ModelKey, Table
from somstream.files.writer import distinct
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import Samples, listed
from somstream.protocol.wording import counted

_Tolerance = dict[str | None, float]


class _Source(Router):
    """A table's rows in the features of one model. `target` and `book` are known once the first have come."""

    target: Target
    book: Codebook | None = None

    def __init__(self, client: Client, name: str, table: Table, version: str | None, is_coded: bool) -> None:
        super().__init__(client, name, table, version=encoding_version(version))
        self._needs_version, self._is_coded = is_coded or bool(version), is_coded

    def _add_target(self, key: ModelKey, cells: pd.DataFrame) -> Selection:
        selection = super()._add_target(key, cells)
        self.target, self._all_columns = self.targets[key], list(cells.columns)
        if self._needs_version or self.target.seen:
            self.book = self._codebook(self.target.model.name, self._version(self.target.model))
        if self.target.kind == "assom" and self.target.cutter and not self._is_coded:
            # Windows would hold each sample several times over, and those at the end not at all.
            self.target.cutter = self.book = None
        return selection

    def runs(self) -> Iterator[Rows]:
        for batches in self.batches():
            [rows] = batches.values()
            yield Rows(self._samples(rows), dict(distinct(rows.leading_columns)))

    def _samples(self, rows: FileRows) -> Samples:
        samples, selection, book = rows.batch.samples, self.target.selection, self.book
        if selection.needs.signal and not self.target.cutter:
            return replace(samples, features=tuple(selection.columns) if selection.named else None)
        if not samples.features and selection.needs.features and (book is None or book.ordered):
            samples = replace(samples, features=tuple(selection.needs.features))
        return samples if book is None else arranged(samples, book)

    def names(self, samples: Samples) -> list[str]:
        """Of the features. Those that have none go by their columns in the table."""
        selection, width = self.target.selection, samples.values.shape[1]
        if samples.features or self.target.cutter:
            return list(samples.features or map(str, range(width)))
        return [name if selection.named else f"column {name}" for name in selection.columns]

    def by_key(self, tolerance: _Tolerance, samples: Samples) -> _Tolerance:
        """A sensor is given by its feature's name, or as other flags give a column."""
        selection, features = self.target.selection, samples.features or ()
        keys = selection.features or features or list(map(str, range(len(selection.columns))))
        by_column = {} if self.target.cutter else dict(zip(selection.columns, keys, strict=True))
        for counter in selection.counters if features else ():
            by_column.pop(counter, None)  # Its rate is in another unit, and so goes by its own name.
        found: _Tolerance = {}
        for given, value in tolerance.items():
            key = None
            if given is not None:
                column = match_column(self._all_columns, given)
                if not (key := same_name(features, given) or by_column.get(column or "")):
                    known = listed(features or selection.columns)
                    raise BadRequest(f"--tolerance has the unknown feature {given!r:.40}; there are {known}")
            if key in found:
                raise BadRequest(f"--tolerance has {given!r:.40} twice, under two names")
            found[key] = value
        return found


def write_compact(
    client: Client,
    model: str,
    table: Table,
    output: str,
    version: str | None,
    tolerance: _Tolerance,
    codes_only: bool,
) -> None:
    """It waits for the first rows, so that a mistake in the command overwrites no file."""
    source = _Source(client, model, table, version, is_coded=not tolerance)
    runs = source.runs()
    first, target = next(runs), source.target
    samples = first.samples
    types, keys = target.options.get("types") or {}, samples.features or range(samples.values.shape[1])
    errors = Errors({at: types[str(key)] for at, key in enumerate(keys) if str(key) in types})
    coder = Coder(source.book) if source.book and not tolerance else None
    packer = Packer(coder, source.by_key(tolerance, samples), codes_only, errors)
    with click.open_file(output, "wb", lazy=True) as stream:
        packer.write(cast(BinaryIO, stream), first, runs)
    noun = "row" if samples.offsets is None else "episode"
    tell(f"Packed {counted(packer.count, noun)} into {counted(packer.size, 'byte')}.")
    if packer.kept:
        tell(f"The version does not describe {packer.kept:,} of them, which are kept as they are.")
    if packer.novel:
        tell(f"{packer.novel:,} of them are novel, so their codes do not describe them.")
    for line in as_table([["sensor", "typical error", "worst error"], *_error_rows(errors, samples, source)]):
        tell(line)


def _error_rows(errors: Errors, samples: Samples, source: _Source) -> Iterator[list[str]]:
    width = samples.values.shape[1]
    if source.target.kind == "assom" and source.target.cutter:
        groups = {"the signal": list(range(width))}
    else:
        groups = {name: [at] for at, name in enumerate(source.names(samples))}
    for name, features in groups.items():
        if (found := errors.typical_and_worst(features)) is None:
            yield [shown(name), "-", "-"]
        elif errors.types.get(features[0]) == "category":
            yield [shown(name), f"{100 * found[0] ** 2:.3g} % wrong", "a wrong word" if found[1] else "0"]
        else:
            yield [shown(name), *(f"{each:.3g}" for each in found)]
