"""The model file, which `save`, `load`, `export` and `import` all use."""

from typing import Any

import msgspec
from msgspec import Struct

from somstream.protocol.errors import Damaged
from somstream.protocol.sealed import seal, unseal


class SavedModel(Struct, forbid_unknown_fields=True):
    """One model with its versions."""

    state: bytes
    """From `Model.state`."""
    versions: dict[str, bytes]
    """From `Codebook.to_bytes`, by version."""
    producers: list[Any] = []
    """Where each producer stands, when a daemon wrote the file. A model in process has none."""

    def to_bytes(self) -> bytes:
        return seal(msgspec.structs.asdict(self))

    @staticmethod
    def from_bytes(data: bytes, what: str = "the model file") -> "SavedModel":
        try:
            return msgspec.convert(unseal(data, what), SavedModel)
        except msgspec.ValidationError as error:
            raise Damaged(f"{what} does not hold a model: {error}") from None
