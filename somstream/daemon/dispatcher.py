"""Reads requests off the sockets, answers those that are quick, and hands the others on."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import zmq

from somstream.daemon.answers import weight_count
from somstream.daemon.calls import INGEST, Call, Fields, Refused
from somstream.daemon.fleet import Fleet
from somstream.daemon.keys import Keyring
from somstream.daemon.lane import Lane
from somstream.daemon.monitoring import Meters
from somstream.daemon.outlet import Outlet
from somstream.daemon.services import Services
from somstream.daemon.slot import unknown_model
from somstream.daemon.sockets import Socket, Sockets
from somstream.daemon.view import Read, View
from somstream.models import Encoder
from somstream.protocol import requests
from somstream.protocol.errors import BadRequest, Busy, Error, NotReady
from somstream.protocol.release import PROTOCOL, RELEASE
from somstream.protocol.requests import OP_OF, decode_request, outline, require_within

_DONTWAIT = int(zmq.DONTWAIT)
_SMALL = 16_384  # bytes of a body that is decoded without a look at it first
_CALL_BYTES = 512  # of memory that any request takes
_LIST_GROWTH = 4  # how many more times its bytes a list takes once decoded
_MOST_FRAMES, _MOST_ENVELOPE = 32, 4096
_QUICK = 2**21  # multiply-adds that the socket thread does itself
_ROUND_BYTES = 2**20
_INGESTED = ("learn", "encode", "classify")


class Dispatcher:
    """For the socket thread."""

    def __init__(
        self,
        sockets: Sockets,
        outlet: Outlet,
        fleet: Fleet,
        services: Services,
        meters: Meters,
        keyring: Keyring | None,
    ) -> None:
        self.state = "starting"
        """Or `compiling`, `ready` or `stopping`."""
        self._sockets, self._outlet, self._fleet, self._services = sockets, outlet, fleet, services
        self._meters, self._keyring, self._limits = meters, keyring, services.limits
        self._small = min(_SMALL, self._limits.list_bytes, self._limits.message_bytes)
        self._early: list[Call] = []
        self._quick: dict[Encoder, tuple[View, list[Call]]] = {}
        self._stirred: set[Lane] = set()

    def enter(self, state: str) -> None:
        """Requests wait out a short start, and are refused once it proves long."""
        self.state, early, self._early = state, self._early, []
        for call in early:
            self._accept(call)
        self._finish_round()

    def receive(self, socket: Socket, most: int) -> int:
        """Handle up to `most` messages. Return how many there were."""
        receive, is_routed, count, size = socket.recv, socket is self._sockets.requests, 0, 0
        arrived = perf_counter()
        while count < most and size < _ROUND_BYTES:
            try:
                frame = receive(_DONTWAIT, False)
            except zmq.Again:
                break
            count += 1
            peer = INGEST
            envelope: list[bytes] = []
            if is_routed:
                peer, frame = frame.bytes, receive(_DONTWAIT, False)
            while frame.more:
                if len(envelope) <= _MOST_FRAMES:
                    envelope.append(frame.buffer[: _MOST_ENVELOPE + 1].tobytes())
                frame = receive(_DONTWAIT, False)
            size += len(frame)
            if envelope and (len(envelope) > _MOST_FRAMES or sum(map(len, envelope)) > _MOST_ENVELOPE):
                self._meters.dropped_replies += 1  # There is no way back.
            else:
                self._read(frame, peer, tuple(envelope), arrived)
        self._finish_round()
        self._meters.received_bytes += size
        if not is_routed:
            self._meters.ingested += count
        return count

    def _read(self, frame: zmq.Frame, peer: bytes, envelope: tuple[bytes, ...], arrived: float) -> None:
        size = len(frame)
        body = frame.bytes if size <= self._small else frame.buffer
        try:
            if size > self._small:
                self._require_room(peer)
                size += _LIST_GROWTH * require_within(body, self._limits)
            request = decode_request(body)
            op = OP_OF[type(request)]
            if self._keyring is not None:
                self._keyring.require_allowed(frame, op, request)
            if peer == INGEST:
                if op not in _INGESTED:
                    raise BadRequest(f"op is {op}; the ingest socket takes only {', '.join(_INGESTED)}")
                requests.require_model_name(request.model)
        except Error as error:
            op, model, id_ = outline(body)
            self._refuse(Call(Refused(model, id_), op, peer, envelope, 0, arrived), error)
        else:
            self._accept(Call(request, op, peer, envelope, size, arrived))

    def _accept(self, call: Call) -> None:
        try:
            if self.state == "ready":
                self._route(call)
            elif call.op == "ping":
                self._route_to_daemon(call)
            elif self.state == "starting":
                self._charge(call)
                self._early.append(call)
            else:
                raise NotReady(f"the daemon is {self.state}; try again shortly", starting=True)
        except Error as error:
            self._refuse(call, error)

    def _route(self, call: Call) -> None:
        request = call.request
        if not isinstance(request, requests.ModelRequest):
            self._route_to_daemon(call)
            return
        lane = self._fleet.lanes.get(request.model) or self._new_lane(request)
        if isinstance(request, Read) and (view := lane.view) is not None:
            encoder = view.at_hand(request)
            if encoder is not None and _is_quick(call, encoder):
                self._quick.setdefault(encoder, (view, []))[1].append(call)
                return
            if encoder is not None or request.version is not None:
                self._charge(call)
                self._services.readers.submit(call.peer, partial(self._read_aside, call, lane, view, encoder))
                return
        self._charge(call)
        lane.inbox.append(call)
        self._stirred.add(lane)

    def _new_lane(self, request: requests.ModelRequest) -> Lane:
        requests.require_model_name(request.model)
        is_declared = type(request) is requests.Learn and self._services.template_for(request.model)
        if not (is_declared or isinstance(request, requests.Create | requests.Control)):
            raise unknown_model(request.model)
        return self._fleet.lane(request.model)

    def _read_aside(self, call: Call, lane: Lane, view: View, encoder: Encoder | None) -> None:
        """On a reader thread."""
        services = self._services
        try:
            encoder = encoder or view.at_hand(call.request)
            encoder = encoder or view.open(services.store, lane.name, call.request.version)
        except Exception as error:
            call.refuse(error)
        else:
            if encoder is None:  # Only the model knows whether it should have that version.
                lane.inbox.append(call)
                lane.wake()
                return
            services.answers.answer(call, encoder, view)
        services.outbox.put([call])
        services.outbox.ring()

    def _route_to_daemon(self, call: Call) -> None:
        services, request = self._services, call.request
        transfers, work = services.transfers, partial(self._work_aside, call)
        if isinstance(request, requests.Ping | requests.Models):
            call.answer(self._pong() if call.op == "ping" else {"models": self._fleet.names()})
            self._outlet.reply(call)
            return
        self._charge(call)
        match request:
            case requests.Snapshot():
                services.chores.submit(call.peer, partial(work, partial(self._snapshot, call.peer)))
            case requests.Backup():
                services.chores.submit(
                    call.peer, partial(work, lambda: transfers.offer_backup(services.store))
                )
            case requests.Download(transfer=name, offset=offset):
                services.readers.submit(
                    call.peer, partial(work, lambda: {"data": transfers.download(name, offset)})
                )
            case requests.Upload(transfer=name, offset=offset, data=data):
                services.readers.submit(
                    call.peer, partial(work, lambda: transfers.upload(name, offset, data))
                )

    def _pong(self) -> Fields:
        events = self._sockets.addresses.get("events")
        identity = {"protocol": PROTOCOL, "release": RELEASE}
        return {**identity, "limits": self._limits, "events": events, "state": self.state}

    def _snapshot(self, peer: bytes) -> None:
        for future in self._fleet.snapshot(peer):
            future.result()

    def _work_aside(self, call: Call, work: Callable[[], Fields | None]) -> None:
        try:
            call.answer(work() or {})
        except Exception as error:
            call.refuse(error)
        self._services.outbox.put([call])
        self._services.outbox.ring()

    def _finish_round(self) -> None:
        while self._stirred:
            self._stirred.pop().wake()
        answers, reply = self._services.answers, self._outlet.reply
        while self._quick:
            encoder, (view, calls) = self._quick.popitem()
            if len(calls) == 1:
                answers.answer(calls[0], encoder, view)
            else:
                answers.answer_all(calls, encoder, view)
            for call in calls:
                reply(call)

    def _require_room(self, peer: bytes) -> None:
        if peer != INGEST and not self._outlet.queued.has_room(peer):
            raise Busy("the daemon's queue is full; wait for replies, then send this again")

    def _charge(self, call: Call) -> None:
        if not call.cost:
            self._require_room(call.peer)
            call.cost = _CALL_BYTES + call.size * (1 + _LIST_GROWTH if call.size <= self._small else 1)
            self._outlet.queued.take(call.peer, call.cost)

    def _refuse(self, call: Call, error: Error) -> None:
        call.refuse(error)
        self._outlet.reply(call)


def _is_quick(call: Call, encoder: Encoder) -> bool:
    request = call.request
    if isinstance(request, requests.Question):
        rows = call.size // (4 * encoder.codebook.dim) or 1
        return (
            call.size <= _SMALL
            and rows * weight_count(encoder) <= _QUICK
            and not (rows > 8 and request.with_)
        )
    return type(request) is requests.Decode and type(request.code) is int and call.size <= _SMALL
