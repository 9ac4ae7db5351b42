"""A log that its logger may be writing at this moment."""

from collections.abc import Iterator

from somstream.files.text import Input

_NOT_LINES = (b"PAR1", b"\x93NUM", b"RIFF", b"RF64")


class GrowingInput(Input):
    """Ends at the last line end, since `4.0` after it may be the start of `4.03`."""

    has_unfinished_line = False

    def chunks(self) -> Iterator[bytes]:
        start, rest = self.peek(4), b""
        if start in _NOT_LINES:
            yield from super().chunks()
            return
        padding = start.startswith(b"\xff\xfe")  # In this UTF-16, a zero byte follows.
        for chunk in super().chunks():
            rest += chunk
            last = max(rest.rfind(mark, 0, len(rest) - padding) for mark in b"\n\r")
            if last >= 0:
                yield rest[: last + 1 + padding]
                rest = rest[last + 1 + padding :]
        self.has_unfinished_line = bool(rest.strip())
