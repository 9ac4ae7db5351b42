"""Model files and backups on their way in or out. They are nameless files, which go when they are closed."""

import os
import secrets
import shutil
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from msgspec import Struct

from somstream.daemon.calls import Sender
from somstream.protocol.errors import BadRequest, Error, TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.results import Offer
from somstream.store import PREFIX, Store

CHUNK = 2**20
MOST_OPEN = 64
LIFETIME = 600
"""Seconds for which a transfer that nobody touches is kept."""

_DISK_FACTOR = 8  # times the limit queued_bytes: what uploads may take on disk, and again downloads


class _Transfer(Struct):
    file: IO[bytes]
    outgoing: bool
    sender: Sender
    touched: float

    @property
    def owner(self) -> Hashable:
        """A key, or with no keys a connection. All those that have closed count as one."""
        return self.sender.key or (None if self.sender.has_left else self.sender)

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size


class Transfers:
    """For any thread but the main one, as it waits for the disk."""

    def __init__(self, state: Path | None, limits: Limits) -> None:
        """With no `state` folder, they lie in the system's temporary one."""
        if folder := state and state / f"{PREFIX}transfers":
            shutil.rmtree(folder, ignore_errors=True)  # What a crash during a backup left.
            folder.mkdir(0o700)
        self._folder, self._most_bytes = folder, _DISK_FACTOR * limits.queued_bytes
        self._open: dict[str, _Transfer] = {}
        self._ended: deque[tuple[str, int]] = deque(maxlen=MOST_OPEN)
        self._lock, self._backing_up = threading.Lock(), threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._open)

    def offer_export(self, write: Callable[[IO[bytes]], object], sender: Sender) -> Offer:
        with _on_disk("export"):
            file = self._new_file()
            write(file)
            file.flush()
        return self._offer(file, sender)

    def offer_backup(self, store: Store, sender: Sender) -> Offer:
        with self._backing_up, _on_disk("backup"), tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            return self._offer(store.back_up(Path(scratch)).open("rb"), sender)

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

    def upload(self, name: str, offset: int, data: bytes, sender: Sender) -> None:
        with self._lock, _on_disk("upload"):
            if name not in self._open:
                self._add(name, self._new_file(), sender, outgoing=False)
            transfer = self._find(name, outgoing=False)
            held = sum(each.size for each in self._open.values() if not each.outgoing)
            if held + offset + len(data) - transfer.size > self._most_bytes:
                self._open.pop(name).file.close()
                raise TooLarge(f"uploads may hold {self._most_bytes} bytes; raise the limit queued_bytes")
            transfer.file.seek(offset)
            transfer.file.write(data)
            transfer.file.flush()

    def uploaded_size(self, name: str) -> int:
        with self._lock:
            return self._find(name, outgoing=False).size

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

    def _offer(self, file: IO[bytes], sender: Sender) -> Offer:
        name = secrets.token_hex(16)
        with self._lock:
            return Offer(name, self._add(name, file, sender, outgoing=True).size)

    def _add(self, name: str, file: IO[bytes], sender: Sender, outgoing: bool) -> _Transfer:
        """Past a limit, whoever has the most loses the one that was used longest ago."""
        added = self._open[name] = _Transfer(file, outgoing, sender, time.monotonic())
        while len(self._open) > MOST_OPEN or (
            len(self._open) > 1 and self._offered_bytes() > self._most_bytes
        ):
            by_count = len(self._open) > MOST_OPEN
            held: Counter[Hashable] = Counter()
            for each in self._open.values():
                held[each.owner] += 1 if by_count else each.size
            others = (other for other in self._open if other != name)
            loser = min(others, key=lambda other: (-held[self._open[other].owner], self._open[other].touched))
            self._open.pop(loser).file.close()
        return added

    def _offered_bytes(self) -> int:
        """Of all but the largest, so that a backup of any size leaves room for exports."""
        return sum(sorted(each.size for each in self._open.values() if each.outgoing)[:-1])

    def _find(self, name: str, outgoing: bool) -> _Transfer:
        transfer = self._open.get(name)
        if transfer is None or transfer.outgoing != outgoing:
            raise BadRequest(
                f"transfer {name!r} is unknown: it ended, gave way to newer ones, or the daemon restarted; "
                "start again"
            )
        transfer.touched = time.monotonic()
        return transfer


@contextmanager
def _on_disk(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"the {what} failed on the daemon's disk: {error.strerror or error}") from None
