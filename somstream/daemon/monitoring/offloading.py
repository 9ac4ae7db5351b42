"""The HTTP side's slow work, on a few threads and with a bound on the requests that wait for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from somstream.daemon.http.server import Response
from somstream.daemon.monitoring.messages import Request, plain

_MAX_WAITING = 64
_BUSY = plain("too many requests are waiting; try again", HTTPStatus.SERVICE_UNAVAILABLE)


class SharedResponse:
    """A response that is the same for all, so it is made once for all the requests that wait."""

    def __init__(self, name: str, make: Callable[[], Response]) -> None:
        self._make, self._thread = make, ThreadPoolExecutor(1, name)
        self._turn, self._waiting = asyncio.Lock(), 0
        self._begun = self._last_number = 0
        self._last: Response | None = None

    async def get(self) -> Response:
        """One that was begun after this call, or if too many wait, the last that was made."""
        if self._waiting >= _MAX_WAITING:
            return self._last or _BUSY
        begun_before = self._begun
        self._waiting += 1
        try:
            async with self._turn:
                if self._last is None or self._last_number <= begun_before:
                    self._begun += 1
                    self._last = await asyncio.wrap_future(self._thread.submit(self._make))
                    self._last_number = self._begun
                return self._last
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


class PooledResponses:
    """Responses that differ, each made on one of a few threads."""

    def __init__(self, name: str, threads: int, make: Callable[[Request], Response]) -> None:
        self._make, self._threads, self._waiting = make, ThreadPoolExecutor(threads, name), 0

    async def get(self, request: Request) -> Response:
        if self._waiting >= _MAX_WAITING:
            return _BUSY
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(self._make, request))
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
