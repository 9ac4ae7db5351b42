"""Carrying out plans over a socket, by blocking or on an event loop."""

import asyncio
import time

import zmq

from somstream.client.exchange import Exchange, Plan, T
from somstream.client.link import TICK, Link
from somstream.client.route import Route, Search
from somstream.client.session import Session
from somstream.protocol.clock import uptime
from somstream.protocol.errors import Conflict, Error, Forbidden, Unavailable

# Plain integers, which pyzmq takes faster than its enums.
_DONTWAIT = int(zmq.DONTWAIT)
_READABLE = int(zmq.POLLIN)
_READY = int(zmq.POLLIN | zmq.POLLOUT)

_SEARCH_TICK = 0.005  # seconds
_SEARCH_AFTER = 0.25  # seconds with no progress, after which it asks whether another daemon has taken over


class Connection:
    """A socket that opens on first use, and is replaced when it breaks. It runs one plan at a time."""

    def __init__(self, route: Route, session: Session) -> None:
        self._route = route
        self._session = session
        self._link: Link | None = None
        self._search: Search | None = None
        self._has_several, self._looked_at = len(route.endpoints) > 1, 0.0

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
        self._begin(exchange)
        try:
            while not exchange.done:
                if (link := self._link or self._open(exchange)) is None:
                    time.sleep(_SEARCH_TICK)
                elif _transmit(link, exchange):
                    self._receive(link, exchange, 0)
                else:
                    link.socket.poll(round(TICK * 1000), _READY)
                    self._receive(link, exchange, _DONTWAIT)
        finally:
            if self._search:
                self._end_search()

    async def _complete_async(self, exchange: Exchange) -> None:
        self._begin(exchange)
        try:
            while not exchange.done:
                if (link := self._link or self._open(exchange)) is None:
                    await asyncio.sleep(_SEARCH_TICK)
                else:
                    await link.ready(_READABLE if _transmit(link, exchange) else _READY)
                    self._receive(link, exchange, _DONTWAIT)
        finally:
            if self._search:
                self._end_search()

    def _begin(self, exchange: Exchange) -> None:
        now = uptime()
        exchange.start(now, self._route.timeout)
        if self._has_several and exchange.requests and exchange.requests[0]["op"] == "ping":
            self.close()  # A standby would answer it too.
        elif self._has_several and now - self._looked_at > _SEARCH_AFTER:
            self._looked_at = now
            # ZeroMQ would connect again by itself, perhaps to a daemon of another state.
            if self._link and self._link.has_news():
                self._session.forget_limits()
                self.close()

    def _open(self, exchange: Exchange) -> Link | None:
        """None while it is not known which of several daemons is active."""
        route = self._route
        try:
            if not self._has_several:
                self._link = Link(route.endpoint, route.keys)
            elif endpoint := (search := self._searching()).step():
                self._link = search.hand_over(endpoint)
                self._end_search()
            else:
                self._require_time_left(exchange, search)
                return None
        except (Conflict, Forbidden, Unavailable) as cause:
            raise exchange.failure(cause) from None
        self._link.reached = route.reached
        return self._link

    def _searching(self) -> Search:
        self._search = self._search or Search(self._route)
        return self._search

    def _end_search(self) -> None:
        search, self._search = self._search, None
        if search:
            search.close()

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
        except (Conflict, Forbidden, Unavailable) as cause:
            self.close()
            raise exchange.failure(cause) from None

    def _check(self, link: Link, exchange: Exchange) -> None:
        """With no reply in hand: give up, reconnect, or go on waiting."""
        now, route = uptime(), self._route
        try:
            cut = link.was_cut()
        except Forbidden:
            if not (cut := self._has_several):  # Otherwise the search tells whether all refuse.
                raise
        route.reached |= link.reached
        if self._has_several and now - exchange.progress_at > _SEARCH_AFTER:
            self._searching().step()
        self._require_time_left(exchange, self._search or link)
        may_have_moved = self._has_several and (cut or route.active != link.endpoint)
        if cut or may_have_moved:
            self._session.forget_limits()
        if may_have_moved:
            self.close()
            exchange.daemon_changed(now)
        elif (cut and exchange.awaiting) or (route.reached and exchange.suspects_connection(now)):
            self.close()
            exchange.connection_lost(now)

    def _require_time_left(self, exchange: Exchange, waiting: Link | Search) -> None:
        now, route = uptime(), self._route
        if not route.reached and now - exchange.progress_at > route.search_timeout:
            raise Unavailable(waiting.silence(route.search_timeout))
        if exchange.expired(now):
            raise Unavailable(waiting.silence(route.timeout))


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
