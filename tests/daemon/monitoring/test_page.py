"""The live page in headless Chromium, against a real daemon."""

import uuid

import numpy as np
import pytest

import somstream
from tests.daemon.monitoring.programs import program

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
COLORS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(1000, 3))
SIDES = np.where(ROWS[:, 0] > 0, "right", "left")
PHASES = RNG.uniform(0, 7, (1000, 4, 1))
TONES = np.sin(RNG.uniform(0.2, 2, (1000, 1, 1)) * np.arange(20) + PHASES)
GRATINGS = np.sin(RNG.uniform(-0.8, 0.8, (1000, 1, 2)) @ np.indices((6, 6)).reshape(2, -1) + PHASES)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab that fails its test if the page logs or throws, unless `page.complaints` is emptied."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.complaints = []
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.stack))
        yield page
        assert page.complaints == []


@pytest.fixture
def create(daemon):
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield lambda kind, **options: client.create(f"{kind}:{uuid.uuid4().hex}", kind, **options)


def tile(page, name):
    return page.locator("#tiles div", has_text=name).locator("dd")


@pytest.mark.parametrize(
    ("kind", "options", "data", "title", "canvases"),
    [
        ("som", {"shape": (6, 7), "lattice": "hex"}, {"x": ROWS, "y": SIDES}, "U-matrix", 9),
        ("som", {"shape": (2, 3, 4)}, {"x": ROWS}, "U-matrix", 9),
        ("lvq", {}, {"x": ROWS, "y": SIDES}, "Prototypes", 9),
        ("assom", {"shape": (14,)}, {"episodes": TONES}, "Filters", 6),
        ("assom", {"shape": (3, 3), "lattice": "hex"}, {"episodes": GRATINGS}, "Filters", 6),
    ],
)
def test_the_page_changes_as_samples_flow(daemon, page, create, kind, options, data, title, canvases):
    model, fetched = create(kind, **options), []
    page.on("request", lambda request: fetched.append((request.method, request.url)))
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#message")).to_have_text("It has learned nothing yet.")

    pictures = []
    for start in (0, 500):
        model.learn(**{name: values[start : start + 500] for name, values in data.items()})
        expect(page.locator("#chips")).to_contain_text(model.publish())
        expect(tile(page, "Learned")).to_contain_text(f"{start + 500:,}")
        pictures.append(page.locator("#hero").evaluate("canvas => canvas.toDataURL()"))

    assert pictures[0] != pictures[1]
    expect(page.locator("#hero-title")).to_have_text(title)
    colors = page.locator("canvas:visible").evaluate_all(f"all => all.map({COLORS})")
    assert len(colors) == canvases
    assert min(colors) > 3
    assert all(method == "GET" and url.startswith(daemon.http) for method, url in fetched)


def test_users_text_stays_text(daemon, page, create):
    markup = '<img src=x onerror="document.title=1"></b>&amp;'
    model = create("lvq", features=[markup, "b", "c"])
    model.learn(ROWS, [markup, 2**62 + 1] * 500)
    model.publish()
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("figcaption").first).to_have_text(markup)
    expect(page.locator("#hero-key > span")).to_have_text([markup, str(2**62 + 1)])
    expect(page.locator("#classes")).to_contain_text(markup)
    assert page.locator("main img").count() == 0


def test_a_unit_tells_its_code_and_faulty_sensors_are_marked(daemon, page, create):
    model = create("som", shape=(3, 3), features=["<i>a", "b", "c", "d", "e"])
    x = np.random.default_rng(0).normal(size=(1000, 5))
    model.learn(x)
    model.encode(x * [np.nan, 0, 1, 1, 1] + [0, 0, 0, 40, 0])
    page.goto(f"{daemon.http}/#{model.name}")
    states = ["100% missing", "stuck at one value", "", "furthest off the map", ""]
    expect(page.locator("figure .state")).to_have_text(states)
    page.locator("#hero").hover()
    expect(page.locator("#tip span").first).to_have_text("4")
    expect(page.locator("#tip")).to_contain_text("<i>a")


def test_the_page_follows_the_list_and_outlasts_a_restart(start_daemon, page):
    daemon = start_daemon()
    page.goto(daemon.http)
    expect(page.locator("#message")).to_contain_text("No models yet")
    for name, x in {"first": [[1.0]], "second": ROWS.tolist()}.items():
        daemon.request(op="create", model=name, kind="som", options={"shape": [2, 2]})
        daemon.request(op="learn", model=name, x=x)
    expect(page.locator("h1")).to_have_text("first")
    expect(tile(page, "Learned")).to_contain_text("1")
    page.get_by_role("link", name="second").click()
    expect(tile(page, "Learned")).to_contain_text("1,000")

    daemon.stop()
    expect(page.locator("#link")).to_contain_text("no answer")
    daemon.start()
    daemon.request(op="learn", model="second", x=[0, 0, 0])
    expect(tile(page, "Learned")).to_contain_text("1,001")
    daemon.request(op="drop", model="second")
    expect(page.locator("#message")).to_contain_text("no model")
    page.complaints = [text for text in page.complaints if "net::ERR_" not in text]


def test_the_page_shows_the_users_features(daemon, page, create):
    model = create("som", shape=(6, 7), features=["heat", "side", "wind"], types={"wind": "angle"})
    rows = [[heat, str(side), 10 * wind % 360] for (heat, _, wind), side in zip(ROWS, SIDES, strict=True)]
    model.learn(rows)
    model.pin(model.publish())
    model.encode(rows[0])
    model.configure(features=["flow"])
    model.encode([{"flow": 1, "side": "above"}])
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("figcaption")).to_have_text(["heat", "side", "wind"])
    expect(page.locator("#planes .range").nth(1)).to_contain_text("left")
