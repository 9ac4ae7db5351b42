"""The requests of the wire protocol, and how a message's body becomes one."""

import re
from contextlib import suppress
from typing import Annotated, Any, Union

import msgspec
from msgspec import Meta, Raw, Struct, field

from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.limits import Count, Limits

Body = bytes | memoryview
Name = Annotated[str, Meta(min_length=1, max_length=128)]
Offset = Annotated[int, Meta(ge=0, le=2**53)]

MAX_ID_BYTES = 1024
NO_ID = Raw()

_MODEL_NAME = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_MALFORMED = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)
_SMALLEST_HEADER = 24  # bytes, of a packed array


class Request(Struct, tag_field="op", tag=str.lower, kw_only=True, forbid_unknown_fields=True, gc=False):
    """Each subclass is named after its op. `id` stays encoded, so it goes back exactly as it came."""

    id: Raw = NO_ID
    packed: bool = False


class ModelRequest(Request, kw_only=True):
    model: str


class SampleRequest(ModelRequest, kw_only=True):
    x: Any = None
    episodes: Any = None
    features: tuple[str, ...] | None = None
    ordered: bool = True
    """False if the columns came from maps, so that only their names count."""

    def require_named(self, features: tuple[str, ...] | None) -> None:
        if self.features and features is None:
            raise BadRequest("x came from maps, but the model's features have no names; send lists")


class Learn(SampleRequest, kw_only=True):
    y: Any = None
    producer: Name | None = None
    seq: Count | None = None
    encode: bool = False


class Question(SampleRequest, kw_only=True):
    version: str | None = None
    with_: tuple[str, ...] | None = field(default=None, name="with")


class Encode(Question, kw_only=True):
    pass


class Classify(Question, kw_only=True):
    pass


class Decode(ModelRequest, kw_only=True):
    version: str
    code: Any
    coefficients: Any = None


class GetCodebook(ModelRequest, kw_only=True, tag="codebook"):
    version: str | None = None


class Create(ModelRequest, kw_only=True):
    kind: str
    options: dict[str, Any] | None = None


class Publish(ModelRequest, kw_only=True):
    pass


class Versions(ModelRequest, kw_only=True):
    pass


class Describe(ModelRequest, kw_only=True):
    pass


class Export(ModelRequest, kw_only=True):
    resume: bool = False
    move: bool = False


class Control(ModelRequest, kw_only=True):
    """A change that a repeat must not make again, which `token` ensures."""

    token: Name | None = None


class Pin(Control, kw_only=True):
    version: str | None


class Rollback(Control, kw_only=True):
    version: str


class Relabel(Control, kw_only=True):
    old: Any
    new: Any


class Prune(Control, kw_only=True):
    before: str


class Configure(Control, kw_only=True):
    options: dict[str, Any]


class Drop(Control, kw_only=True):
    pass


class Import(Control, kw_only=True):
    transfer: Name


class Ping(Request, kw_only=True):
    pass


class Models(Request, kw_only=True):
    pass


class Snapshot(Request, kw_only=True):
    pass


class Backup(Request, kw_only=True):
    pass


class Download(Request, kw_only=True):
    transfer: Name
    offset: Offset


class Upload(Request, kw_only=True):
    transfer: Name
    offset: Offset
    data: bytes


_KINDS: tuple[type[Request], ...] = (
    *(Learn, Encode, Classify, Decode, GetCodebook, Create, Publish, Versions, Describe, Export),
    *(Pin, Rollback, Relabel, Prune, Configure, Drop, Import),
    *(Ping, Models, Snapshot, Backup, Download, Upload),
)
OP_OF = {kind: str(kind.__struct_config__.tag) for kind in _KINDS}
OPS = tuple(OP_OF.values())

_decode = msgspec.msgpack.Decoder(Union[_KINDS]).decode  # noqa: UP007


def decode_request(body: Body) -> Any:
    """The request in a body that has passed `require_within`, or is small."""
    try:
        request = _decode(body)
    except _MALFORMED as error:
        raise _explained(error) from None
    if len(request.id) > MAX_ID_BYTES:
        raise BadRequest(f"id has more than {MAX_ID_BYTES} bytes")
    return request


def _explained(error: Exception) -> BadRequest:
    if not isinstance(error, msgspec.ValidationError):
        return BadRequest(f"the body is not one valid msgpack map: {error!s:.200}")
    problem, _, place = str(error).partition(" - at `$.")
    place = place.rstrip("`")
    if place == "op":
        return BadRequest(f"op: {problem:.80}; the ops are {', '.join(OPS)}")
    return BadRequest(f"{place or 'the request':.80}: {problem:.200}")


def is_model_name(name: str) -> bool:
    return _MODEL_NAME.fullmatch(name) is not None


def require_model_name(name: str) -> None:
    if not is_model_name(name):
        raise BadRequest(f"model is {name!r:.40}; a name is 1 to 128 letters, digits and ._:-")


class _Outline(Struct):
    op: Raw = NO_ID
    id: Raw = NO_ID
    model: Raw = NO_ID


def outline(body: Body) -> tuple[str, str, Raw]:
    """The op, model and id of a body that is refused, as far as they can be made out."""
    try:
        fields = msgspec.msgpack.decode(body, type=_Outline)
    except _MALFORMED:
        fields = _Outline()
    op, model = _short_text(fields.op), _short_text(fields.model)
    return (
        op if op in OPS else "invalid",
        model if is_model_name(model) else "",
        fields.id.copy() if len(fields.id) <= MAX_ID_BYTES else NO_ID,
    )


def _short_text(raw: Raw) -> str:
    with suppress(*_MALFORMED):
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
    except _MALFORMED as error:
        raise _explained(error) from None
    size -= len(bulk.data)
    arrays = _Binary | Annotated[list[_Binary], Meta(max_length=limits.list_bytes // _SMALLEST_HEADER)]
    for raw in filter(None, (bulk.x, bulk.episodes, bulk.code, bulk.coefficients)):
        with suppress(*_MALFORMED):
            found = msgspec.msgpack.decode(raw, type=arrays)
            size -= sum(len(array.data) for array in (found if isinstance(found, list) else [found]))
    if bulk.options:
        with suppress(*_MALFORMED):
            size -= len(msgspec.msgpack.decode(bulk.options, type=_Weights).weights.data)
    if size > limits.list_bytes:
        raise TooLarge(
            f"the request has {size} bytes outside packed arrays, and the limit list_bytes is "
            f"{limits.list_bytes}; pack its arrays, or split it"
        )
    return size
