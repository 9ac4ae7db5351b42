"""What the bridge tells Prometheus."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from somstream.mqtt.messages import Outcome
from somstream.mqtt.topics import RESULTS

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"somstream_mqtt_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"somstream_mqtt_{name}", meaning, registry=REGISTRY)


MESSAGES = _counter("messages", "Messages that have been dealt with, by what became of them.", "outcome")
ROWS = _counter("rows", "Rows that models have learned.")
PUBLISHED = _counter("results", "Results that the broker has taken, by their topic's last level.", "kind")
REFUSED = _counter("refused_results", "Results that the broker has refused.")
UNACKNOWLEDGED = _gauge("unacknowledged_messages", "Messages that have arrived, and are not yet on disk.")
BROKER_CONNECTED = _gauge("broker_connected", "1 while the bridge is subscribed at the broker.")
DAEMON_CONNECTED = _gauge("daemon_connected", "1 unless the last request to the daemon went unanswered.")

# A series that is there from the start shows its first rise too.
for _outcome in get_args(Outcome):
    MESSAGES.labels(_outcome)
for _kind in RESULTS:
    PUBLISHED.labels(_kind)
