"""Where each op is served, what its body holds, and which status each error has."""

from functools import lru_cache
from http import HTTPStatus

import msgspec
from msgspec import Struct

from somstream.protocol import errors
from somstream.protocol.ops import OPS, ModelRequest, Op, Request

DOCUMENT = "/v1/openapi.json"
JSON = b"application/json"
_MODELS = "/v1/models/"

STATUSES = {
    errors.BadRequest.code: HTTPStatus.BAD_REQUEST,
    errors.Forbidden.code: HTTPStatus.FORBIDDEN,
    errors.UnknownModel.code: HTTPStatus.NOT_FOUND,
    errors.UnknownVersion.code: HTTPStatus.NOT_FOUND,
    errors.NotReady.code: HTTPStatus.CONFLICT,
    errors.Conflict.code: HTTPStatus.CONFLICT,
    errors.OutOfOrder.code: HTTPStatus.CONFLICT,
    errors.TooLarge.code: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.Busy.code: HTTPStatus.TOO_MANY_REQUESTS,
    errors.Error.code: HTTPStatus.INTERNAL_SERVER_ERROR,
    errors.Damaged.code: HTTPStatus.INTERNAL_SERVER_ERROR,
    errors.OutcomeUnknown.code: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.Unavailable.code: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Route:
    def __init__(self, op: Op) -> None:
        self.op, self.has_model = op, issubclass(op.request, ModelRequest)
        self.path = f"{_MODELS}{{model}}/{op.name}" if self.has_model else f"/v1/{op.name}"
        is_plain_read = op.read_only and op.request.__struct_fields__ == Request.__struct_fields__
        self.method = "GET" if is_plain_read else "POST"
        self.has_token = "token" in op.request.__struct_fields__
        self.body = _body_type(op.request)
        self.decode = msgspec.json.Decoder(self.body).decode


def _body_type(request: type[Request]) -> type[Struct]:
    """The request without what the path says."""
    fields = [each for each in msgspec.structs.fields(request) if each.name != "model"]
    return msgspec.defstruct(
        f"{request.__name__}Request",
        [(each.name, each.type, msgspec.field(default=each.default)) for each in fields],
        rename={each.name: each.encode_name for each in fields},
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )


ROUTES = {route.path: route for route in map(Route, OPS.values())}


class Refusal(Exception):
    """An error for which HTTP has a more exact status than that of its code."""

    def __init__(self, error: errors.Error, status: HTTPStatus, *headers: tuple[bytes, bytes]) -> None:
        self.error, self.status, self.headers = error, status, headers


@lru_cache(maxsize=2**14)
def route_of(method: str, path: str, content_type: bytes) -> tuple[Route, str]:
    """The route of a request, and the model that it names. The arguments are kept, so give short ones."""
    model, pattern = "", path
    if path.startswith(_MODELS):
        model, _, op = path.removeprefix(_MODELS).rpartition("/")
        pattern = f"{_MODELS}{{model}}/{op}"
    route = ROUTES.get(pattern)
    if route is None and path != DOCUMENT:
        hint = f"an op on a model is POST /v1/models/MODEL/OP, and {DOCUMENT} lists them all"
        if path.endswith("/"):
            hint = f"no path ends with a slash; {hint}"
        raise Refusal(errors.BadRequest(f"nothing is at {path!r:.80}; {hint}"), HTTPStatus.NOT_FOUND)
    if route is None or method != route.method:
        allowed = route.method if route else "GET"
        error = errors.BadRequest(f"this path takes {allowed}, not {method}")
        raise Refusal(error, HTTPStatus.METHOD_NOT_ALLOWED, (b"allow", allowed.encode()))
    # Also with no body: a web page can post any other type to another site, without that site's consent.
    if method == "POST" and content_type.partition(b";")[0].strip().lower() != JSON:
        error = errors.BadRequest("send the header `Content-Type: application/json`, as `curl --json` does")
        raise Refusal(error, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    return route, model
