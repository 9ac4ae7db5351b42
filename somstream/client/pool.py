"""A client's connections: each call borrows one, so that threads and tasks never share a socket."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from somstream.client.connection import Connection
from somstream.client.exchange import Plan, T
from somstream.client.link import Keys
from somstream.client.route import Route, split_endpoints
from somstream.client.session import LONGEST_PAUSE, PathLike, Session, taken_from, tell_after_fork
from somstream.protocol.clock import uptime
from somstream.protocol.errors import BadRequest, Error, OutcomeUnknown, Unavailable

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7766"

_TIMEOUT = 60.0
_SEARCH_TIMEOUT = 5.0
_CONCURRENT_TASKS = 32  # Tasks are cheap and sockets are not, so the rest wait their turn.
_CONCURRENT_STREAMS = 32


class ConnectionPool:
    """It grows to as many connections as there were calls at once."""

    def __init__(self, endpoint: str | None, keys: PathLike | None, timeout: float | None) -> None:
        if timeout is not None and not 0 < timeout <= LONGEST_PAUSE:
            raise BadRequest(
                f"timeout is {timeout:g}; give more than 0 and at most {LONGEST_PAUSE:g} seconds"
            )
        endpoint = endpoint or os.environ.get("SOMSTREAM_CONNECT") or DEFAULT_ENDPOINT
        keys = keys or os.environ.get("SOMSTREAM_CLIENT_KEYS")
        self.route = Route(
            split_endpoints(endpoint),
            Keys.load(keys) if keys else None,
            timeout or _TIMEOUT,
            timeout or _SEARCH_TIMEOUT,
        )
        self.session = Session()
        self._connections = _Connections(self.route, self.session)
        self._closed = False
        self._stream_answered_at = uptime()
        self._start_turns()
        tell_after_fork(self)
        weakref.finalize(self, self._connections.finish_off_the_loop)  # also at exit

    def run(self, plan: Plan[T]) -> T:
        connection = self._borrow()
        try:
            return connection.run(plan)
        finally:
            self._give_back(connection)

    async def run_async(self, plan: Plan[T]) -> T:
        async with self._turns:
            connection = self._borrow()
            try:
                return await connection.run_async(plan)
            finally:
                self._give_back(connection)

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """For a stream's thread, which goes on using the connections after the client is closed."""
        self._connections.streams.append(None)
        try:
            yield
        finally:
            self._connections.streams.pop()
            if self._closed and not self._connections.streams:
                self._connections.finish()

    def run_at_once(self, plan: Plan[T]) -> T:
        """For a stream, within `kept_open`."""
        return self._connections.run(plan)

    def run_in_turn(self, plan: Plan[T]) -> T:
        """The same, but streams take turns, so that thousands of them need only a few sockets."""
        asked_at, route = uptime(), self.route
        with self._stream_line:  # Without it, a stream could take its next turn ahead of those that wait.
            self._stream_turns.acquire()
        try:
            # Otherwise, with the daemon away, each would wait for the timeouts of all those ahead of it.
            timeout = route.timeout if route.reached else route.search_timeout
            if uptime() - max(asked_at, self._stream_answered_at) > timeout:
                raise Unavailable(f"the daemon at {route.endpoint} answered no stream within {timeout:g} s")
            result = self.run_at_once(plan)
            self._stream_answered_at = uptime()
            return result
        except Error as error:
            if not isinstance(error, Unavailable | OutcomeUnknown):
                self._stream_answered_at = uptime()
            raise
        finally:
            self._stream_turns.release()

    def close(self) -> None:
        """Calls under way finish first, and then close their own connections."""
        self._closed = True
        self._connections.finish_off_the_loop()

    async def close_async(self) -> None:
        self._closed = True
        await asyncio.to_thread(self._connections.finish)

    def forked(self) -> None:
        self.session.forked()
        self._connections.forked()
        self._start_turns()

    def _start_turns(self) -> None:
        self._turns = asyncio.Semaphore(_CONCURRENT_TASKS)
        self._stream_turns = threading.Semaphore(_CONCURRENT_STREAMS)
        self._stream_line = threading.Lock()

    def _borrow(self) -> Connection:
        if self._closed:
            raise BadRequest("the client is closed")
        return self._connections.take()

    def _give_back(self, connection: Connection) -> None:
        self._connections.idle.append(connection)
        if self._closed:
            self.close()


class _Connections:
    """The part of a pool that outlives it, to release its producers if nobody closed it."""

    def __init__(self, route: Route, session: Session) -> None:
        self._route, self._session = route, session
        self.idle: list[Connection] = []
        self.streams: list[None] = []
        """An item for each stream that uses them, as threads can share a list and not a count."""

    def take(self) -> Connection:
        try:
            return self.idle.pop()
        except IndexError:
            return Connection(self._route, self._session)

    def run(self, plan: Plan[T]) -> T:
        connection = self.take()
        try:
            return connection.run(plan)
        finally:
            self.idle.append(connection)

    def finish(self) -> None:
        self._session.retire_idle()
        try:
            self.run(self._session.release(last_chance=True))
        finally:
            for connection in () if self.streams else taken_from(self.idle):
                connection.close()

    def finish_off_the_loop(self) -> None:
        """`finish`, which is left to a thread if it would hold up an event loop."""
        try:
            asyncio.get_running_loop()
            threading.Thread(target=self.finish, name="somstream-release", daemon=False).start()
        except RuntimeError:
            self.finish()

    def forked(self) -> None:
        self.idle, self.streams = [], []
