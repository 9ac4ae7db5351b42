"""`somstream watch`."""

from contextlib import suppress
from itertools import islice

import click

from somstream.cli.connection import with_client
from somstream.cli.printing import print_json, tell
from somstream.client import Client


@click.command()
@click.argument("model", required=False)
@click.option("--events", metavar="ENDPOINT", help="The daemon's event socket.  [default: ask the daemon]")
@click.option("--count", type=click.IntRange(1), help="Stop after this many events.")
@with_client
def watch(client: Client, model: str | None, events: str | None, count: int | None) -> None:
    """Print a daemon's events as JSON lines.

    Each line is an event's body, with its "topic" added: MODEL/version, MODEL/drift, or MODEL/OP for the
    reply to an ingested request.
    """
    with suppress(KeyboardInterrupt), client.events(events, model) as subscription:
        tell(f"Watching {model or 'every model'}. Ctrl-C stops.")
        for event in islice(subscription, count):
            print_json({"topic": f"{event.model}/{event.name}", **event.body})
