"""A small read-only HTTP server."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

_CONNECTIONS = 256
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    peer: str
    """The client's IP address."""
    host: str
    """The Host header."""


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


def plain(text: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(f"{text}\n".encode(), status=status)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    server_version, sys_version = "somstream", ""
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        request = Request(path, dict(parse_qsl(query)), self.client_address[0], self.headers.get("Host", ""))
        try:
            response = self.server.respond(request)
        except Exception:
            _log.exception("could not answer an HTTP request for %.80r", path)
            response = plain("internal error; see the daemon's log", HTTPStatus.INTERNAL_SERVER_ERROR)
        self.send_response(response.status)
        sizes = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (sizes | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the daemon's log."""


class Server(socketserver.ThreadingTCPServer):
    """Answers GET and HEAD with `respond`, on a thread for each of a bounded number of connections."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _CONNECTIONS

    def __init__(self, host: str, port: int, respond: Callable[[Request], Response]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.respond = respond
        self._open: set[Any] = set()
        super().__init__((host, port), _Handler)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=[0.1], name="http", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._open.add(request)
        return len(self._open) <= _CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._open.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is no news.
            _log.exception("an HTTP connection failed")
