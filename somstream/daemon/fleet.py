"""All the models' workers, and the upkeep that concerns them together."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from itertools import takewhile

from somstream.daemon.calls import Sender
from somstream.daemon.durable_model import DurableModel
from somstream.daemon.services import Services
from somstream.daemon.worker import Worker
from somstream.machine import usable_cores

_OLDEST_RECORD = 600  # seconds, after which a model gets a snapshot however short its log
_MODELS_PER_BUDGET = 1000  # With one budget for more, each would need a snapshot after every few samples.
_SNAPSHOTS_PER_TICK = 200
_FORGET_PRODUCERS_EVERY = 3600  # seconds


class Fleet:
    """While the daemon is ready, only the main thread adds and removes workers."""

    def __init__(self, services: Services) -> None:
        self.workers: dict[str, Worker] = {}
        self.is_loading = False
        self._services = services
        self._snapshots: list[Future[None]] = []
        self._forgot_at = time.monotonic()

    def list_stored(self) -> None:
        """From then on, a request for a stored model has it loaded."""
        for name in self._services.store.models():
            self.worker(name).is_unloaded = self.is_loading = True

    def load_all(self, may_go_on: Callable[[], bool] = lambda: True) -> None:
        """A few at a time, so that a model for which a request waits can go ahead of the rest."""
        loading: deque[Future[None]] = deque()
        for worker in takewhile(lambda _: may_go_on(), self.all()):
            loading.append(worker.ask(lambda _: None))
            if len(loading) > 2 * usable_cores():
                loading.popleft().exception()
        wait(loading)
        self.is_loading = False

    def forget(self) -> None:
        """Drop every model from memory alone. It waits, and no request may come meanwhile."""
        for worker in self.all():
            worker.is_unloaded = False
        while self.workers:
            for future in [worker.ask(DurableModel.forget) for worker in self.all()]:
                future.exception()
            time.sleep(0.05)  # A worker whose last commit fails after this loads its model again.
            self.workers = {name: worker for name, worker in self.workers.items() if not worker.is_vacant()}

    def worker(self, name: str) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(name, self._services)
        return self.workers[name]

    def all(self) -> list[Worker]:
        return list(self.workers.values())

    def names(self) -> list[str]:
        return sorted(worker.name for worker in self.all() if worker.has_model)

    def snapshot(self, sender: Sender | None = None) -> list[Future[None]]:
        """Of every model, after the requests of `sender` that are waiting."""
        return [worker.ask(_snapshot, sender) for worker in self.all()]

    def log_bytes(self) -> int:
        return sum(worker.durable.log_bytes for worker in self.all())

    def tick(self) -> None:
        """Called every second or so."""
        for worker in self.all():
            if worker.is_vacant():
                del self.workers[worker.name]
            elif worker.committed and worker.durable.is_due_for_loading():
                worker.ask(DurableModel.load_again)
        self._snapshots = [future for future in self._snapshots if not future.done()]
        if len(self._snapshots) < _SNAPSHOTS_PER_TICK:
            self._snapshots += [worker.ask(_snapshot) for worker in self._due()[:_SNAPSHOTS_PER_TICK]]
        if time.monotonic() - self._forgot_at > _FORGET_PRODUCERS_EVERY:
            self._forgot_at = time.monotonic()
            for worker in self.all():
                worker.ask(lambda durable: durable.producers.forget_idle())

    def _due(self) -> list[Worker]:
        """The models with the longest replays while all together are over budget, and those with old logs."""
        logged = [worker for worker in self.all() if worker.durable.log_bytes]
        budget = self._services.config.replay_seconds * max(len(logged) / _MODELS_PER_BUDGET, 1)
        excess = sum(worker.durable.replay_seconds for worker in logged) - budget
        if excess > 0:
            logged.sort(key=lambda worker: -worker.durable.replay_seconds)
        due, old = [], time.monotonic() - _OLDEST_RECORD
        for worker in logged:
            if excess > 0 or worker.durable.logged_since < old:
                due.append(worker)
                excess -= worker.durable.replay_seconds
        return due


def _snapshot(durable: DurableModel) -> None:
    if durable.log_bytes:
        durable.needs_snapshot = True
