"""How JSON becomes a request, and a reply JSON. What is binary on the wire is base64 here."""

import binascii
import re
from codecs import BOM_UTF8
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from somstream.daemon.transport.api.routes import Route
from somstream.daemon.transport.bodies import MALFORMED, explained, require_short_id
from somstream.protocol.arrays import is_packed, plain_scalar
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import MAX_TOKEN_LENGTH

_VALUES_AT_A_TIME = 2**14

to_json = msgspec.json.Encoder(enc_hook=plain_scalar).encode


def decode_request(route: Route, model: str, body: bytes, key: bytes | None) -> Any:
    """`key` is the header Idempotency-Key. An op with no token does no harm twice, and ignores it."""
    try:
        fields = asdict(route.decode(body.removeprefix(BOM_UTF8) or b"{}"))
        if fields["id"]:
            require_short_id(fields["id"])
            str(fields["id"], "utf-8")  # It goes back as it came, and nothing else has checked it.
    except BadRequest:
        raise
    except MALFORMED as error:
        raise BadRequest(explained(error, "JSON object").message + _advice(error, body)) from None
    if route.has_model:
        fields["model"] = model
    if key is not None and route.has_token:
        fields["token"] = _token(key.decode("latin-1"), fields["token"])
    if b'"dtype"' in body:
        for name, value in fields.items():
            _read_binary(value, name)
    return route.op.request(**fields)


def _advice(error: Exception, body: bytes) -> str:
    """For the common causes of which the decoder says only "invalid character"."""
    if not (place := re.search(r"invalid character \(byte (\d+)\)$", str(error))):
        return ""
    if body.removeprefix(BOM_UTF8).startswith((b"NaN", b"Infinity"), at := int(place[1])):
        return "; JSON has no NaN or Infinity, so send null for a missing value"
    return "" if at else "; send it as UTF-8, and not compressed"


def _token(key: str, given: str | None) -> str:
    if not (0 < len(key) <= MAX_TOKEN_LENGTH and key.isascii() and key.isprintable()):
        raise BadRequest(f"Idempotency-Key must be 1 to {MAX_TOKEN_LENGTH} printable ASCII characters")
    if given not in (None, key):
        raise BadRequest("Idempotency-Key and token differ; give one of them")
    return key


def _read_binary(value: Any, field: str, is_nested: bool = False) -> None:
    """Give packed arrays their bytes. One is a field, or an item of one: an episode, or an option."""
    if is_packed(value):
        try:
            value["data"] = binascii.a2b_base64(value["data"], strict_mode=True)
        except (TypeError, ValueError):
            raise BadRequest(f"{field}.data must be base64") from None
    elif type(value) in (list, dict) and not is_nested:
        for item in value.values() if type(value) is dict else value:
            _read_binary(item, field, is_nested=True)


def large_to_json(fields: dict[str, Any]) -> bytes:
    """`to_json`, with long lists in parts, between which other threads can run."""
    return to_json({name: _in_parts(value) for name, value in fields.items()})


def _in_parts(value: Any) -> Any:
    if type(value) is not list or not value:
        return value
    width = len(value[0]) if type(value[0]) is list else 1
    step = _VALUES_AT_A_TIME // (width + 1) + 1
    return [Raw(to_json(value[at : at + step])[1:-1]) for at in range(0, len(value), step)]
