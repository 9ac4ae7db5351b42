"""Publishes the models' incidents and operating states.

A daemon's events may be off, and are lost in an outage. So each model is asked, and its answer is compared
with what the broker is known to have taken.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from somstream.client import AsyncClient
from somstream.mqtt.broker import Broker
from somstream.mqtt.patience import patiently
from somstream.mqtt.store import Store
from somstream.mqtt.target import Target
from somstream.protocol.errors import Error, Forbidden

_SHORTEST_PAUSE = 0.2  # seconds
_PAUSE_FOR_WORK = 9
"""So that asking takes a tenth of the time at most."""
_FULL_LOOK_SECONDS = 15.0
"""Others may change a model too: a person who accepts an incident, or another feeder."""
_MAX_SWITCHES = 1000


class Announced(Struct):
    outcomes: dict[int, str] = field(default_factory=dict)
    """By incident."""
    state: int | None = None
    name: str | None = None
    start: int = -1
    """The first row of the stay in `state`."""


class Announcer:
    def __init__(self, client: AsyncClient, broker: Broker, store: Store) -> None:
        self._client, self._broker, self._store = client, broker, store
        self._targets: dict[str, Target] = {}
        self._announced: dict[str, Announced] = {}
        self._changed: set[str] = set()
        self._asked_at: dict[str, float] = {}
        """By model: a time, on the rows' clock, before which all its incidents' changes are known."""
        self._switches = defaultdict[str, deque[dict[str, Any]]](lambda: deque(maxlen=_MAX_SWITCHES))

    async def follow(self, target: Target) -> None:
        """Before it learns from the bridge. What had ended before the bridge first met it is no news."""
        if (announced := self._store.get(target.name, Announced)) is None:
            announced = Announced()
            with suppress(Error):  # It has no monitor.
                for each in await patiently(target.remote.incidents) if target.exists else ():
                    if each.outcome != "open":
                        announced.outcomes[each.id] = each.outcome
            self._store.put(target.name, announced)
        self._targets[target.name], self._announced[target.name] = target, announced
        self._asked_at.pop(target.name, None)
        self._switches.pop(target.name, None)
        self._changed.add(target.name)

    def note_change(self, model: str) -> None:
        self._changed.add(model)

    async def run(self) -> None:
        looked_at = time.monotonic()
        while True:
            if time.monotonic() - looked_at > _FULL_LOOK_SECONDS:
                looked_at, self._changed = time.monotonic(), set(self._targets)
                self._asked_at.clear()
            started = time.monotonic()
            await self.announce()
            pause = _PAUSE_FOR_WORK * (time.monotonic() - started)
            await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE), max(1, len(self._targets) / 50)))

    async def announce(self) -> None:
        """What is new in the models that have changed."""
        changed, self._changed = self._changed & self._targets.keys(), set()
        before = {name: self._announced[name] for name in changed}
        found = await asyncio.gather(*(self._look(self._targets[name], own) for name, own in before.items()))
        await self._broker.delivered()
        for (name, old), new in zip(before.items(), found, strict=True):
            if new != old and self._announced[name] is old:
                self._announced[name] = new
                self._store.put(name, new)
        self._store.commit()

    async def listen(self) -> None:
        """If the daemon has events, they tell of the stays that begin and end between two looks."""
        while True:
            with suppress(Error):
                async with await self._client.events() as events:
                    async for event in events:
                        if event.name == "state" and event.model in self._targets:
                            self._switches[event.model].append(event.body)
                            self._changed.add(event.model)
            await asyncio.sleep(_FULL_LOOK_SECONDS)

    async def _look(self, target: Target, old: Announced) -> Announced:
        if not (target.exists and target.kind == "som"):
            return old
        since, latest = self._asked_at.get(target.name), target.latest
        try:
            incidents = await patiently(lambda: target.remote.incidents(since))
            states = await patiently(target.remote.states)
        except Forbidden:
            raise
        except Error:  # It has no monitor, or it has been dropped.
            return old
        if latest > -math.inf:  # Rows with no time have that of the daemon's clock, which may be behind.
            self._asked_at[target.name] = min(latest, time.time() - 60)
        new = Announced({} if since is None else dict(old.outcomes), old.state, old.name, old.start)
        for incident in incidents:
            new.outcomes[incident.id] = incident.outcome
            if old.outcomes.get(incident.id) != incident.outcome:
                self._broker.publish(target.name, "incident", incident.to_wire())
        if now := next((state for state in states if state.current and state.since is not None), None):
            switches = self._switches.get(target.name, deque())
            while switches and switches[0]["start"] <= now.since:
                if (switch := switches.popleft())["start"] > new.start:
                    self._enter(target.name, new, switch)
            fields = {
                "state": now.id,
                "name": now.name,
                "previous": new.state if now.id != new.state else None,
            }
            if (now.id, now.name) != (new.state, new.name):
                self._enter(target.name, new, fields | {"start": now.since, "start_time": now.since_time})
        return new

    def _enter(self, model: str, announced: Announced, switch: dict[str, Any]) -> None:
        announced.state, announced.name, announced.start = switch["state"], switch["name"], switch["start"]
        self._broker.publish(model, "state", switch)
