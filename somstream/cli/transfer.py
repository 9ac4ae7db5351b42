"""The commands that keep models safe, and carry them between daemons and files."""

import sys
from pathlib import Path

import click

from somstream.cli.options import client_command, confirm, model_command, with_yes
from somstream.cli.printing import tell
from somstream.client import Client
from somstream.files.codebooks import CODEBOOK_SUFFIXES, read_cod, write_codebook
from somstream.formats.sealed import is_sealed
from somstream.protocol.errors import Conflict

_TARGET = click.Path(dir_okay=False, path_type=Path)
_PIPE = Path("-")


@model_command
@click.argument("file", type=_TARGET)
@click.option(
    "--version", help="Write only this version.  [default: all, or for a codebook the pinned or latest]"
)
@click.option("--resume", is_flag=True, help="Include the raw samples in memory, so as to resume exactly.")
@click.option("--move", is_flag=True, help="Also include its producers, and refuse its writes here for good.")
@with_yes
def export(
    client: Client, model: str, file: Path, version: str | None, resume: bool, move: bool, yes: bool
) -> None:
    """Write a model, or one codebook, to a file.

    A FILE that ends in .cod (SOM_PAK, LVQ_PAK), .npz or .csv gets one version's codebook. Any other gets
    the model with all its versions, for `somstream import` and `somstream.load`, or with --version a model
    that has just that one and goes on from it. - is standard output.

    Without --resume or --move, the model's memory of samples is left out. But a codebook's units are
    averages of samples, and those of early versions, and prototypes that stand for one sample, can equal
    raw samples exactly.
    """
    remote = client.model(model)
    if file.suffix.lower() in CODEBOOK_SUFFIXES:
        if resume or move:
            raise click.UsageError(
                f"--resume and --move need a model file; {file.suffix} holds only a codebook"
            )
        codebook = remote.codebook(version)
        write_codebook(codebook, file)
        tell(f"Wrote version {codebook.version} of {model} to {file}.")
        return
    if version is not None and (resume or move):
        raise click.UsageError("--version goes with neither --resume nor --move, which take the whole model")
    if move:
        confirm(f"Move {model}? This daemon will refuse its writes from now on.", yes)
    if file == _PIPE:
        click.echo(remote.to_bytes(resume, move=move, version=version), nl=False)
    else:
        remote.save(file, resume=resume, move=move, version=version)
    raw = ", with the raw samples in its memory" if resume or move else ""
    what = model if version is None else f"version {version} of {model}"
    tell(f"Wrote {what} to {'standard output' if file == _PIPE else file}{raw}.")


@model_command
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
def import_(client: Client, model: str, file: Path) -> None:
    """Make a model from a model file, or from a .cod codebook.

    - is a model file on standard input.
    """
    data = sys.stdin.buffer.read() if file == _PIPE else file.read_bytes()
    if is_sealed(data) or file.suffix.lower() != ".cod":
        client.import_model(model, data)
    else:
        kind, options = read_cod(file)
        if not client.create(model, kind, **options).created:
            raise Conflict(f"{model} exists already; import under another name, or drop it first")
    tell(f"Imported {'standard input' if file == _PIPE else file} as {model}.")


@client_command
@click.argument("file", type=_TARGET)
def backup(client: Client, file: Path) -> None:
    """Copy all of a running daemon's state to a file."""
    if file == _PIPE:
        raise click.UsageError("a backup goes to a file; give its name")
    client.backup(file)
    tell(f"Wrote {file}. It holds raw samples, so keep it private.")


@client_command
def snapshot(client: Client) -> None:
    """Put every model's state on disk, so that the next start is quick."""
    client.snapshot()
    tell("Every model's state is on disk.")
