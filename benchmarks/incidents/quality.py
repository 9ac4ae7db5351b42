"""How well the monitor finds faults, through the public methods and with its defaults.

    python -m benchmarks.incidents.quality DATA [--only MEASURE]... [--peers] [--skip N]

No measure is point-adjusted. Results move with small changes to the input: `--skip N` leaves out the first N
rows of every stream, and puts the faults in other places.
"""

import argparse
import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, f1_score

import somstream
from benchmarks.incidents import peers
from benchmarks.incidents.data import FAULT_ROWS, Recording, recordings, with_fault, with_gaps
from somstream.protocol.incidents import Incident

Figures = dict[str, float]

_EARLY, _LATE = 30, 90  # rows before and after a fault, in which an incident that starts is its own
_PLACES, _SENSORS = 5, 3  # at which each fault is put into a stream


@dataclass(frozen=True)
class Trial:
    data: Path
    skip: int = 0
    peer: str | None = None
    new_model: Callable[[], somstream.SOM] = somstream.SOM

    def learned(self, rows: np.ndarray) -> somstream.SOM:
        model = self.new_model()
        model.learn(rows[self.skip :])
        model.publish()
        return model

    def scorer(self, train: np.ndarray) -> peers.Scorer:
        if self.peer:
            return peers.fitted(peers.PEERS[self.peer], train[self.skip :])
        model = self.learned(train)
        return lambda x: model.scan(x).score


def skab(trial: Trial, gaps: float = 0) -> Figures:
    """Each run's first 400 rows are learned, and the rest scored."""
    runs, random = recordings(trial.data, "skab").values(), np.random.default_rng(trial.skip)
    thinned = partial(with_gaps, share=gaps, random=random)
    alarms = np.concatenate([trial.scorer(thinned(run.train))(thinned(run.x)) > 1 for run in runs])
    y = np.concatenate([run.y for run in runs])
    return {"F1": f1_score(y, alarms), "false alarms": alarms[~y].mean()}


def skab_with_gaps(trial: Trial) -> Figures:
    return {} if trial.peer else {"F1 with a fifth missing": skab(trial, 0.2)["F1"]}


def tennessee_eastman(trial: Trial) -> Figures:
    runs = list(recordings(trial.data, "tep").values())
    score = trial.scorer(runs[0].train)
    scores, y = np.concatenate([score(run.x) for run in runs]), np.concatenate([run.y for run in runs])
    return {"detected at 1 % false alarms": np.mean(scores[y] > np.quantile(scores[~y], 0.99))}


def servers(trial: Trial) -> Figures:
    runs = recordings(trial.data, "smd").values()
    if trial.peer:
        scores = [trial.scorer(run.train)(run.x) for run in runs]
        return {
            "average precision": np.mean(list(map(average_precision_score, (run.y for run in runs), scores)))
        }
    precisions, named, false = [], [], 0
    for run in runs:
        scanned = trial.learned(run.train).scan(run.x)
        precisions.append(average_precision_score(run.y, scanned.score))
        for incident in scanned.incidents:
            at_fault = run.blame[_rows_of(incident)].any(0)
            named += [at_fault[incident.features[0]]] if at_fault.any() else []
            false += not run.y[_rows_of(incident)].any()
    return {
        "average precision": np.mean(precisions),
        "first sensor right": np.mean(named),
        "incidents in faults": len(named),
        "other incidents": false,
    }


def _rows_of(incident: Incident) -> slice:
    return slice(incident.start, None if incident.end is None else incident.end + 1)


def pump_days(trial: Trial) -> Figures:
    """22 faults. An incident is false unless it starts in or near one."""
    figures = dict.fromkeys(["frozen, found", "frozen, false", "unattended, found", "unattended, false"], 0.0)
    for day in () if trial.peer else recordings(trial.data, "days").values():
        model = trial.learned(day.train)
        frozen, first = [incident.start for incident in model.scan(day.x).incidents], model.seen
        model.learn(day.x)
        unattended = [incident.start - first for incident in model.incidents() if incident.start >= first]
        for way, starts in (("frozen", frozen), ("unattended", unattended)):
            is_own = _own_incidents(day, np.array(starts))
            figures[f"{way}, found"] += is_own.any(1).sum()
            figures[f"{way}, false"] += (~is_own.any(0)).sum()
    return {} if trial.peer else figures


def _own_incidents(day: Recording, starts: np.ndarray) -> np.ndarray:
    """[fault, incident]"""
    return (starts >= day.faults[:, :1] - _EARLY) & (starts < day.faults[:, 1:] + _LATE)


def ordinary(trial: Trial) -> Figures:
    """Streams with no known fault, unattended."""
    figures = {}
    for name, run in () if trial.peer else recordings(trial.data, "ordinary").items():
        model = trial.learned(run.x)
        is_in_one = np.zeros(model.seen, bool)
        for incident in model.incidents():
            is_in_one[_rows_of(incident)] = True
        figures[f"{name}, incidents in 10,000"] = 1e4 * len(model.incidents()) / model.seen
        figures[f"{name}, time in one"] = is_in_one.mean()
    return figures


def faults_put_in(trial: Trial) -> Figures:
    """Into the second half of those streams. One counts if a new incident has its sensor first."""
    named: dict[str, list[bool]] = {}
    for run in () if trial.peer else recordings(trial.data, "ordinary").values():
        x, model, done = run.x, trial.new_model(), trial.skip
        starts = np.linspace(len(x) / 2 + 200, len(x) - 1500, _PLACES).astype(int) - 37 * trial.skip
        for start in starts:
            model.learn(x[done:start])
            done, random = start, np.random.default_rng(start)
            reporting = np.flatnonzero(np.isnan(x[start : start + 300]).mean(0) < 0.6)
            for fault in (fault for fault, rows in FAULT_ROWS.items() if start + rows <= len(x)):
                for sensor in random.permutation(reporting)[:_SENSORS]:
                    rows = with_fault(x, start, sensor, fault, random)
                    named.setdefault(fault, []).append(_is_named(copy.deepcopy(model), rows, sensor))
    return {fault: np.mean(own) for fault, own in named.items()}


def _is_named(model: somstream.SOM, rows: np.ndarray, sensor: int) -> bool:
    known = {incident.id for incident in model.incidents()}
    model.learn(rows)
    return any(new.features[0] == sensor for new in model.incidents() if new.id not in known)


MEASURES = (pump_days, skab, skab_with_gaps, tennessee_eastman, servers, ordinary, faults_put_in)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", action="append", choices=[measure.__name__ for measure in MEASURES])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--skip", type=int, default=0)
    arguments = parser.parse_args()
    for measure in (each for each in MEASURES if each.__name__ in (arguments.only or [each.__name__])):
        for peer in [None, *peers.PEERS] if arguments.peers else [None]:
            for name, figure in measure(Trial(arguments.data, arguments.skip, peer)).items():
                print(f"{measure.__name__:18} {peer or 'somstream':18} {name:36} {figure:.4f}", flush=True)


if __name__ == "__main__":
    main()
