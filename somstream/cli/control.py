"""The commands that steer a model while it learns, or each of the models that match a pattern."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from somstream.cli.options import (
    SomeEntries,
    confirm,
    is_pattern,
    matching_models,
    model_command,
    with_settings,
    with_yes,
)
from somstream.cli.printing import tell
from somstream.client import Client, RemoteModel
from somstream.files.columns.classes import Classes
from somstream.files.spelling import read_label
from somstream.protocol.errors import Error, Unavailable, UnknownVersion
from somstream.protocol.labels import BOOLEANS, Label, label_text
from somstream.protocol.results import VersionInfo
from somstream.protocol.times import seconds_of
from somstream.protocol.wording import counted

T = TypeVar("T")


def _control(function: Callable[..., None]) -> click.Command:
    command = model_command(function)
    command.epilog = "MODEL may be a pattern, such as 'pump.*'."
    return command


class _Models:
    """Those that MODEL names. Under a pattern, one that fails is reported, and the others go on."""

    def __init__(self, client: Client, given: str) -> None:
        self._client, self.is_pattern = client, is_pattern(given)
        self._names = matching_models(client, given) if self.is_pattern else [given]
        self._failed: list[str] = []
        if self.is_pattern:
            tell(f"{given} matches {counted(len(self._names), 'model')}: {', '.join(self._names)}.")

    def __str__(self) -> str:
        """For the question that comes before a change."""
        return self._names[0] if len(self._names) == 1 else f"these {len(self._names):,} models"

    def look_at(self, action: Callable[[RemoteModel], T]) -> dict[str, T]:
        """The result for each model. Those that fail take no further part."""
        results = {}
        for done, name in enumerate(self._names):
            try:
                results[name] = action(self._client.model(name))
            except Error as error:
                if not self.is_pattern:
                    raise
                if isinstance(error, Unavailable):  # Each of the others would wait as long, in vain.
                    left = ", ".join(self._names[done:])
                    raise click.ClickException(f"{error.message.rstrip('.')}. Not done: {left}.") from None
                tell(f"{name}: {error.message}")
                self._failed.append(name)
        self._names = list(results)
        if not results:
            self._report_failures()
        return results

    def change(self, action: Callable[[RemoteModel], None]) -> None:
        """A command's last step, after which it fails if any model did."""
        self.look_at(action)
        self._report_failures()

    def print_version(self, remote: RemoteModel, version: str) -> None:
        click.echo(f"{remote.name} {version}" if self.is_pattern else version)

    def _report_failures(self) -> None:
        if failed := self._failed:
            total = counted(len(failed) + len(self._names), "model")
            raise click.ClickException(f"it failed for {len(failed):,} of {total}: {', '.join(failed)}")


def _history_to(remote: RemoteModel, version: str) -> list[VersionInfo]:
    """The versions up to and including `version`, or the last that was made by that time.

    Models seldom share a version, so a time is how one argument can serve a whole pattern.
    """
    history = remote.versions()
    if "-" in version:  # which no version's name has
        time = seconds_of(version, "the version")
        # Whole seconds, so that the time which `somstream versions` prints finds its version.
        if made := [place for place, entry in enumerate(history) if math.floor(entry.time) <= time]:
            return history[: made[-1] + 1]
        raise UnknownVersion(f"{remote.name} has no version from {version} or earlier")
    for place, entry in enumerate(history):
        if entry.version == version:
            return history[: place + 1]
    raise UnknownVersion(
        f"{remote.name} has no version {version!r}; `somstream versions` lists them, or give a time"
    )


@_control
def publish(client: Client, model: str) -> None:
    """Make a version of the live model, and print its name."""
    models = _Models(client, model)
    models.change(lambda remote: models.print_version(remote, remote.publish()))


@_control
@click.argument("version", required=False)
@click.option("--off", is_flag=True, help="Lift the pin.")
def pin(client: Client, model: str, version: str | None, off: bool) -> None:
    """Answer from one version while learning goes on.

    Without VERSION, it pins the live model as it is now, and prints the version's name.
    VERSION may be an ISO 8601 time, for the last version made by then.
    """
    if off and version is not None:
        raise click.UsageError("give VERSION or --off, not both")

    def lift(remote: RemoteModel) -> None:
        remote.pin(None)
        tell(f"{remote.name} follows its learning again.")

    def set_pin(remote: RemoteModel) -> None:
        chosen = remote.publish() if version is None else _history_to(remote, version)[-1].version
        remote.pin(chosen)
        models.print_version(remote, chosen)

    models = _Models(client, model)
    models.change(lift if off else set_pin)


@_control
@click.argument("incident", type=int)
@with_yes
def accept(client: Client, model: str, incident: int, yes: bool) -> None:
    """Say that an incident was normal.

    It ends, and its like raises none again. INCIDENT is an id from `somstream incidents MODEL`.
    """

    def take_as_normal(remote: RemoteModel) -> None:
        remote.accept(incident)
        tell(
            f"{remote.name} takes incident {incident} for normal. A scan will too, from the next version on."
        )

    models = _Models(client, model)
    if models.is_pattern:
        confirm(f"Each model numbers its own incidents. Accept number {incident} of {models}?", yes)
    models.change(take_as_normal)


@_control
@click.argument("state", type=int)
@click.argument("name", required=False)
@click.option("--off", is_flag=True, help="Take its name away.")
@with_yes
def name_state(client: Client, model: str, state: int, name: str | None, off: bool, yes: bool) -> None:
    """Give an operating state a name.

    STATE is an id from `somstream states MODEL`. The name stays with it through later versions.
    """
    if off == (name is not None):
        raise click.UsageError("give either NAME or --off")

    def give_name(remote: RemoteModel) -> None:
        remote.name_state(state, name)
        done = "has no name of yours" if off else f"is called {name!r}"
        tell(f"State {state} of {remote.name} {done}. That reaches a scan with the next version.")

    models = _Models(client, model)
    if models.is_pattern:
        confirm(f"Each model numbers its own states. Name number {state} of {models}?", yes)
    models.change(give_name)


@_control
@click.argument("version")
@with_yes
def rollback(client: Client, model: str, version: str, yes: bool) -> None:
    """Forget all that was learned after a version.

    Later versions still decode. VERSION may be an ISO 8601 time, for the last version made by then.
    """

    def go_back(remote: RemoteModel) -> None:
        remote.rollback(chosen[remote.name].version)
        tell(f"{remote.name} learns on from {chosen[remote.name].version}.")

    models = _Models(client, model)
    chosen = models.look_at(lambda remote: _history_to(remote, version)[-1])
    steps = (f"{name} back to {own.version}, made after {own.seen:,} samples" for name, own in chosen.items())
    confirm(f"Take {'; '.join(steps)}, and forget all since?", yes)
    models.change(go_back)


@_control
@click.argument("old")
@click.argument("new", required=False)
@click.option("--retire", is_flag=True, help="Remove the class, in place of giving NEW.")
@click.option(
    "--text", is_flag=True, help="Take OLD and NEW as text, even if they spell integers or booleans."
)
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

    def rename(remote: RemoteModel) -> None:
        classes = Classes(remote.describe().stats["classes"])
        source, target = (
            classes.read_as_spelled(str(label)) if not text and str(label).lower() in BOOLEANS else label
            for label in (before, after)
        )
        if source is not None and remote.relabel(source, target):
            tell(f"Done in {remote.name}." if models.is_pattern else "Done.")
        else:
            tell(f"Nothing changed: {remote.name} has no class {before!r} to relabel.")

    models = _Models(client, model)
    if retire:
        confirm(f"Retire the class {before!r} of {models}?", yes)
    else:
        confirm(f"Relabel {before!r} as {after!r} in {models}? If that class exists, the two merge.", yes)
    models.change(rename)


@_control
@with_settings
def configure(client: Client, model: str, options: dict[str, Any]) -> None:
    """Change options of a running model, or add features.

    It takes `margin`, `monitor`, `memory`, `publish`, `missing` and `class_weight`, and new `features` with
    their `types`.
    """
    if not options:
        raise click.UsageError("give --set OPTION=VALUE, such as memory=50000 or missing.heat=-9999")

    def apply(remote: RemoteModel) -> None:
        own = dict(options)
        for name in ("missing", "class_weight"):  # The other features or classes keep theirs.
            if isinstance(own.get(name), SomeEntries):
                before = remote.describe().options.get(name)
                own[name] = {**(before if isinstance(before, dict) else {}), **own[name]}
        remote.configure(**own)
        tell(f"Changed {' and '.join(options)} of {remote.name}.")
        if isinstance(weights := options.get("class_weight"), dict):
            classes = set(map(label_text, remote.describe().stats["classes"]))
            for label in (label for label in weights if label_text(label) not in classes):
                tell(f"{remote.name} has no class {label!r} so far, so that weight does nothing yet.")

    _Models(client, model).change(apply)


@_control
@click.argument("before")
@with_yes
def prune(client: Client, model: str, before: str, yes: bool) -> None:
    """Delete the versions older than BEFORE.

    The pinned one stays. Codes from the others can never be decoded again.
    BEFORE may be an ISO 8601 time, for the last version made by then.
    """

    def delete(remote: RemoteModel) -> None:
        count = remote.prune(histories[remote.name][-1].version)
        tell(f"Versions deleted{f' from {remote.name}' * models.is_pattern}: {count:,}.")

    models = _Models(client, model)
    histories = models.look_at(lambda remote: _history_to(remote, before))
    if older := sum(len(history) - 1 for history in histories.values()):
        question = f"Delete the {older:,} versions of {models} before {before}? Their codes will not decode."
        confirm(question, yes)
    models.change(delete)


@_control
@with_yes
def drop(client: Client, model: str, yes: bool) -> None:
    """Delete a model and all its versions."""

    def delete(remote: RemoteModel) -> None:
        remote.drop()
        tell(f"Dropped {remote.name}.")

    models = _Models(client, model)
    confirm(f"Delete {models}, with all versions? Their codes will not decode.", yes)
    models.change(delete)
