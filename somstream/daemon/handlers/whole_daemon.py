"""The ops that concern no one model."""

from msgspec import Struct

from somstream.daemon.calls import Call, Place
from somstream.daemon.fleet import Fleet
from somstream.daemon.handlers.registry import handles
from somstream.daemon.services import Services
from somstream.protocol import ops
from somstream.protocol.release import PROTOCOL, RELEASE
from somstream.protocol.results import Offer, Pong


class Daemon(Struct):
    """The daemon, as one request finds it."""

    services: Services
    fleet: Fleet
    state: str
    events_endpoint: str | None


@handles(ops.Ping, Place.MAIN_THREAD)
def ping(daemon: Daemon, request: ops.Ping) -> Pong:
    state_id = f"{daemon.services.store.lineage % 2**64:016x}"
    return Pong(PROTOCOL, RELEASE, daemon.services.limits, daemon.events_endpoint, daemon.state, state_id)


@handles(ops.Models, Place.MAIN_THREAD)
def models(daemon: Daemon, request: ops.Models) -> list[str]:
    return daemon.fleet.names()


@handles(ops.Snapshot, Place.CHORE_THREAD)
def snapshot(daemon: Daemon, request: ops.Snapshot, call: Call) -> None:
    for future in daemon.fleet.snapshot(call.sender):
        future.result()


@handles(ops.Release, Place.MAIN_THREAD)
def release(daemon: Daemon, request: ops.Release) -> None:
    """It does not wait for the models, which may be busy for long."""
    for model, producers in request.producers.items():
        if (worker := daemon.fleet.workers.get(model)) and worker.durable.producers.note_ended(producers):
            worker.ask(lambda durable: durable.producers.release_ended())


@handles(ops.Backup, Place.CHORE_THREAD)
def backup(daemon: Daemon, request: ops.Backup, call: Call) -> Offer:
    return daemon.services.transfers.offer_backup(daemon.services.store, call.sender)


@handles(ops.Download, Place.READER_THREAD)
def download(daemon: Daemon, request: ops.Download) -> bytes:
    return daemon.services.transfers.download(request.transfer, request.offset)


@handles(ops.Upload, Place.READER_THREAD)
def upload(daemon: Daemon, request: ops.Upload, call: Call) -> None:
    daemon.services.transfers.upload(request.transfer, request.offset, request.data, call.sender)
