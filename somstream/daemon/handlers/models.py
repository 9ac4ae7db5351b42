"""The ops on one model that its worker runs, other than `learn`. One that raises must change nothing."""

from typing import Any

import msgspec

from somstream.daemon.calls import Call
from somstream.daemon.durable_model import DurableModel, unknown_model
from somstream.daemon.handlers.registry import handles
from somstream.models import Model
from somstream.protocol import ops
from somstream.protocol.errors import Busy, Conflict, Damaged
from somstream.protocol.incidents import Incident
from somstream.protocol.options import parse_options
from somstream.protocol.results import Description, Offer, VersionInfo
from somstream.protocol.states import OperatingState
from somstream.protocol.times import TimeMark

_IMPORT_COPIES = 3  # of a file, while it is read and committed


class _Description(Description):
    moved: bool


@handles(ops.Create)
def create(durable: DurableModel, request: ops.Create) -> bool:
    kind, options = request.kind, request.options or {}
    if durable.exists:
        if not durable.model.agrees_with(kind, options):
            raise Conflict(f"model {durable.name} exists, with {_difference(durable.model, kind, options)}")
        return False
    if (template := durable.services.config.template_for(durable.name)) and template.kind == kind:
        options = template.options | {name: value for name, value in options.items() if value is not None}
    durable.create(kind, options)
    return True


def _difference(model: Model, kind: str, options: dict[str, Any]) -> str:
    if kind != model.kind:
        return f"the kind {model.kind}"
    asked = parse_options(kind, options)
    return " and ".join(
        f"{name} = {own!r:.60}"
        for name, value in options.items()
        if value is not None and (own := getattr(model.options, name)) != getattr(asked, name)
    )


@handles(ops.Versions)
def versions(durable: DurableModel, request: ops.Versions) -> list[VersionInfo]:
    return durable.model.versions()


@handles(ops.Describe)
def describe(durable: DurableModel, request: ops.Describe) -> Description:
    return _Description(**msgspec.structs.asdict(durable.model.describe()), moved=durable.moved)


@handles(ops.Mark)
def mark(durable: DurableModel, request: ops.Mark) -> TimeMark:
    return durable.model.mark()


@handles(ops.Rewind)
def rewind(durable: DurableModel, request: ops.Rewind) -> None:
    durable.writable().rewind(request.time, request.latest)


@handles(ops.Incidents)
def incidents(durable: DurableModel, request: ops.Incidents) -> list[Incident]:
    return durable.model.incidents(request.since)


@handles(ops.Accept)
def accept(durable: DurableModel, request: ops.Accept) -> None:
    durable.writable().accept(request.incident)


@handles(ops.States)
def states(durable: DurableModel, request: ops.States) -> list[OperatingState]:
    return durable.model.states()


@handles(ops.NameState)
def name_state(durable: DurableModel, request: ops.NameState) -> None:
    durable.writable().name_state(request.state, request.name)


@handles(ops.Publish)
def publish(durable: DurableModel, request: ops.Publish) -> str:
    return durable.writable().publish()


@handles(ops.Pin)
def pin(durable: DurableModel, request: ops.Pin) -> None:
    durable.writable().pin(request.version)


@handles(ops.Rollback)
def rollback(durable: DurableModel, request: ops.Rollback) -> None:
    durable.writable().rollback(request.version)


@handles(ops.Relabel)
def relabel(durable: DurableModel, request: ops.Relabel) -> bool:
    return durable.writable().relabel(request.old, request.new)


@handles(ops.Prune)
def prune(durable: DurableModel, request: ops.Prune) -> int:
    return durable.writable().prune(request.before)


@handles(ops.Configure)
def configure(durable: DurableModel, request: ops.Configure) -> None:
    durable.writable().configure(**request.options)


@handles(ops.Drop)
def drop(durable: DurableModel, request: ops.Drop) -> None:
    if not durable.exists:
        raise unknown_model(durable.name)
    durable.drop()


@handles(ops.Export)
def export(durable: DurableModel, request: ops.Export, call: Call) -> Offer | None:
    if not request.move:
        call.require_awaited()
    saved, history = (
        durable.model.saved(request.resume or request.move, request.version),
        durable.model.history,
    )

    def write() -> Offer:
        try:
            return durable.services.transfers.offer_export(saved.write, call.sender)
        except Damaged:
            if saved.versions.keys() <= history.infos.keys():
                raise
            raise Busy("versions were deleted during the export; try again") from None

    if not request.move:
        call.rest = write  # Versions never change, so the model can go on learning while they are copied.
        return None
    saved.producers = durable.producers.marks()
    offer = write()
    if not durable.moved:
        durable.moved = durable.needs_snapshot = True
    return offer


@handles(ops.Import)
def import_(durable: DurableModel, request: ops.Import) -> None:
    transfers, memory = durable.services.transfers, durable.services.model_memory
    try:
        if durable.exists:
            raise Conflict(f"model {durable.name} exists; drop it first, or import under another name")
        memory.claim(("import", durable.name), _IMPORT_COPIES * transfers.uploaded_size(request.transfer))
        durable.import_file(transfers.uploaded(request.transfer))
    finally:
        memory.claim(("import", durable.name), 0)
        transfers.discard(request.transfer)
