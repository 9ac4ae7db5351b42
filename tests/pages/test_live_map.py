"""The live page's map in headless Chromium, against a real daemon."""

import re

import numpy as np
import pytest

from tests.pages.browser import COLORS, cramped_texts, expect, tile

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(1000, 3))
SIDES = np.where(ROWS[:, 0] > 0, "right", "left")
PHASES = RNG.uniform(0, 7, (1000, 4, 1))
TONES = np.sin(RNG.uniform(0.2, 2, (1000, 1, 1)) * np.arange(20) + PHASES)
GRATINGS = np.sin(RNG.uniform(-0.8, 0.8, (1000, 1, 2)) @ np.indices((6, 6)).reshape(2, -1) + PHASES)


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
    expect(page.locator("#verdict")).to_have_text("It has learned nothing yet")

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
    states = ["100% missing", "at one value of late", "", "far from what was learned", ""]
    expect(page.locator("figure .state")).to_have_text(states)
    page.locator("#hero").hover()
    expect(page.locator("#tip span").first).to_have_text("4")
    expect(page.locator("#tip")).to_contain_text("<i>a")


def test_among_many_features_the_faulty_ones_are_named_and_drawn(daemon, page, create):
    names = [f"s{number:02}" for number in range(60)]
    model, x = create("som", shape=(4, 4), features=names), np.random.default_rng(0).normal(size=(2600, 60))
    x[:, :30] += 2 * x[:, [0]]  # These vary most among the units.
    model.learn(x[:2000])
    x[:, 35] += 43
    x[:, 2] += 2
    x[:, 50], x[:, 51] = np.nan, 0.5
    model.encode(x[2000:])
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#verdict")).to_contain_text("s35 is far from")
    expect(page.locator("#suspects b")).to_have_text(["s35", "s50", "s51"])
    expect(page.locator("figure.warn figcaption")).to_have_text(["s35", "s50", "s51"])
    expect(page.locator("#planes-note")).to_contain_text("24 of 60")
    page.locator("#hero").hover()
    expect(page.locator("#tip small")).to_have_count(27)
    expect(page.locator("#tip span").last).to_have_text("36 features")


def test_a_pinned_classifier_shows_its_own_accuracy(daemon, page, create):
    model = create("lvq")
    model.learn(ROWS, SIDES)
    model.pin(model.publish())
    for _ in range(5):
        model.learn(ROWS, np.where(SIDES == "left", "right", "left"))
    page.goto(f"{daemon.http}/#{model.name}")
    expect(tile(page, "Accuracy, as pinned")).to_have_text(re.compile(r"^\d(\.\d)?%live model (9\d|100)"))


def test_lists_of_classes_say_what_they_leave_out(daemon, page, create):
    labels = np.arange(1000) % 15
    for kind, key in (("som", "#labels-key"), ("lvq", "#hero-key")):
        (model := create(kind)).learn(ROWS + labels[:, None] * 9, labels)
        page.goto(f"{daemon.http}/#{model.name}")
        expect(page.locator(f"{key} > span").last).to_have_text("and 3 more")
    expect(page.locator("#classes .others")).to_have_text("and 5 more")
    expect(page.locator("figcaption")).to_have_text(["column 1", "column 2", "column 3"])


def test_a_unit_is_read_by_keyboard_and_follows_the_version(daemon, page, create):
    (model := create("som", shape=(3, 3), features=["a", "b", "c"])).learn(ROWS)
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#hero")).to_be_visible()
    while not page.evaluate("document.activeElement.id === 'hero'"):
        page.keyboard.press("Tab")
    for key in ("ArrowRight", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    values = page.locator("#tip span")
    expect(values.first).to_have_text("5")
    model.learn(np.tile(ROWS + 5000, (60, 1)))
    expect(page.locator("#chips")).to_contain_text(version := model.publish())
    expect(values.nth(1)).to_have_text(f"{model.codebook(version).hits[5]:,}")
    page.keyboard.press("Escape")
    expect(page.locator("#tip")).to_be_hidden()


def test_a_unit_is_read_by_touch(daemon, phone, create):
    (model := create("som", shape=(3, 3))).learn(ROWS)
    phone.goto(f"{daemon.http}/#{model.name}")
    phone.locator("#hero").tap()
    expect(phone.locator("#tip span").first).to_have_text("4")
    phone.locator("#hero-title").tap()
    expect(phone.locator("#tip")).to_be_hidden()


@pytest.mark.parametrize("kind", ["som", "lvq"])
def test_long_names_are_whole_and_no_text_touches_another(daemon, page, phone, create, kind):
    names = [f"north_hall_hydraulic_press_cooling_circuit_outlet_{end}" for end in "abc"]
    model = create(kind, features=names)
    model.learn(ROWS * 1e-3 + 123456.789, [f"the_side_of_the_machine_that_is_{side}" for side in SIDES])
    model.learn(ROWS[:200] * 1e-3 + [123456.789, 123457, 123456.789], ["odd"] * 200)
    for tab in (page, phone):
        tab.goto(f"{daemon.http}/#{model.name}")
        expect(tab.locator("figcaption")).to_have_text(names)
        assert tab.locator("figcaption").evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
        assert cramped_texts(tab) == []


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
