"""The monitor of a live model: it follows the rows that are learned, and keeps what is normal up to date."""

import math
import time
from typing import Any

import numpy as np
from msgspec.structs import replace

from somstream.models.features.layout import Layout
from somstream.models.monitor.blame import acceptance_of
from somstream.models.monitor.fitting import MIN_ROWS, fit_normal
from somstream.models.monitor.log import Entry, IncidentLog, time_or_now
from somstream.models.monitor.normal import MOST_COLUMNS, Normal, places_of
from somstream.models.monitor.past import ABNORMAL, ABSENT, NORMAL, PastRows
from somstream.models.monitor.scanning import Standard, accepted_from, watched_columns
from somstream.models.monitor.watcher import NO_TIMES, Report, Watcher
from somstream.models.state import State, real, require, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import TooLarge
from somstream.protocol.incidents import DEFAULT_MARGIN, MOST_ACCEPTED, MOST_INCIDENTS, Incident, latest_of
from somstream.protocol.options import SomOptions

_FIRST_FIT = 400  # rows
_GROWTH = 0.3  # of the rows last fitted, after which they are fitted again
_MOST_CALM = 3  # times that this wait is doubled, on a stream that does not change
_GROWN = 1000  # rows. With fewer, an incident is more likely something new that is normal, and is learned.
_LASTING = 0.045  # of the rows last fitted, after which a mild change is absorbed
_MIN_LASTING = 100.0
_SETTLED = 4000  # rows, from which a `Normal` serves to show slow changes
_SLOW_CHANGE = 1.2  # the score under it from which one is reported
_LATEST_ROWS = 128
_LEAD_IN = 96  # rows before an incident, in which its fault may have begun
_BRIEF_PEAK = 30.0  # A spike beyond this is never learned, since it would blind its sensor.
_BRIEF = 50  # high rows. A briefer incident is learned, and so becomes normal if its like keeps coming.
_NEVER = 2**62
_PASSED = ("recovered", "superseded")
_ENTRY_BYTES, _PATTERN_BYTES_PER_COLUMN = 640, 64


class Monitor:
    """Everything that it does falls on row numbers, so batches and restarts change nothing.

    What is normal is fitted again as the stream grows, without the rows of incidents, and never while one is
    open. A version that is pinned takes its place.
    """

    def __init__(self, options: SomOptions, layout: Layout, seen: int) -> None:
        self._options, self._layout = options, layout
        self._watcher = Watcher(layout.all_parts[:MOST_COLUMNS], layout.names)
        self._past, self._log = PastRows(len(self._watcher.parts)), IncidentLog()
        self._own: Normal | None = None
        self._pinned: Normal | None = None
        self._earlier: Normal | None = None
        """What was normal after the last change that was reported."""
        self._accepted: tuple[bytes, ...] = ()
        self.is_on, self._seen, self._due, self._changed = False, seen, _NEVER, _NEVER
        self._calm = 0
        """How many fits in a row, of a full past, have changed next to nothing."""
        self._time = math.nan
        """Of the last row."""
        self._packed: Array | None = None
        self._margin = options.margin or DEFAULT_MARGIN
        self.news: list[Incident] = []
        """The incidents that have opened or ended, for the caller to take."""

    @staticmethod
    def full_bytes(width: int) -> int:
        width = min(width, MOST_COLUMNS)
        incidents = MOST_INCIDENTS * (_ENTRY_BYTES + _PATTERN_BYTES_PER_COLUMN * width) // 2
        normals = 5 * Normal.full_bytes(width)  # three, one laid out, and one packed
        return PastRows.full_bytes(width) + Watcher.full_bytes(width) + normals + incidents

    @property
    def _normal(self) -> Normal | None:
        return self._pinned or self._own

    def follow(self, columns: Array, times: Floats | None, seen: int) -> None:
        """Judge and remember rows that the model has learned, the first of which has the number `seen`."""
        rows, watcher, start, self._seen = watched_columns(columns), self._watcher, 0, seen
        scores, half_life = np.empty(len(rows)), self._options.memory or math.inf
        while start < len(rows):
            is_calm, first, reports = not watcher.open_count, self._seen, list[Report]()
            part = rows[start : start + max(self._due - first, 1)] if is_calm else rows[start:]
            if self._normal:
                own_times = NO_TIMES if times is None else times[start:]
                done, reports = watcher.watch(part, own_times, first, scores, self._longest())
                part = part[:done]
            self._past.add(part, first, NORMAL if is_calm or self._is_young() else ABNORMAL, half_life)
            start, self._seen = start + len(part), first + len(part)
            self._time = math.nan if times is None else float(times[start - 1])
            if reports:
                self._note(reports)
            if self._seen >= self._due and not watcher.open_count:
                self._fit_on_schedule()

    def _is_young(self) -> bool:
        return self._normal is not None and self._pinned is None and self._normal.rows < _GROWN

    def _longest(self) -> float:
        return math.inf if self._pinned or not self._own else max(_LASTING * self._own.rows, _MIN_LASTING)

    def _note(self, reports: list[Report], fits: bool = True) -> None:
        ended = []
        for incident, pattern, high_rows in reports:
            self.news.append(replace(incident))
            if incident.outcome == "open":
                self._log.make_room(self._watcher.open_count)
                if not self._is_young():
                    self._past.mark(incident.start - _LEAD_IN, self._seen, ABNORMAL)
                continue
            is_spike = high_rows < _BRIEF and incident.peak < _BRIEF_PEAK and incident.outcome == "recovered"
            is_fault = not (is_spike or incident.outcome == "absorbed" or self._is_young())
            ended.append(Entry(incident, pattern, time_or_now(self._time), self._seen, is_fault))
            self._log.add(ended[-1], self._watcher.open_count)
        for entry in ended:
            if not entry.is_fault:
                self._take_as_normal(entry)
        absorbed = [entry for entry in ended if entry.incident.outcome == "absorbed"]
        if absorbed and fits:
            self._fit_change(min(entry.incident.start for entry in absorbed))

    def _take_as_normal(self, entry: Entry) -> None:
        """Learn an incident's rows, but not those that it shares with a fault.

        A change that is absorbed takes with it one that began earlier and is still open.
        """
        start, stop = entry.incident.start - _LEAD_IN, entry.noticed
        self._past.mark(start, stop, NORMAL)
        for other in self._log:
            if other.is_fault and other.noticed > start:
                self._past.mark(
                    max(other.incident.start - _LEAD_IN, start), min(other.noticed, stop), ABNORMAL
                )
        for incident, *_ in self._watcher.open_reports():
            if incident.start > entry.incident.start or entry.incident.outcome != "absorbed":
                self._past.mark(incident.start - _LEAD_IN, self._seen, ABNORMAL)

    def _fit(self, least: float) -> Normal | None:
        """From the past, if that has this many normal rows."""
        rows, numbers = self._past.rows()
        if len(rows) < max(least, MIN_ROWS):
            return None
        words = [column for column in self._layout.word_columns.tolist() if column < MOST_COLUMNS]
        return fit_normal(rows, numbers, self._watcher.parts, words, self._changed)

    def _enough_rows(self) -> float:
        """After a rollback or an import, the version knows more than the past does, for a while."""
        return min(self._own.rows, self._past.most_rows) / 2 if self._own else MIN_ROWS

    def _fit_on_schedule(self) -> None:
        self._report_slow_change()
        if normal := self._fit(self._enough_rows()):
            self._earlier = self._earlier or (normal if normal.rows >= _SETTLED else None)
            is_steady = self._past.is_full and self._own is not None and normal.is_like(self._own)
            self._set_own(normal, min(self._calm + 1, _MOST_CALM) if is_steady else 0)
        else:
            self._due = self._seen + _FIRST_FIT

    def _fit_change(self, start: int) -> None:
        """The rows from `start` on have become normal."""
        self._changed, self._earlier = start, None
        if normal := self._fit(0):
            self._set_own(normal)

    def _set_own(self, normal: Normal, calm: int = 0) -> None:
        self._own, self._calm, self._packed = normal, calm, None
        self._due = self._seen + int(_GROWTH * normal.rows * 2**calm) + 1
        if not self._pinned:
            self._judge_anew()

    def _report_slow_change(self) -> None:
        """One that is too slow to open an incident is learned bit by bit. That must not go without a word."""
        if self._pinned or not self._earlier:
            return
        rows, numbers = self._past.rows(blocks=2)
        if len(rows) < _LATEST_ROWS:
            return
        trial = Watcher(self._watcher.parts, self._layout.names)
        trial.judge_by(self._earlier, self._margin, self._accepted)
        trial.stop_counting(rows[-1])
        scores, _ = trial.watch_all(rows[-_LATEST_ROWS:], NO_TIMES, 0)
        if np.median(scores) < _SLOW_CHANGE or not trial.open_count:
            return
        incident, pattern, _ = trial.report(0, "absorbed")
        self._watcher.last_id += 1
        incident.id, incident.start, incident.end = self._watcher.last_id, int(numbers[-1]), int(numbers[-1])
        incident.start_time = incident.end_time = None if math.isnan(self._time) else self._time
        self._earlier = None
        self._note([Report(incident, pattern, _LATEST_ROWS)], fits=False)

    def _judge_anew(self) -> None:
        """What is normal, the margin or the acceptances have changed."""
        self._packed = None
        if normal := self._normal:
            self._watcher.judge_by(normal, self._margin, self._accepted)
            self._watcher.forget_averages()
        if self._watcher.open_count and len(rows := self._past.rows(ABNORMAL, 2)[0]):
            self._note(self._watcher.end_those_now_normal(rows[-_LATEST_ROWS // 2 :], self._seen), fits=False)

    def apply_margin(self) -> None:
        if (margin := self._options.margin or DEFAULT_MARGIN) != self._margin:
            self._margin = margin
            self._judge_anew()

    def pin(self, normal: Normal | None) -> None:
        """Judge by this, or with None by the stream."""
        if normal or self._pinned:
            self._own, self._pinned, self._earlier = self._own or self._pinned, normal, None
            if normal:
                self._watcher.count_anew()
            self._judge_anew()

    def go_back(self, seen: int, standard: Standard | None) -> None:
        """Forget the rows from number `seen` on, and go on from what a version took for normal."""
        if standard:
            if self._normal is None:  # The model starts from this version.
                self._accepted = self._accepted or standard.accepted
            self._set_own(standard.normal)
        self._past.mark(seen, self._seen, ABSENT)
        self._watcher.count_anew()
        self._earlier, self._changed = None, self._changed if self._changed < seen else _NEVER
        if standard:
            return
        if normal := self._fit(0):
            self._set_own(normal)
        else:
            self._own, self._packed, self._due = None, None, self._seen + _FIRST_FIT
            if not self._pinned:
                self._end_all()

    def set_layout(self, layout: Layout) -> None:
        old, self._layout, self._watcher.names = self._layout, layout, layout.names
        if (parts := layout.all_parts[:MOST_COLUMNS]) != self._watcher.parts:
            siblings = [next(iter(old.words.get(feature, {}).values()), -1) for feature, _ in parts]
            in_reach = np.array([sibling if sibling < MOST_COLUMNS else -1 for sibling in siblings])
            self._past.move_columns(places_of(parts, self._watcher.parts), in_reach)
            self._watcher.move_columns(parts)
            if normal := self._normal:
                self._watcher.judge_by(normal, self._margin, self._accepted)

    def _end_all(self) -> None:
        while count := self._watcher.open_count:
            self._note([self._watcher.end(count - 1, "superseded")])

    def stop(self) -> None:
        """End the open incidents, and forget all but the incidents."""
        self._end_all()
        last_id, self._watcher = self._watcher.last_id, Watcher(self._watcher.parts, self._layout.names)
        self._watcher.last_id, self._past = last_id, PastRows(len(self._watcher.parts))
        self._own = self._pinned = self._earlier = self._packed = None
        self.is_on, self._accepted = False, ()

    def start(self, seen: int) -> None:
        """Begin to follow the stream, from this row."""
        self.is_on = True
        self._seen, self._due, self._changed = seen, seen + _FIRST_FIT, _NEVER

    def accept(self, incident: int) -> None:
        watcher = self._watcher
        layers = {report.incident.id: layer for layer, report in enumerate(watcher.open_reports())}
        if incident not in layers and self._log.find(incident).incident.outcome == "accepted":
            return
        if len(self._accepted) >= MOST_ACCEPTED:
            raise TooLarge(
                f"the model has accepted {MOST_ACCEPTED} incidents, which is the limit; "
                "if so many are no faults, raise option margin"
            )
        if incident in layers:
            ended = watcher.end(layers[incident], "accepted")
            self._log.add(Entry(ended.incident, ended.pattern, 0, self._seen, True), watcher.open_count)
        entry = self._log.find(incident)
        entry.incident.outcome, entry.changed = "accepted", max(time.time(), time_or_now(self._time))
        entry.is_fault, (rows, numbers) = False, self._past.rows(ABNORMAL)
        own = rows[(entry.incident.start <= numbers) & (numbers <= (entry.incident.end or 0))]
        self._accepted += (acceptance_of(entry.incident, entry.pattern, own, watcher.parts),)
        self.news.append(replace(entry.incident))
        self._take_as_normal(entry)
        self._earlier, self._changed = None, entry.incident.start
        self._judge_anew()

    def incidents(self, since: float = -math.inf) -> list[Incident]:
        ended = [replace(entry.incident) for entry in self._log if entry.changed >= since]
        still_open = self._watcher.open_reports() if time_or_now(self._time) >= since else []
        return latest_of([*ended, *(report.incident for report in still_open)])

    def for_version(self, is_requested: bool) -> Array | None:
        """What a version holds. One that the user asks for is worth a new fit, which changes nothing here."""
        if (is_requested or not self._own) and (normal := self._fit(self._enough_rows())):
            return Standard(normal, self._margin, self._accepted).to_array()
        if self._packed is None and self._own:
            self._packed = Standard(self._own, self._margin, self._accepted).to_array()
        return self._packed

    def stats(self) -> dict[str, Any]:
        """Plain values for `describe`."""
        watcher, absorbed, ended = self._watcher, self._log.latest(["absorbed"]), self._log.latest(_PASSED)
        return {
            "normal": "pinned" if self._pinned else "stream" if self._own else "learning",
            "incidents": watcher.last_id,
            "incidents_absorbed": self._log.absorbed,
            "open_incidents": [
                _in_brief(report.incident) | {"score": watcher.level(layer)}
                for layer, report in enumerate(watcher.open_reports())
            ],
            "last_passed": ended and _in_brief(ended),
            "last_absorbed": absorbed and _in_brief(absorbed),
        }

    def state(self, resume: bool) -> State:
        """Without `resume`, it has no raw readings."""
        return {
            "normals": [normal and normal.state() for normal in (self._own, self._pinned, self._earlier)],
            "accepted": self._accepted,
            "due": self._due,
            "calm": self._calm,
            "changed": self._changed,
            "time": None if math.isnan(self._time) else self._time,
            "log": self._log.state(),
            "watcher": self._watcher.state(resume),
            "past": self._past.state() if resume else None,
        }

    def restore(self, state: State) -> None:
        """For a new monitor."""
        self.is_on = bool(self._options.monitor)
        self._own, self._pinned, self._earlier = (each and Normal.restored(each) for each in state["normals"])
        self._accepted = accepted_from(state["accepted"])
        self._due = whole(state["due"], "the next fit")
        self._changed = whole(state["changed"], "the last change")
        self._time = math.nan if state["time"] is None else real(state["time"], "the last time", -1e12, 1e12)
        self._calm = whole(state["calm"], "the calm fits", 0, _MOST_CALM)
        self._watcher.restore(state["watcher"])
        require(self._normal or not self._watcher.open_count, "an open incident")
        self._log.restore(state["log"], self._watcher.last_id)
        if state["past"] is not None:
            self._past.restore(state["past"], self._seen)
        if normal := self._normal:
            self._watcher.judge_by(normal, self._margin, self._accepted)


def _in_brief(incident: Incident) -> dict[str, Any]:
    return {"id": incident.id, "feature": incident.features[0], "sign": incident.sign}
