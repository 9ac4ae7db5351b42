import pytest

from somstream.models import create_model
from somstream.protocol.limits import Limits
from tests.models.every_kind import CASES, X, Y


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{case[1].get('rule', 'auto')}")
def new(request):
    kind, options = request.param
    return lambda limits=None, **more: create_model(kind, {**options, **more}, limits or Limits())


@pytest.fixture
def model(new):
    model = new()
    model.learn(X, Y)
    model.publish()
    return model
