"""The live page: who may see it, and its files."""

import re
from collections.abc import Collection
from http import HTTPStatus
from ipaddress import IPv6Address, ip_address

from somstream.daemon.monitoring.live import Live
from somstream.daemon.monitoring.measurer import Measurer
from somstream.daemon.monitoring.monitored import MonitoredDaemon
from somstream.daemon.monitoring.server import Request, Response, plain
from somstream.pages.assets import assets, to_json

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")


def host_name(header: str) -> str:
    """The name or address in a Host header, without its port. Empty if it is malformed."""
    match = _HOST.fullmatch(header.strip().lower())
    return (match[1] or match[2]) if match else ""


def may_see_page(peer: str, host: str, allowed_names: Collection[str]) -> bool:
    """Whether the page is asked for by a name that the operator allowed, or else wholly on loopback.

    The page shows users' data. The name matters because any web site can point its own at 127.0.0.1, and
    so read what is served there.
    """
    name = host_name(host)
    if name and name in allowed_names:
        return True
    return _is_loopback(peer) and (name == "localhost" or _is_loopback(name))


def _is_loopback(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


class Page:
    def __init__(self, daemon: MonitoredDaemon, measurer: Measurer) -> None:
        self._live, self._assets = Live(daemon, measurer), assets()

    def respond(self, request: Request) -> Response:
        if request.path == "/live.json":
            return Response(to_json(self._live.answer(request.query)), "application/json")
        asset = self._assets.get(request.path[1:] or "index.html")
        return Response(*asset) if asset else plain("not found", HTTPStatus.NOT_FOUND)
