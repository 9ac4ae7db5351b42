"""The daemon's HTTP side, put together."""

from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from somstream.daemon.http.hosts import host_name
from somstream.daemon.http.server import Receive, Response, Scope, Server, ServerThread
from somstream.daemon.http.waiting import Bounds
from somstream.daemon.monitoring import model_metrics
from somstream.daemon.monitoring.daemon_metrics import DaemonMetrics, Meters
from somstream.daemon.monitoring.measurer import Measurer
from somstream.daemon.monitoring.messages import Request, plain, typed
from somstream.daemon.monitoring.monitored import MonitoredDaemon, why_not_serving
from somstream.daemon.monitoring.offloading import PooledResponses, SharedResponse
from somstream.daemon.monitoring.page import Page, may_see_page

_BOUNDS = Bounds(connections=256, seconds=10, unread_bytes=2**26)
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PAGE_THREADS = 4
_READ_ONLY = "This port serves only GET and HEAD. To send requests over HTTP, start the daemon with --api."
_REFUSAL = (
    "The live page shows the models' data, so it is served only to this machine, as localhost or "
    "127.0.0.1.\nUse a tunnel (ssh -L, kubectl port-forward), or start the daemon with --page-host NAME."
)


class MonitoringSite:
    """Serves /metrics, the probes and the live page from the moment it is made.

    `state` is the state's folder, if it has one.
    `page_hosts` are the names under which other machines may see the page.
    """

    def __init__(
        self,
        daemon: MonitoredDaemon,
        meters: Meters,
        *,
        host: str,
        port: int,
        state: Path | None,
        page_hosts: Iterable[str] = (),
    ) -> None:
        server = Server((host, port), self._respond, _BOUNDS)
        self._daemon, self._page_hosts = daemon, set(map(host_name, page_hosts))
        self._measurer = Measurer(daemon)
        self._daemon_metrics = DaemonMetrics(daemon, meters, state, self._measurer)
        self._scrapes = SharedResponse("scrape", self._scrape)
        self._page = PooledResponses("page", _PAGE_THREADS, Page(daemon, self._measurer).respond)
        self.url = server.url
        self._server = ServerThread(server)  # So that the probes can tell of a main thread that hangs.

    def close(self) -> None:
        for part in (self._server, self._scrapes, self._page, self._daemon_metrics, self._measurer):
            part.close()

    async def _respond(self, scope: Scope, _: Receive) -> Response:
        if scope["method"] not in ("GET", "HEAD"):
            return plain(_READ_ONLY, HTTPStatus.METHOD_NOT_ALLOWED)
        request = Request.of(scope)
        match request.path:
            case "/metrics":
                return await self._scrapes.get()
            case "/healthz":
                return _probe_response(self._daemon.why_unhealthy())
            case "/readyz":
                return _probe_response(why_not_serving(self._daemon))
            case "/startedz":
                problem = why_not_serving(self._daemon)
                return _probe_response(None if problem == "standby" else problem)
        if not may_see_page(request.peer, request.host, self._page_hosts):
            return plain(_REFUSAL, HTTPStatus.FORBIDDEN)
        return await self._page.get(request)

    def _scrape(self) -> Response:
        models = self._measurer.refresh()
        # A pair feeds one series for each model, in which an old count would look like a reset.
        if self._daemon.may_be_replaced():
            models = {}
        text = model_metrics.exposition(
            (name, model.status._replace(damaged=True) if model.found_damaged else model.status, model.lines)
            for name, model in models.items()
        )
        return typed(self._daemon_metrics.exposition() + text.encode(), _METRICS_TYPE)


def _probe_response(problem: str | None) -> Response:
    return plain(problem, HTTPStatus.SERVICE_UNAVAILABLE) if problem else plain("ok")
