"""The state folder: private, held by one daemon, and with a tally of commits beside the database."""

import fcntl
import os
import struct
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from somstream.formats.atomic import sync
from somstream.protocol.errors import Conflict, Damaged

PREFIX = "somstream."
"""Of all that a daemon keeps in the folder, which may also hold its user's files."""

_TALLY = struct.Struct("<qqI")  # lineage, commits, and their checksum


class Folder:
    """SQLite drops the commits behind a damaged spot in its WAL without a word. The tally tells.

    It is written after each commit and never synced, so it can lag but cannot lead.
    """

    def __init__(self, path: Path) -> None:
        self.database = path / f"{PREFIX}db"
        self._real = self.database.resolve()  # The database may be a link to another disk.
        self.wal, self.successor = Path(f"{self._real}-wal"), Path(f"{self._real}-new")
        self._file: BinaryIO | None = None
        self._tally_path = path / f"{PREFIX}tally"
        path.mkdir(0o700, parents=True, exist_ok=True)
        self._tally = os.open(self._tally_path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._tally, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise Conflict(f"another daemon is using the state folder {path}") from None

    def make_private(self) -> None:
        """SQLite gives its other files the database's mode. A folder that has other uses keeps its own."""
        folder = self.database.parent
        self.database.touch(0o600)
        with suppress(PermissionError):  # A mounted volume may belong to another user.
            self.database.chmod(0o600)
            if all(path.name.startswith(PREFIX) for path in folder.iterdir()):
                folder.chmod(0o700)

    def read(self, offset: int, size: int) -> bytes:
        """Bytes of the database. The file stays open, since closing it would end SQLite's lock on it too."""
        if self._file is None:
            self._file = self.database.open("rb", buffering=0)
        return os.pread(self._file.fileno(), size, offset)

    def sync(self) -> None:
        sync(self._real.parent)

    def replace_database(self, afterwards: ExitStack) -> None:
        """With the successor. Freeing a large file takes long, so that is left to `afterwards`."""
        self.read(0, 0)
        self.wal.unlink(missing_ok=True)
        self.sync()
        self.successor.replace(self._real)
        if self._file is not None:
            afterwards.enter_context(self._file)
        self._file = None

    def discard_successor(self) -> None:
        for ending in ("", "-wal"):
            Path(f"{self.successor}{ending}").unlink(missing_ok=True)

    def require_complete(self, lineage: int | None, commits: int) -> None:
        """Refuse a database that has less than it had. A backup has its own lineage, and so passes."""
        data = os.pread(self._tally, _TALLY.size, 0)
        if len(data) < _TALLY.size:
            return
        noted_lineage, noted, _ = _TALLY.unpack(data)
        if data == _packed(noted_lineage, noted) and lineage in (None, noted_lineage) and commits < noted:
            raise Damaged(
                f"{self.database} is damaged or was replaced: it has {commits} of the {noted} commits that "
                f"were acknowledged; restore a backup, or delete {self._tally_path} to accept the loss"
            )

    def note(self, lineage: int, commits: int) -> None:
        with suppress(OSError):  # The commit stands, and a tally that lags does no harm.
            os.pwrite(self._tally, _packed(lineage, commits), 0)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        os.close(self._tally)


def _packed(lineage: int, commits: int) -> bytes:
    return _TALLY.pack(lineage, commits, zlib.crc32(b"%d %d" % (lineage, commits)))
