"""A daemon's life: start, loop, stop."""

import gc
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

import uvloop
from msgspec.structs import replace

from somstream.daemon import systemd
from somstream.daemon.calls import log
from somstream.daemon.config import Config
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.durable_model import unknown_model
from somstream.daemon.fleet import Fleet
from somstream.daemon.handlers.models import create
from somstream.daemon.keys import Keyring
from somstream.daemon.main_loop import MainLoop
from somstream.daemon.memory import room_for_models, with_memory_settled
from somstream.daemon.monitoring import Figures, ModelStatus, MonitoringSite
from somstream.daemon.services import Services
from somstream.daemon.transport.api.transport import Api
from somstream.daemon.transport.sockets import Sockets
from somstream.daemon.transport.zeromq import ZeroMQ
from somstream.models import Model, warm_up
from somstream.protocol.errors import Conflict, Error, NotReady
from somstream.protocol.ops import Create
from somstream.store import Store

T = TypeVar("T")

_STUCK_COMMIT = 10.0  # seconds after which a commit makes the daemon not ready
_SHORT_START = 3.0  # seconds for which requests wait while the daemon starts
_DRAINING, _LAST_SNAPSHOTS = 10.0, 15.0  # seconds that each part of a stop may take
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
        self._config = config
        self._stop_asked, self._compiled, self._recovery_seconds = False, False, 0.0
        self._started_at = self._ticked_at = time.monotonic()
        self._tick_seconds = min((systemd.watchdog_seconds() or 4) / 4, 1)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_stop)
        keyring = Keyring(config.keys, self._count_refusal) if config.keys else None
        store = resources.enter_context(closing(Store(config.state)))
        self._services = Services(config, store)
        self._meters, self._outbox = self._services.meters, self._services.outbox
        self._fleet = Fleet(self._services)
        self._dispatcher = Dispatcher(self._services, self._fleet)
        sockets = resources.enter_context(closing(Sockets(config, keyring)))
        self._zeromq = ZeroMQ(sockets, self._services, self._dispatcher)
        self._threads = [part.thread for part in (keyring, sockets.gate) if part and part.thread]
        self._addresses = dict(sockets.addresses)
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
                    self, self._meters, host=host, port=port, state=config.state, page_hosts=config.page_host
                )
            self._addresses["http"] = resources.enter_context(closing(site)).url

    async def run(self) -> None:
        if self._api:
            await self._api.server.start()
        main = MainLoop(self._zeromq, self._outbox, self._dispatcher, self._check)
        started: Future[None] = Future()
        self._services.chores.submit(None, lambda: self._start(started))
        await main.run_until(lambda: started.done() or self._stop_asked)
        if not self._stop_asked:
            started.result()
            self._announce()
            await main.run_until(lambda: self._stop_asked)
            await self._stop(main)
        if self._api:
            await self._api.server.stop()

    def _start(self, started: Future[None]) -> None:
        try:
            warm_up(*self._config.compile_first)
            self._services.model_memory.limit = room_for_models(self._config.limits)
            self._compiled, began = True, time.monotonic()
            self._fleet.recover()
            self._create_declared()
            self._recovery_seconds = time.monotonic() - began
            # A full collection over Numba's objects would stall every request for tens of milliseconds.
            gc.freeze()
            started.set_result(None)
        except Exception as error:
            started.set_exception(error)
        self._outbox.wake()

    def _create_declared(self) -> None:
        creations = {
            name: self._fleet.worker(name).ask(partial(create, request=Create(name, *template)))
            for name, template in self._config.declared().items()
        }
        for name, future in creations.items():
            if error := future.exception():
                log.error("model %s is not as the configuration has it: %s", name, error)

    def _announce(self) -> None:
        self._dispatcher.enter("ready")
        for purpose, address in self._addresses.items():
            log.info("listening for %s on %s", purpose, address)
        count, state = len(self._fleet.names()), self._config.state
        log.info("%d models from %s in %.1f s; ready", count, state, time.monotonic() - self._started_at)
        systemd.notify("READY=1", "STATUS=ready")

    async def _stop(self, main: MainLoop) -> None:
        log.info("stopping")
        systemd.notify("STOPPING=1")
        self._dispatcher.enter("stopping")
        deadline = time.monotonic() + _DRAINING
        await main.run_until(lambda: not self._dispatcher.queued.count or time.monotonic() > deadline)
        snapshots, deadline = list(self._fleet.snapshot()), time.monotonic() + _LAST_SNAPSHOTS

        def are_taken() -> bool:
            while snapshots and snapshots[-1].done():
                snapshots.pop()
            return not snapshots

        await main.run_until(lambda: are_taken() or time.monotonic() > deadline)
        if snapshots:
            log.warning("some models have no fresh snapshot; the next start replays their logs")

    def _check(self) -> None:
        if (now := time.monotonic()) - self._ticked_at >= self._tick_seconds:
            self._tick(now)

    def _tick(self, now: float) -> None:
        self._ticked_at, dispatcher, services = now, self._dispatcher, self._services
        if dispatcher.state == "ready":
            self._fleet.tick()
        elif dispatcher.state != "stopping" and now - self._started_at > _SHORT_START:
            if (state := "recovering" if self._compiled else "compiling") != dispatcher.state:
                dispatcher.enter(state)
                doing = "recovering the models" if self._compiled else "compiling or loading the kernels"
                log.info("%s, which can take a minute", doing)
            systemd.notify(f"STATUS={state}", "EXTEND_TIMEOUT_USEC=30000000")
        if services.transfers:
            services.readers.submit(None, services.transfers.expire)
        # Requests would wait for ever, or a revoked key go on working. A restart loses nothing.
        if not (services.are_alive() and all(thread.is_alive() for thread in self._threads)):
            raise Error("one of the daemon's threads has died; see the log above")
        if (fault := self.why_unhealthy()) is not None:
            log.error("the daemon needs a restart: %s", fault)
        elif systemd.watchdog_seconds():
            systemd.notify("WATCHDOG=1")

    def _ask_to_stop(self, *_: object) -> None:
        self._stop_asked = True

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
            recovery_seconds=self._recovery_seconds,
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
        """For how long the commit that is under way has lasted."""
        since = self._services.committer.busy_since
        return 0 if since is None else time.monotonic() - since
