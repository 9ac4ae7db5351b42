"""All the models' lanes, and the work that concerns them together."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from somstream.daemon.calls import log
from somstream.daemon.config import Template
from somstream.daemon.lane import Lane
from somstream.daemon.resident import Resident
from somstream.daemon.services import Services
from somstream.daemon.slot import Slot
from somstream.protocol.errors import Error

_OLDEST_ENTRY = 600  # seconds, after which a model gets a snapshot however short its log
_MODELS_A_BUDGET = 1000  # With more, a fixed budget would have each snapshot after every few samples.
_SNAPSHOTS_A_TICK = 200
_FORGETTING_EVERY = 3600  # seconds


class Fleet:
    """Once it has recovered, only the socket thread adds and removes lanes."""

    def __init__(self, services: Services) -> None:
        self.lanes: dict[str, Lane] = {}
        self._services = services
        self._upkeep: list[Future[None]] = []
        self._forgot_at = time.monotonic()

    def recover(self, declared: dict[str, Template]) -> None:
        """Rebuild every stored model, and create those that the configuration names."""
        for name in self._services.store.models():
            self.lanes[name] = Lane(name, self._services, stored=True)
        for future in [lane.ask(lambda _: None) for lane in self.lanes.values()]:
            future.exception()
        creations = {name: self.lane(name).ask(_creator(template)) for name, template in declared.items()}
        for name, future in creations.items():
            if error := future.exception():
                log.error("model %s is not as the configuration has it: %s", name, error)

    def lane(self, name: str) -> Lane:
        if name not in self.lanes:
            self.lanes[name] = Lane(name, self._services)
        return self.lanes[name]

    def all(self) -> list[Lane]:
        return list(self.lanes.values())

    def names(self) -> list[str]:
        return sorted(lane.name for lane in self.all() if lane.view is not None)

    def snapshot(self, peer: bytes | None = None) -> list[Future[None]]:
        """Of every model, after the requests of `peer` that are waiting."""
        return [lane.ask(_snapshot, peer) for lane in self.all()]

    def log_bytes(self) -> int:
        return sum(resident.log_bytes for _, resident in self._residents())

    def tend(self) -> None:
        """Called every second or so."""
        for lane in self.all():
            if lane.view is None and lane.is_vacant():
                del self.lanes[lane.name]
        self._upkeep = [future for future in self._upkeep if not future.done()]
        if len(self._upkeep) < _SNAPSHOTS_A_TICK:
            self._upkeep += [lane.ask(_snapshot) for lane in self._due()[:_SNAPSHOTS_A_TICK]]
        if time.monotonic() - self._forgot_at > _FORGETTING_EVERY:
            self._forgot_at = time.monotonic()
            for lane, _ in self._residents():
                lane.ask(lambda slot: slot.require().producers.forget_idle(time.time()))

    def _due(self) -> list[Lane]:
        """The models with the longest replays while all together are over budget, and those with old logs."""
        logged = [(lane, resident) for lane, resident in self._residents() if resident.log_bytes]
        budget = self._services.replay_seconds * max(len(logged) / _MODELS_A_BUDGET, 1)
        excess = sum(resident.debt for _, resident in logged) - budget
        if excess > 0:
            logged.sort(key=lambda pair: -pair[1].debt)
        due, old = [], time.monotonic() - _OLDEST_ENTRY
        for lane, resident in logged:
            if excess > 0 or resident.logged_since < old:
                due.append(lane)
                excess -= resident.debt
        return due

    def _residents(self) -> list[tuple[Lane, Resident]]:
        return [(lane, resident) for lane in self.all() if (resident := lane.slot.resident)]


def _snapshot(slot: Slot) -> None:
    if slot.resident is not None and slot.resident.log_bytes:
        slot.resident.needs_snapshot = True


def _creator(template: Template) -> Callable[[Slot], Any]:
    def create(slot: Slot) -> None:
        try:
            slot.create(*template)
        except Error:
            slot.recount()
            raise

    return create
