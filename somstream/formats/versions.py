"""A version's stored form, and its name."""

import base64
import hashlib

import msgspec
import numpy as np

from somstream.formats.numbers import VERSION_FORMAT
from somstream.formats.sealed import header, payload_of, seal, unseal
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, Damaged

_DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(Codebook)}
_NAMING_SALT = 1  # Never change it: users keep versions' names beside their codes.


def version_to_bytes(codebook: Codebook) -> bytes:
    """Fields that have their default are left out, so adding a field to `Codebook` renames no version."""
    fields = {
        name: value
        for name, value in msgspec.structs.asdict(codebook).items()
        if value is not (default := _DEFAULTS[name]) and (isinstance(value, np.ndarray) or value != default)
    }
    fields.pop("version", None)
    if codebook.labels is not None:
        fields["labels"] = codebook.labels.tolist()
    is_plain = not (codebook.types or codebook.missing or codebook.parts)
    is_plain = is_plain and codebook.monitor is None and codebook.blend is None
    return seal(fields, 1 if is_plain else VERSION_FORMAT)


def version_from_bytes(data: bytes, what: str = "the codebook") -> Codebook:
    """The codebook in `data`, with its name. `what` names it in errors."""
    fields = unseal(data, VERSION_FORMAT, what)
    try:
        if not isinstance(fields, dict):
            raise BadRequest("it is not a map")
        return Codebook.from_wire({**fields, "version": version_name(data, what)})
    except BadRequest as error:
        raise Damaged(f"{what} is malformed: {error}") from None


def version_name(data: bytes, what: str = "the codebook") -> str:
    """12 letters and digits, from a stored version's content alone. Its format number plays no part."""
    _, payload = payload_of(data, what)
    hasher = hashlib.sha256(header([payload], _NAMING_SALT))
    hasher.update(payload)
    digest = hasher.digest()
    # It starts with a letter after f, so that no spreadsheet reads it as a number, even in hexadecimal.
    return chr(ord("g") + digest[0] % 20) + base64.b32encode(digest[1:8]).decode().lower()[:11]


def with_name(codebook: Codebook) -> Codebook:
    """A copy with its `version` worked out."""
    return msgspec.structs.replace(codebook, version=version_name(version_to_bytes(codebook)))
