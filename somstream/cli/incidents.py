"""The incidents command: those of live models, or those that a version finds in a file."""

import click

from somstream.cli.monitored import ask_live, moment, print_entries, scans, with_version
from somstream.cli.options import model_command
from somstream.cli.printing import shown, tell, with_json
from somstream.cli.reading import with_optional_table
from somstream.client import Client
from somstream.files.tables.table import Table
from somstream.pages.drawings import feature_name
from somstream.protocol.incidents import Incident, latest_of
from somstream.protocol.times import seconds_of
from somstream.protocol.wording import counted

_FEATURES_SHOWN = 4
HEADINGS = ("id", "start", "end", "lasted", "state", "peak", "sign", "outcome", "features")


@model_command
@click.option("--since", metavar="TIME", help="Only those that opened or changed since this ISO 8601 time.")
@with_version
@with_json
@with_optional_table
def incidents(
    client: Client, model: str, table: Table | None, since: str | None, version: str | None, as_json: bool
) -> None:
    """List when a machine was abnormal, how badly, and which sensor.

    Without FILE, these are the incidents among the rows that the model has learned, and MODEL may be a
    pattern, such as 'pump.*'. With FILE, a version judges its rows, and the model does not change.
    """
    found: dict[str, list[Incident]] = {}
    if table is None:
        if version is not None:
            raise click.UsageError("--version goes with FILE; the live incidents belong to no version")
        seconds = None if since is None else seconds_of(since, "--since")
        found = ask_live(client, model, lambda remote: remote.incidents(seconds))
    elif since is not None:
        raise click.UsageError("--since is for the live incidents, and does not go with FILE")
    else:
        for name, scanned in scans(client, model, table, version):
            found.setdefault(name, []).extend(scanned.incidents)
        found = {name: latest_of(own) for name, own in found.items()}
    if not print_entries(model, found, as_json, HEADINGS, cells):
        tell("No incidents.")


def cells(model: str, incident: Incident) -> list[str]:
    end = lasted = "-"
    if incident.end is not None:
        end = moment(incident.end, incident.end_time)
        lasted = counted(incident.end - incident.start + 1, "row")
    features = ", ".join(shown(feature_name(each)) for each in incident.features[:_FEATURES_SHOWN])
    if (more := len(incident.features) - _FEATURES_SHOWN) > 0:
        features += f" and {more} more"
    return [
        str(incident.id),
        moment(incident.start, incident.start_time),
        end,
        lasted,
        shown(incident.state),
        f"{incident.peak:,.1f}",
        incident.sign,
        incident.outcome,
        features,
    ]
