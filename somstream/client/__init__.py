"""Clients of the daemon. Each method is written once, as a plan with no I/O, which both clients run."""

from somstream.client.clients import AsyncClient, AsyncRemoteModel, Client, RemoteModel
from somstream.client.events import AsyncEvents, Event, Events
from somstream.client.pool import DEFAULT_ENDPOINT
from somstream.client.stream import AsyncStream, Stream
from somstream.protocol.results import Pong

__all__ = [
    "DEFAULT_ENDPOINT",
    "AsyncClient",
    "AsyncEvents",
    "AsyncRemoteModel",
    "AsyncStream",
    "Client",
    "Event",
    "Events",
    "Pong",
    "RemoteModel",
    "Stream",
]
