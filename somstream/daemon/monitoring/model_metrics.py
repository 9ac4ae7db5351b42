"""The metrics of each model, kept as text, because formatting them is most of a large scrape's cost."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from somstream.daemon.monitoring.monitored import ModelStatus
from somstream.protocol.results import Description

DETAILS_PER_MODEL = 32
"""The most features or classes that one metric lists for one model."""
DETAILS_IN_ALL = 20_000
_DEAD_FEATURE_MISSING_SHARE = 0.99

_HELP = {
    "samples_learned_total": "Samples or episodes that the model has learned.",
    "samples_answered_total": "Samples or episodes encoded or classified since the daemon started.",
    "model_damaged": "1 if the model's stored data failed its checksum.",
    "model_info": "The model's kind.",
    "versions_published_total": "Versions that the model has ever published.",
    "versions": "Versions that the model keeps.",
    "pinned": "1 if answers come from a pinned version.",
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
    "accuracy_ratio": "Share of recent labelled samples that were classified right before being learned.",
    "classes": "Classes that the model knows.",
    "feature_missing_ratio": "Share of the latest samples that lack a feature, for the worst features.",
    "feature_stuck": "1 for a feature that has one value in all the latest samples.",
    "feature_relevance_ratio": "A feature's share of the learned metric, for the most relevant features.",
    "class_samples": "Labelled samples of a class, for the largest classes.",
    "omitted_series": "Series by feature or class that this scrape had no room for.",
}
_STATS = {
    "versions_published_total": "versions_published",
    "versions": "versions",
    "drifting": "drifting",
    "drifts_total": "drifts",
    "units": "units",
    "dead_units": "dead_units",
    "quantization_error": "quantization_error",
    "topographic_error_ratio": "topographic_error",
    "novel_ratio": "novel_ratio",
    "missing_ratio": "missing_ratio",
    "accuracy_ratio": "accuracy",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Lines(Struct):
    """One model's part of a scrape, by metric."""

    totals: dict[str, str] = field(default_factory=dict)
    details: dict[str, list[str]] = field(default_factory=dict)
    """By feature or class."""


def _line(metric: str, model: str, value: float, **labels: Any) -> str:
    """A model's name needs no escaping, as it has only letters, digits and `._:-`."""
    others = "".join(f',{name}="{str(text).translate(_ESCAPES)}"' for name, text in labels.items())
    return f'somstream_{metric}{{model="{model}"{others}}} {value + 0}\n'


def _largest(values: Iterable[float]) -> list[tuple[int, float]]:
    positive = ((index, value) for index, value in enumerate(values) if value > 0)
    return heapq.nlargest(DETAILS_PER_MODEL, positive, key=lambda entry: entry[1])


def lines_of(model: str, description: Description, stuck: list[int] | None) -> Lines:
    stats, classes = description.stats, description.stats["classes"]
    missing = stats.get("missing_by_feature", ())
    values = {metric: stats.get(key) for metric, key in _STATS.items()}
    values |= {"pinned": description.pinned is not None, "classes": len(classes) or None}
    if missing:
        values["dead_features"] = sum(share >= _DEAD_FEATURE_MISSING_SHARE for share in missing)
    if stuck is not None:
        values["stuck_features"] = len(stuck)
    totals = {metric: _line(metric, model, value) for metric, value in values.items() if value is not None}
    totals["model_info"] = _line("model_info", model, 1, kind=description.kind)

    names = description.options.get("features") or range(description.options.get("dim", 0))
    by_feature = {
        "feature_missing_ratio": _largest(missing),
        "feature_stuck": [(feature, 1.0) for feature in (stuck or [])[:DETAILS_PER_MODEL]],
        "feature_relevance_ratio": _largest(stats.get("relevances") or ()),
    }
    details = {
        metric: [_line(metric, model, value, feature=names[index]) for index, value in entries]
        for metric, entries in by_feature.items()
    }
    # The type keeps the classes 0 and "0" apart.
    details["class_samples"] = [
        _line("class_samples", model, count, label=classes[index], type=type(classes[index]).__name__)
        for index, count in _largest(stats.get("class_counts") or ())
    ]
    return Lines(totals, {metric: lines for metric, lines in details.items() if lines})


def exposition(models: Iterable[tuple[str, ModelStatus, Lines]]) -> str:
    """The models' metrics in Prometheus's text format."""
    families: defaultdict[str, list[str]] = defaultdict(list)
    details: defaultdict[str, list[list[str]]] = defaultdict(list)
    for name, status, lines in models:
        counts = {"samples_learned_total": status.seen, "samples_answered_total": status.answered.count}
        for metric, value in {**({} if status.damaged else counts), "model_damaged": status.damaged}.items():
            families[metric].append(_line(metric, name, value))
        for metric, line in lines.totals.items():
            families[metric].append(line)
        for metric, group in lines.details.items():
            details[metric].append(group)
    room, omitted = DETAILS_IN_ALL, 0
    for metric in _HELP:  # in which faulty sensors come before what is merely of interest
        for group in details.get(metric, ()):
            if len(group) <= room:
                families[metric] += group
                room -= len(group)
            else:
                omitted += len(group)
    families["omitted_series"].append(f"somstream_omitted_series {omitted}\n")
    return "".join(_with_headers(families))


def _with_headers(families: dict[str, list[str]]) -> Iterator[str]:
    for metric, text in _HELP.items():
        kind = "counter" if metric.endswith("_total") else "gauge"
        yield f"# HELP somstream_{metric} {text}\n# TYPE somstream_{metric} {kind}\n"
        yield from families.get(metric, ())
