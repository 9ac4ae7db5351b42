"""A recording's readings, made small enough for a page, and what they were in each incident."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from somstream.models.features.layout import Layout
from somstream.protocol.arrays import Floats
from somstream.protocol.incidents import Incident
from somstream.report.findings import Findings

_LEAST_BEFORE, _MOST_BEFORE = 100, 2000  # rows, with which those of an incident are compared
_MIN_BEFORE = 5


class Readings:
    """A recording's rows as plain numbers. A word is its place among `words`."""

    def __init__(self, findings: Findings) -> None:
        assert findings.codebook is not None
        self._recording, self.layout = findings.recording, Layout.of(findings.codebook)
        self.words: dict[int, dict[Any, int]] = {}

    def __iter__(self) -> Iterator[tuple[int, Floats, Floats | None]]:
        """For each part: the number of its first row, the values, and the times."""
        for first, batch in self._recording.parts():
            samples = self.layout.without_placeholders(batch.samples)
            values = samples.values.astype(np.float64)
            for column, levels in (samples.levels or {}).items():
                known = self.words.setdefault(column, {})
                places = np.array([*(known.setdefault(level, len(known)) for level in levels), np.nan])
                values[:, column] = places[np.nan_to_num(values[:, column], nan=-1).astype(np.int64)]
            yield first, values, batch.times


def traces_json(findings: Findings, most_steps: int) -> dict[str, Any]:
    """Each sensor's least and greatest reading in each step of rows, so that no spike is lost."""
    recording, readings = findings.recording, Readings(findings)
    count, names = recording.count, findings.names
    step = 1 if count <= 2 * most_steps else -(-count // most_steps)
    firsts = np.arange(0, count, step)
    lows, highs = np.full((2, len(firsts), readings.layout.count), np.nan)
    times = np.empty(len(firsts))
    for first, values, own_times in readings:
        own = slice(first // step, (first + len(values) - 1) // step + 1)
        starts = (firsts[own] - first).clip(0)
        lows[own] = np.fmin(lows[own], np.fmin.reduceat(values, starts))
        highs[own] = np.fmax(highs[own], np.fmax.reduceat(values, starts))
        if own_times is not None:
            begun = np.flatnonzero(firsts[own] >= first)
            times[own.start + begun] = own_times[starts[begun]]
    starts, ends, states = np.array([(span.start, span.end, span.state) for span in findings.spans]).T
    middles = np.minimum(firsts + step // 2, count - 1)
    spans = starts.searchsorted(middles, "right") - 1
    return {
        "step": step,
        "times": times.astype("<f8").tobytes() if recording.has_time_axis else None,
        "states": np.where((spans >= 0) & (middles <= ends[spans]), states[spans], 0).astype("<u2").tobytes(),
        "sensors": [
            {"name": names[column], "words": list(map(str, readings.words.get(column, ())))}
            | _packed(lows[:, column], highs[:, column] if step > 1 else None)
            for column in range(readings.layout.count)
        ],
    }


def _packed(lows: Floats, highs: Floats | None) -> dict[str, Any]:
    """As float32, from a usual reading, so that a large offset costs no digits."""
    present, most = lows[~np.isnan(lows)], np.finfo(np.float32).max
    origin = float(np.median(present)) if len(present) else 0.0
    return {"origin": origin} | {
        name: None if values is None else (values - origin).clip(-most, most).astype("<f4").tobytes()
        for name, values in (("lows", lows), ("highs", highs))
    }


class _Moments:
    """Of one column, over some rows that may come in parts."""

    def __init__(self, column: int, rows: range) -> None:
        self._column, self._rows = column, rows
        self._count, self._origin, self._sum, self._squares = 0, 0.0, 0.0, 0.0
        self._low, self._high = np.inf, -np.inf

    def add(self, first: int, values: Floats) -> None:
        if self._rows.stop <= first or self._rows.start >= first + len(values):
            return
        own = values[max(self._rows.start - first, 0) : self._rows.stop - first, self._column]
        if len(own := own[~np.isnan(own)]):
            self._origin = self._origin if self._count else own[0]
            self._count += len(own)
            self._sum += (own - self._origin).sum()
            self._squares += np.square(own - self._origin).sum()
            self._low, self._high = min(self._low, own.min()), max(self._high, own.max())

    def to_json(self) -> dict[str, float] | None:
        if not self._count:
            return None
        mean = self._sum / self._count
        spread = max(self._squares / self._count - mean**2, 0) ** 0.5
        ends = {"first": self._origin, "low": self._low, "high": self._high, "rows": len(self._rows)}
        return ends | {"mean": self._origin + mean, "spread": spread}


def readings_json(findings: Findings, incidents: list[Incident]) -> list[dict[str, Any]]:
    """For each incident, what its first sensor read `during` it and just `before`, if that is a number."""
    readings, names = Readings(findings), findings.names
    switches = [later.start for earlier, later in pairwise(findings.spans) if earlier.state != later.state]
    measured: list[dict[str, _Moments]] = []
    for incident in incidents:
        column, windows = (
            names.index(str(incident.features[0])),
            _windows(findings.rows_of(incident), switches),
        )
        is_number = column not in readings.layout.types
        measured.append({name: _Moments(column, rows) for name, rows in windows.items() if is_number})
    for first, values, _ in readings:
        for moments in (moments for own in measured for moments in own.values()):
            moments.add(first, values)
    return [{name: moments.to_json() for name, moments in own.items()} for own in measured]


def _windows(rows: range, switches: list[int]) -> dict[str, range]:
    """Both lie in the state in which the incident began, or they would differ by the state alone."""
    place = bisect_right(switches, rows.start)
    start = rows.start - min(max(len(rows), _LEAST_BEFORE), _MOST_BEFORE)
    before = range(max([start, *switches[max(place - 1, 0) : place]]), rows.start)
    during = range(rows.start, min([rows.stop, *switches[place : place + 1]]))
    return {"during": during} | ({"before": before} if len(before) >= _MIN_BEFORE else {})
