"""Requests and replies over HTTP, in JSON. It runs on the main thread, like the dispatcher that it calls."""

import asyncio
from functools import cached_property
from http import HTTPStatus
from time import perf_counter
from typing import Any

from somstream.daemon.budget import Budget
from somstream.daemon.calls import Call, Sender
from somstream.daemon.dispatcher import LIST_GROWTH, Dispatcher
from somstream.daemon.http.server import Headers, Receive, Response, Scope, Server
from somstream.daemon.http.waiting import Bounds
from somstream.daemon.keys import Keyring
from somstream.daemon.services import Services
from somstream.daemon.stacking import FEWEST_STACKED, SMALL_REQUEST
from somstream.daemon.transport.api.access import Access, tls_context
from somstream.daemon.transport.api.bodies import decode_request, large_to_json, to_json
from somstream.daemon.transport.api.openapi import document
from somstream.daemon.transport.api.routes import (
    DOCUMENT,
    JSON,
    STATUSES,
    Refusal,
    route_of,
)
from somstream.daemon.transport.bodies import INVALID_OP, Invalid
from somstream.protocol.errors import BadRequest, Busy, Damaged, Error, NotReady, TooLarge, Unavailable
from somstream.protocol.ops import Import

_CONNECTIONS = 4096
_CLIENT_SECONDS = 75  # over the 60 for which proxies commonly keep an idle connection
_SENT = object()
"""A call's `return_path` once it has its reply. Before, that is None or the future that awaits it."""
_HEADERS: Headers = ((b"content-type", JSON),)
_RETRY: Headers = (*_HEADERS, (b"retry-after", b"1"))


class Api:
    one_way, encode = False, staticmethod(to_json)
    encode_large = staticmethod(large_to_json)

    def __init__(
        self, address: tuple[str, int], services: Services, dispatcher: Dispatcher, keyring: Keyring | None
    ) -> None:
        config, limits = services.config, services.limits
        self._dispatcher, self._meters = dispatcher, services.meters
        self._access, self._has_keys = Access(config, keyring), keyring is not None
        # All of a JSON body is decoded, and then takes many times its size.
        self._most_bytes, self._limit = min(
            (limits.list_bytes, "list_bytes"), (limits.message_bytes, "message_bytes")
        )
        self._arriving = Budget(limits.queued_bytes)
        """The bodies that are on their way in."""
        self._round_is_open = False
        bounds = Bounds(_CONNECTIONS, _CLIENT_SECONDS, limits.queued_bytes)
        self.server = Server(address, self._respond, bounds, tls_context(config))

    def send(self, call: Call) -> None:
        if call.sender.has_left:
            self._meters.dropped_replies += 1
        else:
            self._meters.sent_bytes += len(call.reply)
        waiter, call.return_path = call.return_path, _SENT
        if waiter is not None and not waiter.done():  # It is cancelled when the loop closes.
            waiter.set_result(None)

    async def _respond(self, scope: Scope, receive: Receive) -> Response:
        headers, sender = dict(scope["headers"]), scope["state"]["connection"].sender
        method, path, route, arrived = scope["method"], scope["path"], None, perf_counter()
        try:
            role = self._access.role_of(headers, sender)
            if path == DOCUMENT and method == "GET":
                return Response(self._document, HTTPStatus.OK, _HEADERS)
            route, model = route_of(method, path[:256], headers.get(b"content-type", b"")[:64])
            if scope["query_string"]:
                raise BadRequest("the path has a query; give every field in the JSON body")
            # It is 0 if the body comes in chunks. `int` refuses thousands of digits, even if they are zeros.
            length = int(headers.get(b"content-length", b"").lstrip(b"0").strip() or 0)
            if length > self._most_bytes:
                raise self._too_large()
            part = await receive()
            if part.get("more_body", True) or len(body := part["body"]) > self._most_bytes:
                body = await self._read_in_parts(part, receive, length, sender)
                arrived = perf_counter()
            self._meters.received_bytes += (size := len(body))
            if size > SMALL_REQUEST:
                self._dispatcher.require_room(sender, size)
                size += LIST_GROWTH * size
            request = decode_request(route, model, body, headers.get(b"idempotency-key"))
        except (Refusal, Error, MemoryError) as error:
            call = Call(Invalid(""), route.op if route else INVALID_OP, self, sender, None, 0, arrived)
            return self._refuse(call, error, b"expect" in headers)
        del part, body  # The queue's budget counts only the request.
        call = Call(request, route.op, self, sender, None, size, arrived)
        self._dispatcher.accept(call, role)
        if len(self.server.requests) < FEWEST_STACKED:  # Nothing is gained by waiting for the others.
            self._dispatcher.end_round()
        elif not self._round_is_open:  # Requests that came together are answered together.
            self._round_is_open = True
            self._loop.call_soon(self._end_round)
        if call.return_path is not _SENT:
            call.return_path = waiter = self._loop.create_future()
            await waiter
        return Response(call.reply, 200, _HEADERS) if call.status == "ok" else self._error_response(call)

    def _end_round(self) -> None:
        self._round_is_open = False
        self._dispatcher.end_round()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    @cached_property
    def _document(self) -> bytes:
        return to_json(document(self._has_keys))

    async def _read_in_parts(
        self, part: dict[str, Any], receive: Receive, length: int, sender: Sender
    ) -> bytes:
        """A body counts with its declared `length`, or if that is 0, with what has come so far."""
        body, size = bytearray(), 0
        while "body" in part:
            body += part["body"]
            if len(body) > self._most_bytes:
                raise self._too_large()
            if not part["more_body"]:
                return bytes(body)
            admitted, size = size, length or len(body) or 1
            if not self._arriving.take(sender, size, force=size == admitted):
                raise Busy("too many large requests are arriving; send this again shortly")
            try:
                part = await receive()
            finally:
                self._arriving.give_back(sender, size)
        raise Unavailable("the client has left")

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the body is over the limit {self._limit}, of {self._most_bytes} bytes; split it")

    def _refuse(self, call: Call, error: Exception, may_hold_body_back: bool) -> Response:
        call.refuse(error.error if isinstance(error, Refusal) else error)
        self._dispatcher.reply(call)
        response = self._error_response(call)
        if isinstance(error, Refusal):
            response = Response(call.reply, error.status, (*_HEADERS, *error.headers))
        if may_hold_body_back:  # Its next request would be taken for that body.
            response.headers = (*response.headers, (b"connection", b"close"))
        return response

    def _error_response(self, call: Call) -> Response:
        status = STATUSES[call.status]
        if call.status == NotReady.code and self._dispatcher.state != "ready":
            status = HTTPStatus.SERVICE_UNAVAILABLE
        elif call.status == Damaged.code and type(call.request) is Import:  # The fault is in the upload.
            status = HTTPStatus.BAD_REQUEST
        may_retry = status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
        return Response(call.reply, status, _RETRY if may_retry else _HEADERS)
