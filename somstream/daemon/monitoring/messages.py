"""The monitoring site's requests and responses."""

from http import HTTPStatus
from typing import NamedTuple, Self
from urllib.parse import parse_qsl

from somstream.daemon.http.server import Response, Scope

_HEADERS = {
    b"allow": b"GET, HEAD",
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
    b"x-content-type-options": b"nosniff",
}


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    peer: str
    """The client's IP address."""
    host: str
    """The Host header."""

    @classmethod
    def of(cls, scope: Scope) -> Self:
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        host = dict(scope["headers"]).get(b"host", b"").decode("latin-1")
        return cls(scope["path"], query, scope["client"][0] if scope["client"] else "", host)


def typed(body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(body, status, [(b"content-type", content_type.encode()), *_HEADERS.items()])


def plain(text: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return typed(f"{text}\n".encode(), "text/plain; charset=utf-8", status)
