"""The decode command."""

import sys

import click

from somstream.cli.connection import with_client
from somstream.client import Client


@click.command()
@click.argument("arguments", metavar="[MODEL] FILE", nargs=-1, required=True)
@click.option(
    "--codebook",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="Take the versions from an exported model or .npz file, with no daemon.",
)
@click.option("--version", metavar="V", help="The version of codes that have no column `version`.")
@with_client
def decode(client: Client, arguments: tuple[str, ...], codebook: str | None, version: str | None) -> None:
    """Write the readings that codes stand for as CSV.

    FILE is the CSV from `somstream encode`, whose versions come from MODEL or from --codebook; or it
    is a compact file, which needs neither. - is standard input.
    """
    from somstream.cli.decoding import decode_file
    from somstream.files.codebooks import codebook_finder

    *model, file = arguments
    if len(model) > 1:
        raise click.UsageError("give MODEL and FILE, or FILE alone")
    find = codebook_finder(codebook) if codebook else client.model(model[0]).codebook if model else None
    decode_file(file, find, version, sys.stdout.buffer)
