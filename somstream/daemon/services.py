"""What all the lanes share."""

from somstream.daemon.answers import Answers
from somstream.daemon.budget import Quota
from somstream.daemon.committer import Committer
from somstream.daemon.config import Config
from somstream.daemon.monitoring import Meters
from somstream.daemon.outlet import Outbox
from somstream.daemon.pool import Pool
from somstream.daemon.transfers import Transfers
from somstream.models.answers.cores import usable_cores
from somstream.store import PREFIX, Store

_MOST_THREADS = 16


class Services:
    def __init__(self, config: Config, store: Store, meters: Meters, outbox: Outbox) -> None:
        self.store, self.outbox = store, outbox
        self.limits, self.replay_seconds = config.limits, config.replay_seconds
        self.template_for = config.template_for
        self.answers = Answers(config.limits)
        self.committer = Committer(store, meters, outbox.ring)
        self.transfers = Transfers(config.state / f"{PREFIX}transfers", config.limits)
        self.models = Quota("models", config.limits.models)
        self.producers = Quota("producers", config.limits.producers)
        threads = min(max(usable_cores(), 2), _MOST_THREADS)
        self.learners = Pool("learner", threads)
        self.readers = Pool("reader", threads)
        self.chores = Pool("chores", 1)

    def are_alive(self) -> bool:
        pools = self.learners, self.readers, self.chores
        return self.committer.thread.is_alive() and all(pool.is_alive() for pool in pools)
