"""A daemon's life: start, loop, stop."""

import gc
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from somstream.daemon import systemd
from somstream.daemon.calls import INGEST, log
from somstream.daemon.config import Config
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.fleet import Fleet
from somstream.daemon.keys import Keyring
from somstream.daemon.monitoring import Figures, Meters, ModelStatus, MonitoringSite
from somstream.daemon.outlet import Outbox, Outlet
from somstream.daemon.services import Services
from somstream.daemon.slot import unknown_model
from somstream.daemon.sockets import Sockets
from somstream.models import Model, warm_up
from somstream.protocol.errors import Conflict, Error, NotReady
from somstream.protocol.requests import OPS
from somstream.store import Store

T = TypeVar("T")

_ROUND = 256  # messages that are read before any is answered
_SHORT_START = 3.0  # seconds, as are the next three
_DRAINING, _LAST_SNAPSHOTS = 10.0, 15.0
_HUNG = 120.0


def serve(config: Config) -> None:
    """Run a daemon in this process, until SIGTERM or SIGINT."""
    os.umask(0o077)
    with suppress(ValueError):  # Each client takes a descriptor, and the usual allowance is 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # By default, a thread that is busy in Python holds up the socket thread for 5 ms at a time.
    sys.setswitchinterval(0.0002)
    with ExitStack() as resources:
        Server(config, resources).run()
    log.info("stopped")


class Server:
    """It is also the `Subject` that monitoring watches."""

    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config, self._meters, self._outbox = config, Meters(OPS), Outbox()
        self._stop_asked, self._compiled, self._recovery_seconds = False, False, 0.0
        self._started_at = self._ticked_at = time.monotonic()
        self._tick_seconds = min((systemd.watchdog_seconds() or 4) / 4, 1)
        signal.set_wakeup_fd(self._outbox.bell.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_stop)
        keyring = Keyring(config.keys, self._count_refusal) if config.keys else None
        store = resources.enter_context(closing(Store(config.state)))
        self._sockets = resources.enter_context(closing(Sockets(config, keyring)))
        self._services = Services(config, store, self._meters, self._outbox)
        self._fleet = Fleet(self._services)
        self._outlet = Outlet(self._sockets, self._meters, config.limits.queued_bytes)
        self._dispatcher = Dispatcher(
            self._sockets, self._outlet, self._fleet, self._services, self._meters, keyring
        )
        self._addresses = dict(self._sockets.addresses)
        if address := config.http_address():
            self._addresses["http"] = resources.enter_context(closing(self._monitor(*address))).url
        self._poller = select.poll()
        self._poller.register(self._outbox.ear, select.POLLIN)
        for source in filter(None, (self._sockets.requests, self._sockets.ingest)):
            self._poller.register(source.fileno(), select.POLLIN)

    def run(self) -> None:
        started: Future[None] = Future()
        self._services.chores.submit(None, lambda: self._start(started))
        self._loop_until(lambda: started.done() or self._stop_asked)
        if self._stop_asked:
            return
        started.result()
        self._announce()
        self._loop_until(lambda: self._stop_asked)
        self._stop()

    def _monitor(self, host: str, port: int) -> MonitoringSite:
        config = self._config
        try:
            return MonitoringSite(
                self, self._meters, host=host, port=port, state=config.state, page_hosts=config.page_host
            )
        except OSError as error:
            raise Conflict(f"cannot listen for http on {config.http}: {error.strerror}") from None

    def _start(self, started: Future[None]) -> None:
        try:
            warm_up()
            self._compiled, began = True, time.monotonic()
            self._fleet.recover(self._config.declared())
            self._recovery_seconds = time.monotonic() - began
            # A full collection over Numba's objects would stall every request for tens of milliseconds.
            gc.freeze()
            started.set_result(None)
        except Exception as error:
            started.set_exception(error)
        self._outbox.ring()

    def _announce(self) -> None:
        self._dispatcher.enter("ready")
        for purpose, address in self._addresses.items():
            log.info("listening for %s on %s", purpose, address)
        count, state = len(self._fleet.names()), self._config.state
        log.info("%d models from %s in %.1f s; ready", count, state, time.monotonic() - self._started_at)
        systemd.notify("READY=1", "STATUS=ready")

    def _stop(self) -> None:
        log.info("stopping")
        systemd.notify("STOPPING=1")
        self._dispatcher.enter("stopping")
        deadline = time.monotonic() + _DRAINING
        self._loop_until(lambda: not self._outlet.queued.count or time.monotonic() > deadline)
        if wait(self._fleet.snapshot(), _LAST_SNAPSHOTS).not_done:
            log.warning("some models have no fresh snapshot; the next start replays their logs")
        self._outlet.deliver(self._outbox)

    def _loop_until(self, is_over: Callable[[], bool]) -> None:
        """A socket's descriptor only signals changes, so it sleeps only after finding every socket empty."""
        receive, outbox, outlet = self._dispatcher.receive, self._outbox, self._outlet
        requests, ingest, ear = self._sockets.requests, self._sockets.ingest, outbox.ear.fileno()
        most = _ROUND
        while not is_over():
            if outbox.items:
                outlet.deliver(outbox)
                if is_over():
                    return
            count = receive(requests, most)
            if ingest is not None:
                if self._dispatcher.state == "ready" and outlet.queued.has_room(INGEST):
                    count += receive(ingest, most)
                else:
                    ingest.poll(0)  # Its senders wait, but its descriptor must be cleared.
            most, now = _ROUND, time.monotonic()
            if now - self._ticked_at >= self._tick_seconds:
                self._tick(now)
            elif not count:
                for descriptor, _ in self._poller.poll(1000 * self._tick_seconds):
                    if descriptor == ear:
                        outbox.ear.recv(4096)
                most = 1  # A lone request is answered before looking for more.

    def _tick(self, now: float) -> None:
        self._ticked_at, dispatcher, services = now, self._dispatcher, self._services
        if dispatcher.state == "ready":
            self._fleet.tend()
        elif dispatcher.state != "stopping" and now - self._started_at > _SHORT_START:
            if (state := "recovering" if self._compiled else "compiling") != dispatcher.state:
                dispatcher.enter(state)
                doing = "recovering the models" if self._compiled else "compiling or loading the kernels"
                log.info("%s, which can take a minute", doing)
            systemd.notify(f"STATUS={state}", "EXTEND_TIMEOUT_USEC=30000000")
        if self._sockets.events is not None:
            self._sockets.events.poll(0)  # Only when it is used does it let go of subscribers that left.
        self._outlet.release_sent()
        if services.transfers:
            services.readers.submit(None, services.transfers.expire)
        if not services.are_alive():  # Requests would wait for ever, and a restart loses nothing.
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
            lane.name: ModelStatus(view.revision, view.seen, view.answered, view.damaged)
            for lane in self._fleet.all()
            if (view := lane.view) is not None
        }

    def inspect(self, name: str, look: Callable[[Model], T]) -> Future[T]:
        lane, reason = self._fleet.lanes.get(name), self.why_not_ready()
        if lane is not None and reason is None:
            return lane.ask(lambda slot: look(slot.require().model))
        refusal: Future[T] = Future()
        refusal.set_exception(NotReady(f"the daemon is {reason}") if reason else unknown_model(name))
        return refusal

    def figures(self) -> Figures:
        queued, services = self._outlet.queued, self._services
        return Figures(
            queued_requests=queued.count,
            queued_bytes=queued.used,
            queue_limit_bytes=queued.limit,
            log_bytes=self._fleet.log_bytes(),
            last_snapshot=services.committer.last_snapshot,
            producers=services.producers.used,
            recovery_seconds=self._recovery_seconds,
        )

    def why_not_ready(self) -> str | None:
        return None if self._dispatcher.state == "ready" else self._dispatcher.state

    def why_unhealthy(self) -> str | None:
        now = time.monotonic()
        if now - (self._services.committer.busy_since or now) > _HUNG:
            return "a commit hangs"
        return "the socket thread hangs" if now - self._ticked_at > _HUNG else None
