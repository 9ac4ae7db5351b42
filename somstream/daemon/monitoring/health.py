"""Whether a model's machine is well, since when, and which sensor says otherwise."""

import time
from typing import Literal, NamedTuple

import numpy as np

from somstream.daemon.monitoring.measurement import Measurement, stuck_features
from somstream.pages.drawings import feature_name

Trouble = Literal["damaged", "out of service", "incident", "novel", "dead sensor", "drifting"]
Condition = Trouble | Literal["well", "learning", "unheard", "empty", "unmeasured"]
"""The troubles are in the order of their urgency."""

_NOVEL_SHARE = 0.2  # as in the alert rules
_MIN_SAMPLES = 16
_MIN_SAMPLES_TO_BE_DEAD = 200
_ODD_RESIDUAL, _ODD_SHARE = 3, 0.25  # times the median feature's residual, and of the worst one's
_SHOWN_MISSING_SHARE = 0.1


class Health(NamedTuple):
    condition: Condition
    since: float | None = None
    """In Unix seconds."""
    sensor: str | None = None
    sign: str | None = None
    severity: float = 0
    """By which models with the same trouble are ordered."""
    state: int | str | None = None
    """The name or id of the operating state that it is in, if it has several."""


class Suspect(NamedTuple):
    """A feature that is in some way not right."""

    feature: int
    sign: str
    share: float | None = None
    """Of its values that are missing."""


UNMEASURED = Health("unmeasured")


def health_of(measurement: Measurement, before: Health) -> Health:
    stats, incidents = measurement.description.stats, measurement.incidents
    states = {each["id"]: each["name"] or each["id"] for each in stats.get("states", ())}
    state = states.get(stats.get("state")) if len(states) > 1 and measurement.is_watched else None
    if still_open := [incident for incident in incidents if incident.outcome == "open"]:
        # The first is named, since later ones often follow from it.
        first, peak = still_open[0], max(incident.peak for incident in still_open)
        return Health("incident", first.start_time, feature_name(first.features[0]), first.sign, peak, state)
    health = _without_incident(measurement)._replace(state=state)
    since = before.since if health.condition == before.condition else time.time()
    if health.condition != "well":
        return health._replace(since=since)
    # An incident may have come and gone between two measurements.
    times = [incident.end_time for incident in incidents]
    times += [since] if before.condition in ("well", "novel", "dead sensor", "drifting") else []
    return health._replace(since=max(filter(None, times), default=None))


def _without_incident(measurement: Measurement) -> Health:
    stats, fresh = measurement.fresh_stats, measurement.fresh
    if fresh is None:
        return Health("unheard" if measurement.served else "empty")
    names = measurement.description.options.get("features")
    if _is_novel(measurement):
        if not (far := _far_off(measurement)):
            return Health("novel", severity=stats["novel_ratio"])
        return Health("novel", None, feature_name(far[0], names), "far off", stats["novel_ratio"])
    dead = np.flatnonzero(np.array(stats.get("missing_by_feature", ())) == 1)
    if len(dead) and fresh.count >= _MIN_SAMPLES_TO_BE_DEAD:
        return Health("dead sensor", None, feature_name(int(dead[0]), names), "missing", len(dead))
    if stats["drifting"] and not stats.get("monitored"):
        return Health("drifting")
    is_learning = stats["normal"] == "learning" if stats.get("monitored") else "novel_ratio" not in stats
    return Health("learning" if is_learning else "well")


def _is_novel(measurement: Measurement) -> bool:
    fresh = measurement.fresh
    return bool(fresh and fresh.count >= _MIN_SAMPLES and measurement.unwatched_novel_ratio > _NOVEL_SHARE)


def _far_off(measurement: Measurement) -> list[int]:
    """The features that account for most of the latest samples' distance from the map, worst first."""
    served, fresh = measurement.served, measurement.fresh
    if served is None or fresh is None or served.codebook.weights is None:
        return []
    columns = served.to_columns(fresh)
    offsets = served.space.explain("residual", columns, served.match_columns(columns)[0])
    sizes = np.abs(served.layout.residuals(offsets, columns.values))
    means = np.nansum(sizes, 0) / np.maximum(np.isfinite(sizes).sum(0), 1)
    usual = np.sort(means)[(len(means) - 1) // 2] * (len(means) > 1)
    order = np.argsort(-means, kind="stable")
    return list(order[means[order] > max(_ODD_RESIDUAL * usual, _ODD_SHARE * means.max())].tolist())


def suspects_of(measurement: Measurement) -> list[Suspect]:
    """Among all features, the most urgent first."""
    stats, names = measurement.fresh_stats, list(measurement.description.options.get("features") or ())
    found = [
        Suspect(
            feature if isinstance(feature, int) else names.index(feature), incident.sign if not at else "also"
        )
        for incident in measurement.incidents
        if incident.outcome == "open"
        for at, feature in enumerate(incident.features)
    ]
    found.sort(key=lambda suspect: suspect.sign == "also")
    missing = np.array(stats.get("missing_by_feature", ()))
    found += [
        Suspect(feature, "far off") for feature in (_far_off(measurement) if _is_novel(measurement) else ())
    ]
    found += [
        Suspect(feature, "gaps", float(missing[feature]))
        for feature in np.argsort(-missing, kind="stable").tolist()
        if missing[feature] > _SHOWN_MISSING_SHARE
    ]
    found += [Suspect(feature, "constant") for feature in stuck_features(stats, measurement.fresh) or ()]
    first: dict[int, Suspect] = {}
    for suspect in found:
        if first.setdefault(suspect.feature, suspect).sign == "also":  # Any other sign says more.
            first[suspect.feature] = suspect
    return list(first.values())
