"""Follows rows against one `Normal`, and opens and ends incidents, for the live monitor or for a scan."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor import signs, tracking
from somstream.kernels.monitor.averages import GAP, LAST_RELATION, RELATION, RUNNING_ROWS
from somstream.kernels.monitor.residuals import Explained
from somstream.kernels.monitor.signs import READING_ROWS, SIGNS
from somstream.kernels.monitor.tracking import (
    DUE,
    EVIDENCE,
    EXCESS,
    FLOOR,
    HIGH_ROWS,
    ID,
    LAST,
    LAST_TIME,
    LAYER_COUNT,
    LED,
    LEVEL,
    LOW_ROWS,
    MOST_LAYERS,
    PEAK,
    PEAKS,
    START,
    START_TIME,
    TOP_LEVEL,
    Judge,
    Progress,
    Scratch,
)
from somstream.models.monitor.blame import (
    Blame,
    blame_for,
    envelopes_of,
    overdue_sign,
    pattern_of,
    with_accepted_sizes,
)
from somstream.models.monitor.normal import Normal, Parts, places_of, room_for
from somstream.models.state import State, fill, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.incidents import Incident, Outcome

NO_TIMES = np.empty(0)
MOST_BACKDATED = 256  # rows. Where a sensor often pauses for longer, the pause itself is no fault.

_STILL_HIGH = 16  # An incident with fewer low rows than this has not begun to recover.
_COUNTS = {
    signs.STUCK: (signs.RUN, signs.RUN_START, signs.RUN_TIME),
    signs.MISSING: (signs.SILENCE, signs.SILENCE_START, signs.SILENCE_TIME),
}
"""For each sign that counts rows, where the readings have that count, and its first row and time."""


class Report(NamedTuple):
    """An incident that has just opened or ended. The rest is for one that has ended."""

    incident: Incident
    pattern: bytes = b""
    high_rows: int = 0


class Watcher:
    def __init__(self, parts: Parts, names: tuple[str, ...] | None) -> None:
        self.parts, self.names, self.last_id = parts, names, 0
        self._margin = 1.0
        self._judge: Judge | None = None
        self._allocate()

    def _allocate(self) -> None:
        room = room_for(len(self.parts))
        table = len(SIGNS), room
        self._progress = Progress(
            np.zeros((RUNNING_ROWS, room), np.float32),
            np.zeros((READING_ROWS, room)),
            np.zeros(1),
            np.zeros(tracking.COUNTERS, np.int64),
            np.zeros((MOST_LAYERS, tracking.LAYER_FIELDS)),
            np.zeros((MOST_LAYERS, tracking.LAYER_TABLES, *table), np.float32),
            np.zeros((3, *table), np.float32),
        )
        self._progress.readings[[signs.READING, signs.EARLIER_READING]] = np.nan
        row = Explained(*np.zeros((3, 1, room), np.float32))
        self._scratch = Scratch(row, np.zeros((2, room), np.float32), np.zeros(table, np.float32))
        self.forget_averages()

    @staticmethod
    def full_bytes(width: int) -> int:
        return 4 * room_for(width) * (len(SIGNS) * (MOST_LAYERS * tracking.LAYER_TABLES + 4) + 40)

    def judge_by(self, normal: Normal, margin: float, accepted: Sequence[bytes]) -> None:
        normal, self._margin = with_accepted_sizes(accepted, normal.in_columns(self.parts)), margin
        self._judge = Judge(*normal.laid_out(margin), envelopes_of(accepted, normal, margin))

    def stop_counting(self, row: Floats) -> None:
        """Find no fault with a sensor that stays as it is in this row, be it stuck or silent."""
        self._progress.readings[signs.READING, : len(row)] = row
        self._progress.readings[[counted for counted, _, _ in _COUNTS.values()]] = -np.inf

    def count_anew(self) -> None:
        """Look again at the sensors that were stuck or silent for so long that it was absorbed."""
        for counted, _, _ in _COUNTS.values():
            counts = self._progress.readings[counted]
            counts[counts < 0] = 0

    def forget_averages(self) -> None:
        """They are measured from one `Normal`, and mean nothing under another."""
        self._progress.running[:LAST_RELATION] = self._progress.mean_score[0] = 0
        self._progress.running[LAST_RELATION:GAP] = np.nan

    @property
    def open_count(self) -> int:
        """Incidents are the lowest layers. Above them there may be one that is not an incident yet."""
        count = int(self._progress.counters[LAYER_COUNT])
        return count and count - (not self._progress.layers[count - 1, ID])

    def starts(self) -> list[int]:
        """The first rows of the open incidents, and of one that may yet open."""
        return list(map(int, self._progress.layers[: self._progress.counters[LAYER_COUNT], START]))

    def watch(
        self, rows: Floats, times: Floats, first: int, scores: Floats, longest: float = math.inf
    ) -> tuple[int, list[Report]]:
        """Fill in scores up to the first row at which an incident opens or ends. Return how many, and those.

        `first` is the number of the first row. An incident that lasts `longest` rows is absorbed.
        """
        done = run(
            tracking.watch_rows,
            self._judge,
            self._progress,
            self._scratch,
            rows,
            times,
            first,
            longest,
            scores,
        )
        return (len(rows), []) if done < 0 else (done, self._settle())

    def _settle(self) -> list[Report]:
        """Do what the kernel found due."""
        layers, reports = self._progress.layers, []
        top = int(self._progress.counters[LAYER_COUNT]) - 1
        if layers[top, DUE] == tracking.TO_OPEN:
            reports += self._open(top)
        for layer in reversed(range(self.open_count)):
            if layers[layer, DUE] == tracking.TO_FALL:
                reports += self._fall(layer)
            elif layers[layer, DUE] == tracking.TO_ABSORB:
                reports.append(self.end(layer, "absorbed"))
        return reports

    def _open(self, layer: int) -> list[Report]:
        own, blame = self._progress.layers[layer], self._blame(layer)
        feature = self.parts[blame.columns[0]][0]
        same = [below for below in range(layer) if self.parts[self._blame(below).columns[0]][0] == feature]
        self.last_id += 1
        own[ID], self._progress.counters[tracking.LAST_RISE] = self.last_id, own[LAST]
        if (sign := overdue_sign(blame.sign)) is not None:  # It began when the sensor stopped.
            _, start, time = self._progress.readings[list(_COUNTS[sign]), blame.columns[0]]
            if own[START] - MOST_BACKDATED <= start < own[START]:
                own[START], own[START_TIME] = start, time
        opened, ended = self._incident(layer, "open", blame), []
        if same or layer + 1 == MOST_LAYERS:
            ended.append(self.end(same[-1] if same else 0, "superseded", before=opened))
        return [*ended, Report(opened)]

    def _fall(self, layer: int) -> list[Report]:
        """An incident has long been well under its height, but what is left of it may not be normal."""
        own, counters = self._progress.layers[layer], self._progress.counters
        if own[LEVEL] <= 1:
            return [self.end(layer, "recovered")]
        own[TOP_LEVEL], own[LOW_ROWS] = own[LEVEL], 0
        if layer + 1 < counters[LAYER_COUNT]:
            return []
        report = self._report(layer, "superseded")
        own[START], own[START_TIME] = own[LAST] + 1, own[tracking.NEXT_TIME]
        own[ID], own[EXCESS], own[PEAK], own[HIGH_ROWS] = 0, tracking.EXCESS_TO_OPEN, 0, 0
        self._progress.tables[layer, [EVIDENCE, PEAKS, LED]] = 0
        return [report]

    def end(self, layer: int, outcome: Outcome, before: Incident | None = None) -> Report:
        """End an incident, at its last high row or else where another begins."""
        progress, report = self._progress, self._report(layer, outcome)
        incident, count = report.incident, int(progress.counters[LAYER_COUNT])
        if before and incident.end is not None and incident.end >= before.start:
            incident.end, incident.end_time = max(before.start - 1, incident.start), before.start_time
        if outcome == "absorbed":  # A sensor that has stopped may stay so, until it moves again.
            is_beyond = progress.tables[:count, PEAKS] > 1
            is_its_own = is_beyond[layer] & ~is_beyond[layer + 1 :].any(0)
            for sign, (counted, _, _) in _COUNTS.items():
                progress.readings[counted, is_its_own[sign]] = -np.inf
        if layer + 1 < count:
            progress.tables[layer + 1, FLOOR] = progress.tables[layer, FLOOR]
        for kept in (progress.layers, progress.tables):
            kept[layer : count - 1] = kept[layer + 1 : count]
        progress.counters[LAYER_COUNT] = count - 1
        return report

    def _blame(self, layer: int) -> Blame:
        assert self._judge is not None
        own, tables = self._progress.layers[layer], self._progress.tables[layer, :, :, : len(self.parts)]
        limits = self._judge.limits.limits[RELATION - 1, : len(self.parts)]  # of the longest mean level
        evidence = tables[EVIDENCE]
        if layer and own[ID]:
            # It opened for another sensor than those below, and stays so however much worse theirs get.
            others = evidence.copy()
            others[:, self._progress.tables[:layer, EVIDENCE].sum(1).argmax(1)] = 0
            evidence = others if others.any() else evidence
        return blame_for(evidence, tables[PEAKS], own[HIGH_ROWS], limits)

    def _incident(self, layer: int, outcome: Outcome, blame: Blame | None = None) -> Incident:
        own, blame = self._progress.layers[layer].tolist(), blame or self._blame(layer)
        features = dict.fromkeys(self.parts[column][0] for column in blame.columns)
        has_ended = outcome != "open"
        return Incident(
            int(own[ID]),
            int(own[START]),
            int(own[LAST]) if has_ended else None,
            time_or_none(own[START_TIME]),
            time_or_none(own[LAST_TIME]) if has_ended else None,
            own[PEAK],
            [self.names[feature] if self.names else feature for feature in features],
            blame.sign,
            outcome,
        )

    def _report(self, layer: int, outcome: Outcome) -> Report:
        own, tables = self._progress.layers[layer], self._progress.tables[layer]
        pattern = pattern_of(tables[PEAKS], tables[LED], self.parts, self._margin)
        return Report(self._incident(layer, outcome), pattern, int(own[HIGH_ROWS]))

    def open_incidents(self) -> list[Incident]:
        """As they are now, by layer."""
        return [self._incident(layer, "open") for layer in range(self.open_count)]

    def level(self, layer: int) -> float:
        """An open incident's score now, averaged over the latest rows."""
        return float(self._progress.layers[layer, LEVEL])

    def end_those_now_normal(self, latest: Floats, first: int) -> list[Report]:
        """After `judge_by`: end the incidents that the latest rows no longer show, as absorbed."""
        trial = Watcher(self.parts, None)
        trial._judge, trial._progress.readings[:] = self._judge, self._progress.readings
        trial.watch_all(latest, NO_TIMES, first)
        shown = trial._progress.tables[: trial._progress.counters[LAYER_COUNT], PEAKS].max((0, 1), initial=0)
        return [
            self.end(layer, "absorbed")
            for layer in reversed(range(self.open_count))
            if self._is_still_high(layer) and shown[self._blame(layer).columns].max() < tracking.QUIET
        ]

    def _is_still_high(self, layer: int) -> bool:
        """A score may dip for some rows, but a sensor that reports again has recovered."""
        most = _STILL_HIGH if overdue_sign(self._blame(layer).sign) is None else 1
        return bool(self._progress.layers[layer, LOW_ROWS] < most)

    def watch_all(self, rows: Floats, times: Floats, first: int) -> tuple[Floats, list[Report]]:
        """The scores of all the rows, and each opening and ending."""
        scores, reports, start = np.empty(len(rows)), list[Report](), 0
        while start < len(rows):
            done, new = self.watch(rows[start:], times[start:], first + start, scores[start:])
            start, reports = start + done, reports + new if new else reports
        return scores, reports

    def move_columns(self, parts: Parts) -> None:
        """Take up other columns of the same model. `judge_by` must follow."""
        old, places = self._progress, places_of(parts, self.parts)
        known, self.parts = np.flatnonzero(places >= 0), parts
        self._allocate()
        for name, array in self._progress._asdict().items():
            if name in ("mean_score", "counters", "layers"):
                array[:] = getattr(old, name)
            else:
                array[..., known] = getattr(old, name)[..., places[known]]

    def state(self, with_readings: bool = True) -> State:
        progress = self._progress
        count = progress.counters[LAYER_COUNT]
        used = progress._replace(layers=progress.layers[:count], tables=progress.tables[:count])._asdict()
        return used | {"last_id": self.last_id} | ({} if with_readings else {"readings": None})

    def restore(self, state: State) -> None:
        self.last_id, progress = whole(state["last_id"], "the last incident's id", 0, 2**52), self._progress
        fill(progress.counters, state["counters"], "the monitor's counters", 0, 2**53)
        count = whole(int(progress.counters[LAYER_COUNT]), "the number of open incidents", 0, MOST_LAYERS)
        layers = progress.layers[:count]
        fill(layers, state["layers"], "an open incident", -(2**53), 2**53, allows_nan=True)
        require(
            np.isfinite(np.delete(layers, [START_TIME, LAST_TIME, tracking.NEXT_TIME], 1)).all(),
            "an open incident",
        )
        require(layers[:-1, ID].all() and (layers[:, ID] <= self.last_id).all(), "an open incident's id")
        require(self.open_count < MOST_LAYERS, "the number of open incidents")
        _fill_signs(progress.tables[:count], state["tables"])
        _fill_signs(progress.recent, state["recent"])
        _fill_signs(progress.mean_score, state["mean_score"])
        fill(progress.running, state["running"], "the monitor's averages", -np.inf, np.inf, allows_nan=True)
        if state["readings"] is not None:
            fill(progress.readings, state["readings"], "the last readings", -np.inf, 1e100, allows_nan=True)
            starts = progress.readings[[signs.RUN_START, signs.SILENCE_START]]
            require(((starts >= 0) & (starts <= 2**53)).all(), "the start of a run")


def _fill_signs(target: Array, saved: Array) -> None:
    fill(target, saved, "the monitor's signs", 0, 1e35)


def time_or_none(time: float) -> float | None:
    return None if math.isnan(time) else time
