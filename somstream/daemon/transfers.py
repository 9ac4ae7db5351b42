"""Model files and backups on their way in or out. They are nameless files, which go when they are closed."""

import os
import secrets
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from msgspec import Struct

from somstream.protocol.errors import BadRequest, Busy, Error, TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.results import Offer
from somstream.store import Store

CHUNK = 2**20
MOST_OPEN = 64
LIFETIME = 600
"""Seconds for which a transfer that nobody touches is kept."""

_UPLOAD_FACTOR = 8  # times the limit queued_bytes, since an import is read into memory


class _Transfer(Struct):
    file: IO[bytes]
    outgoing: bool
    touched: float

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size


class Transfers:
    """For any thread but the main one, as it waits for the disk."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # What a crash during a backup left.
        folder.mkdir(0o700)
        self._folder, self._most_uploaded = folder, _UPLOAD_FACTOR * limits.queued_bytes
        self._open: dict[str, _Transfer] = {}
        self._ended: deque[tuple[str, int]] = deque(maxlen=MOST_OPEN)
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._open)

    def offer_bytes(self, data: bytes) -> Offer:
        self._require_room()
        with _on_disk("export"):
            file = self._new_file()
            file.write(data)
            file.flush()
        return self._offer(file)

    def offer_backup(self, store: Store) -> Offer:
        self._require_room()
        with _on_disk("backup"), tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            return self._offer(store.back_up(Path(scratch)).open("rb"))

    def download(self, name: str, offset: int) -> bytes:
        """Asking past the end closes the transfer, and may be repeated."""
        with self._lock, _on_disk("download"):
            if (name, offset) in self._ended:
                return b""
            data = os.pread(self._find(name, outgoing=True).file.fileno(), CHUNK, offset)
        if not data:
            self._ended.append((name, offset))
            self.discard(name)
        return data

    def upload(self, name: str, offset: int, data: bytes) -> None:
        with self._lock, _on_disk("upload"):
            if name not in self._open:
                self._require_room()
                self._open[name] = _Transfer(self._new_file(), False, 0)
            transfer = self._find(name, outgoing=False)
            held = sum(each.size for each in self._open.values() if not each.outgoing)
            if held + offset + len(data) - transfer.size > self._most_uploaded:
                self._open.pop(name).file.close()
                raise TooLarge(f"uploads may hold {self._most_uploaded} bytes; raise the limit queued_bytes")
            transfer.file.seek(offset)
            transfer.file.write(data)
            transfer.file.flush()

    def uploaded(self, name: str) -> bytes:
        with self._lock, _on_disk("import"):
            file = self._find(name, outgoing=False).file
            file.seek(0)
            return file.read()

    def discard(self, name: str) -> None:
        with self._lock:
            if transfer := self._open.pop(name, None):
                transfer.file.close()

    def expire(self) -> None:
        for name, transfer in list(self._open.items()):
            if time.monotonic() - transfer.touched > LIFETIME:
                self.discard(name)

    def _new_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder)

    def _require_room(self) -> None:
        if len(self._open) >= MOST_OPEN:
            raise Busy(f"{MOST_OPEN} transfers are under way; try again later")

    def _offer(self, file: IO[bytes]) -> Offer:
        name = secrets.token_hex(16)
        with self._lock:
            transfer = self._open[name] = _Transfer(file, True, time.monotonic())
            return Offer(name, transfer.size)

    def _find(self, name: str, outgoing: bool) -> _Transfer:
        transfer = self._open.get(name)
        if transfer is None or transfer.outgoing != outgoing:
            raise BadRequest(f"transfer {name!r} is unknown: it ended, or the daemon restarted; start again")
        transfer.touched = time.monotonic()
        return transfer


@contextmanager
def _on_disk(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"the {what} failed on the daemon's disk: {error.strerror or error}") from None
