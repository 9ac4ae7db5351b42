"""The OpenAPI document, made from the table of ops and the types of their requests and results."""

from http import HTTPStatus
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from somstream.daemon.transport.api.notes import EXAMPLES, SUMMARIES
from somstream.daemon.transport.api.routes import ROUTES, STATUSES, Route
from somstream.daemon.transport.api.schemas import IN_REPLIES, IN_REQUESTS, SHARED, Schema, ref
from somstream.protocol.limits import MAX_TOKEN_LENGTH
from somstream.protocol.ops import Op
from somstream.protocol.release import RELEASE

_ABOUT = (
    "The ops of a somstream daemon. A body is the request of docs/protocol.md, which explains each field, "
    "without `op` and `model`. Ignore reply fields and accept error codes that you do not know."
)
_MODEL = {
    "name": "model",
    "in": "path",
    "required": True,
    "schema": {"type": "string", "pattern": "^[A-Za-z0-9._:-]{1,128}$"},
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "The request's `token`. A repeat with the same one changes nothing, also after a crash.",
    "schema": {"type": "string", "pattern": "^[ -~]+$", "maxLength": MAX_TOKEN_LENGTH},
}
_MEANINGS = dict.fromkeys(STATUSES.values(), "") | {
    HTTPStatus.UNAUTHORIZED: "`forbidden`, with no valid token",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "`bad_request`, if the type is not application/json",
    HTTPStatus.SERVICE_UNAVAILABLE: "`not_ready`, while the daemon starts or stops",
}


class Fault(Struct):
    code: str
    message: str


class ErrorReply(Struct):
    """Nothing has changed, unless the code is `outcome_unknown`."""

    ok: Literal[False]
    error: Fault
    id: Any = UNSET


def document(has_keys: bool) -> dict[str, Any]:
    routes = ROUTES.values()
    requests = _schemas([_without_raw(route.body) for route in routes if route.method == "POST"], IN_REQUESTS)
    replies = _schemas([*(_reply_type(route.op) for route in routes), ErrorReply], IN_REPLIES)
    return {
        "openapi": "3.1.0",
        "info": {"title": "somstream", "version": RELEASE, "description": _ABOUT},
        "security": [{"token": []}] if has_keys else [],
        "paths": {route.path: {route.method.lower(): _operation(route)} for route in routes},
        "components": {
            "schemas": SHARED | requests | replies,
            "responses": {f"Error{status.value}": _error_response(status) for status in sorted(_MEANINGS)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route) -> dict[str, Any]:
    op = route.op
    operation = {
        "operationId": op.name,
        "summary": SUMMARIES.get(op.name) or (op.request.__doc__ or op.name).partition("\n")[0],
        "description": f"It needs at least the role `{op.role}`.",
        "parameters": [_MODEL] * route.has_model + [_KEY] * route.has_token,
        "responses": {
            "200": {"description": "The reply", "content": _json_of(_reply_name(op))},
            **{
                str(each.value): {"$ref": f"#/components/responses/Error{each.value}"}
                for each in sorted(_MEANINGS)
            },
        },
    }
    if route.method == "POST":
        example = {"example": EXAMPLES[op.name]} if op.name in EXAMPLES else {}
        operation["requestBody"] = {"required": True, "content": _json_of(route.body.__name__, **example)}
    return operation


def _error_response(status: HTTPStatus) -> dict[str, Any]:
    codes = [f"`{code}`" for code, own in STATUSES.items() if own is status]
    description = " or ".join(filter(None, (*codes, _MEANINGS[status])))
    return {"description": description, "content": _json_of(ErrorReply.__name__)}


def _json_of(name: str, **notes: Any) -> dict[str, Any]:
    return {"application/json": {"schema": ref(name), **notes}}


def _schemas(types: list[type[Struct]], untyped: dict[str, Schema]) -> dict[str, Schema]:
    """By name, with those of the types within them."""
    _, schemas = msgspec.json.schema_components(types, ref_template=ref("{name}")["$ref"])
    for schema in schemas.values():
        for name, own in schema["properties"].items():
            if own.keys() <= {"default"}:
                schema["properties"][name] = untyped.get(name, {})
    return schemas


def _without_raw(body: type[Struct]) -> type[Struct]:
    """`id` stays encoded in the daemon, and its default is no JSON value."""
    return msgspec.defstruct(body.__name__, [("id", Any, UNSET)], bases=(body,), kw_only=True)


def _reply_name(op: Op) -> str:
    return f"{op.request.__name__}Reply"


def _reply_type(op: Op) -> type[Struct]:
    fields: list[Any] = [("ok", Literal[True]), ("id", Any, UNSET)]
    if op.result_field is not None:
        fields.append((op.result_field, op.result))
    bases = (op.result if op.result and op.result_field is None else Struct,)
    return msgspec.defstruct(_reply_name(op), fields, bases=bases, kw_only=True)
