"""What all the workers and handlers share."""

from somstream.daemon.budget import Quota
from somstream.daemon.calls import Outbox
from somstream.daemon.committer import Committer
from somstream.daemon.config import Config
from somstream.daemon.monitoring import Meters
from somstream.daemon.threads import FairPool
from somstream.daemon.transfers import Transfers
from somstream.models.answers.cores import usable_cores
from somstream.protocol.ops import OPS
from somstream.store import PREFIX, Store

_MOST_THREADS = 16


class Services:
    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.limits, self.store = config, config.limits, store
        self.meters, self.outbox = Meters(OPS), Outbox()
        self.committer = Committer(store, self.meters, self.outbox.wake)
        self.transfers = Transfers(config.state / f"{PREFIX}transfers", config.limits)
        self.models = Quota("models", config.limits.models)
        self.producers = Quota("producers", config.limits.producers)
        threads = min(max(usable_cores(), 2), _MOST_THREADS)
        self.learners = FairPool("learner", threads)
        self.readers = FairPool("reader", threads)
        self.chores = FairPool("chores", 1)

    def are_alive(self) -> bool:
        pools = self.learners, self.readers, self.chores
        return self.committer.thread.is_alive() and all(pool.is_alive() for pool in pools)
