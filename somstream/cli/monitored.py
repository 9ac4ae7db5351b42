"""What the incidents and states commands share: asking live models, scanning a file, and printing lists."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import click

from somstream.cli.options import is_pattern, matching_models
from somstream.cli.printing import print_json, print_table, shown, tell
from somstream.cli.router import Router, Target
from somstream.client import Client, RemoteModel
from somstream.files.tables.table import Table
from somstream.protocol.errors import BadRequest
from somstream.protocol.incidents import Scanned
from somstream.protocol.results import PlainResult
from somstream.protocol.times import datetime_of
from somstream.protocol.wording import counted

Entry = TypeVar("Entry", bound=PlainResult)

with_version = click.option(
    "--version", metavar="V", help="With FILE: the version to use.  [default: pinned, or latest]"
)


def ask_live(client: Client, model: str, ask: Callable[[RemoteModel], list[Entry]]) -> dict[str, list[Entry]]:
    """The answer of each model that MODEL names."""
    if not is_pattern(model):
        remote = client.model(model)
        if not (own := ask(remote)) and remote.describe().stats.get("normal") in (None, "learning"):
            tell(
                f"{model} is not being watched: it has learned too few rows, or its option monitor is false."
            )
        return {model: own}
    found = {}
    for name in matching_models(client, model):
        try:
            found[name] = ask(client.model(name))
        except BadRequest as error:  # It has no monitor.
            tell(f"{name}: {error.message}")
    return found


def scans(client: Client, model: str, table: Table, version: str | None) -> Iterator[tuple[str, Scanned]]:
    """The scan of each run of the file's rows, with its model's name."""
    if is_pattern(model):
        model = model.replace("*", "{}", 1)
        if not table.options.model_column or is_pattern(model):
            raise click.UsageError("with FILE, give one model, or a pattern with one * and --model-column")
    router = Router(client, model, table, timed=True, version=lambda own: version or own.codebook().version)
    cursors: dict[Target, bytes | None] = {}
    count = 0
    for batches in router.batches():
        for target, rows in batches.items():
            if target.kind != "som":
                raise BadRequest(f"only a som has a monitor, and {target.model.name} is an {target.kind}")
            scanned = target.model.scan(
                time=rows.batch.times,
                version=target.version or version,
                cursor=cursors.get(target, b""),
                **rows.arguments,
            )
            target.version, cursors[target], count = scanned.version, scanned.cursor, count + len(rows)
            yield target.model.name, scanned
    [first, *others] = cursors
    tell(f"Judged {counted(count, 'row')}" + ("." if others else f" by version {first.version}."))


def print_entries(
    model: str,
    found: Mapping[str, Sequence[Entry]],
    as_json: bool,
    headings: Sequence[str],
    cells: Callable[[str, Entry], list[str]],
) -> bool:
    """Return whether anything was printed."""
    if as_json:
        print_json(entries_json(model, found))
    elif rows := entries_table(model, found, headings, cells):
        print_table(rows)
    return as_json or any(found.values())


def entries_json(model: str, found: Mapping[str, Sequence[Entry]]) -> list[dict[str, Any]]:
    """Each names its model, unless that is MODEL alone."""
    has_models = list(found) != [model]
    return [
        ({"model": name} if has_models else {}) | _for_json(entry)
        for name, own in found.items()
        for entry in own
    ]


def entries_table(
    model: str,
    found: Mapping[str, Sequence[Entry]],
    headings: Sequence[str],
    cells: Callable[[str, Entry], list[str]],
) -> list[list[str]]:
    """The same as rows under their headings, if there are any."""
    rows = [[shown(name), *cells(name, entry)] for name, own in found.items() for entry in own]
    first = int(list(found) == [model])
    return [row[first:] for row in [["model", *headings], *rows]] if rows else []


def moment(row: int, seconds: float | None) -> str:
    """A row's time, or else its number."""
    return _iso(seconds, "seconds") or f"row {row}"


def _iso(seconds: float | None, precision: str = "auto") -> str | None:
    if seconds is None:
        return None
    return datetime_of(seconds).isoformat(timespec=precision).replace("+00:00", "Z")


def _for_json(entry: PlainResult) -> dict[str, Any]:
    return {name: _iso(own) if name.endswith("_time") else own for name, own in entry.to_wire().items()}
