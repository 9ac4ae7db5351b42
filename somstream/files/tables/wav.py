"""WAV recordings, as a table with a column for each channel and values from -1 to 1.

The standard library's reader refuses floating-point samples, which most audio editors write.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from somstream.files.tables.source import Block, ReadOptions, Source, numbered_names
from somstream.files.text import Input
from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIH")  # coding, channels, frames a second, bytes a second, bytes a frame
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}
_MAX_HEADER_CHUNK = 2**26
_UNKNOWN_LENGTH = 0x7FFF0000  # A recorder that writes to a pipe claims about 2 or 4 GiB, or nothing.


class _Format(NamedTuple):
    coding: int
    channels: int
    rate: int
    width: int


def read_wav(file: Input, options: ReadOptions) -> Source:
    if file.take(12)[8:] != b"WAVE":
        raise BadRequest("it is a RIFF file, but not a WAV recording")
    form, long_size = None, None
    while len(start := file.take(_CHUNK.size)) == _CHUNK.size:
        name, size = _CHUNK.unpack(start)
        if name == b"data" and form:
            size = size if long_size is None else long_size
            open_ended = not size or (size >= _UNKNOWN_LENGTH and size > (file.size or 0))
            frames = None if open_ended else size // (form.channels * form.width)
            return Source(
                blocks=_blocks(file, form, frames),
                notation=options.notation,
                named=False,
                rows=frames,
                unit="sample",
                sample_rate=form.rate,
            )
        if size > _MAX_HEADER_CHUNK:
            break
        body = file.take(size + size % 2)
        if name == b"fmt " and len(body) >= _FORMAT.size:
            form = _read_format(body)
        if name == b"ds64":  # where RF64 keeps lengths that do not fit in 32 bits
            long_size = int.from_bytes(body[8:16], "little")
    raise BadRequest("its WAV header is damaged or cut short")


def _read_format(body: bytes) -> _Format:
    coding, channels, rate, _, frame = _FORMAT.unpack_from(body)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(body[24:26], "little")
    if not (channels and rate) or frame / channels not in _WIDTHS.get(coding, ()):
        raise BadRequest("it is compressed or damaged; save it as a PCM or floating-point WAV file")
    return _Format(coding, channels, rate, frame // channels)


def _blocks(file: Input, form: _Format, frames: int | None) -> Iterator[Block]:
    frame, done, data = form.channels * form.width, 0, b""
    for chunk in file.chunks():
        data += chunk
        count = len(data) // frame if frames is None else min(len(data) // frame, frames - done)
        values = _values(data[: count * frame], form).reshape(count, form.channels)
        yield Block(
            pd.DataFrame(values, pd.RangeIndex(done + 1, done + count + 1), numbered_names(form.channels))
        )
        done, data = done + count, data[count * frame :]
        if done == frames:
            return
    if frames is not None:
        raise BadRequest(f"it is cut short, after {done} of its {frames} samples")


def _values(data: bytes, form: _Format) -> Array:
    if form.coding == _FLOAT:
        return np.frombuffer(data, f"<f{form.width}")
    if form.width == 1:
        return np.frombuffer(data, np.uint8) / 128 - 1
    widened = np.zeros((len(data) // form.width, 4), np.uint8)
    widened[:, -form.width :] = np.frombuffer(data, np.uint8).reshape(-1, form.width)
    return np.asarray(widened.view("<i4") / 2**31)
