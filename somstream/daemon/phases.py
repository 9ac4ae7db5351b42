"""The order of a daemon's life: compile, stand by, recover, serve, and then stop or stand by again."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from somstream.daemon import systemd
from somstream.daemon.calls import log
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.fleet import Fleet
from somstream.daemon.handlers.models import create
from somstream.daemon.main_loop import MainLoop
from somstream.daemon.memory import room_for_models
from somstream.daemon.services import Services
from somstream.models import warm_up
from somstream.protocol.errors import Busy
from somstream.protocol.ops import Create
from somstream.store import Standing

_SHORT_START = 3.0  # seconds for which requests wait while the daemon starts
_PAUSE = 0.1  # seconds
_DRAINING, _LAST_SNAPSHOTS = 10.0, 15.0  # seconds that each part of a stop may take
_SLOW_PHASES = {"compiling": "compiling or loading the kernels", "recovering": "recovering the models"}


class Phases:
    """For the main thread."""

    def __init__(
        self,
        services: Services,
        fleet: Fleet,
        dispatcher: Dispatcher,
        addresses: Mapping[str, str],
        stop_signals: Sequence[int],
    ) -> None:
        """`addresses` and `stop_signals` are filled in later."""
        self.recovery_seconds, self._stop_signals = 0.0, stop_signals
        self._services, self._store, self._fleet = services, services.store, fleet
        self._dispatcher, self._unannounced = dispatcher, addresses
        self._phase, self._began_at = "compiling", time.monotonic()

    async def run(self, main: MainLoop) -> None:
        self._main = main
        await self._aside(self._compile)
        while not self._stop_signals:
            await self._stand_by()
            await self._recover()
            await self._serve()
            await self._forget_models()

    def check(self) -> None:
        """Keep the state that clients see in step with the phase and the store. Call it often."""
        state, standing = self._phase, self._store.standing()
        if state == "ready" and standing is not Standing.ACTIVE:
            state = "reconnecting" if standing.has_term else "standby"
        if state in ("standby", "recovering") and not self._store.is_in_touch:
            state = "reconnecting"
        is_short_start = (
            self._dispatcher.state == "starting" and time.monotonic() - self._began_at < _SHORT_START
        )
        if state != self._dispatcher.state and not (is_short_start and state in _SLOW_PHASES):
            if self._dispatcher.state == "starting" and state in _SLOW_PHASES:
                log.info("%s, which can take a minute", _SLOW_PHASES[state])
            self._dispatcher.enter(state)
            systemd.notify(f"STATUS={state}")

    def _enter(self, phase: str) -> None:
        self._phase = phase
        self.check()

    async def _until(self, is_over: Callable[[], bool]) -> None:
        await self._main.run_until(lambda: bool(self._stop_signals) or is_over())

    async def _aside(self, work: Callable[[], None]) -> None:
        """On another thread, so that requests are refused and probes answered meanwhile."""
        done: Future[None] = Future()

        def run() -> None:
            try:
                work()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)
            self._services.outbox.wake()

        if not self._stop_signals:
            self._services.chores.submit(None, run)
            await self._until(done.done)
        if not self._stop_signals:
            done.result()

    def _compile(self) -> None:
        config = self._services.config
        warm_up(*config.compile_first)
        self._services.model_memory.limit = room_for_models(config.limits)

    def _has_term(self) -> bool:
        return self._store.standing().has_term

    async def _stand_by(self) -> None:
        self._enter("recovering")
        self._store.contend()
        await self._until(lambda: self._store.standing() is not Standing.CONTENDING)
        if self._store.standing() is Standing.STANDBY:
            self._enter("standby")
            self._announce(f"another daemon is active on {self._store}; standing by")
            await self._until(lambda: self._store.standing() is not Standing.STANDBY)
            self._began_at = time.monotonic()

    async def _recover(self) -> None:
        """A daemon that takes over serves while it loads, as its clients are already waiting."""
        self._enter("recovering")
        if self._store.is_shared:
            await self._aside(self._list_models)
            await self._aside(self._create_declared)
            self._services.chores.submit(None, self._load_models)
            await self._until(lambda: self._store.standing() in (Standing.ACTIVE, Standing.APART))
        else:
            for step in (self._fleet.list_stored, self._load_models, self._create_declared):
                await self._aside(step)

    def _list_models(self) -> None:
        while self._can_read():
            try:
                return self._fleet.list_stored()
            except Busy as error:
                log.error("%s; trying again", error.message)
            time.sleep(1)
        return None

    def _load_models(self) -> None:
        began = time.monotonic()
        self._fleet.load_all(self._can_read)
        self.recovery_seconds = time.monotonic() - began
        # A full collection over Numba's objects would stall every request for tens of milliseconds.
        gc.freeze()

    def _can_read(self) -> bool:
        """It waits out an outage of the database."""
        while (standing := self._store.standing()) is Standing.OUT_OF_TOUCH:
            time.sleep(_PAUSE)
        return standing.has_term

    def _create_declared(self) -> None:
        creations = {
            name: self._fleet.worker(name).ask(partial(create, request=Create(name, *template)))
            for name, template in self._services.config.declared().items()
        }
        for name, future in creations.items():
            if error := future.exception():
                log.error("model %s is not as the configuration has it: %s", name, error)

    async def _serve(self) -> None:
        if self._stop_signals or not self._has_term():
            return
        self._enter("ready")
        count, seconds = len(self._fleet.names()), time.monotonic() - self._began_at
        self._announce(f"{count} models from {self._services.config.state} in {seconds:.1f} s; ready")
        # The first test spares each request a look at the clock.
        await self._until(lambda: self._dispatcher.state != "ready" and not self._has_term())
        if self._stop_signals:
            await self._stop()

    def _announce(self, news: str) -> None:
        addresses, self._unannounced = self._unannounced, {}
        for purpose, address in addresses.items():
            log.info("listening for %s on %s", purpose, address)
        log.info("%s", news)
        systemd.notify("READY=1", f"STATUS={self._phase}")

    async def _forget_models(self) -> None:
        """Requests under way end first, so that none is told that its model does not exist."""
        if self._stop_signals:
            return
        log.warning("this daemon is no longer the active one, and forgets its models")
        self._enter("standby")
        await self._until(lambda: not self._dispatcher.queued.count)
        await self._aside(self._fleet.forget)
        gc.unfreeze()  # Otherwise their memory would never be freed.
        gc.collect()
        gc.freeze()
        self._began_at = time.monotonic()

    async def _stop(self) -> None:
        log.info("stopping")
        systemd.notify("STOPPING=1")
        self._enter("stopping")
        await self._within(_DRAINING, lambda: not self._dispatcher.queued.count)
        # With another daemon waiting, replaying the logs there is quicker than snapshots here.
        snapshots = [] if self._store.is_shared else list(self._fleet.snapshot())

        def are_taken() -> bool:
            while snapshots and snapshots[-1].done():
                snapshots.pop()
            return not snapshots

        await self._within(_LAST_SNAPSHOTS, are_taken)
        if snapshots:
            log.warning("some models have no fresh snapshot; the next start replays their logs")

    async def _within(self, seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        await self._main.run_until(lambda: is_over() or time.monotonic() > deadline)
