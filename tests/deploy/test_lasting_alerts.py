"""Alerts over several days, in promtool: each lasts as long as its fault, and no longer."""

from itertools import chain, pairwise

import pytest
import yaml

from tests.daemon.monitoring.programs import run
from tests.deploy.recipes import DEPLOY

MINUTES, STEPS_AN_HOUR = 4, 15  # The longest step at which a rate over 5 minutes still has two scrapes.
END = 120  # hours
HEALTHY = {"state": "serving", "learned": 100, "answered": 0, "stuck_features": 1, "accuracy_ratio": 0.95}
"""The samples that a model gets in each step, and its gauges. One of its features is always constant."""
GAPS = [
    (50, 53, {"state": "down"}),
    (53, 54, {"state": "starting"}),
    (54, 55, {"state": "not loaded"}),
    (62, 92, {"state": "not watched"}),  # Nothing is scraped or recorded, as when Prometheus is down.
]
TAKEOVERS = [(0, END, {"active": "a"}), (20, 30, {"active": "b"}), (53, 100, {"active": "b"})]
"""They make it a pair, whose other daemon stands by for as long as the active one is serving."""


def scrapes(changes):
    """What each scrape finds. A change is its first hour, its end, and what differs from `HEALTHY`."""
    learned = answered = 0
    for step in range(END * STEPS_AN_HOUR):
        now = HEALTHY.copy()
        for start, stop, change in changes:
            now |= change if start <= step / STEPS_AN_HOUR < stop else {}
        state, more_learned, more_answered = now.pop("state"), now.pop("learned"), now.pop("answered")
        learned = {"serving": learned + more_learned, "dropped": 0}.get(state, learned)
        answered = answered + more_answered if state == "serving" else 0
        now |= {"samples_learned_total": learned, "samples_answered_total": answered, "model_info": 1}
        active, found = now.pop("active", ""), {}
        for daemon in ("a", "b") if active else ("",):
            if state != "not watched":
                found["up{", daemon] = int(state != "down")
            if state not in ("not watched", "down"):
                found["somstream_ready{", daemon] = int(state != "starting" and daemon == active)
            if active and state == "serving":
                found["somstream_standby{", daemon] = int(daemon != active)
        if state in ("serving", "not loaded"):
            gauges = {"model_damaged": 0} | (now if state == "serving" else {})
            found |= {(f'somstream_{name}{{model="pump",', ""): value for name, value in gauges.items()}
        yield found


def input_series(instance, changes):
    found = list(scrapes(changes))
    pair = f',pair="{instance}"' if TAKEOVERS[0] in changes else ""
    for start, daemon in sorted(set(chain(*found))):
        values = " ".join(str(scrape.get((start, daemon), "stale")) for scrape in found)
        yield {"series": f'{start}job="somstream",instance="{instance}{daemon}"{pair}}}', "values": values}


def expectations(alert, instance, spans, end=END):
    """The alert fires at every step of the spans of hours, and at no other. Each change may take an hour."""
    firing = f'ALERTS{{alertname="{alert}",alertstate="firing",instance="{instance}"}}'
    for index, (start, stop) in enumerate(pairwise([0, *chain(*spans), end])):
        if (steps := (stop - start - 1) * STEPS_AN_HOUR) > 0:
            yield {
                "expr": f"sum(count_over_time({firing}[{steps * MINUTES - 1}m])) or vector(0)",
                "eval_time": f"{stop * 60 - MINUTES}m",
                "exp_samples": [{"labels": "{}", "value": steps if index % 2 else 0}],
            }


def stories_of(fault):
    """What holds for each of these alerts: the changes, and the spans in which it fires."""
    return {
        "healthy": (GAPS, []),
        "lasting": ([(26, 110, fault)], [(26, 110)]),
        "through gaps": ([(26, 110, fault), *GAPS], [(26, 62), (92, 110)]),
        "through takeovers": ([(26, 110, fault), *GAPS, *TAKEOVERS], [(26, 62), (92, 110)]),
        "twice": ([(26, 100, fault), (103, END, fault)], [(26, 100), (103, END)]),
        "always so": ([(0, END, fault), *GAPS], []),
        "dropped": ([(26, END, fault), (40, END, {"state": "dropped"}), GAPS[0]], [(26, 40)]),
    }


SILENT, STUCK, FALLEN = {"learned": 0}, {"stuck_features": 2}, {"accuracy_ratio": 0.6}
ONLY_ENCODES = (1, END, {"learned": 0, "answered": 4})
REMADE = (40, 42, {"state": "dropped"})
STORIES = {
    "SomstreamModelSilent": stories_of(SILENT)
    | {
        "fed once": ([(0.1, END, SILENT)], []),
        "fed nightly": ([(0, END, SILENT), *((hour, hour + 2, HEALTHY) for hour in range(9, END, 24))], []),
        "only encodes": ([ONLY_ENCODES, (26, END, {"answered": 0}), GAPS[0]], [(26, END)]),
    },
    "SomstreamSensorStuck": stories_of(STUCK)
    | {
        "a set point changes": ([(30, 30.2, {"stuck_features": 0})], []),
        "made anew": ([REMADE, (42, END, STUCK)], []),
        # After the restart, it takes hours for encoded samples to push out the learned ones.
        "only encodes": ([ONLY_ENCODES, (26, 50, STUCK), GAPS[0], (60, 110, STUCK)], [(26, 110)]),
    },
    "SomstreamAccuracyFell": stories_of(FALLEN)
    | {
        "partly recovers": ([(26, 40, FALLEN), (40, END, {"accuracy_ratio": 0.84})], [(26, END)]),
        "labels pause": ([(26, 110, FALLEN), (40, 80, {"accuracy_ratio": "stale"})], [(26, 110)]),
        "one class at first": ([(0, 9, {"classes": 1, "accuracy_ratio": 1}), (9, END, FALLEN)], []),
        "made anew": ([REMADE, (42, END, FALLEN)], []),
    },
    "SomstreamSensorDead": {
        "through gaps": ([(26, 110, {"feature_missing_ratio": 1}), *GAPS], [(26, 62), (92, 110)])
    },
}


def play(tmp_path, series, checks):
    test = {
        "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
        "evaluation_interval": f"{MINUTES}m",
        "tests": [{"interval": f"{MINUTES}m", "input_series": series, "promql_expr_test": checks}],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump(test))
    run("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.slow
def test_a_models_alert_lasts_as_long_as_its_fault(tmp_path):
    series, checks = [], []
    for alert, stories in STORIES.items():
        for name, (changes, spans) in stories.items():
            series += input_series(f"{alert} {name}", changes)
            checks += expectations(alert, f"{alert} {name}", spans)
    play(tmp_path, series, checks)


def test_storage_is_failing_until_a_commit_succeeds(tmp_path):
    labels, steps = 'job="somstream",instance="full"', 5 * STEPS_AN_HOUR
    series = [
        {"series": f"up{{{labels}}}", "values": f"1x{2 * steps}"},
        {"series": f'somstream_commits_total{{{labels},status="failed"}}', "values": f"0 1x{2 * steps}"},
        {"series": f'somstream_commits_total{{{labels},status="ok"}}', "values": f"9x{steps} 10x{steps}"},
    ]
    play(tmp_path, series, [*expectations("SomstreamStorageFailing", "full", [(0, 5)], end=10)])
