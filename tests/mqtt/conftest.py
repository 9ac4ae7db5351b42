from contextlib import ExitStack, closing

import pytest

import somstream
from tests.brokers import MOSQUITTO, Bridge, Mosquitto, Peer


@pytest.fixture
def ending():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_broker(tmp_path, ending):
    def start(*settings):
        if not MOSQUITTO:
            pytest.skip("mosquitto is not installed")
        ending.callback((started := Mosquitto(tmp_path / "broker", *settings).start()).kill)
        return started

    return start


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def peer(broker, ending):
    return ending.enter_context(closing(Peer(broker)))


@pytest.fixture
def new_bridge(tmp_path, ending):
    """Its arguments are a broker, a daemon and flags. The bridge is not started."""

    def new(*arguments, **environment):
        bridge = Bridge(tmp_path / "bridge", *arguments, **environment)
        ending.callback(bridge.kill)
        return bridge

    return new


@pytest.fixture
def start_bridge(new_bridge, broker, daemon):
    return lambda *flags: new_bridge(broker, daemon, *flags).start()


@pytest.fixture
def client(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield client
