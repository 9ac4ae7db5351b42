"""Replay the pump days through a daemon and a real Prometheus, and count the faults that had an alert.

    python -m benchmarks.incidents.alerts DATA

It needs `prometheus` on the path. The rules look at the model after each 100 rows, with no version pinned.
"""

import sys
import tempfile
from pathlib import Path

import somstream
from benchmarks.daemons import fresh_daemon
from benchmarks.incidents.data import Recording, recordings
from somstream.client import RemoteModel
from tests.deploy.prometheus import Prometheus, watching

_STEP = 100  # rows
_LATE = 200  # rows after a fault, within which its alert may still begin


def replay(model: RemoteModel, prometheus: Prometheus, day: Recording) -> str:
    model.learn(day.train)
    first, last = dict[str, int](), dict[str, int]()  # by incident, the rows after which its alert was firing
    for stop in range(_STEP, len(day.x) + _STEP, _STEP):
        seen = model.learn(day.x[stop - _STEP : stop]).seen
        for labels in prometheus.firing_after(model.name, seen):
            if labels["alertname"] == "SomstreamIncident":
                first.setdefault(labels["incident"], stop)
                last[labels["incident"]] = stop
    own = [[id_ for id_, row in first.items() if start <= row < end + _LATE] for start, end in day.faults]
    cleared = [ids for ids in own if ids and all(last[id_] < stop for id_ in ids)]
    others = first.keys() - {id_ for ids in own for id_ in ids}
    return f"{len(own)} faults, {sum(map(bool, own))} fired, {len(cleared)} cleared, {len(others)} others"


def main() -> None:
    with (
        fresh_daemon() as daemon,
        tempfile.TemporaryDirectory() as folder,
        watching(daemon, Path(folder)) as prometheus,
        somstream.Client(daemon.endpoint) as client,
    ):
        for name, day in recordings(Path(sys.argv[1]), "days").items():
            print(f"{name}: {replay(client.create(name), prometheus, day)}", flush=True)


if __name__ == "__main__":
    main()
