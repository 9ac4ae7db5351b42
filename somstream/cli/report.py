"""The report command: a file's incidents and states, with no daemon."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from somstream.cli import incidents, states
from somstream.cli.monitored import entries_json, entries_table
from somstream.cli.options import with_settings
from somstream.cli.printing import as_table, print_json, showing_progress, shown, tell, with_json
from somstream.cli.reading import with_placeholders, with_table
from somstream.files.tables.table import ModelKey, Table
from somstream.files.text import Input
from somstream.formats.atomic import written_atomically
from somstream.models.warming import DEFAULT_SOM, default_som_is_cold, warm_up
from somstream.pages.assets import standalone_report
from somstream.protocol.errors import BadRequest
from somstream.protocol.options import parse_options
from somstream.protocol.wording import counted
from somstream.report.document import document
from somstream.report.findings import Findings, judge, rows_before
from somstream.report.recordings import Recording, read_recordings
from somstream.report.summary import Wording, fleet_headline

_MOST_PLAIN_LINES = 300  # that the page keeps for a viewer with no scripts


@click.command()
@click.option("--healthy", metavar="FILE", help="A recording with no fault, which shows what is normal.")
@click.option(
    "--healthy-until",
    metavar="TIME",
    help="The rows before this ISO 8601 time show what is normal. Or give their number.",
)
@click.option(
    "--output",
    "-o",
    metavar="PAGE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write an HTML page, which needs no other file.",
)
@with_placeholders
@with_settings
@with_json
@with_table
def report(
    table: Table,
    healthy: str | None,
    healthy_until: str | None,
    output: Path | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Find a file's incidents and operating states, with no daemon.

    FILE is read as by `somstream feed`. If no part is named as healthy, each row is judged by the rows before
    it. With --model-column, each value of that column is a machine.
    """
    if healthy and healthy_until:
        raise click.UsageError("give --healthy or --healthy-until, not both")
    if output and (table.is_at(str(output)) or (healthy and output.exists() and output.samefile(healthy))):
        raise click.UsageError(f"--output would replace {output}, which is being read")
    parse_options("som", options)
    zone = _zone_of(table.options.timezone)
    until = None if healthy_until is None else _row_or_time(healthy_until, zone)
    tell_once = cache(tell)  # The files and the machines mostly have the same columns.
    with ExitStack() as opened:
        page = output and opened.enter_context(written_atomically(output))
        spool, normal = opened.enter_context(tempfile.TemporaryFile()), dict[ModelKey, Recording]()
        if healthy:
            other = Table(opened.enter_context(Input(healthy)), replace(table.options, from_line=0), tell)
            normal = read_recordings(other, spool, tell_once, {})
        fleet = _judge_all(read_recordings(table, spool, tell_once, normal), normal, until, options)
        wording = Wording(zone, healthy and Path(healthy).name)
        if not any(findings.codebook for findings in fleet.values()):
            raise BadRequest(f"{table.name}: {wording.basis(next(iter(fleet.values())))}")
        lines = _lines(fleet, wording)
        if page:
            title = Path(table.name).name
            data = document(title, table.options.timezone or "UTC", fleet, wording)
            page.write(standalone_report(title, "\n".join(lines[:_MOST_PLAIN_LINES]), data))
    if as_json:
        print_json({kind: entries_json("", _by_machine(fleet, kind)) for kind in ("incidents", "states")})
    else:
        click.echo("\n".join(lines))
    if output:
        tell(f"Wrote {output}.")


def _zone_of(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    return datetime.strptime(name, "%z").tzinfo or UTC if name[0] in "+-" else ZoneInfo(name)


def _row_or_time(text: str, zone: tzinfo) -> int | datetime:
    try:
        until = int(text) if text.isdecimal() else datetime.fromisoformat(text)
    except ValueError:
        raise click.UsageError(
            f"--healthy-until is {text!r:.40}; give a time such as '2026-03-04 06:00', or a number of rows"
        ) from None
    return until if isinstance(until, int) or until.tzinfo else until.replace(tzinfo=zone)


def _judge_all(
    recordings: Mapping[ModelKey, Recording],
    normal: Mapping[ModelKey, Recording],
    until: int | datetime | None,
    options: dict[str, Any],
) -> dict[str, Findings]:
    """By machine, the most urgent first. One that is not of a fleet has an empty name."""
    healthy_rows = {key: _healthy_rows(recording, until) for key, recording in recordings.items()}
    if all((healthy_rows[key] or 0) >= recording.count for key, recording in recordings.items()):
        raise BadRequest("no row comes after --healthy-until, so there is nothing to judge")
    if default_som_is_cold():
        tell("The first run compiles the kernels for this CPU, which takes some seconds...")
        warm_up(DEFAULT_SOM)
    fleet = {}
    with showing_progress() as show:
        for key, recording in recordings.items():
            fleet[key or ""] = judge(recording, options, normal.get(key), healthy_rows[key])
            show(f"Judged {counted(len(fleet), 'machine')}", len(fleet) / len(recordings))
    return dict(sorted(fleet.items(), key=lambda item: item[1].urgency, reverse=True))


def _healthy_rows(recording: Recording, until: int | datetime | None) -> int | None:
    if not isinstance(until, datetime):
        return until and min(until, recording.count)
    if recording.start_time is None:
        raise BadRequest("the rows have no times; give --time COLUMN, or --healthy-until a number of rows")
    return rows_before(recording, until.timestamp())


def _by_machine(fleet: Mapping[str, Findings], kind: str) -> dict[str, Any]:
    return {name: getattr(findings, kind) for name, findings in fleet.items()}


def _lines(fleet: Mapping[str, Findings], wording: Wording) -> list[str]:
    if (alone := fleet.get("")) and len(fleet) == 1:
        sentences = [f"{wording.headline(alone)}.", *wording.summary(alone), wording.basis(alone)]
    else:
        bases = {name: wording.basis(findings) for name, findings in fleet.items()}
        [(usual, _)] = Counter(bases.values()).most_common(1)
        sentences = [f"{fleet_headline(fleet)}."]
        sentences += [
            f"{name}: {wording.headline(findings)}." + f" {bases[name]}" * (bases[name] != usual)
            for name, findings in fleet.items()
        ]
        sentences.append(usual if len(set(bases.values())) == 1 else f"For the others: {usual}")

    def state_cells(name: str, state: Any) -> list[str]:
        return states.cells(state, fleet[name].states, fleet[name].names)

    tables = (
        entries_table("", _by_machine(fleet, "incidents"), incidents.HEADINGS, incidents.cells),
        entries_table("", _by_machine(fleet, "states"), states.HEADINGS, state_cells),
    )
    return [*map(shown, sentences), *(line for rows in tables if rows for line in ("", *as_table(rows)))]
