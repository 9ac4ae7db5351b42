"""The model file, which `save`, `load`, `export` and `import` all use."""

import io
from collections.abc import Mapping
from typing import IO

import msgspec
from msgspec import Struct

from somstream.formats.log import ProducerMark
from somstream.formats.numbers import MODEL_FILE_FORMAT, require_readable
from somstream.formats.sealed import payload_of, write_sealed
from somstream.protocol.errors import Damaged


class SavedModel(Struct, forbid_unknown_fields=True):
    """One model with its versions."""

    state: bytes | memoryview
    """From `Model.state`."""
    versions: Mapping[str, bytes]
    """From `version_to_bytes`, by version. It may read each only when that is asked for."""
    producers: list[ProducerMark] = []
    """Where each producer stands, when a daemon wrote the file. A model in process has none."""

    def write(self, file: IO[bytes]) -> None:
        """Write the file's contents, holding one version at a time. One that is gone raises `Damaged`."""
        marks = list(map(msgspec.structs.astuple, self.producers))
        write_sealed({**msgspec.structs.asdict(self), "producers": marks}, MODEL_FILE_FORMAT, file)

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        self.write(file)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes | memoryview, what: str = "the model file") -> "ParsedModel":
        number, payload = payload_of(data, what)
        require_readable(number, MODEL_FILE_FORMAT, what)
        try:
            return msgspec.msgpack.decode(payload, type=ParsedModel)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"{what} does not hold a model: {error}") from None


class ParsedModel(SavedModel):
    """One that was read from a file. Its state is a view of the file's bytes, and its versions are copies."""

    state: memoryview
    versions: dict[str, bytes]
