"""Judging one machine's recording: what was normal, its incidents and its states."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from somstream.models import Model, create_model
from somstream.models.features.layout import Layout
from somstream.models.monitor.baseline import FIRST_FIT
from somstream.models.monitor.columns import longest_silence
from somstream.models.monitor.fitting import MIN_ROWS
from somstream.protocol.arrays import Integers
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook
from somstream.protocol.incidents import Incident, latest_of
from somstream.protocol.states import OperatingState, Span, latest_spans, state_at
from somstream.report.recordings import Recording

Basis = Literal["healthy file", "first rows", "itself"]

_MOST_ABNORMAL = 0.75  # of the rows of an operating state


class LastReading(NamedTuple):
    row: int
    time: float | None


@dataclass
class Findings:
    recording: Recording
    basis: Basis
    """What was taken as normal."""
    normal_rows: int = 0
    """How many rows that was learned from."""
    left_out: int = 0
    """Incidents among rows that were said to be healthy."""
    judged_from: int = 0
    """The first row that was judged."""
    codebook: Codebook | None = None
    """None if there were too few rows to learn from, or none to judge."""
    empty_rows: int = 0
    """Of those from `judged_from` on, how many have no reading at all."""
    silent: dict[str, LastReading | None] = field(default_factory=dict)
    """The sensors that stopped for good, or never gave a reading."""
    incidents: list[Incident] = field(default_factory=list)
    states: list[OperatingState] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    @property
    def least_rows(self) -> int:
        """From which what is normal can be learned."""
        return FIRST_FIT + 1 if self.basis == "itself" else MIN_ROWS

    @property
    def names(self) -> list[str]:
        """Of the sensors, in the model's order."""
        return list((self.codebook and self.codebook.features) or self.recording.names)

    @property
    def stopped(self) -> list[str]:
        """The silent sensors that once gave readings. A column that never had any may be no sensor."""
        return [name for name, last in self.silent.items() if last and self.codebook]

    @property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.outcome == "open"]

    def rows_of(self, incident: Incident) -> range:
        return range(incident.start, self.recording.count if incident.end is None else incident.end + 1)

    @property
    def abnormal_rows(self) -> int:
        return sum(map(len, self.abnormal_stretches))

    @property
    def abnormal_stretches(self) -> list[range]:
        """In order. Unlike incidents, they do not overlap."""
        stretches, reached = [], 0
        for rows in map(self.rows_of, self.incidents):
            if rows.stop > reached:
                stretches.append(range(max(rows.start, reached), reached := rows.stop))
        return stretches

    @property
    def switches(self) -> int:
        return sum(earlier.state != later.state for earlier, later in pairwise(self.spans))

    @property
    def urgency(self) -> tuple[bool, float, bool, bool]:
        """Greatest for the machine to look at first."""
        peak = max((incident.peak for incident in self.open_incidents or self.incidents), default=0)
        return bool(self.open_incidents), peak, bool(self.stopped), self.codebook is None


def judge(
    recording: Recording, options: dict[str, Any], healthy: Recording | None, healthy_rows: int | None
) -> Findings:
    """By a `healthy` recording, or by its own first `healthy_rows`, or else as it goes."""
    findings = Findings(recording, "healthy file" if healthy else "first rows")
    if healthy is None and healthy_rows is None:
        findings.basis = "itself"
    model = create_model("som", {"publish": "manual"} | recording.model_options | options | {"monitor": True})
    learned, positions = _learn(model, _first_rows(healthy or recording, healthy_rows))
    findings.normal_rows = model.seen
    if model.seen < findings.least_rows:
        return findings
    findings.judged_from = (
        _position(FIRST_FIT, positions) if findings.basis == "itself" else healthy_rows or 0
    )
    findings.codebook = model.codebook(model.publish())
    _find_silences(findings, Layout.of(findings.codebook))
    if findings.judged_from + findings.empty_rows >= recording.count:
        findings.codebook = None
        return findings
    scanned = _scan(model, findings)
    if findings.basis == "itself":
        findings.incidents = [_by_position(incident, positions) for incident in learned]
    else:
        findings.left_out = len(learned)
        findings.incidents = [each for each in scanned if findings.rows_of(each).stop > findings.judged_from]
    _drop_states_of_faults(findings)
    names = findings.names
    for number, incident in enumerate(findings.incidents, 1):
        incident.id, incident.state = number, state_at(findings.spans, incident.start)
        incident.features = [names[at] if isinstance(at, int) else at for at in incident.features]
    return findings


def _find_silences(findings: Findings, layout: Layout) -> None:
    """The monitor passes over empty rows and sensors that never read, and gets used to a long silence."""
    lasts: list[LastReading | None] = [None] * layout.count
    longest_gaps = np.zeros(layout.count, np.int64)
    for first, batch in findings.recording.parts():
        present = ~np.isnan(layout.without_placeholders(batch.samples).values)
        findings.empty_rows += int((~present[max(findings.judged_from - first, 0) :].any(1)).sum())
        for column, last in enumerate(lasts):
            if len(rows := np.flatnonzero(present[:, column])):
                gaps = np.diff(rows, prepend=(last.row if last else -1) - first)
                longest_gaps[column] = max(longest_gaps[column], gaps.max())
                time = np.nan if batch.times is None else float(batch.times[rows[-1]])
                lasts[column] = LastReading(first + int(rows[-1]), None if np.isnan(time) else time)
    findings.silent = {
        name: last
        for name, last, gap in zip(findings.names, lasts, longest_gaps, strict=True)
        if last is None or findings.recording.count - last.row > longest_silence(gap)
    }


def _drop_states_of_faults(findings: Findings) -> None:
    """A fault that lasts is a state to the monitor. To a reader it is no way in which the machine runs."""
    stretches = findings.abnormal_stretches
    edges = [edge for rows in stretches for edge in (rows.start, rows.stop)]
    totals = np.cumsum([count for rows in stretches for count in (0, len(rows))])
    bounds = np.array([(span.start, span.end + 1) for span in findings.spans])
    abnormal = np.diff(np.interp(bounds, edges, totals)) if stretches else 0
    balances = (np.diff(bounds) - abnormal / _MOST_ABNORMAL).ravel().astype(np.int64).tolist()
    balance: Counter[int] = Counter()
    for span, own in zip(findings.spans, balances, strict=True):
        balance[span.state] += own
    kept = set(+balance) or set(balance)
    findings.states = [state for state in findings.states if state.id in kept]
    findings.spans = [span for span in findings.spans if span.state in kept]


def rows_before(recording: Recording, seconds: float) -> int:
    """How many rows lie above the first that has this time or a later one."""
    for first, batch in recording.parts():
        if batch.times is not None and (is_later := batch.times >= seconds).any():
            return first + int(is_later.argmax())
    return recording.count


def _first_rows(recording: Recording, count: int | None) -> Iterator[Batch]:
    for first, batch in recording.parts():
        if count is not None and first >= count:
            return
        yield batch if count is None else batch.part(0, count - first)


def _learn(model: Model, batches: Iterable[Batch]) -> tuple[list[Incident], Integers]:
    """Its incidents, and for each row that had no values and so did not count, how many did before it."""
    incidents: dict[int, Incident] = {}
    skipped = [np.empty(0, np.int64)]
    for batch in batches:
        seen = model.seen
        model.learn(batch.samples, batch.labels, time=batch.times)
        counts = model.have_values(batch.samples)
        skipped.append(seen + np.cumsum(counts)[~counts])
        incidents |= {incident.id: incident for incident in model.incidents()}
    return latest_of(incidents.values()), np.concatenate(skipped)


def _position(number: int, skipped: Integers) -> int:
    return number + int(skipped.searchsorted(number, "right"))


def _by_position(incident: Incident, skipped: Integers) -> Incident:
    end = None if incident.end is None else _position(incident.end, skipped)
    return replace(incident, start=_position(incident.start, skipped), end=end)


def _scan(model: Model, findings: Findings) -> list[Incident]:
    """Fill in the states, and return the incidents by the model's version."""
    incidents, spans, cursor = list[Incident](), list[Span](), b""
    for _, batch in findings.recording.parts():
        scanned = model.scan(batch.samples, batch.times, cursor=cursor)
        incidents += scanned.incidents
        spans += scanned.spans
        findings.states, cursor = scanned.states, scanned.cursor or b""
    findings.spans = latest_spans(spans)
    return latest_of(incidents)
