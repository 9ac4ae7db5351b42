"""What all the workers and handlers share."""

from collections.abc import Callable
from typing import Any

from somstream.daemon.budget import Quota, SharedBudget
from somstream.daemon.calls import Call, Outbox
from somstream.daemon.committer import Committer
from somstream.daemon.config import Config
from somstream.daemon.monitoring import Meters
from somstream.daemon.threads import FairPool
from somstream.daemon.transfers import Transfers
from somstream.machine import usable_cores
from somstream.protocol.ops import OPS, Backup
from somstream.store import Store

BULK = 2**18
"""Bytes, from which a request is a large one."""
_MOST_CORES = 16
_MEMORY_FULL = (
    "that takes {more} bytes of memory, and {used} of the {limit} that the daemon has for models are taken; "
    "drop a model, make a smaller one, or raise the limit memory_bytes"
)


class Services:
    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.limits, self.store = config, config.limits, store
        self.meters, self.outbox = Meters(OPS), Outbox()
        self.committer = Committer(store, self.meters, self.outbox.wake)
        self.transfers = Transfers(config.state.folder, config.limits)
        self.models = Quota(config.limits.models, "the daemon has {used} models, and its limit is {limit}")
        self.producers = Quota(
            config.limits.producers, "the daemon has {used} producers, and its limit is {limit}"
        )
        self.model_memory = Quota(0, _MEMORY_FULL)
        """Its limit is set once the kernels are loaded."""
        self.replies = SharedBudget(config.limits.queued_bytes)
        """Large replies, while they are being made."""
        size = min(max(usable_cores(), 2), _MOST_CORES)
        self.learners = FairPool("learner", size, most=8 * size, most_for_one=2 * size)
        self.readers = FairPool("reader", size, most=8 * size, most_for_one=size)
        # Large requests have threads of their own, so that the system can let the small ones go first.
        self.bulk_learners = FairPool("bulk learner", size, most=8 * size, most_for_one=2 * size, yields=True)
        self.bulk_readers = FairPool("bulk reader", size, most=8 * size, most_for_one=size, yields=True)
        self.chores = FairPool("chores", 1, most=4, most_for_one=1)

    def finish_aside(self, call: Call, work: Callable[[], Any], threads: FairPool | None = None) -> None:
        """Have a reader thread, or one of `threads`, give a call the result of `work`, and send its reply."""

        def finish() -> None:
            try:
                if call.op.read_only or isinstance(call.request, Backup):
                    call.require_awaited()
                result = work()
                if (rest := call.rest) is not None:  # It takes its turn again.
                    call.rest = None
                    return self.finish_aside(call, rest)
                call.answer(result)
            except Exception as error:
                call.refuse(error)
            self.outbox.put([call])
            return self.outbox.wake()

        (threads or (self.bulk_readers if call.size >= BULK else self.readers)).submit(call.sender, finish)

    def are_alive(self) -> bool:
        pools = self.learners, self.readers, self.bulk_learners, self.bulk_readers, self.chores
        return self.committer.thread.is_alive() and not any(pool.has_failed for pool in pools)
