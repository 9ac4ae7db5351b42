"""Requests that outlast any outage of the daemon."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from somstream.mqtt import metrics
from somstream.protocol.errors import Busy, Error, OutcomeUnknown, OutOfOrder, Unavailable

T = TypeVar("T")

_PAUSE = 0.5  # seconds

_log = logging.getLogger(__name__)


async def patiently(request: Callable[[], Awaitable[T]]) -> T:
    """The daemon's answer or refusal, however long it is away. The request must be safe to repeat."""
    while True:
        try:
            answer = await request()
        except Error as error:
            is_passing = isinstance(error, Busy | OutcomeUnknown | OutOfOrder | Unavailable)
            if not (is_passing or error.details.get("starting")):
                raise
            metrics.DAEMON_CONNECTED.set(0)
            _log.warning("%s; trying again", error.message)
            await asyncio.sleep(_PAUSE)
        else:
            metrics.DAEMON_CONNECTED.set(1)
            return answer
