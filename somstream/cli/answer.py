"""The encode and classify commands."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from somstream.cli.connection import with_client
from somstream.cli.reading import with_table
from somstream.client import Client

if TYPE_CHECKING:
    from somstream.files.table import Table


def _with_extras(names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--with",
        "extras",
        metavar="FIELD",
        multiple=True,
        callback=lambda ctx, param, given: list(dict.fromkeys(",".join(given).split(","))) if given else [],
        help=f"More columns: {names}. May be repeated.",
    )


@click.command()
@click.option("--version", metavar="V", help="The version to use.  [default: the pinned one, or the latest]")
@_with_extras("residual, missing, label, position, second, energy or coefficients")
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write a compact file, which `decode FILE` reads with no daemon; or CSV if it ends in .csv.",
)
@with_table
@with_client
def encode(
    client: Client, model: str, table: "Table", version: str | None, extras: list[str], output: str | None
) -> None:
    """Write each row's code, distance and novelty as CSV.

    One version serves the whole of FILE, which is read as by `somstream feed`.
    """
    from somstream.cli.answering import encode_table, pack_table

    if output is not None and table.is_at(output):
        raise click.UsageError("--output would overwrite the file that is being read")
    if output is None or output.lower().endswith(".csv"):
        encode_table(client, model, table, version, extras, output or "-")
    elif extras or table.options.model_column:
        raise click.UsageError(
            "a compact file holds one model's codes alone; leave out --with and --model-column"
        )
    else:
        pack_table(client, model, table, version, output)


@click.command()
@click.option(
    "--version", metavar="V", help="The version to use.  [default: the pinned one, or the live model]"
)
@_with_extras("novelty or scores")
@with_table
@with_client
def classify(client: Client, model: str, table: "Table", version: str | None, extras: list[str]) -> None:
    """Write each row's label and confidence as CSV.

    FILE is read as by `somstream feed`. Given the true labels, it also reports accuracy and confusion.
    """
    from somstream.cli.answering import classify_table

    classify_table(client, model, table, version, extras)
