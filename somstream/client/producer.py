"""Exactly once: the numbers by which a daemon knows a repeated `learn`."""

import time
from collections.abc import Sequence
from uuid import uuid4

from somstream.client.exchange import Exchange, Plan, Reply, Request
from somstream.protocol.errors import OutOfOrder
from somstream.protocol.limits import PRODUCER_LIFETIME

LONGEST_PAUSE = PRODUCER_LIFETIME / 4
"""Seconds for which the daemon is trusted to remember a producer."""


class Producer:
    """A fresh id, and the number of its next batch."""

    def __init__(self) -> None:
        self._id = uuid4().hex
        self._seq = 1
        self._heard_at = time.time()  # The wall clock, which also runs while a laptop sleeps.

    @property
    def is_new(self) -> bool:
        return self._seq == 1

    @property
    def stale(self) -> bool:
        return time.time() - self._heard_at > LONGEST_PAUSE

    def deliver(self, model: str, batches: Sequence[Request], replies: list[Reply]) -> Plan[None]:
        """Have `batches` learned in order. The acknowledgements are added to `replies`, even on a failure."""
        exchange = Exchange(
            [
                {"op": "learn", "model": model, "producer": self._id, "seq": seq, **batch}
                for seq, batch in enumerate(batches, self._seq)
            ]
        )
        try:
            yield exchange
        except OutOfOrder as error:
            lost = self._seq + len(exchange.replies) - error.details["expected"]
            raise OutOfOrder(
                f"samples were lost: {model} lacks the last {lost} of the batches that it acknowledged to "
                "this client, so it was restored from an older copy, or replaced",
                **error.details,
                lost_batches=lost,
            ) from None
        finally:
            if exchange.replies:
                replies += exchange.replies
                self._seq += len(exchange.replies)
                self._heard_at = time.time()
