"""Takes calls from any transport, checks their roles, and has each handled in the right place."""

from functools import partial
from time import perf_counter
from typing import Any

from somstream.daemon.budget import Budget
from somstream.daemon.calls import Call, Place, Sender
from somstream.daemon.committed import Committed
from somstream.daemon.durable_model import unknown_model
from somstream.daemon.fleet import Fleet
from somstream.daemon.handlers import HANDLERS, Daemon
from somstream.daemon.services import Services
from somstream.daemon.stacking import SMALL_REQUEST, answer_all, is_quick
from somstream.daemon.worker import Worker
from somstream.models import Encoder
from somstream.protocol import ops
from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.errors import BadRequest, Busy, Error, Forbidden, NotReady, TooLarge
from somstream.protocol.ops import OPS, Role
from somstream.store import Standing

LIST_GROWTH = 4
"""How many more times its bytes a list takes once it is decoded."""

_CALL_BYTES = 512  # of memory that any request takes
_VERSION, _MODEL, _ADMIN = Place.VERSION, Place.MODEL, Role.ADMIN  # Looking these up each time is slow.
_ACTIVE = Standing.ACTIVE
_STATES = {
    "standby": "a standby, and another is the active one",
    "reconnecting": "out of touch with its database",
}


class Dispatcher:
    """For the main thread. A transport hands it a round of calls with `accept`, and then ends the round."""

    def __init__(self, services: Services, fleet: Fleet) -> None:
        self.state = "starting"
        """Or `compiling`, `standby`, `recovering`, `ready`, `reconnecting` or `stopping`."""
        self.events_endpoint: str | None = None
        self.queued = Budget(services.limits.queued_bytes)
        """The requests that await their reply."""
        self._spare = Budget(services.limits.queued_bytes)
        """By model, for senders who find that others, perhaps long gone, have filled the queue."""
        self._services, self._fleet, self._latencies = services, fleet, services.meters.requests
        self._standing = services.store.standing if services.store.is_shared else None
        self._early: list[Call] = []
        self._quick: dict[Encoder, tuple[Committed, list[Call]]] = {}
        self._to_wake: set[Worker] = set()

    def enter(self, state: str) -> None:
        """Requests wait out a short start, and are refused once it proves long."""
        self.state, early, self._early = state, self._early, []
        for call in early:
            self.accept(call)
        self.end_round()

    def accept(self, call: Call, role: Role = _ADMIN) -> None:
        """`role` is that of the sender's key."""
        op, request = call.op, call.request
        call.handler = HANDLERS[op.request]
        try:
            if role is not _ADMIN and role < (needed := op.role_for(request)):
                raise Forbidden(f"this {op.name} needs the role {needed}, and this key has {role}")
            if call.transport.one_way and not op.ingest:
                allowed = ", ".join(name for name, each in OPS.items() if each.ingest)
                raise BadRequest(f"op is {op.name}; the ingest socket takes only {allowed}")
            # For each request, since the first after a freeze can come before any other check.
            if self._standing and self._standing() is not _ACTIVE and self.state == "ready":
                self.state = "reconnecting"
            if self.state == "ready" or op.name == "ping":
                self._route(call)
            elif self.state == "starting":
                self._charge(call)
                self._early.append(call)
            else:
                raise NotReady(
                    f"the daemon is {_STATES.get(self.state, self.state)}; try again shortly", starting=True
                )
        except Error as error:
            call.refuse(error)
            self.reply(call)

    def end_round(self) -> None:
        """Quick reads were only gathered so far, so that those of one model can share a kernel call."""
        while self._to_wake:
            self._to_wake.pop().wake()
        while self._quick:
            encoder, (committed, calls) = self._quick.popitem()
            answer_all(calls, committed, encoder)
            for call in calls:
                self.reply(call)

    def reply(self, call: Call) -> None:
        """Send a call's reply. Each call comes here once."""
        if call.cost:
            self.queued.give_back(call.sender, call.cost)
            if call.is_spare:
                self._spare.give_back(getattr(call.request, "model", None), call.cost)
        if call.reserved:
            self._services.replies.give_back(call.sender, call.reserved)
        call.transport.send(call)
        self._latencies[call.op.name].observe(perf_counter() - call.arrived, call.status)

    def require_room(self, sender: Sender, size: int) -> None:
        """A first look, before a large request is decoded."""
        if self.queued.holds(sender) and not self.queued.has_room(sender, size):
            raise _queue_is_full()

    def _route(self, call: Call) -> None:
        request, place = call.request, call.handler.place
        if place is not _VERSION and place is not _MODEL:
            return self._route_to_daemon(call)
        worker = self._fleet.workers.get(request.model) or self._new_worker(request)
        if place is _VERSION and (committed := worker.committed) is not None:
            encoder = committed.ready_encoder(request)
            if encoder is not None and is_quick(call, encoder):
                return self._quick.setdefault(encoder, (committed, []))[1].append(call)
            if encoder is not None or committed.has(request.version):
                self._charge(call)
                return self._services.finish_aside(call, partial(_read, call, committed, encoder))
        self._charge(call)
        worker.inbox.append(call)
        return self._to_wake.add(worker)

    def _new_worker(self, request: ops.ModelRequest) -> Worker:
        """Only for a request that can make a model, or that may be the repeat of a `drop`."""
        ops.require_model_name(request.model)
        is_declared = type(request) is ops.Learn and self._services.config.template_for(request.model)
        if not (is_declared or isinstance(request, ops.Create | ops.Control)):
            raise unknown_model(request.model)
        if self._fleet.is_loading:  # A new model could take the room that a stored one needs.
            raise NotReady("the daemon is still loading its models; try again shortly", starting=True)
        return self._fleet.worker(request.model)

    def _route_to_daemon(self, call: Call) -> None:
        services, place = self._services, call.handler.place
        daemon = Daemon(services, self._fleet, self.state, self.events_endpoint)
        if place is Place.MAIN_THREAD:
            call.run(daemon)
            self.reply(call)
        else:
            self._charge(call)
            threads = services.readers if place is Place.READER_THREAD else services.chores
            services.finish_aside(call, partial(call.handler.run, daemon, call.request, call), threads)

    def _charge(self, call: Call) -> None:
        if call.cost:
            return
        size, sender = call.size, call.sender
        cost = _CALL_BYTES + size + (LIST_GROWTH * size if size <= SMALL_REQUEST else self._growth_of(call))
        if not self.queued.take(sender, cost, call.transport.one_way):
            model, is_small = getattr(call.request, "model", None), cost <= self._spare.limit // 4
            if (
                self.queued.holds(sender)
                or self._spare.holds(model)
                or not (is_small and self._spare.take(model, cost))
            ):
                raise _queue_is_full()
            call.is_spare = self.queued.take(sender, cost, force=True)
        call.cost = cost

    def _growth_of(self, call: Call) -> int:
        """The further bytes that a large request's values take if they are packed in a narrow type."""
        given: Any = getattr(call.request, "x", None)
        given = getattr(call.request, "episodes", None) if given is None else given
        arrays = [
            unpack(each, "x") for each in (given if type(given) is list else [given]) if is_packed(each)
        ]
        # They become floats, which are copied again for the log.
        growth = sum(8 * array.size for array in arrays if array.itemsize < 4)
        if growth > (self._services.limits.memory_bytes or 0) // 2:
            raise TooLarge(f"as floats its values would take {growth} bytes of the daemon's memory; split it")
        return growth


def _queue_is_full() -> Busy:
    return Busy("the daemon's queue is full; wait for replies, then send this again")


def _read(call: Call, committed: Committed, encoder: Encoder | None) -> object:
    encoder = encoder or committed.open(call.request.version)
    return call.handler.run(committed, encoder, call.request, call)
