"""The commands that make models, list what there is, and watch what happens."""

from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click
import msgspec

from somstream.cli.options import client_command, matching_models, model_command, with_settings
from somstream.cli.printing import print_json, print_table, shown, tell, with_json
from somstream.client import Client
from somstream.protocol.options import KINDS, parse_options


@model_command
@click.option("--kind", type=click.Choice(list(KINDS)), default="som", show_default=True)
@with_settings
def create(client: Client, model: str, kind: str, options: dict[str, Any]) -> None:
    """Make a model. It is no error if it exists with these options."""
    parse_options(kind, options)
    created = client.create(model, kind, **options).created
    tell(f"Created {model}." if created else f"{model} exists already, with these options.")


@client_command
@click.argument("pattern", required=False)
@with_json
def models(client: Client, pattern: str | None, as_json: bool) -> None:
    """List the daemon's models.

    With a PATTERN such as 'pump.*', those that the controls would act on.
    """
    names = client.models() if pattern is None else matching_models(client, pattern)
    if as_json:
        print_json(names)
    else:
        print_table([[name] for name in names])


@model_command
@with_json
def describe(client: Client, model: str, as_json: bool) -> None:
    """Show a model's options, progress and statistics."""
    description = client.model(model).describe()
    if as_json:
        return print_json(description)
    fields = msgspec.structs.asdict(description)
    sections = {name: fields.pop(name) for name in ("options", "stats")}
    rows = [[name, shown(value)] for name, value in fields.items()]
    for title, section in sections.items():
        rows += [[title, ""], *([f"  {name}", shown(value)] for name, value in section.items())]
    return print_table(rows)


@model_command
@with_json
def versions(client: Client, model: str, as_json: bool) -> None:
    """List a model's versions, oldest first."""
    remote = client.model(model)
    history = remote.versions()
    if as_json:
        return print_json(history)
    pinned = remote.describe().pinned
    rows = [["version", "seen", "time", ""]]
    for entry in history:
        time = f"{datetime.fromtimestamp(entry.time, UTC):%Y-%m-%dT%H:%M:%SZ}"
        rows.append([entry.version, str(entry.seen), time, "pinned" if entry.version == pinned else ""])
    return print_table(rows)


@client_command
@click.argument("model", required=False)
@click.option("--events", metavar="ENDPOINT", help="The daemon's event socket.  [default: ask the daemon]")
@click.option("--count", type=click.IntRange(1), help="Stop after this many events.")
def watch(client: Client, model: str | None, events: str | None, count: int | None) -> None:
    """Print a daemon's events as JSON lines.

    Each line is an event's body, with its "topic" added: MODEL/version, MODEL/incident, MODEL/state,
    MODEL/drift, or MODEL/OP for the reply to an ingested request.
    """
    with suppress(KeyboardInterrupt), client.events(events, model) as subscription:
        tell(f"Watching {model or 'every model'}. Ctrl-C stops.")
        for event in islice(subscription, count):
            print_json({"topic": f"{event.model}/{event.name}", **event.body})
