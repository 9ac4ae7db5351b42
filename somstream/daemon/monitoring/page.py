"""The live page: its files, and the JSON that it polls."""

from concurrent.futures import CancelledError
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np

from somstream.daemon.monitoring import scenes
from somstream.daemon.monitoring.readings import Readings
from somstream.daemon.monitoring.server import Request, Response, plain
from somstream.daemon.monitoring.subject import Subject
from somstream.protocol.errors import Error, NotReady, UnknownModel
from somstream.protocol.release import RELEASE

_LISTED = 200  # models
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def _as_lists(value: np.ndarray[Any, Any] | np.generic) -> Any:
    return value.tolist()


class Page:
    def __init__(self, subject: Subject, readings: Readings) -> None:
        self._subject, self._readings = subject, readings
        self._stage = scenes.Stage()
        self._files = {
            f"/{file.name}": Response(
                file.read_bytes(), f"{_TYPES[PurePath(file.name).suffix]}; charset=utf-8"
            )
            for file in (files(__package__) / "static").iterdir()
            if PurePath(file.name).suffix in _TYPES
        }

    def respond(self, request: Request) -> Response:
        if request.path == "/live.json":
            body = msgspec.json.encode(self._live(request.query), enc_hook=_as_lists)
            return Response(body, "application/json")
        name = "/index.html" if request.path == "/" else request.path
        return self._files.get(name) or plain("not found", HTTPStatus.NOT_FOUND)

    def _live(self, query: dict[str, str]) -> dict[str, Any]:
        """The models whose names have `find` in them, and `model`, with its map unless that is `have`."""
        models, wanted = self._readings.current(), query.get("find", "").lower()
        names = sorted(name for name in models if wanted in name.lower())
        listed = [scenes.listing(name, *models[name]) for name in names[:_LISTED]]
        name = query.get("model") or min(names or models, default="")
        reply = {
            "release": RELEASE,
            "count": len(models),
            "matching": len(names),
            "models": listed,
            "name": name,
        }
        try:
            if problem := self._subject.why_not_ready():
                raise NotReady(f"the daemon is not ready: {problem}")
            if not name:
                return reply
            if name not in models:
                raise UnknownModel("there is no model of this name")
            status, reading = models[name]
            glance = self._readings.glance(name, status, reading)
        except Error as error:
            return reply | {"problem": error.message}
        except (TimeoutError, CancelledError):
            return reply | {"busy": True}
        return reply | {"model": self._stage.scene(glance, reading, query.get("have"))}
