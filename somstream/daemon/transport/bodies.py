"""How the msgpack body of a message becomes a request, without taking more memory than the limits allow."""

from contextlib import suppress
from typing import Annotated, Any, Union

import msgspec
from msgspec import Meta, Raw, Struct

from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.limits import Limits
from somstream.protocol.ops import NO_ID, OP_OF, OPS, ModelRequest, Op, Role

Body = bytes | memoryview

MAX_ID_BYTES = 1024

MALFORMED = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)
_SMALLEST_HEADER = 24  # bytes, of a packed array

_decode = msgspec.msgpack.Decoder(Union[tuple(OP_OF)]).decode  # noqa: UP007


def decode_request(body: Body) -> Any:
    """The request in a body that has passed `require_within`, or is small."""
    try:
        request = _decode(body)
    except MALFORMED as error:
        raise explained(error) from None
    if request.id:
        require_short_id(request.id)
    return request


def require_short_id(id_: Raw) -> None:
    if len(id_) > MAX_ID_BYTES:
        raise BadRequest(f"id has more than {MAX_ID_BYTES} bytes")


class _PackedView(Struct, forbid_unknown_fields=True):
    dtype: str
    shape: Any
    data: memoryview


def decode_large_request(body: Body) -> Any:
    """`decode_request`, with packed arrays left where they lie. A copy would hold up every other thread."""
    try:
        fields = msgspec.msgpack.decode(body, type=dict[str, Raw])
    except MALFORMED:
        return decode_request(body)
    views = {}
    for name in fields.keys() & {"x", "episodes", "code", "coefficients"}:
        with suppress(*MALFORMED):
            views[name] = msgspec.structs.asdict(msgspec.msgpack.decode(fields[name], type=_PackedView))
    if not views:
        return decode_request(body)
    request = decode_request(msgspec.msgpack.encode(fields | dict.fromkeys(views)))
    return msgspec.structs.replace(request, **views)


def explained(error: Exception, form: str = "msgpack map") -> BadRequest:
    if not isinstance(error, msgspec.ValidationError):
        return BadRequest(f"the body is not one valid {form}: {error!s:.200}")
    problem, _, place = str(error).partition(" - at `$.")
    place = place.rstrip("`")
    if place == "op":
        return BadRequest(f"op: {problem:.80}; the ops are {', '.join(OPS)}")
    return BadRequest(f"{place or 'the request':.80}: {problem:.200}")


class Invalid(ModelRequest):
    """What is known of a request that was refused before it could be read."""


INVALID_OP = Op(Invalid, Role.READ)


class _Outline(Struct):
    op: Raw = NO_ID
    id: Raw = NO_ID
    model: Raw = NO_ID


def outline(body: Body) -> tuple[Invalid, Op]:
    """The model, id and op of a body that is refused, as far as they can be made out."""
    try:
        fields = msgspec.msgpack.decode(body, type=_Outline)
    except MALFORMED:
        fields = _Outline()
    id_ = fields.id.copy() if len(fields.id) <= MAX_ID_BYTES else NO_ID
    return Invalid(_short_text(fields.model), id=id_), OPS.get(_short_text(fields.op), INVALID_OP)


def _short_text(raw: Raw) -> str:
    with suppress(*MALFORMED):
        return msgspec.msgpack.decode(raw, type=str) if len(raw) < 256 else ""
    return ""


class _Binary(Struct):
    data: memoryview


class _Weights(Struct):
    weights: _Binary


class _Bulk(Struct):
    """The fields that may hold binary data."""

    x: Raw = NO_ID
    episodes: Raw = NO_ID
    code: Raw = NO_ID
    coefficients: Raw = NO_ID
    options: Raw = NO_ID
    data: memoryview = memoryview(b"")


def require_within(body: Body, limits: Limits) -> int:
    """Refuse a body that is too large, without decoding it. Return how many of its bytes are not binary."""
    size = len(body)
    if size > limits.message_bytes:
        raise TooLarge(
            f"the request has {size} bytes, and the limit message_bytes is {limits.message_bytes}; split it"
        )
    try:
        bulk = msgspec.msgpack.decode(body, type=_Bulk)
    except MALFORMED as error:
        raise explained(error) from None
    size -= len(bulk.data)
    arrays = _Binary | Annotated[list[_Binary], Meta(max_length=limits.list_bytes // _SMALLEST_HEADER)]
    for raw in filter(None, (bulk.x, bulk.episodes, bulk.code, bulk.coefficients)):
        with suppress(*MALFORMED):
            found = msgspec.msgpack.decode(raw, type=arrays)
            size -= sum(len(array.data) for array in (found if isinstance(found, list) else [found]))
    if bulk.options:
        with suppress(*MALFORMED):
            size -= len(msgspec.msgpack.decode(bulk.options, type=_Weights).weights.data)
    if size > limits.list_bytes:
        raise TooLarge(
            f"the request has {size} bytes outside packed arrays, and the limit list_bytes is "
            f"{limits.list_bytes}; pack its arrays, or split it"
        )
    return size
