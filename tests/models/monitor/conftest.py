import copy

import pytest

import somstream
from tests.machines import SENSORS, pump


@pytest.fixture(scope="session")
def _healthy():
    model = somstream.SOM(shape=(4, 4), features=SENSORS)
    model.learn(pump(8000))
    model.publish()
    assert model.incidents() == []
    return model


@pytest.fixture
def model(_healthy):
    """It has learned 8,000 healthy rows, and published."""
    return copy.deepcopy(_healthy)


@pytest.fixture
def pinned(model):
    model.pin(model.publish())
    return model
