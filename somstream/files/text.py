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
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, cast

import charset_normalizer
import numpy as np

from somstream.protocol.errors import BadRequest, Error, TooLarge

BLOCK_BYTES = 4 * 2**20
MAX_LINE_LENGTH = 16 * 2**20
NULL = "\N{SYMBOL FOR NULL}"
UNDECODED = "\uffff"
"""What stands for bytes that are not of the encoding. Unicode keeps it out of all real text."""
MARK_ERRORS = "somstream.mark"
"""The `errors` of a decoder that writes `UNDECODED` and goes on, so that the lines around are kept."""
NOT_TEXT = "it is not UTF-8, UTF-16 or Windows text; give --encoding"

_OTHER_ENCODING = "it has bytes of another encoding than the lines above; give --encoding"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ASCII_SAMPLE_BYTES = 2**16  # More of it tells no more of the encoding.
_GATHER_SECONDS = 0.02
_PAUSE_SECONDS = 0.001

codecs.register_error(MARK_ERRORS, lambda error: (UNDECODED, cast(UnicodeDecodeError, error).end))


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

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if error.message.startswith(self.name):
                raise
            joint = ", " if error.message.startswith(("line ", "row ")) else ": "
            raise type(error)(f"{self.name}{joint}{error.message}") from None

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
        return bytes(memoryview(self._ahead)[:count])

    def first_lines(self) -> bytes:
        """What has arrived, to the end of the first line that is not ASCII. An even length suits UTF-16."""
        self.peek(4)
        if self._ahead.isascii() and len(self._ahead) > _ASCII_SAMPLE_BYTES:
            return self.peek(_ASCII_SAMPLE_BYTES)
        line = re.search(rb"[\x80-\xff][^\r\n]*", self._ahead)
        end = (
            line.end()
            if line and line.end() < len(self._ahead)
            else max(self._ahead.rfind(b"\n"), self._ahead.rfind(b"\r"))
        )
        return self.peek(end + end % 2 if end > 1 else len(self._ahead))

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

    def arrives_within(self, seconds: float) -> bool:
        """Whether more, or the end, comes in time. Windows cannot tell of a pipe, so there a read waits."""
        if self._stream.seekable():
            return True
        return seconds > 0 and (os.name != "posix" or bool(select.select([self._stream], [], [], seconds)[0]))

    def _read(self) -> bytes:
        """A pipe holds little, so gather from a fast one for a moment, to make a block worth a request."""
        parts = [self._stream.read(BLOCK_BYTES)]
        if os.name == "posix" and not self._stream.seekable():
            size, deadline = len(parts[0]), time.monotonic() + _GATHER_SECONDS
            while parts[-1] and size < BLOCK_BYTES and time.monotonic() < deadline:
                if not self.arrives_within(_PAUSE_SECONDS):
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

    def faults(self) -> dict[int, str]:
        """The lines that could not be decoded."""
        lines = self.numbered() if UNDECODED in self.text else ()
        return {number: _OTHER_ENCODING for number, line in lines if UNDECODED in line}

    @staticmethod
    def join(parts: Sequence["Lines"]) -> "Lines":
        filled = [part for part in parts if part.text]
        return Lines("".join(part.text for part in filled), filled[0].first if filled else 1)

    def starting_at(self, line: int) -> "Lines":
        if line <= self.first:
            return self
        *above, rest = self.text.split("\n", line - self.first)
        return Lines(rest, self.first + len(above))


def count_of(mark: str, data: bytes) -> int:
    """How often an ASCII mark occurs. It is quicker than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(mark)))


def read_lines(file: Input, encoding: str | None = None, errors: str = "strict") -> Iterator[Lines]:
    """The text of `file`, whatever its line ends. A part is empty where a line has only begun to arrive."""
    encoding = encoding or _encoding_of(file.first_lines())
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest, number = "", 1
    try:
        "".encode(encoding)  # Python also has codecs that are not for text.
        for text in codecs.iterdecode(file.chunks(), encoding, errors):
            # Joined files each bring a byte order mark. pandas would end a cell at a null, in silence.
            text = rest + newlines.decode(text).replace("\ufeff", "").replace("\0", NULL)
            end = text.rfind("\n") + 1
            yield Lines(text[:end], number)
            rest, number = text[end:], number + count_of("\n", text.encode(errors="replace"))
            if len(rest) > MAX_LINE_LENGTH:
                raise TooLarge(f"{file.name}, line {number}: it is longer than {MAX_LINE_LENGTH} characters")
    except (LookupError, UnicodeError) as error:
        raise BadRequest(f"{file.name}: {error}; give an --encoding such as utf-8 or cp1252") from None
    if rest:
        yield Lines(rest + "\n", number)


def _encoding_of(sample: bytes) -> str:
    # The whole sample must decode. The library's test for natural language is off, as tables would fail it.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise BadRequest(NOT_TEXT)
    return match.encoding
