"""The metrics of each model, kept as text, because formatting them is most of a large scrape's cost."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from somstream.daemon.monitoring.monitored import ModelStatus
from somstream.protocol.results import Description

DETAILS_PER_MODEL = 32
"""The most features or classes that one metric lists for one model."""
DETAILS_IN_ALL = 20_000
_DEAD_FEATURE_MISSING_SHARE = 0.99

_HELP = {
    "samples_learned_total": "Samples or episodes that the model has learned.",
    "samples_answered_total": "Samples or episodes encoded or classified since the daemon started.",
    "model_damaged": "1 if the model's stored data failed its checks.",
    "model_out_of_service": "1 if the model is not loaded, although no damage was found.",
    "model_info": "The model's kind.",
    "versions_published_total": "Versions that the model has ever published.",
    "versions": "Versions that the model keeps.",
    "pinned": "1 if answers come from a pinned version.",
    "monitored": "1 while a monitor follows the model's stream, and 0 if of late it has only been asked.",
    "incidents_total": "Incidents that the model has ever had.",
    "incidents_absorbed_total": "Changes that lasted, and so became normal.",
    "incidents_open": "Incidents that are open.",
    "incident_score": "An open incident's score over the latest samples, with its worst feature.",
    "incident_ended": "1 for the last incident that passed, and for the last that was absorbed.",
    "states": "Operating states that the model tells apart.",
    "current_state": "1 for the operating state that the model is in.",
    "state_switches_total": "Switches from one operating state to another.",
    "drifting": "1 while the learned stream differs from what the latest version knows.",
    "drifts_total": "Times that the learned stream has begun to drift.",
    "units": "Units or prototypes in the version being served.",
    "dead_units": "Units of the version being served that win none of the remembered samples.",
    "quantization_error": "Mean distance from the latest samples to the version being served.",
    "topographic_error_ratio": "Share of the latest samples whose two nearest units are not neighbors.",
    "novel_ratio": "Share of the latest samples with novelty over 1 under the version being served.",
    "missing_ratio": "Share of the latest samples' values that are missing.",
    "dead_features": "Features that are missing from at least 99% of the latest samples.",
    "stuck_features": "Features that have one value in all the latest samples.",
    "accuracy_ratio": "Share of recent labelled samples that are classified right by what is being served.",
    "live_accuracy_ratio": "While a version is pinned, the accuracy of the live model that goes on learning.",
    "classes": "Classes that the model knows.",
    "feature_missing_ratio": "Share of the latest samples that lack a feature, for the worst features.",
    "feature_stuck": "1 for a feature that has one value in all the latest samples.",
    "state_seconds_total": "Time that the stream has spent in an operating state, by its rows' times.",
    "state_share_ratio": "An operating state's share of the learned samples.",
    "feature_relevance_ratio": "A feature's share of the learned metric, for the most relevant features.",
    "class_samples": "Labelled samples of a class, for the largest classes.",
    "omitted_series": "Series by feature, state or class that this scrape had no room for.",
}
"""A statistic of `describe` is a metric if it is named here, as it is or with one of `_SUFFIXES`."""
_SUFFIXES = ("", "_total", "_ratio")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_DETAIL_PREFIXES = ("feature_", "class_", "state_seconds", "state_share")

Lines = dict[str, list[str]]
"""One model's part of a scrape, by metric."""


def _line(metric: str, model: str, value: float, **labels: Any) -> str:
    """A model's name needs no escaping, as it has only letters, digits and `._:-`."""
    others = "".join(f',{name}="{str(text).translate(_ESCAPES)}"' for name, text in labels.items())
    return f'somstream_{metric}{{model="{model}"{others}}} {value + 0}\n'


def _largest(values: Iterable[float]) -> list[tuple[int, float]]:
    positive = ((index, value) for index, value in enumerate(values) if value > 0)
    return heapq.nlargest(DETAILS_PER_MODEL, positive, key=lambda entry: entry[1])


def _labels_of(incident: dict[str, Any]) -> dict[str, Any]:
    return {"incident": incident["id"], "feature": incident["feature"], "sign": incident["sign"]}


def lines_of(model: str, description: Description, stuck: list[int] | None) -> Lines:
    stats, classes = description.stats, description.stats["classes"]
    missing = stats.get("missing_by_feature", ())
    values = {key + end: value for key, value in stats.items() for end in _SUFFIXES if key + end in _HELP}
    values |= {"pinned": description.pinned is not None, "classes": len(classes) or None}
    if "open_incidents" in stats:
        values["incidents_open"] = len(stats["open_incidents"])
    if "states" in stats:
        values["states"] = len(stats["states"])
    if missing:
        values["dead_features"] = sum(share >= _DEAD_FEATURE_MISSING_SHARE for share in missing)
    if stuck is not None:
        values["stuck_features"] = len(stuck)
    lines = {metric: [_line(metric, model, value)] for metric, value in values.items() if value is not None}
    lines["model_info"] = [_line("model_info", model, 1, kind=description.kind)]

    lines["incident_score"] = [
        _line("incident_score", model, each["score"], **_labels_of(each))
        for each in stats.get("open_incidents", ())
    ]
    ended = {"passed": stats.get("last_passed"), "absorbed": stats.get("last_absorbed")}
    lines["incident_ended"] = [
        _line("incident_ended", model, 1, **_labels_of(each), how=how) for how, each in ended.items() if each
    ]

    for each in stats.get("states", ()):
        state, name = each["id"], each["name"] or ""
        if state == stats.get("state"):
            lines["current_state"] = [_line("current_state", model, 1, state=state, name=name)]
        # A new name must not start the counter anew.
        seconds = _line("state_seconds_total", model, each["seconds"], state=state)
        share = _line("state_share_ratio", model, each["share"], state=state, name=name)
        lines.setdefault("state_seconds_total", []).append(seconds)
        lines.setdefault("state_share_ratio", []).append(share)

    names = description.options.get("features") or range(description.options.get("dim", 0))
    by_feature = {
        "feature_missing_ratio": _largest(missing),
        "feature_stuck": [(feature, 1.0) for feature in (stuck or [])[:DETAILS_PER_MODEL]],
        "feature_relevance_ratio": _largest(stats.get("relevances") or ()),
    }
    for metric, entries in by_feature.items():
        lines[metric] = [_line(metric, model, value, feature=names[index]) for index, value in entries]
    # The type keeps the classes 0 and "0" apart.
    lines["class_samples"] = [
        _line("class_samples", model, count, label=classes[index], type=type(classes[index]).__name__)
        for index, count in _largest(stats.get("class_counts") or ())
    ]
    return lines


def exposition(models: Iterable[tuple[str, ModelStatus, Lines]]) -> str:
    """The models' metrics in Prometheus's text format."""
    groups: defaultdict[str, list[list[str]]] = defaultdict(list)
    for name, status, lines in models:
        values: dict[str, int] = {
            "model_damaged": status.damaged,
            "model_out_of_service": not (status.loaded or status.damaged),
        }
        if status.loaded and not status.damaged:  # Otherwise they are unknown, and 0 would look like a reset.
            values |= {"samples_learned_total": status.seen, "samples_answered_total": status.answered.count}
        for metric, value in values.items():
            groups[metric].append([_line(metric, name, value)])
        for metric, group in lines.items():
            groups[metric].append(group)
    output, room, omitted = [], DETAILS_IN_ALL, 0
    for metric, text in _HELP.items():  # in which faulty sensors come before what is merely of interest
        kind = "counter" if metric.endswith("_total") else "gauge"
        output.append(f"# HELP somstream_{metric} {text}\n# TYPE somstream_{metric} {kind}\n")
        is_detail = metric.startswith(_DETAIL_PREFIXES)
        for group in groups[metric]:
            details = len(group) if is_detail else 0
            if details <= room:
                output += group
                room -= details
            else:
                omitted += details
    output.append(f"somstream_omitted_series {omitted}\n")  # under the last heading, which is its own
    return "".join(output)
