"""The commands that make models and list what there is."""

from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from somstream.cli.connection import with_client
from somstream.cli.printing import print_json, print_table, shown, tell, with_json
from somstream.cli.settings import with_settings
from somstream.client import Client
from somstream.protocol.options import KINDS, parse_options


@click.command()
@click.argument("model")
@click.option("--kind", type=click.Choice(list(KINDS)), default="som", show_default=True)
@with_settings
@with_client
def create(client: Client, model: str, kind: str, options: dict[str, Any]) -> None:
    """Make a model. It is no error if it exists with these options."""
    parse_options(kind, options)
    created = client.create(model, kind, **options).created
    tell(f"Created {model}." if created else f"{model} exists already, with these options.")


@click.command()
@with_json
@with_client
def models(client: Client, as_json: bool) -> None:
    """List the daemon's models."""
    names = client.models()
    if as_json:
        print_json(names)
    else:
        print_table([[name] for name in names])


@click.command()
@click.argument("model")
@with_json
@with_client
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


@click.command()
@click.argument("model")
@with_json
@with_client
def versions(client: Client, model: str, as_json: bool) -> None:
    """List a model's versions, oldest first."""
    remote = client.model(model)
    history = remote.versions()
    if as_json:
        return print_json(history)
    pinned = remote.describe().pinned
    rows = [
        [
            entry.version,
            str(entry.seen),
            f"{datetime.fromtimestamp(entry.time, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "pinned" if entry.version == pinned else "",
        ]
        for entry in history
    ]
    return print_table([["version", "seen", "time", ""], *rows])
