"""The feed command."""

from typing import TYPE_CHECKING, Any

import click

from somstream.cli.connection import with_client
from somstream.cli.reading import with_table
from somstream.cli.settings import with_settings
from somstream.client import Client
from somstream.protocol.options import KINDS

if TYPE_CHECKING:
    from somstream.files.table import Table


@click.command()
@click.option(
    "--kind", type=click.Choice(list(KINDS)), help="For a new model.  [default: som, or assom for a WAV file]"
)
@with_settings
@with_table
@with_client
def feed(client: Client, model: str, table: "Table", kind: str | None, options: dict[str, Any]) -> None:
    """Teach a model the rows of a file, and publish a version.

    The model is created if need be. FILE is CSV or the like, JSON Lines, Parquet, .npy, SOM_PAK data
    or WAV; - is standard input, which is learned as it arrives.
    """
    from somstream.cli.feeding import Feeding

    Feeding(client, model, table, kind, options).run()
