import json
import re

import numpy as np
import psycopg
import pytest

import somstream
from tests.daemon.monitoring.programs import run
from tests.daemon.monitoring.scraping import eventually, get
from tests.daemon.pairs import endpoints, pair, state_of
from tests.deploy.prometheus import watching
from tests.deploy.recipes import DEPLOY, ROOT, load
from tests.machines import SENSORS, pump, troubled, with_step

RULES = [rule for group in load("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
RECORDED_LATER = ("alert:somstream_held", "model:somstream_replaced", "model:somstream_steadily_busy")
"""They take an outage, a drop or half a day, which test_lasting_alerts.py plays through."""
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())


def test_each_alert_fires_and_stays_quiet():
    run("promtool", "check", "config", *DEPLOY.glob("prometheus/prometheus*.yml"))
    run("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    cases = [case for case in load("prometheus/alerts.test.yml")["tests"] if " " not in case["name"]]
    assert all("promql_expr_test" in case for case in cases)
    assert {case["name"] for case in cases} == set(ALERTS)


def test_each_alert_links_to_its_own_entry_in_the_runbook():
    assert re.findall(r"^### (\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_docs_list_every_metric(daemon):
    exported = set(re.findall(r"^# TYPE somstream_(\w+)", get(daemon.http, "/metrics").text, re.MULTILINE))
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`somstream_(\w+)", "".join(first_cells))) == exported


def filled_in(query):
    """As Grafana would send it, with `All` chosen."""
    return query.replace("$__rate_interval", "1m").replace("$instance", ".+").replace("$model", ".+")


def test_a_real_prometheus_has_data_for_every_panel_and_alert(start_daemon, tmp_path):
    daemon = start_daemon()
    panels = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    variables = [
        re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", variable["query"])
        for variable in DASHBOARD["templating"]["list"]
        if variable["type"] == "query"
    ]
    selector = r"(?<![\w:])(?:up\b|somstream_|process_)\w*(?:\{.*?\})?"
    watched = [series for rule in RULES for series in re.findall(selector, rule["expr"])]
    watched += [rule["record"] for rule in RULES if rule.get("record") not in (None, *RECORDED_LATER)]
    # What takes a pair is in the test of a pair.
    empty = set(map(filled_in, panels + variables + [each for each in watched if 'pair!=""' not in each]))
    assert len(empty) > 50

    x = np.random.default_rng(0).normal(size=(600, 4))
    with (
        watching([daemon], tmp_path) as prometheus,
        somstream.Client(daemon.endpoint, timeout=120) as client,
    ):
        plain, sorter = client.create("pump", "som", shape=(4, 4)), client.create("sorter", "lvq")
        sorter.learn(x, np.where(x[:, 0] > 0, "right", "left"))
        sorter.pin(sorter.publish())
        sorter.learn(x, np.where(x[:, 0] > 0, "right", "left"))
        client.snapshot()
        client.create("troubled", shape=2).learn(with_step(troubled(), "heat", 20, 8900))

        def has_data(query):
            return any(series["value"][1] != "NaN" for series in prometheus.query(query))

        def all_have_data():
            plain.learn(x)
            plain.encode(x * [np.nan, 0, 1, 1])
            empty.difference_update([query for query in empty if has_data(query)])
            return not empty

        try:
            eventually(all_have_data)
        finally:
            assert empty == set()
        groups = json.loads(get(prometheus.url, "/api/v1/rules").text)["data"]["groups"]
        assert "err" not in {rule["health"] for group in groups for rule in group["rules"]}


def test_the_alert_comes_with_a_fault_names_its_sensor_and_goes_with_it(start_daemon, tmp_path):
    daemon = start_daemon()
    with watching([daemon], tmp_path) as prometheus, somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("pump", shape=(4, 4), features=SENSORS)

        def alerts_after(x):
            firing = prometheus.firing_after("pump", model.learn(x).seen)
            return {(labels["alertname"], labels["feature"]) for labels in firing}

        assert alerts_after(pump(5000)) == set()
        assert alerts_after(with_step(pump(200, 1), "heat", 10, 0)) == {("SomstreamIncident", "heat")}
        assert alerts_after(pump(200, 2)) == set()
        brief = ("SomstreamBriefIncident", "shake")
        assert alerts_after(with_step(pump(400, 3), "shake", 10, 0, 200)) == {brief}
        assert alerts_after(with_step(pump(4000, 4), "volts", 10, 0)) == {
            brief,
            ("SomstreamChangeAbsorbed", "volts"),
        }


@pytest.mark.slow
def test_a_pair_has_one_series_and_one_alert_for_a_model_whichever_daemon_is_active(database, tmp_path):
    with (
        pair(database) as daemons,
        watching(daemons, tmp_path, "prometheus.pair.yml") as prometheus,
        somstream.Client(endpoints(daemons), timeout=120) as client,
    ):

        def shown(title):
            [panel] = (panel for panel in DASHBOARD["panels"] if panel["title"] == title)
            return [series["value"][1] for series in prometheus.query(filled_in(panel["targets"][0]["expr"]))]

        def raised():
            return {series["metric"]["alertname"] for series in prometheus.query("ALERTS")}

        model = client.create("pump", shape=(4, 4), features=SENSORS)
        model.learn(pump(5000))
        eventually(lambda: prometheus.query("somstream_standby == 1"))
        [alert] = prometheus.firing_after("pump", model.learn(with_step(pump(200, 1), "heat", 10, 0)).seen)
        assert alert["instance"] == alert["pair"]
        eventually(lambda: raised() == {"SomstreamIncident"})  # Nothing else is even pending.
        eventually(lambda: shown("Ready") == shown("Models") == shown("Open incidents") == ["1"])

        daemons[0].stop()
        seen = model.learn(with_step(pump(50, 2), "heat", 10, 0)).seen
        eventually(lambda: prometheus.firing_after("pump", seen) == [alert])
        assert len(prometheus.query("count_over_time(somstream_samples_learned_total[1h])")) == 1
        eventually(lambda: "SomstreamNoStandby" in raised())

        # One that cannot renew its lease may have been replaced, so it must leave that series alone.
        with psycopg.connect(database) as db:
            db.execute("LOCK somstream.lease")
            eventually(lambda: state_of(daemons[1]) == "reconnecting")
            assert "model=" not in get(daemons[1].http, "/metrics").text
            eventually(lambda: "SomstreamNoActiveDaemon" in raised())
