"""Carrying out plans over a socket, by blocking or on an event loop."""

import asyncio

import zmq
from msgspec import Struct

from somstream.client.clock import uptime
from somstream.client.exchange import Exchange, Plan, T
from somstream.client.link import TICK, Keys, Link
from somstream.client.session import Session
from somstream.protocol.errors import Error, Forbidden, Unavailable

# Plain integers, which pyzmq takes faster than its enums.
_DONTWAIT = int(zmq.DONTWAIT)
_READABLE = int(zmq.POLLIN)
_READY = int(zmq.POLLIN | zmq.POLLOUT)


class Route(Struct):
    """Where a daemon is, and how long to wait for it."""

    endpoint: str
    keys: Keys | None
    timeout: float
    search_timeout: float
    """In place of `timeout` until the daemon is first reached, so that a wrong address fails soon."""
    reached: bool = False


class Connection:
    """A socket that opens on first use, and is replaced when it breaks. It runs one plan at a time."""

    def __init__(self, route: Route, session: Session) -> None:
        self._route = route
        self._session = session
        self._link: Link | None = None

    def run(self, plan: Plan[T]) -> T:
        try:
            step = next(plan)
            while True:
                try:
                    self._complete(step) if isinstance(step, Exchange) else step()
                except (Error, OSError) as error:
                    step = plan.throw(error)
                else:
                    step = next(plan)
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            plan.close()

    async def run_async(self, plan: Plan[T]) -> T:
        try:
            step = next(plan)
            while True:
                try:
                    await (
                        self._complete_async(step) if isinstance(step, Exchange) else asyncio.to_thread(step)
                    )
                except (Error, OSError) as error:
                    step = plan.throw(error)
                else:
                    step = next(plan)
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            plan.close()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _complete(self, exchange: Exchange) -> None:
        exchange.start(uptime(), self._route.timeout)
        while not exchange.done:
            link = self._link or self._open(exchange)
            if _transmit(link, exchange):
                self._receive(link, exchange, 0)
            else:
                link.socket.poll(round(TICK * 1000), _READY)
                self._receive(link, exchange, _DONTWAIT)

    async def _complete_async(self, exchange: Exchange) -> None:
        exchange.start(uptime(), self._route.timeout)
        while not exchange.done:
            link = self._link or self._open(exchange)
            await link.ready(_READABLE if _transmit(link, exchange) else _READY)
            self._receive(link, exchange, _DONTWAIT)

    def _open(self, exchange: Exchange) -> Link:
        try:
            self._link = Link(self._route.endpoint, self._route.keys)
        except Unavailable as cause:
            raise exchange.failure(cause) from None
        self._link.reached = self._route.reached
        return self._link

    def _receive(self, link: Link, exchange: Exchange, flags: int) -> None:
        try:
            frame = link.socket.recv(flags)
        except zmq.Again:
            pass
        else:
            link.reached = self._route.reached = True
            if exchange.receive(frame, uptime()):
                return
        try:
            self._check(link, exchange)
        except (Forbidden, Unavailable) as cause:
            self.close()
            raise exchange.failure(cause) from None

    def _check(self, link: Link, exchange: Exchange) -> None:
        """With no reply in hand: give up, reconnect, or go on waiting."""
        now, route = uptime(), self._route
        cut = link.was_cut()
        route.reached |= link.reached
        if not route.reached and now - exchange.progress_at > route.search_timeout:
            raise Unavailable(link.silence(route.search_timeout))
        if exchange.expired(now):
            raise Unavailable(link.silence(route.timeout))
        if cut:
            self._session.forget_limits()
        if (cut and exchange.awaiting) or (route.reached and exchange.suspects_connection(now)):
            self.close()
            exchange.connection_lost(now)


def _transmit(link: Link, exchange: Exchange) -> bool:
    """Send what is due, and say whether the socket took it all."""
    now = uptime()
    while (body := exchange.due(now)) is not None:
        try:
            link.socket.send(body, _DONTWAIT)
        except zmq.Again:
            return False
        exchange.sent()
    return True
