"""Clients of the daemon. Each op is written once, as a plan with no I/O, which either client carries out."""

from somstream.client.asynchronous import AsyncClient, AsyncRemoteModel
from somstream.client.blocking import Client, RemoteModel
from somstream.client.events import AsyncEvents, Event, Events
from somstream.client.pool import DEFAULT_ENDPOINT
from somstream.client.session import Pong
from somstream.client.stream import AsyncStream, Stream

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
