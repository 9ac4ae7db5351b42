"""The model file, which `save`, `load`, `export` and `import` all use."""

import msgspec
from msgspec import Struct

from somstream.formats.log import ProducerMark
from somstream.formats.numbers import MODEL_FILE_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.protocol.errors import Damaged


class SavedModel(Struct, forbid_unknown_fields=True):
    """One model with its versions."""

    state: bytes
    """From `Model.state`."""
    versions: dict[str, bytes]
    """From `version_to_bytes`, by version."""
    producers: list[ProducerMark] = []
    """Where each producer stands, when a daemon wrote the file. A model in process has none."""

    def to_bytes(self) -> bytes:
        marks = list(map(msgspec.structs.astuple, self.producers))
        return seal({**msgspec.structs.asdict(self), "producers": marks}, MODEL_FILE_FORMAT)

    @staticmethod
    def from_bytes(data: bytes, what: str = "the model file") -> "SavedModel":
        try:
            return msgspec.convert(unseal(data, MODEL_FILE_FORMAT, what), SavedModel)
        except msgspec.ValidationError as error:
            raise Damaged(f"{what} does not hold a model: {error}") from None
