"""The commands that steer a model while it learns."""

from typing import Any

import click

from somstream.cli.options import confirm, model_command, with_settings, with_yes
from somstream.cli.printing import tell
from somstream.client import Client, RemoteModel
from somstream.files.spelling import read_label
from somstream.protocol.errors import UnknownVersion
from somstream.protocol.labels import Label
from somstream.protocol.results import VersionInfo


def _history_to(remote: RemoteModel, version: str) -> list[VersionInfo]:
    """The versions up to and including `version`."""
    history = remote.versions()
    for place, entry in enumerate(history):
        if entry.version == version:
            return history[: place + 1]
    raise UnknownVersion(f"{remote.name} has no version {version!r}; `somstream versions` lists them")


@model_command
def publish(client: Client, model: str) -> None:
    """Freeze the live model as a version, and print its name."""
    click.echo(client.model(model).publish())


@model_command
@click.argument("version", required=False)
@click.option("--off", is_flag=True, help="Lift the pin.")
def pin(client: Client, model: str, version: str | None, off: bool) -> None:
    """Answer from one version while learning goes on.

    Without VERSION, it pins the live model as it is now, and prints the version's name.
    """
    if off and version is not None:
        raise click.UsageError("give VERSION or --off, not both")
    remote = client.model(model)
    if off:
        remote.pin(None)
        tell(f"{model} follows its learning again.")
    else:
        version = remote.publish() if version is None else version
        remote.pin(version)
        click.echo(version)


@model_command
@click.argument("version")
@with_yes
def rollback(client: Client, model: str, version: str, yes: bool) -> None:
    """Forget all that was learned after a version.

    Later versions still decode.
    """
    remote = client.model(model)
    seen = _history_to(remote, version)[-1].seen
    confirm(f"Take {model} back to {version}, made after {seen:,} samples, and forget all since?", yes)
    remote.rollback(version)
    tell(f"{model} learns on from {version}.")


@model_command
@click.argument("old")
@click.argument("new", required=False)
@click.option("--retire", is_flag=True, help="Remove the class, in place of giving NEW.")
@click.option("--text", is_flag=True, help="Take OLD and NEW as text, even if they spell integers.")
@with_yes
def relabel(
    client: Client, model: str, old: str, new: str | None, retire: bool, text: bool, yes: bool
) -> None:
    """Rename a class, merge it into another, or retire it."""
    if retire == (new is not None):
        raise click.UsageError("give either NEW or --retire")
    before: Label | None = old if text else read_label(old)
    after: Label | None = new if text or new is None else read_label(new)
    if before is None or (after is None and not retire):
        raise click.UsageError("a label cannot be empty")
    if retire:
        confirm(f"Retire the class {before!r} of {model}?", yes)
    else:
        confirm(f"Relabel {before!r} as {after!r} in {model}? If that class exists, the two merge.", yes)
    changed = client.model(model).relabel(before, after)
    tell("Done." if changed else f"Nothing changed: {model} has no class {before!r} to relabel.")


@model_command
@with_settings
def configure(client: Client, model: str, options: dict[str, Any]) -> None:
    """Change `memory` or `publish` on a running model."""
    if not options:
        raise click.UsageError("give --set memory=SAMPLES or --set publish=auto|manual")
    client.model(model).configure(**options)
    tell(f"Changed {' and '.join(options)} of {model}.")


@model_command
@click.argument("before")
@with_yes
def prune(client: Client, model: str, before: str, yes: bool) -> None:
    """Delete the versions older than BEFORE.

    The pinned one stays. Codes from the others can never be decoded again.
    """
    remote = client.model(model)
    if older := len(_history_to(remote, before)) - 1:
        confirm(
            f"Delete the {older:,} versions of {model} before {before}? Their codes will not decode.", yes
        )
    tell(f"Versions deleted: {remote.prune(before):,}.")


@model_command
@with_yes
def drop(client: Client, model: str, yes: bool) -> None:
    """Delete a model and all its versions."""
    confirm(f"Delete {model} and all its versions? Their codes will not decode.", yes)
    client.model(model).drop()
    tell(f"Dropped {model}.")
