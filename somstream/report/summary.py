"""The findings in plain sentences, for the terminal and for the top of the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from somstream.pages.drawings import feature_name
from somstream.protocol.times import datetime_of
from somstream.protocol.wording import counted
from somstream.report.findings import Findings, LastReading

_SENSORS_NAMED = 3
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


@dataclass(frozen=True)
class Wording:
    zone: tzinfo
    healthy_file: str | None

    def headline(self, findings: Findings) -> str:
        count, still_open = len(findings.incidents), findings.open_incidents
        if findings.codebook is None:
            return "Too few rows to judge"
        if not count and findings.stopped:
            return f"No incidents, but {counted(len(findings.stopped), 'sensor')} silent at the end"
        if not count:
            return "Nothing abnormal was found"
        if not still_open:
            return counted(count, "incident")
        return f"{counted(count, 'incident')}, and still abnormal at the end"

    def summary(self, findings: Findings) -> list[str]:
        recording = findings.recording
        sensors = counted(len(recording.selection.columns), "sensor")
        extent = f"{counted(recording.count, 'row')} of {sensors}"
        if recording.is_in_time_order:
            extent += (
                f", from {self._moment(0, recording.start_time)} to {self._moment(0, recording.end_time)}"
            )
        sentences = [f"The recording has {extent}."]
        if unused := recording.unused:
            sentences.append(f"Not judged: {_listed(unused, _SENSORS_NAMED)}.")
        if findings.codebook is not None:
            sentences += self._of_incidents(findings) + self._of_silences(findings)
            sentences.append(self._of_states(findings))
        return sentences

    def _of_silences(self, findings: Findings) -> list[str]:
        together: dict[LastReading | None, list[str]] = {}
        for name, last in findings.silent.items():
            together.setdefault(last, []).append(name)
        sentences = [
            f"{_listed(names, _SENSORS_NAMED)} gave no readings "
            + (f"after {self._moment(*last)}." if last else "at all.")
            for last, names in together.items()
        ]
        if findings.empty_rows:
            sentences.append(f"{counted(findings.empty_rows, 'row')} had no readings to judge.")
        return sentences

    def _of_incidents(self, findings: Findings) -> list[str]:
        if not (incidents := findings.incidents):
            last = " or stuck" if findings.silent or findings.empty_rows else ", stuck or went silent"
            return [f"No sensor left its usual range, disagreed with the others{last}."]
        rows, worst = findings.abnormal_rows, max(incidents, key=lambda incident: incident.peak)
        share = rows / (findings.recording.count - min(findings.judged_from, incidents[0].start))
        sentences = [f"It was abnormal for {_length(findings, rows)}, {_percent(share)} of what was judged."]
        sentences += [
            f"{feature_name(each.features[0])} has not been normal since "
            f"{self._moment(each.start, each.start_time)}."
            for each in findings.open_incidents
        ]
        if len(incidents) > 1:
            size = {"stuck": "which was stuck", "missing": "which was silent"}.get(
                worst.sign, f"and was {worst.peak:,.1f} times as far off as is normal"
            )
            sentences.append(
                f"The worst incident began at {self._moment(worst.start, worst.start_time)}, "
                f"in {feature_name(worst.features[0])}, {size}."
            )
        blamed = Counter(feature_name(incident.features[0]) for incident in incidents).most_common()
        named = [f"{name} ({counted(count, 'incident')})" if count > 1 else name for name, count in blamed]
        sentences.append(f"The sensor{'s' * (len(named) > 1)} to check: {_listed(named, _SENSORS_NAMED)}.")
        if lasting := sum(incident.outcome == "absorbed" for incident in incidents):
            sentences.append(
                f"{counted(lasting, 'change')} lasted long enough to be taken as the new normal."
            )
        return sentences

    def _of_states(self, findings: Findings) -> str:
        count = len(findings.states)
        if count < 2:
            return "No distinct operating states were found."
        return f"It ran in {count} operating states, and switched {counted(findings.switches, 'time')}."

    def basis(self, findings: Findings) -> str:
        """What was taken as normal."""
        rows = counted(findings.normal_rows, "row")
        source = {"healthy file": f"the {rows} of {self.healthy_file}", "first rows": f"the first {rows}"}
        if findings.codebook is None and findings.normal_rows >= findings.least_rows:
            return f"Besides {source[findings.basis]}, which show what is normal, no row has readings."
        if findings.codebook is None:
            has = f"it has {rows}" if findings.basis == "itself" else f"there are {source[findings.basis]}"
            return f"Learning what is normal takes {findings.least_rows} rows with readings, and {has}."
        if findings.basis == "itself":
            return (
                "No part was named as healthy, so each row was judged by the rows before it, leaving out "
                f"incidents. The first {findings.judged_from:,} rows were not judged, and a fault that was "
                "there from the start passes for normal."
            )
        doubt = f" They had {counted(findings.left_out, 'incident')} of their own." * bool(findings.left_out)
        return f"What is normal was learned from {source[findings.basis]}.{doubt}"

    def _moment(self, row: int, seconds: float | None) -> str:
        if seconds is None:
            return f"row {row:,}"
        return f"{datetime_of(seconds).astimezone(self.zone):%Y-%m-%d %H:%M:%S}"


def fleet_headline(fleet: Mapping[str, Findings]) -> str:
    troubled = sum(bool(findings.incidents) for findings in fleet.values())
    headline = f"{troubled:,} of {counted(len(fleet), 'machine')} had incidents"
    if still := sum(bool(findings.open_incidents) for findings in fleet.values()):
        headline += f", and {still:,} {'was' if still == 1 else 'were'} still abnormal at the end"
    if silent := sum(bool(findings.stopped) for findings in fleet.values()):
        headline += f"; {silent:,} had a sensor that was silent at the end"
    if unjudged := sum(findings.codebook is None for findings in fleet.values()):
        headline += f"; {unjudged:,} had too few rows to judge"
    return headline


def _length(findings: Findings, rows: int) -> str:
    if (step := findings.recording.seconds_a_row) is None:
        return counted(rows, "row")
    seconds = rows * step
    unit, size = next((pair for pair in _UNITS if seconds >= 2 * pair[1]), ("seconds", 1))
    return f"about {seconds / size:,.{int(seconds < 10 * size)}f} {unit}"


def _percent(share: float) -> str:
    return f"{100 * share:.{int(share < 0.1)}f} %" if share >= 0.001 else "under 0.1 %"


def _listed(texts: Sequence[str], most: int) -> str:
    *others, last = texts if len(texts) <= most + 1 else [*texts[:most], f"{len(texts) - most} more"]
    return f"{', '.join(others)} and {last}" if others else last
