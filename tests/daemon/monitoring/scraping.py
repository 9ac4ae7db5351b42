"""Reading a daemon's HTTP side as Prometheus would."""

import http.client
import time
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families


def get(url, path, method="GET", **headers):
    """The response, whatever its status, with its `text`."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


class Scrape:
    def __init__(self, url):
        self.text = get(url, "/metrics").text
        self.samples = [
            sample for family in text_string_to_metric_families(self.text) for sample in family.samples
        ]

    def series(self, metric, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"somstream_{metric}" and labels.items() <= sample.labels.items()
        ]

    def value(self, metric, **labels):
        [sample] = self.series(metric, **labels)
        return sample.value

    def by(self, name, metric, **labels):
        return {sample.labels[name]: sample.value for sample in self.series(metric, **labels)}


def eventually(probe, seconds=120):
    """The first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"{probe} stayed false"
        time.sleep(0.05)
    return result
