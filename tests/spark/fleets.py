"""Machines' rows, the events that they give in process, and Spark's part played without a JVM."""

import numpy as np
import pandas as pd

from somstream.protocol.batch import Batch
from somstream.spark.events import FIELDS
from somstream.spark.groups import follow_group
from somstream.spark.template import Template, feature_columns
from tests.machines import SENSORS

START = 1_772_582_400.0
NOW = START + 10**6


def timed(x, start=START):
    table = pd.DataFrame(x, columns=SENSORS).round(4)
    return table.assign(time=start + np.arange(len(x)))


def in_process(model, table):
    """The events of one call, as Spark is to give them."""
    batch = model.intake().check(Batch.read(table.drop(columns="time"), time=table["time"]))
    events, seen = [], model.seen
    for topic, fields in model.absorb(batch):
        if topic == "version":
            time = table["time"].iloc[fields["seen"] - seen - 1]
            fields |= {"time": time, "codebook": model.history.shelf[fields["version"]]}
        events += [] if topic == "drift" else [{"event": topic} | fields]
    return comparable(events)


def comparable(events):
    """Without empty fields, and in an order of their own, since Spark's rows have none."""
    filled = [{name: each[name] for name in FIELDS if each.get(name) is not None} for each in events]
    order = ("event", "seen", "id", "start", "state", "previous", "outcome")
    return sorted(filled, key=lambda each: [str(each.get(name)).zfill(9) for name in order])


def of_kind(events, kind):
    return [each for each in events if each["event"] == kind]


class Group:
    """One key in a query. It is also its `GroupState`."""

    def __init__(self, model, table, key="pump"):
        self.key, self.get, self.events, self.skipped = key, None, [], []
        self.restart(model, table)

    def restart(self, model, table):
        columns = feature_columns(model, list(table.columns.drop("time")))
        self.template = Template(model, {name: table[name].dtype.kind not in "biuf" for name in columns})

    @property
    def exists(self):
        return self.get is not None

    def update(self, state):
        self.get = state

    def getCurrentProcessingTimeMs(self):
        return int(NOW * 1000)

    def give(self, table, size=None, seed=0):
        """In micro-batches of `size` rows, each shuffled and in up to three chunks."""
        names = {name: f"x{place}" for place, name in enumerate(self.template.columns)}
        table, size = table[["time", *names]].rename(columns=names), size or len(table)
        for start in range(0, len(table), size):
            rows, step = table[start : start + size].sample(frac=1, random_state=seed), size // 3 + 1
            chunks = (rows[at : at + step] for at in range(0, len(rows), step))
            for frame in follow_group(self.template, (self.key,), chunks, self):
                self.keys = frame["key"].tolist()
                for event in frame.to_dict("records"):
                    (self.skipped if event["event"] == "skipped" else self.events).append(event)
        self.events = comparable(self.events)
        return self

    @property
    def counts(self):
        outcomes = {each["outcome"] for each in self.skipped}
        return {own: sum(each["rows"] for each in self.skipped if each["outcome"] == own) for own in outcomes}

    @property
    def model(self):
        return self.template.machine(self.key, self.get[0]).model
