"""The bridge's rounds: take all messages that wait, have them learned, and acknowledge them.

More arrive during a round, so an idle bridge passes each on at once, and a busy one batches by itself.
"""

import asyncio
import logging
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress

from somstream.client import AsyncClient
from somstream.mqtt import metrics
from somstream.mqtt.announcer import Announcer
from somstream.mqtt.broker import Broker
from somstream.mqtt.joining_machine import JoiningMachine
from somstream.mqtt.machine import Known, Machine
from somstream.mqtt.messages import Message, Record
from somstream.mqtt.patience import patiently
from somstream.mqtt.payloads import records_of
from somstream.mqtt.settings import Settings
from somstream.mqtt.store import Store
from somstream.mqtt.target import Target, Taught
from somstream.protocol.errors import Error, Forbidden, TooLarge, UnknownModel

_TICK = 0.25  # seconds between looks at the samples that are open
_STOP_SECONDS = 10.0
_SHOWN_BYTES = 4096  # of a payload, on the error topic

_log = logging.getLogger(__name__)


def run(settings: Settings, client: AsyncClient) -> None:
    """Until Ctrl-C or SIGTERM."""
    with (
        closing(Store(settings.state_file)) as store,
        asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
    ):
        bridge, loop = Bridge(settings, client, store), runner.get_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(bridge.stopping.set))
        runner.run(bridge.run())


class Bridge:
    def __init__(self, settings: Settings, client: AsyncClient, store: Store) -> None:
        self._settings, self._client, self._store = settings, client, store
        self._broker = Broker(settings.broker, settings.topics)
        self._announcer = Announcer(client, self._broker, store)
        self._machines: dict[str, Machine] = {}
        self._most_machines = 0
        self.stopping = asyncio.Event()

    async def run(self) -> None:
        jobs = (self._broker.run, self._announcer.run, self._announcer.listen, self.stopping.wait)
        async with self._client:
            tasks = [
                rounds := asyncio.create_task(self._rounds()),
                *(asyncio.create_task(job()) for job in jobs),
            ]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                # Whatever is cut short here has not been acknowledged, and so comes again.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STOP_SECONDS):
                        await rounds
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _rounds(self) -> None:
        self._most_machines = (await patiently(self._client.ping)).limits.models
        await self._open(self._store.models())  # They may have held readings, or incidents that are news.
        closed_at, is_last = time.monotonic(), False
        while not is_last:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK):
                    await self._broker.has_news.wait()
            is_last, messages = self.stopping.is_set(), self._broker.take()
            await self._learn(messages)
            if self._settings.joins and time.monotonic() - closed_at > _TICK:
                closed_at = time.monotonic()
                await self._close_samples()
            self._store.commit()
            await self._broker.delivered()
            self._broker.acknowledge()
            for outcome, count in Counter([message.outcome for message in messages]).items():
                metrics.MESSAGES.labels(outcome).inc(count)
        await self._broker.leave()

    async def _learn(self, messages: list[Message]) -> None:
        by_model: dict[str, list[Message]] = defaultdict(list)
        route_of = self._settings.topics.route
        for message in messages:
            if message.outcome != "taken":
                continue
            # An empty payload is how a retained message is deleted.
            if message.payload and (route := route_of(message.topic)):
                message.feature = route.feature
                by_model[route.model].append(message)
            else:
                message.refuse("ignored")
        records = {name: _records(own) for name, own in by_model.items()}
        faults = await self._open(name for name, own in records.items() if own and name not in self._machines)
        takes = (
            self._take(name, by_model[name], own)
            for name, own in records.items()
            if own and name not in faults
        )
        await asyncio.gather(*takes)
        for name, own in by_model.items():
            for message in own if name in faults else ():
                message.refuse("bad", faults[name])
            for message in [message for message in own if message.fault]:
                shown = message.payload[:_SHOWN_BYTES].decode(errors="replace")
                self._report(name, message.outcome, str(message.fault), message.topic, shown)

    async def _open(self, names: Iterable[str]) -> dict[str, str]:
        """Get these machines ready. Returns why, for each that cannot be."""
        faults: dict[str, str] = {}

        async def open_one(name: str) -> None:
            try:
                await self._open_machine(name)
            except Forbidden:
                raise
            except Error as error:
                faults[name] = error.message

        await asyncio.gather(*map(open_one, list(names)))
        self._store.commit()
        return faults

    async def _open_machine(self, name: str) -> None:
        target = Target(self._client, name, self._settings)
        await target.open()
        if not target.exists and len(self._machines) >= self._most_machines:
            raise TooLarge(f"the daemon takes at most {self._most_machines} models")
        if not target.exists and self._store.get(name, Known):  # It has been dropped.
            self._store.forget(name)
        await self._announcer.follow(target)
        kind = JoiningMachine if self._settings.joins else Machine
        self._machines[name] = kind(target, self._settings, self._store)

    async def _take(self, name: str, messages: list[Message], records: list[Record]) -> None:
        try:
            try:
                taught = await self._machines[name].take(records)
            except UnknownModel:
                self._store.forget(name)
                del self._machines[name]
                await self._open_machine(name)
                for message in messages:
                    message.outcome, message.fault = "taken", None
                taught = await self._machines[name].take(_records(messages))
        except Forbidden:
            raise
        except Error as error:
            self._machines.pop(name, None)
            for message in messages:
                message.refuse("bad", error.message)
        else:
            self._publish(name, taught)

    async def _close_samples(self) -> None:
        """Silence counts only while the bridge listens, and has read all that it was sent."""
        if (since := self._broker.connected_since) is None:
            return
        unread = {
            route.model for each in self._broker.waiting if (route := self._settings.topics.route(each.topic))
        }

        async def close(name: str, machine: JoiningMachine) -> None:
            try:
                self._publish(name, await machine.close())
            except Forbidden:
                raise
            except Error as error:
                del self._machines[name]
                self._report(name, "bad", error.message)

        await asyncio.gather(
            *(
                close(name, machine)
                for name, machine in self._machines.items()
                if isinstance(machine, JoiningMachine)
                and name not in unread
                and machine.joining.is_due(since)
            )
        )

    def _publish(self, model: str, taught: Taught) -> None:
        self._announcer.note_change(model)
        for kind, fields in taught.answers:
            self._broker.publish(model, kind, fields)
        for fault in taught.refused.values():
            self._report(model, "bad", f"a sample was refused: {fault}")

    def _report(
        self, model: str, outcome: str, fault: str, topic: str | None = None, payload: str | None = None
    ) -> None:
        _log.warning("%s: %s", topic or model, fault)
        self._broker.publish(
            model, "error", {"outcome": outcome, "error": fault, "topic": topic, "payload": payload}
        )


def _records(messages: list[Message]) -> list[Record]:
    return [record for message in messages for record in records_of(message)]
