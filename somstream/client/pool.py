"""A client's connections: each call borrows one, so that threads and tasks never share a socket."""

import asyncio
import os

from somstream.client.connection import Connection, Route
from somstream.client.exchange import Plan, T
from somstream.client.link import Keys
from somstream.client.session import LONGEST_PAUSE, PathLike, Session, tell_after_fork
from somstream.protocol.errors import BadRequest

DEFAULT_ENDPOINT = "tcp://127.0.0.1:7766"

_TIMEOUT = 60.0
_SEARCH_TIMEOUT = 5.0
_CONCURRENT_TASKS = 32  # Tasks are cheap and sockets are not, so the rest wait their turn.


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
            endpoint if "://" in endpoint else f"tcp://{endpoint}",
            Keys.load(keys) if keys else None,
            timeout or _TIMEOUT,
            timeout or _SEARCH_TIMEOUT,
        )
        self.session = Session()
        self._idle: list[Connection] = []
        self._turns = asyncio.Semaphore(_CONCURRENT_TASKS)
        self._closed = False
        tell_after_fork(self)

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

    def close(self) -> None:
        """Calls under way finish first, and then close their own connections."""
        self._closed = True
        while connection := self._take_idle():
            connection.close()

    def forked(self) -> None:
        self.session = Session()
        self._idle = []
        self._turns = asyncio.Semaphore(_CONCURRENT_TASKS)

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _borrow(self) -> Connection:
        if self._closed:
            raise BadRequest("the client is closed")
        return self._take_idle() or Connection(self.route, self.session)

    def _give_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._closed:
            self.close()
