"""The incidents command: those of live models, or those that a version finds in a file."""

from datetime import UTC, datetime, timedelta
from typing import Any

import click

from somstream.cli.options import is_pattern, matching_models, model_command
from somstream.cli.printing import counted, print_json, print_table, shown, tell, with_json
from somstream.cli.reading import with_optional_table
from somstream.cli.router import Router, Target
from somstream.client import Client
from somstream.files.tables.table import Table
from somstream.protocol.errors import BadRequest
from somstream.protocol.incidents import Incident, latest_of
from somstream.protocol.times import seconds_of

_FEATURES_SHOWN = 4
_HEADINGS = ("id", "start", "end", "lasted", "peak", "sign", "outcome", "features")


@model_command
@click.option("--since", metavar="TIME", help="Only those that opened or changed since this ISO 8601 time.")
@click.option("--version", metavar="V", help="With FILE: the version to use.  [default: pinned, or latest]")
@with_json
@with_optional_table
def incidents(
    client: Client, model: str, table: Table | None, since: str | None, version: str | None, as_json: bool
) -> None:
    """List when a machine was abnormal, how badly, and which sensor.

    Without FILE, these are the incidents among the rows that the model has learned, and MODEL may be a
    pattern, such as 'pump.*'. With FILE, a version judges its rows, and the model does not change.
    """
    if table is None:
        if version is not None:
            raise click.UsageError("--version goes with FILE; the live incidents belong to no version")
        found = _live(client, model, None if since is None else seconds_of(since, "--since"))
    elif since is not None:
        raise click.UsageError("--since is for the live incidents, and does not go with FILE")
    else:
        found = _scanned(client, model, table, version)
    has_models = list(found) != [model]
    listed = [(name, incident) for name, own in found.items() for incident in own]
    if as_json:
        print_json([({"model": name} if has_models else {}) | _for_json(each) for name, each in listed])
    elif listed:
        rows = [["model", *_HEADINGS], *([name, *_cells(incident)] for name, incident in listed)]
        print_table(rows if has_models else [row[1:] for row in rows])
    else:
        tell("No incidents.")


def _live(client: Client, model: str, since: float | None) -> dict[str, list[Incident]]:
    if not is_pattern(model):
        remote = client.model(model)
        if not (own := remote.incidents(since)) and remote.describe().stats.get("normal") in (
            None,
            "learning",
        ):
            tell(
                f"{model} is not being watched: it has learned too few rows, or its option monitor is false."
            )
        return {model: own}
    found = {}
    for name in matching_models(client, model):
        try:
            found[name] = client.model(name).incidents(since)
        except BadRequest as error:  # It has no monitor.
            tell(f"{name}: {error.message}")
    return found


def _scanned(client: Client, model: str, table: Table, version: str | None) -> dict[str, list[Incident]]:
    if is_pattern(model):
        model = model.replace("*", "{}", 1)
        if not table.options.model_column or is_pattern(model):
            raise click.UsageError("with FILE, give one model, or a pattern with one * and --model-column")
    router = Router(client, model, table, timed=True, version=lambda own: version or own.codebook().version)
    cursors: dict[Target, bytes | None] = {}
    found: dict[Target, list[Incident]] = {}
    count = 0
    for batches in router.batches():
        for target, rows in batches.items():
            if target.kind != "som":
                raise BadRequest(f"only a som finds incidents, and {target.model.name} is an {target.kind}")
            scanned = target.model.scan(
                time=rows.batch.times,
                version=target.version or version,
                cursor=cursors.get(target, b""),
                **rows.arguments,
            )
            target.version, cursors[target], count = scanned.version, scanned.cursor, count + len(rows)
            found.setdefault(target, []).extend(scanned.incidents)
    [first, *others] = found
    tell(f"Judged {counted(count, 'row')}" + ("." if others else f" by version {first.version}."))
    return {target.model.name: latest_of(own) for target, own in found.items()}


def _iso(seconds: float | None, precision: str = "auto") -> str | None:
    if seconds is None:
        return None
    moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)  # Windows takes no time before 1970.
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def _for_json(incident: Incident) -> dict[str, Any]:
    return incident.to_wire() | {"start_time": _iso(incident.start_time), "end_time": _iso(incident.end_time)}


def _cells(incident: Incident) -> list[str]:
    start, end, lasted = _iso(incident.start_time, "seconds") or f"row {incident.start}", "-", "-"
    if incident.end is not None:
        end = _iso(incident.end_time, "seconds") or f"row {incident.end}"
        lasted = counted(incident.end - incident.start + 1, "row")
    features = ", ".join(map(shown, incident.features[:_FEATURES_SHOWN]))
    if (more := len(incident.features) - _FEATURES_SHOWN) > 0:
        features += f" and {more} more"
    return [
        str(incident.id),
        start,
        end,
        lasted,
        f"{incident.peak:,.1f}",
        incident.sign,
        incident.outcome,
        features,
    ]
