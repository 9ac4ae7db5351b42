"""The live page: who may see it, and its files."""

from collections.abc import Collection
from http import HTTPStatus

from somstream.daemon.http.hosts import host_name, is_loopback
from somstream.daemon.http.server import Response
from somstream.daemon.monitoring.live import Live
from somstream.daemon.monitoring.measurer import Measurer
from somstream.daemon.monitoring.messages import Request, plain, typed
from somstream.daemon.monitoring.monitored import MonitoredDaemon
from somstream.pages.assets import assets, to_json


def may_see_page(peer: str, host: str, allowed_names: Collection[str]) -> bool:
    """Whether the page is asked for by a name that the operator allowed, or else wholly on loopback.

    The page shows users' data. The name matters because any web site can point its own at 127.0.0.1, and
    so read what is served there.
    """
    name = host_name(host)
    if name and name in allowed_names:
        return True
    return is_loopback(peer) and is_loopback(name)


class Page:
    def __init__(self, daemon: MonitoredDaemon, measurer: Measurer) -> None:
        self._live, self._assets = Live(daemon, measurer), assets()

    def respond(self, request: Request) -> Response:
        if request.path == "/live.json":
            return typed(to_json(self._live.answer(request.query)), "application/json")
        asset = self._assets.get(request.path[1:] or "index.html")
        return typed(*asset) if asset else plain("not found", HTTPStatus.NOT_FOUND)
