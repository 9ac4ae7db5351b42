"""The JSON that the live page polls: the fleet, or one model."""

import heapq
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import CancelledError
from typing import Any, get_args

import numpy as np

from somstream.daemon.monitoring.health import Health, Suspect, Trouble, suspects_of
from somstream.daemon.monitoring.measurement import Measurement
from somstream.daemon.monitoring.measurer import TIMEOUT, Measurer, TrackedModel
from somstream.daemon.monitoring.monitored import MonitoredDaemon, why_not_serving
from somstream.models import Encoder, Model
from somstream.models.views import CodebookViews
from somstream.pages.drawings import feature_name, features_to_draw, incident_json, map_json, states_json
from somstream.protocol.errors import Error
from somstream.protocol.labels import label_keys
from somstream.protocol.release import RELEASE
from somstream.protocol.samples import Samples

_LISTED_MODELS, _MOST_LISTED_MODELS = 100, 2000
_MOST_SUSPECTS, _MOST_TRACES = 64, 3
_MOST_INCIDENTS = 100
_STATS = (
    *("quantization_error", "topographic_error", "novel_ratio", "missing_ratio", "accuracy", "live_accuracy"),
    *("units", "dead_units", "normal", "incidents"),
)
_ORDER = {trouble: place for place, trouble in enumerate(get_args(Trouble))}


class Live:
    def __init__(self, daemon: MonitoredDaemon, measurer: Measurer) -> None:
        self._daemon, self._measurer = daemon, measurer
        self._views: CodebookViews | None = None
        """Of the version that was shown last, since the page asks twice a second."""

    def answer(self, query: Mapping[str, str]) -> dict[str, Any]:
        """One `model`, with its map unless the page `has` it; or the `most` urgent that match `find`."""
        reply: dict[str, Any] = {"release": RELEASE, "now": time.time()}
        if problem := why_not_serving(self._daemon):
            return reply | {"not_ready": problem}
        name = query.get("model")
        models = self._measurer.models() if name else self._measurer.refresh()
        if not name:
            reply |= _fleet(models, query) | {"endpoint": self._daemon.endpoint()}
        elif name not in models:
            reply["problem"] = "There is no model of this name. It may have been dropped."
        else:
            reply |= self._model_or_problem(models[name], query.get("has"))
        return reply | {"counts": Counter(_health(model).condition for model in models.values())}

    def _model_or_problem(self, model: TrackedModel, has: str | None) -> dict[str, Any]:
        try:
            measurement = self._measurer.measure(model)
            is_monitored = "normal" in measurement.description.stats
            story = self._daemon.inspect(model.name, _story).result(TIMEOUT) if is_monitored else {}
        except Error as error:
            return {"problem": error.message}
        except (TimeoutError, CancelledError):
            return {"busy": True}
        return {"model": _entry(model) | story | self._details(model, measurement, has)}

    def _details(self, model: TrackedModel, measurement: Measurement, has: str | None) -> dict[str, Any]:
        description, served, fresh = measurement.description, measurement.served, measurement.fresh
        stats, names, suspects = (
            measurement.fresh_stats,
            description.options.get("features"),
            suspects_of(measurement),
        )
        shown = {
            "answered": model.status.answered.count,
            "pinned": description.pinned is not None,
            "stats": {key: stats.get(key) for key in _STATS},
            "trend": model.trend.to_json(),
            "suspect_count": len(suspects),
            "suspects": [
                {"name": feature_name(each.feature, names)} | each._asdict()
                for each in suspects[:_MOST_SUSPECTS]
            ],
        }
        if served is None:
            return shown
        views = self._views
        if views is None or views.codebook.version != served.version:
            views = self._views = CodebookViews(served.codebook)
        features = sorted(features_to_draw(views, [suspect.feature for suspect in suspects]))
        shown["version"], shown["map_key"] = served.version, f"{served.version}.{hash(tuple(features))}"
        if has != shown["map_key"]:
            shown["map"] = map_json(views, features, views.codebook.features)
        if fresh is not None:
            shown["recent"] = _recent(served, fresh, views) | {
                "traces": _traces(served, fresh, suspects, names)
            }
        relevances = stats.get("relevances")
        shown["planes"] = [
            {"feature": at, "relevance": relevances[at] if relevances else None} for at in features
        ]
        shown["class_counts"] = _class_counts(stats, views)
        return shown


def _health(model: TrackedModel) -> Health:
    if model.status.damaged or model.found_damaged:
        return Health("damaged")
    return model.health if model.status.loaded else Health("out of service")


def _entry(model: TrackedModel) -> dict[str, Any]:
    status = model.status
    own = {"name": model.name, "kind": model.kind, "seen": status.seen, "heard_at": status.heard_at}
    return own | _health(model)._asdict()


def _fleet(models: Mapping[str, TrackedModel], query: Mapping[str, str]) -> dict[str, Any]:
    def urgency(model: TrackedModel) -> tuple[int, float, str]:
        health = _health(model)
        return _ORDER.get(health.condition, len(_ORDER)), -health.severity, model.name

    words, most = query.get("find", "").lower().split(), query.get("most", "")
    matching = [model for name, model in models.items() if all(word in name.lower() for word in words)]
    count = min(int(most), _MOST_LISTED_MODELS) if most.isdecimal() and len(most) < 10 else _LISTED_MODELS
    listed = [_entry(model) for model in heapq.nsmallest(count, matching, urgency)]
    return {"matching": len(matching), "models": listed, "can_list_more": count < _MOST_LISTED_MODELS}


def _story(model: Model) -> dict[str, Any]:
    incidents, states = model.incidents(), model.states()
    return {
        "incident_count": len(incidents),
        "incidents": [incident_json(incident) for incident in incidents[-_MOST_INCIDENTS:]],
        "states": states_json(states, model.options.features),
    }


def _class_counts(stats: dict[str, Any], views: CodebookViews) -> list[int] | None:
    """For each of the version's classes, which may not be the live model's."""
    if not stats.get("class_counts"):
        return None
    counts = dict(zip(label_keys(stats["classes"]), stats["class_counts"], strict=True))
    return [counts.get(key, 0) for key in label_keys(views.codebook.classes)]


def _recent(served: Encoder, samples: Samples, views: CodebookViews) -> dict[str, Any]:
    columns = served.to_columns(samples)
    codes, _, novelty = served.match_columns(columns)
    recent = {"codes": codes, "novelty": novelty.round(3)}
    if views.grid is None:
        recent["points"] = views.flatten(columns.values) * (1, -1)
    return recent


def _traces(served: Encoder, samples: Samples, suspects: list[Suspect], names: Any) -> list[dict[str, Any]]:
    """The latest readings of the first features that are suspect and are numbers."""
    if samples.offsets is not None:
        return []
    values = served.layout.without_placeholders(samples).values
    features = [each.feature for each in suspects if each.feature not in (samples.levels or ())]
    return [
        {"name": feature_name(feature, names), "values": values[:, feature]}
        for feature in features[:_MOST_TRACES]
        if not np.isnan(values[:, feature]).all()
    ]
