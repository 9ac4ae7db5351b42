import pytest

from somstream.daemon.monitoring import site
from tests.daemon.monitoring.hosting import Host


@pytest.fixture
def host(request, monkeypatch, tmp_path):
    """Its parameter, if it has one, is the bounds on slow clients."""
    monkeypatch.setattr(site, "_BOUNDS", getattr(request, "param", site._BOUNDS))
    with Host(tmp_path) as host:
        yield host
