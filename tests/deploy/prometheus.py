"""A real Prometheus that scrapes a daemon or a pair, and evaluates the shipped rules, four times a second."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from tests.daemon.monitoring.programs import program
from tests.daemon.monitoring.scraping import eventually, get
from tests.deploy.recipes import DEPLOY, load, running

INTERVAL = "250ms"


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, query):
        reply = json.loads(get(self.url, "/api/v1/query?" + urlencode({"query": query})).text)
        assert reply["status"] == "success", (query, reply)
        return reply["data"]["result"]

    def firing_after(self, model, seen):
        """The labels of a model's alerts, once the rules have run twice on its first `seen` samples."""
        recorded = f'model:somstream_samples_learned:last{{model="{model}"}}'
        eventually(lambda: self.query(f"count_over_time(({recorded} == {seen})[2s:{INTERVAL}]) > 1"))
        return [series["metric"] for series in self.query(f'ALERTS{{model="{model}",alertstate="firing"}}')]


@contextmanager
def watching(daemons, folder, settings="prometheus.yml"):
    config = load(f"prometheus/{settings}")
    config["global"] = {"scrape_interval": INTERVAL, "evaluation_interval": INTERVAL}
    [targets] = config["scrape_configs"][0]["static_configs"]
    targets["targets"] = [daemon.http.removeprefix("http://") for daemon in daemons]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    [rule_file] = config["rule_files"]
    rules = (DEPLOY / "prometheus" / rule_file).read_text()
    (folder / rule_file).write_text(rules.replace("interval: 1m", f"interval: {INTERVAL}"))
    command = [
        program("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/tsdb",
        "--web.listen-address=127.0.0.1:0",
    ]
    with running(command, folder / "prometheus.log") as (_, logged):
        url = "http://" + logged(r'msg="Listening on" .*?address=(\S+)')
        eventually(lambda: get(url, "/-/ready").status == 200)
        yield Prometheus(url)
