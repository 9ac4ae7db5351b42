import dask
import pytest


@pytest.fixture(autouse=True)
def local_scheduler():
    """Tests that name no client run in this thread."""
    with dask.config.set(scheduler="synchronous"):
        yield
