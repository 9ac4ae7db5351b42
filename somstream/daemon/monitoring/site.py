"""The daemon's HTTP side, put together."""

from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from somstream.daemon.monitoring import model_metrics
from somstream.daemon.monitoring.access import host_name, may_see_page
from somstream.daemon.monitoring.daemon_metrics import DaemonMetrics
from somstream.daemon.monitoring.meters import Meters
from somstream.daemon.monitoring.page import Page
from somstream.daemon.monitoring.readings import Readings
from somstream.daemon.monitoring.server import Request, Response, Server, plain
from somstream.daemon.monitoring.subject import Subject

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REFUSAL = (
    "The live page shows the models' data, so it is served only to this machine, as localhost or "
    "127.0.0.1.\nUse a tunnel (ssh -L, kubectl port-forward), or start the daemon with --page-host NAME."
)


class MonitoringSite:
    """Serves /metrics, /healthz, /readyz and the live page from the moment it is made.

    `page_hosts` are the names under which other machines may see the page.
    """

    def __init__(
        self,
        subject: Subject,
        meters: Meters,
        *,
        host: str,
        port: int,
        state: Path,
        page_hosts: Iterable[str] = (),
    ) -> None:
        self._server = Server(host, port, self._respond)
        self._subject, self._page_hosts = subject, set(map(host_name, page_hosts))
        self._readings = Readings(subject)
        self._daemon_metrics = DaemonMetrics(subject, meters, state, self._readings)
        self._page = Page(subject, self._readings)
        self.url = self._server.url
        self._server.start()

    def close(self) -> None:
        self._server.close()
        self._readings.close()

    def _respond(self, request: Request) -> Response:
        match request.path:
            case "/metrics":
                return self._scrape()
            case "/healthz":
                return _verdict(self._subject.why_unhealthy())
            case "/readyz":
                return _verdict(self._subject.why_unhealthy() or self._subject.why_not_ready())
        if not may_see_page(request.peer, request.host, self._page_hosts):
            return plain(_REFUSAL, HTTPStatus.FORBIDDEN)
        return self._page.respond(request)

    def _scrape(self) -> Response:
        text = model_metrics.exposition(
            (name, status._replace(damaged=True) if reading.damaged else status, reading.lines)
            for name, (status, reading) in self._readings.fresh().items()
        )
        return Response(self._daemon_metrics.exposition() + text.encode(), _METRICS_TYPE)


def _verdict(problem: str | None) -> Response:
    return plain(problem, HTTPStatus.SERVICE_UNAVAILABLE) if problem else plain("ok")
