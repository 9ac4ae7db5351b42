"""The bridge beside a pair of daemons on PostgreSQL."""

import pytest

import somstream
from tests.daemon.pairs import endpoints, pair
from tests.machines import SENSORS, pump
from tests.mqtt.plant import assert_learned, rows_of, wait_for_rows


@pytest.mark.slow
def test_every_row_is_learned_once_through_a_takeover(database, new_bridge, broker, peer):
    x = pump(600)
    with pair(database) as daemons, somstream.Client(endpoints(daemons), timeout=120) as client:
        new_bridge(broker, daemons[0], "--connect", client.endpoint, "--topic", "plant/{model}").start()
        peer.send("plant/p", *rows_of(x[:200]))
        wait_for_rows(client, "p", 1)
        peer.send("plant/p", *rows_of(x[200:400], 200))
        daemons[0].kill()
        peer.send("plant/p", *rows_of(x[400:], 400))
        wait_for_rows(client, "p", len(x))
        assert_learned(client, "p", x, SENSORS)
