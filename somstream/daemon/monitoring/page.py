"""The live page: who may see it, its files, and the JSON that it polls."""

import math
import re
from collections.abc import Collection
from concurrent.futures import CancelledError
from http import HTTPStatus
from importlib.resources import files
from ipaddress import IPv6Address, ip_address
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np

from somstream.daemon.monitoring.measurer import TRENDS, Measurement, Measurer, TrackedModel
from somstream.daemon.monitoring.monitored import MonitoredDaemon
from somstream.daemon.monitoring.server import Request, Response, plain
from somstream.models import Encoder
from somstream.models.views import CodebookViews
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import Error, NotReady, UnknownModel
from somstream.protocol.release import RELEASE
from somstream.protocol.samples import Samples

_MAX_LISTED_MODELS, _MAX_PLANES = 200, 24
_MAX_VALUES = 2**17  # of all planes, or all filters
_SHADES = 255
_HEADLINE = ("quantization_error", "topographic_error", "novel_ratio", "missing_ratio", "accuracy")
_DETAILS = ("live_accuracy", "units", "dead_units", "versions", "drifting")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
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
        self._daemon, self._measurer = daemon, measurer
        self._views: CodebookViews | None = None
        """Of the version that was shown last, since the page asks twice a second."""
        self._files = {
            f"/{file.name}": Response(
                file.read_bytes(), f"{_TYPES[PurePath(file.name).suffix]}; charset=utf-8"
            )
            for file in (files(__package__) / "static").iterdir()
            if PurePath(file.name).suffix in _TYPES
        }

    def respond(self, request: Request) -> Response:
        if request.path == "/live.json":
            body = msgspec.json.encode(self._live(request.query), enc_hook=lambda array: array.tolist())
            return Response(body, "application/json")
        name = "/index.html" if request.path == "/" else request.path
        return self._files.get(name) or plain("not found", HTTPStatus.NOT_FOUND)

    def _live(self, query: dict[str, str]) -> dict[str, Any]:
        """The models whose names have `find` in them, and `model`, with its map unless that is `have`."""
        models, wanted = self._measurer.models(), query.get("find", "").lower()
        names = sorted(name for name in models if wanted in name.lower())
        listed = [_list_entry(models[name]) for name in names[:_MAX_LISTED_MODELS]]
        name = query.get("model") or min(names or models, default="")
        reply = {
            "release": RELEASE,
            "count": len(models),
            "matching": len(names),
            "models": listed,
            "name": name,
        }
        try:
            if problem := self._daemon.why_not_ready():
                raise NotReady(f"the daemon is not ready: {problem}")
            if not name:
                return reply
            if name not in models:
                raise UnknownModel("there is no model of this name")
            measurement = self._measurer.measure(models[name])
        except Error as error:
            return reply | {"problem": error.message}
        except (TimeoutError, CancelledError):
            return reply | {"busy": True}
        return reply | {"model": self._model_json(models[name], measurement, query.get("have"))}

    def _model_json(self, model: TrackedModel, measurement: Measurement, have: str | None) -> dict[str, Any]:
        """What the page shows of one model. The version's own part is left out if the page has it."""
        (description, served, samples), stats = measurement, measurement.description.stats
        trends = np.reshape(model.trend, (-1, len(TRENDS) + 1)).T
        shown = {
            "kind": description.kind,
            "seen": description.seen,
            "answered": model.status.answered.count,
            "pinned": description.pinned is not None,
            "stats": {key: stats.get(key) for key in _HEADLINE + _DETAILS},
            "trend": dict(zip(("time", *TRENDS), trends, strict=True)),
        }
        if served is None:
            return shown
        views = self._views
        if views is None or views.codebook.version != served.version:
            views = self._views = CodebookViews(served.codebook)
        features = views.most_varying_features(max(min(_MAX_PLANES, _MAX_VALUES // views.codebook.units), 1))
        shown["version"] = served.version
        if have != served.version:
            shown["map"] = _map(views, features)
        if samples is not None and samples.count:
            shown["recent"] = _recent(served, samples, views, features)
        shown["class_counts"] = _class_counts(stats, views)
        shown["features"] = _sensors(measurement, features)
        return shown


def _list_entry(model: TrackedModel) -> dict[str, Any]:
    troubles = {
        "damaged": model.status.damaged or model.found_damaged,
        "out of service": not model.status.loaded,
        "drifting": model.drifting,
    }
    trouble = next((name for name, applies in troubles.items() if applies), None)
    return {"name": model.name, "kind": model.kind, "seen": model.status.seen, "trouble": trouble}


def _class_counts(stats: dict[str, Any], views: CodebookViews) -> list[int] | None:
    """For each of the version's classes, which may not be the live model's."""
    if not stats.get("class_counts"):
        return None
    counts = dict(zip(stats["classes"], stats["class_counts"], strict=True))
    return [counts.get(label, 0) for label in views.codebook.classes]


def _sensors(measurement: Measurement, features: list[int]) -> list[dict[str, Any]]:
    stats, stuck = measurement.description.stats, set(measurement.stuck or ())
    missing, relevances = stats.get("missing_by_feature"), stats.get("relevances")
    return [
        {
            "missing": missing[feature] if missing else 0,
            "stuck": feature in stuck,
            "relevance": relevances[feature] if relevances else None,
        }
        for feature in features
    ]


def _shaded(values: Array) -> dict[str, Any]:
    """Values as small integers over their range, which are short in JSON."""
    low, high = float(values.min()), float(values.max())
    shades = np.rint((values - low) / ((high - low) or math.inf) * _SHADES).astype(np.uint8)
    return {"low": low, "high": high, "shades": shades}


def _map(views: CodebookViews, features: list[int]) -> dict[str, Any]:
    book = views.codebook
    return {
        "shape": book.shape,
        "wrap": book.wrap,
        "dim": views.features.count,
        "columns": book.dim,
        "cell": views.layout.cell,
        "centers": views.layout.centers,
        "chained": views.layout.chained,
        "axes": views.axis_names,
        "heights": None if views.u_matrix is None else _shaded(views.u_matrix),
        "hits": views.hits(),
        # As text, because JavaScript would round a large integer.
        "classes": [str(label) for label in book.classes],
        "labels": views.unit_classes,
        "planes": [
            {"name": views.feature_names[feature], "words": views.words(feature)}
            | _shaded(views.plane(feature))
            for feature in features
        ],
        "filters": _filters_in_percent(views.filters()),
    }


def _filters_in_percent(filters: Floats | None) -> Array | None:
    """The first two basis vectors of each module in percent, or one, or none if even that is too much."""
    if filters is None:
        return None
    fitting = min(2, 2 * _MAX_VALUES // filters[:, 0].size)
    return np.rint(filters[:, :fitting] * 100).astype(np.int8) if fitting else None


def _recent(served: Encoder, samples: Samples, views: CodebookViews, features: list[int]) -> dict[str, Any]:
    columns = served.to_columns(samples)
    codes, distances, novelty = served.match_columns(columns)
    recent = {"codes": codes, "distances": distances, "novelty": novelty.round(3)}
    if features:
        offsets = served.space.explain("residual", columns, codes)
        residuals = np.abs(served.layout.residuals(offsets, columns.values)[:, features])
        recent["residuals"] = np.nansum(residuals, 0) / np.maximum(np.isfinite(residuals).sum(0), 1)
    if views.grid is None:
        recent["points"] = views.flatten(columns.values) * (1, -1)
    return recent
