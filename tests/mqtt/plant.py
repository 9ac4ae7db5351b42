"""Messages from simulated pumps, and the check that a model has learned exactly some rows."""

import numpy as np

import somstream
from tests.daemon.monitoring.scraping import eventually
from tests.machines import SENSORS

START = 1_700_000_000


def rows_of(x, first=0):
    return [
        {"time": START + at} | dict(zip(SENSORS, row, strict=True))
        for at, row in enumerate(x.tolist(), first)
    ]


def seen(client, name):
    return client.model(name).describe().seen if name in client.models() else 0


def wait_for_rows(client, name, count):
    eventually(lambda: seen(client, name) >= count)


def assert_learned(client, name, rows, features):
    """A version's name is a hash, so a twin has it only after the same rows in the same order."""
    described = client.model(name).describe()
    assert (described.seen, sorted(described.options["features"])) == (len(rows), sorted(features))
    given = {option: described.options.get(option) for option in ("features", "types", "missing")}
    twin = somstream.SOM(**given)
    twin.learn(rows if isinstance(rows, np.ndarray) else [list(row) for row in rows], features=features)
    assert client.model(name).publish() == twin.publish()
