"""A file or a pipe as bytes, and then as whole lines of text, as they arrive."""

import codecs
import io
import os
import re
import select
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import charset_normalizer
import numpy as np

from somstream.protocol.errors import BadRequest, TooLarge

BLOCK_BYTES = 4 * 2**20
MAX_LINE_LENGTH = 16 * 2**20

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_GATHER_SECONDS = 0.02
_PAUSE_SECONDS = 0.001


class Input:
    """A file, or standard input for `-`, that can be looked into before it is read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = None if path == "-" else Path(path)
        self.name = "standard input" if self.path is None else str(self.path)
        self._cleanup = ExitStack()
        # Unbuffered, so that a read returns what has arrived, and holds no lock while it waits.
        self._stream: BinaryIO = (
            getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            if self.path is None
            else self._cleanup.enter_context(self.path.open("rb", buffering=0))
        )
        status = None if self.path is None else self.path.stat()
        self.size = status.st_size if status and stat.S_ISREG(status.st_mode) else None
        """In bytes, or None for a pipe."""
        self.position = 0
        self._ahead = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def seekable_path(self) -> Path:
        """The file's path, or that of a temporary copy of a pipe."""
        if self.path is not None and self.size is not None:
            return self.path
        # Windows refuses to delete a file that a reader still has open or mapped.
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        copy = Path(self._cleanup.enter_context(folder)) / "input"
        with copy.open("wb") as target:
            target.writelines(self.chunks())
        return copy

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, or all that are left, which stay to be read."""
        while len(self._ahead) < count and (more := self._read()):
            self._ahead += more
        return bytes(self._ahead[:count])

    def take(self, count: int) -> bytes:
        """The next `count` bytes, or all that are left."""
        data = self.peek(count)
        del self._ahead[:count]
        self.position += len(data)
        return data

    def chunks(self) -> Iterator[bytes]:
        """The rest, in the pieces in which it arrives."""
        if self._ahead:
            yield self.take(len(self._ahead))
        while chunk := self._read():
            self.position += len(chunk)
            yield chunk

    def _read(self) -> bytes:
        """A pipe holds little, so gather from a fast one for a moment, to make a block worth a request."""
        parts = [self._stream.read(BLOCK_BYTES)]
        if os.name == "posix" and not self._stream.seekable():
            size, deadline = len(parts[0]), time.monotonic() + _GATHER_SECONDS
            while parts[-1] and size < BLOCK_BYTES and time.monotonic() < deadline:
                if not select.select([self._stream], [], [], _PAUSE_SECONDS)[0]:
                    break
                parts.append(self._stream.read(BLOCK_BYTES))
                size += len(parts[-1])
        return b"".join(parts)


class Lines(NamedTuple):
    """Whole lines, each ending in a line feed, and the number of the first."""

    text: str
    first: int

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank."""
        lines = (match[0][:-1] for match in re.finditer(".*\n", self.text + "\n"))
        return (pair for pair in enumerate(lines, self.first) if pair[1].strip())

    def starting_at(self, line: int) -> "Lines":
        if line <= self.first:
            return self
        *above, rest = self.text.split("\n", line - self.first)
        return Lines(rest, self.first + len(above))


def count_of(mark: str, data: bytes) -> int:
    """How often an ASCII mark occurs. It is quicker than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(mark)))


def read_lines(file: Input, encoding: str | None = None) -> Iterator[Lines]:
    """The text of `file`, whatever its line ends. Without `encoding`, the first chunk decides it."""
    file.peek(4)
    decoder, newlines = None, io.IncrementalNewlineDecoder(None, translate=True)
    rest, number = "", 1
    for chunk in file.chunks():
        starting = decoder is None
        if decoder is None:
            encoding = encoding or _encoding_of(chunk, file.name)
            decoder = _decoder(encoding)
        failed = False
        try:
            text = decoder.decode(chunk)
        except UnicodeDecodeError as error:
            text, failed = error.object[: error.start].decode(error.encoding), True
        except UnicodeError:
            text, failed = "", True
        text = rest + newlines.decode(text.removeprefix("\ufeff") if starting else text)
        if "\0" in text:
            text, failed = text.partition("\0")[0], True
        end = text.rfind("\n") + 1
        rest = text[end:]
        if end:
            yield Lines(text[:end], number)
            number += count_of("\n", text.encode(errors="replace"))
        if failed:
            raise BadRequest(f"{file.name}, line {number}: this is not {encoding} text; give --encoding")
        if len(rest) > MAX_LINE_LENGTH:
            raise TooLarge(f"{file.name}, line {number}: it is longer than {MAX_LINE_LENGTH} characters")
    if decoder is not None and decoder.getstate()[0]:
        raise BadRequest(f"{file.name}, line {number}: it ends within a character; give --encoding")
    if rest:
        yield Lines(rest + "\n", number)


def _encoding_of(start: bytes, name: str) -> str:
    # Whole lines and an even length, so that no character is cut in two.
    end = max(start.rfind(b"\n"), start.rfind(b"\r"))
    sample = start[: end + end % 2] if end > 1 else start
    # The whole sample must decode. The library's test for natural language is off, as tables would fail it.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise BadRequest(f"{name} is not UTF-8, UTF-16 or Windows text; give --encoding")
    return match.encoding


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)
    except LookupError:
        raise BadRequest(f"--encoding {encoding} is unknown; try utf-8, utf-16 or cp1252") from None
    return codecs.getincrementaldecoder(encoding)()
