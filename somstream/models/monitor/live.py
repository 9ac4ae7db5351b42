"""The monitor of a live model: it follows the rows that are learned, and keeps incidents and states."""

import math
import time
from typing import Any

import numpy as np
from msgspec.structs import replace

from somstream.models.features.layout import Layout
from somstream.models.monitor.baseline import Baseline
from somstream.models.monitor.blame import acceptance_of
from somstream.models.monitor.log import Entry, IncidentLog, time_or_now
from somstream.models.monitor.normal import MOST_COLUMNS, Normal
from somstream.models.monitor.past import ABNORMAL, NORMAL
from somstream.models.monitor.scanning import Standard, accepted_from, watched_columns
from somstream.models.monitor.states.live import LiveStates
from somstream.models.monitor.states.names import Labelled
from somstream.models.monitor.watcher import MOST_BACKDATED, NO_TIMES, Report, Watcher
from somstream.models.state import State, real, require
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import TooLarge
from somstream.protocol.incidents import DEFAULT_MARGIN, MOST_ACCEPTED, MOST_INCIDENTS, Incident, latest_of
from somstream.protocol.options import SomOptions

_SLOW_CHANGE = 1.2  # the score under `Baseline.earlier` from which one is reported
_SLOW_CHECK_EVERY = 512  # rows
_LATEST_ROWS = 128
_LEAD_IN = 96  # rows before an incident, in which its fault may have begun
_BRIEF_PEAK = 30.0  # A spike beyond this is never learned, since it would blind its sensor.
_BRIEF = 50  # high rows. A briefer incident is learned, and so becomes normal if its like keeps coming.
_PASSED = ("recovered", "superseded")
_ENTRY_BYTES, _PATTERN_BYTES_PER_COLUMN = 640, 64


class Monitor:
    """Everything that it does falls on row numbers, so batches and restarts change nothing.

    It keeps the rows of incidents out of its `Baseline`, which is never fitted on schedule while one is open.
    """

    def __init__(self, options: SomOptions, layout: Layout, seen: int) -> None:
        self._options, self._baseline = options, Baseline(layout, seen)
        self._watcher, self._log = Watcher(self._baseline.past.parts, layout.names), IncidentLog()
        self.states = LiveStates(self._watcher.parts, seen)
        self._accepted: tuple[bytes, ...] = ()
        self.is_on, self._seen = False, seen
        self._time = math.nan
        """Of the last row."""
        self._margin = options.margin or DEFAULT_MARGIN
        self.news: list[Incident] = []
        """The incidents that have opened or ended, for the caller to take."""

    @staticmethod
    def full_bytes(width: int) -> int:
        width = min(width, MOST_COLUMNS)
        incidents = MOST_INCIDENTS * (_ENTRY_BYTES + _PATTERN_BYTES_PER_COLUMN * width) // 2
        laid_out = Normal.full_bytes(width) + Watcher.full_bytes(width)
        return Baseline.full_bytes(width) + laid_out + incidents + LiveStates.full_bytes(width)

    def follow(self, columns: Array, times: Floats | None, seen: int) -> None:
        """Judge and remember rows that the model has learned, the first of which has the number `seen`."""
        rows, watcher, baseline, self._seen = watched_columns(columns), self._watcher, self._baseline, seen
        scores, half_life, start = np.empty(len(rows)), self._options.memory or math.inf, 0
        while start < len(rows):
            is_calm, first, reports = not watcher.open_count, self._seen, list[Report]()
            pause = min(baseline.due - first, _SLOW_CHECK_EVERY - first % _SLOW_CHECK_EVERY)
            most = self.states.rows_to_take(first)
            part = rows[start : start + (min(max(pause, 1), most) if is_calm else most)]
            own_times = NO_TIMES if times is None else times[start:]
            if baseline.normal:
                done, reports = watcher.watch(part, own_times, first, scores, baseline.longest_incident)
                part = part[:done]
            baseline.past.add(part, first, NORMAL if is_calm or baseline.is_young else ABNORMAL, half_life)
            start, self._seen = start + len(part), first + len(part)
            self._time = math.nan if times is None else float(times[start - 1])
            self.states.follow(part, own_times, first, baseline.past)
            if reports and (absorbed := self._note(reports)):
                baseline.note_change(min(incident.start for incident in absorbed))
                if baseline.fit(self._seen):
                    self._take_up_fit()
            if not self._seen % _SLOW_CHECK_EVERY:
                self.states.forget(watcher.starts())
            if watcher.open_count:
                continue
            if self._seen >= baseline.due or not (self._seen % _SLOW_CHECK_EVERY or baseline.is_steady):
                self._report_slow_change()
            if self._seen >= baseline.due and baseline.fit_on_schedule(self._seen):
                self._take_up_fit()

    def _note(self, reports: list[Report]) -> list[Incident]:
        """Log the incidents, and mark their rows. Return those that were absorbed."""
        ended, is_young = [], self._baseline.is_young
        for incident, pattern, high_rows in reports:
            self.news.append(replace(self._with_state(incident)))
            if incident.outcome == "open":
                self._log.make_room(self._watcher.open_count)
                if not is_young:
                    self._baseline.past.mark(incident.start - _LEAD_IN, self._seen, ABNORMAL)
                continue
            is_spike = high_rows < _BRIEF and incident.peak < _BRIEF_PEAK and incident.outcome == "recovered"
            is_fault = not (is_spike or incident.outcome == "absorbed" or is_young)
            ended.append(Entry(incident, pattern, time_or_now(self._time), self._seen, is_fault))
            self._log.add(ended[-1], self._watcher.open_count)
        for entry in ended:
            if not entry.is_fault:
                self._take_as_normal(entry)
                self._baseline.fit_soon(self._seen)
        return [entry.incident for entry in ended if entry.incident.outcome == "absorbed"]

    def _with_state(self, incident: Incident) -> Incident:
        incident.state = self.states.state_at(incident.start)
        return incident

    def _take_as_normal(self, entry: Entry) -> None:
        """Learn an incident's rows, but not those that it shares with a fault.

        A change that is absorbed takes with it one that began earlier and is still open.
        """
        past, start, stop = self._baseline.past, entry.incident.start - _LEAD_IN, entry.noticed
        past.mark(start, stop, NORMAL)
        for other in self._log:
            if other.is_fault and other.noticed > start:
                past.mark(max(other.incident.start - _LEAD_IN, start), min(other.noticed, stop), ABNORMAL)
        for incident in self._watcher.open_incidents():
            if incident.start > entry.incident.start or entry.incident.outcome != "absorbed":
                past.mark(incident.start - _LEAD_IN, self._seen, ABNORMAL)

    def _report_slow_change(self) -> None:
        """One that is too slow to open an incident is learned bit by bit. That must not go without a word."""
        baseline = self._baseline
        if baseline.pinned or not baseline.earlier:
            return
        rows, numbers = baseline.past.rows(blocks=2)
        if len(rows) < _LATEST_ROWS:
            return
        trial = Watcher(self._watcher.parts, self._watcher.names)
        trial.judge_by(baseline.earlier, self._margin, self._accepted)
        trial.stop_counting(rows[-1])
        scores, _ = trial.watch_all(rows[-_LATEST_ROWS:], NO_TIMES, 0)
        if not trial.open_count or np.median(scores) < _SLOW_CHANGE:
            return
        incident, pattern, _ = trial.end(0, "absorbed")
        self._watcher.last_id += 1
        incident.id, incident.start, incident.end = self._watcher.last_id, int(numbers[-1]), int(numbers[-1])
        incident.start_time = incident.end_time = None if math.isnan(self._time) else self._time
        baseline.earlier, baseline.due = None, self._seen
        self._note([Report(incident, pattern, _LATEST_ROWS)])

    def _take_up_fit(self) -> None:
        if not self._baseline.pinned:
            self._judge_anew()

    def _judge_anew(self) -> None:
        """What is normal, the margin or the acceptances have changed."""
        self._tell_watcher()
        self._watcher.forget_averages()
        if self._watcher.open_count and len(rows := self._baseline.past.rows(ABNORMAL, 2)[0]):
            self._note(self._watcher.end_those_now_normal(rows[-_LATEST_ROWS // 2 :], self._seen))

    def _tell_watcher(self) -> None:
        if normal := self._baseline.normal:
            self._watcher.judge_by(normal, self._margin, self._accepted)

    def apply_margin(self) -> None:
        if (margin := self._options.margin or DEFAULT_MARGIN) != self._margin:
            self._margin = margin
            self._judge_anew()

    def pin(self, normal: Normal | None) -> None:
        """Judge by this, or with None by the stream."""
        if normal or self._baseline.pinned:
            self._baseline.pin(normal)
            if normal:
                self._watcher.count_anew()
            self._judge_anew()

    def go_back(self, seen: int, standard: Standard | None) -> None:
        """Forget the rows from number `seen` on, and go on from what a version took for normal."""
        baseline = self._baseline
        if standard and baseline.normal is None:  # The model starts from this version.
            self._accepted = self._accepted or standard.accepted
        if standard:  # The open incidents are judged by their latest rows, before those are forgotten.
            baseline.take_up(standard.normal, self._seen)
            self._take_up_fit()
        baseline.forget(seen, self._seen)
        self._watcher.count_anew()
        self.states.go_back(standard and standard.states, baseline.past, seen, self._seen)
        if not standard:
            baseline.start_over(self._seen)
            if not baseline.normal:
                self._end_all()
            self._take_up_fit()

    def set_layout(self, layout: Layout) -> None:
        past, self._watcher.names = self._baseline.past, layout.names
        past.set_layout(layout)
        if past.parts != self._watcher.parts:
            self._watcher.move_columns(past.parts)
            self.states.move_columns(past.parts)
            self._tell_watcher()

    def _end_all(self) -> None:
        while count := self._watcher.open_count:
            self._note([self._watcher.end(count - 1, "superseded")])

    def stop(self) -> None:
        """End the open incidents, and forget all but the incidents."""
        self._end_all()
        last_id, self._watcher = self._watcher.last_id, Watcher(self._watcher.parts, self._watcher.names)
        self._watcher.last_id, self._baseline = last_id, Baseline(self._baseline.past.layout, self._seen)
        self.is_on, self._accepted, self.states = False, (), self.states.anew(self._seen)

    def start(self, seen: int) -> None:
        """Begin to follow the stream, from this row."""
        self.is_on, self._seen, self._baseline = True, seen, Baseline(self._baseline.past.layout, seen)
        self.states = self.states.anew(seen)

    def accept(self, incident: int) -> None:
        watcher = self._watcher
        layers = {each.id: layer for layer, each in enumerate(watcher.open_incidents())}
        if incident not in layers and self._log.find(incident).incident.outcome == "accepted":
            return
        if len(self._accepted) >= MOST_ACCEPTED:
            raise TooLarge(
                f"the model has accepted {MOST_ACCEPTED} incidents, which is the limit; "
                "if so many are no faults, raise option margin"
            )
        if incident in layers:
            ended, pattern, _ = watcher.end(layers[incident], "accepted")
            self._log.add(Entry(self._with_state(ended), pattern, 0, self._seen, True), watcher.open_count)
        entry = self._log.find(incident)
        normal = None if entry.incident.outcome == "absorbed" else self._baseline.normal
        entry.incident.outcome, entry.changed = "accepted", max(time.time(), time_or_now(self._time))
        entry.is_fault, (rows, numbers) = False, self._baseline.past.rows(ABNORMAL)
        own = rows[(entry.incident.start <= numbers) & (numbers <= (entry.incident.end or 0))]
        self._accepted += (acceptance_of(entry.incident, entry.pattern, own, watcher.parts, normal),)
        self.news.append(replace(entry.incident))
        self._take_as_normal(entry)
        self._baseline.note_change(entry.incident.start)
        self._judge_anew()

    def incidents(self, since: float = -math.inf) -> list[Incident]:
        ended = [replace(entry.incident) for entry in self._log if entry.changed >= since]
        still_open = self._watcher.open_incidents() if time_or_now(self._time) >= since else []
        return latest_of([*ended, *map(self._with_state, still_open)])

    def drop_old_incidents(self) -> None:
        """Those that `_take_as_normal` cannot reach, from any incident that is open or yet to come."""
        self._log.drop_before(min([self._seen, *self._watcher.starts()]) - MOST_BACKDATED - _LEAD_IN)

    def latest_incidents(self) -> list[Incident]:
        last = self._log.latest((*_PASSED, "absorbed", "accepted"))
        return ([replace(last)] if last else []) + self._watcher.open_incidents()

    def for_version(self, is_requested: bool, labelled: Labelled | None) -> Array | None:
        """What a version holds. One that the user asks for is worth a new fit, which changes nothing here."""
        own = self._baseline.own
        normal = ((is_requested or not own) and self._baseline.fitted_now()) or own
        if normal and (states := self.states.named(labelled)):
            return Standard(normal, self._margin, self._accepted, states).to_array()
        return None

    def stats(self, labelled: Labelled | None) -> dict[str, Any]:
        """Plain values for `describe`."""
        watcher, absorbed, ended = self._watcher, self._log.latest(["absorbed"]), self._log.latest(_PASSED)
        return {
            "normal": "pinned" if self._baseline.pinned else "stream" if self._baseline.own else "learning",
            "incidents": watcher.last_id,
            "incidents_absorbed": self._log.absorbed,
            "open_incidents": [
                _in_brief(incident) | {"score": watcher.level(layer)}
                for layer, incident in enumerate(watcher.open_incidents())
            ],
            "last_passed": ended and _in_brief(ended),
            "last_absorbed": absorbed and _in_brief(absorbed),
        } | self.states.stats(labelled)

    def state(self, resume: bool) -> State:
        """Without `resume`, it has no raw readings."""
        return self._baseline.state(resume) | {
            "accepted": self._accepted,
            "time": None if math.isnan(self._time) else self._time,
            "log": self._log.state(),
            "watcher": self._watcher.state(resume),
            "states": self.states.state(),
        }

    def restore(self, state: State) -> None:
        """For a new monitor."""
        self.is_on = bool(self._options.monitor)
        self._baseline.restore(state, self._seen)
        self._accepted = accepted_from(state["accepted"])
        self._time = math.nan if state["time"] is None else real(state["time"], "the last time", -1e12, 1e12)
        self._watcher.restore(state["watcher"])
        require(self._baseline.normal or not self._watcher.open_count, "an open incident")
        self._log.restore(state["log"], self._watcher.last_id)
        self.states.restore(state["states"], self._seen)
        self._tell_watcher()


def _in_brief(incident: Incident) -> dict[str, Any]:
    return {"id": incident.id, "feature": incident.features[0], "sign": incident.sign}
