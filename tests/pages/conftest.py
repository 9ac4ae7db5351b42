import uuid
from contextlib import contextmanager

import pytest

import somstream
from tests.daemon.monitoring.hosting import Host
from tests.daemon.monitoring.programs import program

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@contextmanager
def _tab(browser, **device):
    """It fails its test if the page logs or throws, unless `page.complaints` is emptied."""
    with browser.new_context(timezone_id="UTC", **device) as context:
        page = context.new_page()
        page.complaints = []
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        yield page
        assert page.complaints == []


@pytest.fixture
def page(browser):
    with _tab(browser, viewport={"width": 1280, "height": 800}) as page:
        yield page


@pytest.fixture
def phone(browser):
    with _tab(browser, viewport={"width": 360, "height": 740}, has_touch=True) as page:
        yield page


@pytest.fixture
def create(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield lambda kind, **options: client.create(f"{kind}:{uuid.uuid4().hex}", kind, **options)


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path) as host:
        yield host
