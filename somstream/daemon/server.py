"""A daemon's parts put together, and the watch that is kept on them."""

import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TypeVar

import uvloop
from msgspec.structs import replace

from somstream.daemon import systemd
from somstream.daemon.calls import log
from somstream.daemon.config import Config
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.durable_model import unknown_model
from somstream.daemon.fleet import Fleet
from somstream.daemon.keys import Keyring
from somstream.daemon.main_loop import MainLoop
from somstream.daemon.memory import with_memory_settled
from somstream.daemon.monitoring import Figures, ModelStatus, MonitoringSite
from somstream.daemon.phases import Phases
from somstream.daemon.services import Services
from somstream.daemon.transport.api.transport import Api
from somstream.daemon.transport.sockets import Sockets
from somstream.daemon.transport.zeromq import ZeroMQ
from somstream.models import Model
from somstream.protocol.errors import Conflict, Error, NotReady

T = TypeVar("T")

_STUCK_COMMIT = 10.0  # seconds after which a commit makes the daemon not ready
_HUNG = 120.0  # seconds after which a commit or the main thread is taken to hang


def serve(config: Config) -> None:
    """Run a daemon in this process, until SIGTERM or SIGINT."""
    os.umask(0o077)
    with suppress(ValueError):  # Each client takes a descriptor, and the usual allowance is 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # By default, a thread that is busy in Python holds up the main thread for 5 ms at a time.
    sys.setswitchinterval(0.0002)
    with ExitStack() as resources:
        uvloop.run(Server(replace(config, limits=with_memory_settled(config.limits)), resources).run())
    log.info("stopped")


@contextmanager
def _listening(purpose: str, address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Conflict(f"cannot listen for {purpose} on {address}: {error.strerror}") from None


class Server:
    """It is also the `MonitoredDaemon`."""

    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._ticked_at = self._out_of_touch_at = time.monotonic()
        self._tick_seconds = min((systemd.watchdog_seconds() or 4) / 4, 1)
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: signals.append(number))
        keyring = Keyring(config.keys, self._count_refusal) if config.keys else None
        store = resources.enter_context(closing(config.state.open()))
        self._services = Services(config, store)
        self._meters, self._outbox = self._services.meters, self._services.outbox
        self._fleet = Fleet(self._services)
        self._dispatcher = Dispatcher(self._services, self._fleet)
        self._addresses: dict[str, str] = {}
        self._phases = Phases(self._services, self._fleet, self._dispatcher, self._addresses, signals)
        sockets = resources.enter_context(closing(Sockets(config, keyring)))
        self._zeromq = ZeroMQ(sockets, self._services, self._dispatcher)
        self._threads = [part.thread for part in (keyring, sockets.gate) if part and part.thread]
        self._addresses |= sockets.addresses
        self._dispatcher.events_endpoint = self._addresses.get("events")
        self._api: Api | None = None
        if address := config.address("api"):
            with _listening("api", config.api):
                self._api = Api(address, self._services, self._dispatcher, keyring)
            self._addresses["api"] = self._api.server.url
        if address := config.address("http"):
            host, port = address
            with _listening("http", config.http):
                site = MonitoringSite(
                    self,
                    self._meters,
                    host=host,
                    port=port,
                    state=config.state.folder,
                    page_hosts=config.page_host,
                )
            self._addresses["http"] = resources.enter_context(closing(site)).url

    async def run(self) -> None:
        if self._api:
            await self._api.server.start()
        main = MainLoop(self._zeromq, self._outbox, self._dispatcher, self._check)
        await self._phases.run(main)
        if self._api:
            await self._api.server.stop()

    def _check(self) -> None:
        self._phases.check()
        if (now := time.monotonic()) - self._ticked_at >= self._tick_seconds:
            self._tick(now)

    def _tick(self, now: float) -> None:
        self._ticked_at, dispatcher, services = now, self._dispatcher, self._services
        if dispatcher.state == "ready":
            self._fleet.tick()
        elif dispatcher.state == "reconnecting":
            self._out_of_touch_at = now
        elif dispatcher.state in ("compiling", "recovering"):
            systemd.notify("EXTEND_TIMEOUT_USEC=30000000")
        if services.transfers:
            services.readers.submit(None, services.transfers.expire)
        # Requests would wait for ever, or a revoked key go on working. A restart loses nothing.
        if not (services.are_alive() and all(thread.is_alive() for thread in self._threads)):
            raise Error("one of the daemon's threads has died; see the log above")
        if (fault := self.why_unhealthy()) is not None:
            log.error("the daemon needs a restart: %s", fault)
        elif systemd.watchdog_seconds():
            systemd.notify("WATCHDOG=1")

    def _count_refusal(self) -> None:
        self._meters.refused_keys += 1

    def model_statuses(self) -> Mapping[str, ModelStatus]:
        return {
            worker.name: ModelStatus(
                last.revision,
                last.seen,
                last.answered,
                damaged=last.is_damaged,
                loaded=last.history is not None,
                seen_at_start=last.seen_at_start,
                learned_at=last.learned_at,
            )
            for worker in self._fleet.all()
            if (last := worker.committed) is not None
        }

    def may_be_replaced(self) -> bool:
        return not self._services.store.standing().is_current

    def inspect(self, name: str, look: Callable[[Model], T]) -> Future[T]:
        worker, reason = self._fleet.workers.get(name), self.why_not_ready()
        if worker is not None and reason is None:
            return worker.ask(lambda durable: look(durable.model))
        refusal: Future[T] = Future()
        refusal.set_exception(NotReady(f"the daemon is {reason}") if reason else unknown_model(name))
        return refusal

    def endpoint(self) -> str:
        return self._addresses["requests"]

    def figures(self) -> Figures:
        queued, services = self._dispatcher.queued, self._services
        return Figures(
            queued_requests=queued.count,
            queued_bytes=queued.used,
            queue_limit_bytes=queued.limit,
            log_bytes=self._fleet.log_bytes(),
            last_snapshot=services.committer.last_snapshot,
            producers=services.producers.used,
            memory_limit_bytes=services.limits.memory_bytes or 0,
            model_memory_reserved_bytes=services.model_memory.used,
            model_memory_limit_bytes=services.model_memory.limit,
            recovery_seconds=self._phases.recovery_seconds,
            standby=int(self._dispatcher.state == "standby"),
            lost_commits=services.store.lost_commits,
        )

    def why_not_ready(self) -> str | None:
        if self._commit_seconds() > _STUCK_COMMIT:
            return "waiting for its disk"
        return None if self._dispatcher.state == "ready" else self._dispatcher.state

    def why_unhealthy(self) -> str | None:
        if self._commit_seconds() > _HUNG:
            return "a commit hangs"
        return "the main thread hangs" if time.monotonic() - self._ticked_at > _HUNG else None

    def _commit_seconds(self) -> float:
        """For how long the commit that is under way has lasted, not counting an outage of the database."""
        since = self._services.committer.busy_since
        return 0 if since is None else time.monotonic() - max(since, self._out_of_touch_at)
