"""Model files and backups, which travel in chunks."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from somstream.client.exchange import Plan, Request, call, call_all
from somstream.client.methods import ask
from somstream.client.parts import PART_BYTES
from somstream.client.session import PathLike, Session, new_token
from somstream.formats.atomic import written_atomically
from somstream.protocol.errors import Damaged, OutcomeUnknown, Unavailable
from somstream.protocol.ops import Download, Import


def _download(request: Request, write: Callable[[bytes], object]) -> Plan[None]:
    """Hand each chunk of the file that `request` prepares to `write`."""
    offer = yield from call(request)
    offset = 0
    # Asking past the last byte tells the daemon that the file may go.
    while data := (yield from ask(Download(offer["transfer"], offset))):
        offset += len(data)
        if offset > offer["size"]:
            break
        yield partial(write, data)
    if offset != offer["size"]:
        raise Damaged(
            f"the daemon announced {offer['size']} bytes for the {request['op']}, and sent {offset}"
        )


def download_bytes(request: Request) -> Plan[bytes]:
    chunks: list[bytes] = []
    yield from _download(request, chunks.append)
    return b"".join(chunks)


def download_file(request: Request, path: PathLike) -> Plan[None]:
    """`path` gets the whole file or stays as it was. It is opened first, so a bad path costs nothing."""
    with ExitStack() as stack:
        file = stack.enter_context(written_atomically(path))
        yield from _download(request, file.write)
        yield stack.pop_all().close


def upload(session: Session, model: str, data: bytes) -> Plan[None]:
    """Give the daemon a new model, from a model file's bytes."""
    limits = yield from session.limits()
    transfer, view, size = new_token(), memoryview(data), min(PART_BYTES, limits.message_bytes // 2)
    chunks = [
        {"op": "upload", "transfer": transfer, "offset": offset, "data": view[offset : offset + size]}
        for offset in range(0, len(data) or 1, size)
    ]
    try:
        yield from call_all(chunks)
    except OutcomeUnknown:
        raise Unavailable(
            f"the daemon stopped answering during the upload; {model} was not imported"
        ) from None
    yield from ask(Import(model, transfer))
    session.retire_idle(model)  # The file of a move brings them along, but perhaps from an earlier moment.
