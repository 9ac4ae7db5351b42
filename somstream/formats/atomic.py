"""Files that appear whole or not at all, and that only their owner can read."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def written_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and is on disk, when the block ends without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():
        with target.open("wb") as device:  # A pipe or /dev/stdout must not be replaced.
            yield device
        return
    target = target.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(".part", ".somstream-", target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)
    with suppress(PermissionError):  # Windows lets no one open a folder.
        sync(target.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or the names in a folder, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
