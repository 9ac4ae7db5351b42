"""All that a report's page shows, within a size that mail and browsers take."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import Any

from somstream.models import Encoder
from somstream.models.views import CodebookViews
from somstream.pages.drawings import feature_name, features_to_draw, incident_json, map_json, states_json
from somstream.protocol.codebook import Codebook
from somstream.protocol.release import RELEASE
from somstream.report.findings import Findings
from somstream.report.summary import Wording, fleet_headline
from somstream.report.traces import readings_json, traces_json

_MOST_VALUES = 450_000  # in all traces, which makes about 2.5 MB
_MIN_STEPS, _MOST_STEPS = 200, 2**14  # of one trace
_MOST_DRAWN = 30  # machines
_MOST_INCIDENTS, _MIN_INCIDENTS = 2000, 3  # that are listed: of all machines, and of one
_PLANES = 8
_TIME_VALUES = 3  # A step's time and state take as much room as this many values.


def document(title: str, zone: str, fleet: Mapping[str, Findings], wording: Wording) -> dict[str, Any]:
    """`fleet` has the most urgent machine first, and those are the ones that are drawn."""
    drawn, values_a_step = set[str](), 0
    for name, findings in fleet.items():
        own = 2 * (len(findings.recording.selection.columns) + _TIME_VALUES)
        if len(drawn) == _MOST_DRAWN or (values_a_step + own) * _MIN_STEPS > _MOST_VALUES:
            break
        if findings.codebook is not None:
            drawn.add(name)
            values_a_step += own
    steps = min(_MOST_VALUES // max(values_a_step, 1), _MOST_STEPS)
    troubled = sum(bool(findings.incidents) for findings in fleet.values())
    incidents = max(_MOST_INCIDENTS // max(troubled, 1), _MIN_INCIDENTS)
    return {
        "title": title,
        "zone": zone,
        "release": RELEASE,
        "headline": None if list(fleet) == [""] else fleet_headline(fleet),
        "machines": [
            {"name": name} | _machine(findings, wording, incidents, steps if name in drawn else None)
            for name, findings in fleet.items()
        ],
    }


def _machine(findings: Findings, wording: Wording, most_incidents: int, steps: int | None) -> dict[str, Any]:
    recording, book = findings.recording, findings.codebook
    worst = heapq.nlargest(most_incidents, findings.incidents, lambda each: (each.end is None, each.peak))
    incidents = sorted(worst, key=lambda incident: incident.id)
    blamed = Counter(feature_name(incident.features[0]) for incident in findings.incidents).most_common()
    machine: dict[str, Any] = {
        "headline": wording.headline(findings),
        "summary": wording.summary(findings),
        "basis": wording.basis(findings),
        "rows": recording.count,
        "end_time": recording.end_time,
        "seconds_a_row": recording.seconds_a_row,
        "judged_from": findings.judged_from,
        "is_judged": book is not None,
        "incident_count": len(findings.incidents),
        "incidents": [incident_json(incident) for incident in incidents],
        "blamed": list(dict.fromkeys([*dict(blamed), *findings.stopped])),
    }
    if book is None or steps is None:
        return machine
    for incident, readings in zip(machine["incidents"], readings_json(findings, incidents), strict=True):
        incident |= readings
    names = findings.names
    return machine | {
        "states": states_json(findings.states, names),
        "traces": traces_json(findings, steps),
        "map": _map(book, names, [names.index(name) for name, _ in blamed]),
    }


def _map(book: Codebook, names: list[str], blamed: list[int]) -> dict[str, Any]:
    views, encoder = CodebookViews(book), Encoder(book)
    return map_json(views, features_to_draw(views, blamed, _PLANES), names) | {
        "states": encoder.states_of_codes[:-1]
    }
