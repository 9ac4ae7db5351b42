import pytest

from tests.daemon.direct import Direct


@pytest.fixture
def start_direct(tmp_path):
    """Starts the daemon's parts in this process. A second start is a restart, with no snapshot before it."""
    started = []

    def start(**settings):
        if started:
            started.pop().close()
        started.append(Direct(tmp_path, **settings))
        return started[0]

    yield start
    for each in started:
        each.close()
