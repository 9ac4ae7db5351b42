"""The report's page in headless Chromium."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from somstream.cli import main
from tests.machines import SENSORS, pump, table_of, with_step
from tests.pages.browser import COLORS, cramped_texts, expect

FAULTY = with_step(pump(8000, 1), "volts", 15, 5400, 5600)
HIGHEST_INK = """canvas => {
    const {width, height} = canvas, {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
    let at = 0;
    while (!(data[at + 3] > 100 && data[at] < 150 && data[at + 2] > data[at] + 45)) at += 4;
    return [at / 4 % width / width, Math.floor(at / 4 / width) / height];
}"""


@pytest.fixture
def written(tmp_path):
    def write(table, *flags):
        if isinstance(table, np.ndarray):
            np.save(file := tmp_path / "rows.npy", table)
        else:
            table.to_csv(file := tmp_path / "rows.csv", index=False)
        result = CliRunner().invoke(main, ["report", str(file), "-o", str(tmp_path / "page.html"), *flags])
        assert result.exit_code == 0, result.output
        return tmp_path / "page.html"

    return write


def test_it_tells_the_story_in_order_and_needs_no_other_file(written, page, phone):
    fetched, file = [], written(table_of(FAULTY), "--timezone", "America/Chicago")
    page.on("request", lambda request: fetched.append(request.url))
    for tab in (phone, page):
        tab.goto(file.as_uri())
        expect(tab.locator("h2")).to_have_text("1 incident")
        assert cramped_texts(tab) == []
    expect(page.locator("h3")).to_have_text(["Incidents", "Readings", "Operating states", "The map"])
    expect(page.locator(".basis")).to_contain_text("first 400 rows")
    expect(page.locator("section tbody tr").first).to_have_text(
        re.compile(r"2026-03-04 01:30:003 min.*volts was out of .* averaged 260, against 230 .*recovered")
    )
    assert page.locator("h4").all_inner_texts() == ["volts", *SENSORS[:-1]]
    expect(page.locator("section", has_text="Usual stay").locator("tbody tr")).to_have_count(2)
    assert min(page.locator("canvas:not(.states)").evaluate_all(f"all => all.map({COLORS})")) > 3
    assert [url for url in fetched if not url.startswith("data:")] == [file.as_uri()]
    assert page.pdf().count(b"/Type /Page\n") in (2, 3)


def test_the_keyboard_leads_from_an_incident_to_its_readings_and_back(written, page):
    page.goto(written(table_of(FAULTY)).as_uri())
    trace, reset = page.locator(".trace canvas").nth(1), page.get_by_role("button", name="whole recording")
    expect(reset).to_be_hidden()
    whole = trace.evaluate("canvas => canvas.toDataURL()")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(reset).to_be_focused()
    page.locator(".u-over").nth(1).hover()
    expect(page.locator("h4 small").first).to_have_text(re.compile(r"2026-03-04 01:31:\d\d: 2[56]\d"))
    page.keyboard.press("Enter")
    expect(reset).to_be_hidden()
    assert trace.evaluate("canvas => canvas.toDataURL()") == whole


def test_what_a_sensor_read_is_compared_within_one_state(written, page):
    x = pump(8000, 1)
    start = 5000 + int(np.flatnonzero(np.diff(x[5000:, 0]) < -100)[0]) + 16  # soon after the load fell
    x[7000:7300, 4] = 230.125
    page.goto(written(table_of(with_step(x, "heat", 14, start, start + 300))).as_uri())
    read = [re.compile(r"At first it averaged 4[67].*, against (40|39\.\d+)\b"), "It stayed at 230.125."]
    expect(page.locator("td .below")).to_have_text(read)


def test_a_file_with_no_times_and_nothing_wrong(written, page):
    page.goto(written(np.random.default_rng(0).normal(size=(3000, 3))).as_uri())
    expect(page.locator("h2")).to_have_text("Nothing abnormal was found")
    expect(page.locator("h3")).to_have_text(["Readings", "Operating states", "The map"])
    assert page.locator("h4").all_inner_texts() == ["column 1", "column 2", "column 3"]
    page.locator(".u-over").first.hover()
    expect(page.locator("h4 small").first).to_have_text(re.compile(r"row 1,[45]\d\d: "))


def test_of_a_hundred_sensors_the_faulty_one_comes_first_and_all_can_be_seen(written, page):
    x = np.random.default_rng(0).normal(size=(6000, 100))
    x[5000:5200, 77] += 15
    page.goto(written(x).as_uri())
    expect(page.locator("h4")).to_have_text(["column 78", "column 1", "column 2", "column 3"])
    page.get_by_text("The other 96 sensors").click()
    expect(page.locator("h4")).to_have_count(100)


def test_a_million_rows_make_a_small_page_in_which_one_rows_spike_shows(written, page):
    x = np.random.default_rng(0).normal(size=(1_000_000, 8))
    x[750_001, 0] = 12
    file = written(x)
    assert file.stat().st_size < 5e6
    page.goto(file.as_uri())
    trace = page.get_by_role("img", name="readings of column 1").locator("canvas")
    expect(trace).to_be_visible()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    across, down = trace.evaluate(HIGHEST_INK)
    assert 0.72 < across < 0.77 and down < 0.2


def test_a_fleet_lists_its_machines_in_trouble_and_users_names_stay_text(written, page):
    markup = '</script><img src=x onerror="document.title=1">$title<!--'
    machines = {"quiet": pump(8000, 2), markup: FAULTY}
    table = pd.concat([table_of(x).assign(unit=name) for name, x in machines.items()])
    table["mode"] = np.where(table["flow"] > 220, markup, "half")
    table = table.rename(columns={"volts": f"{markup}!"})
    page.goto(written(table, "--model-column", "unit", "--category", "mode").as_uri())
    expect(page.locator("h2")).to_have_text("1 of 2 machines had incidents")
    expect(page.locator("main > table td")).to_have_text([markup, "1 incident", f"{markup}!"])
    expect(page.locator("h4").first).to_have_text(f"{markup}!")
    page.get_by_text("quiet").click()
    expect(page.locator("h4")).to_have_count(12)
    assert page.locator("img").count() == 0 and page.title().startswith("rows.csv")


def test_a_viewer_with_no_scripts_still_gets_the_findings(written, browser):
    with browser.new_context(java_script_enabled=False) as context:
        (page := context.new_page()).goto(written(table_of(FAULTY)).as_uri())
        assert re.search(r"1 incident\..*2026-03-04T01:30:00Z.*volts", page.inner_text("pre"), re.S)


@pytest.mark.parametrize(
    ("hours", "why", "lasted"),
    [(720, "mostly pauses", "30 dayswith readings for about 3 min"), (-1, "out of order", r"2\d\d rows")],
)
def test_a_jump_in_time_hides_no_readings_and_is_not_taken_for_a_length(written, page, hours, why, lasted):
    table = table_of(FAULTY)
    table.loc[5500:, "time"] += pd.Timedelta(hours=hours)
    page.goto(written(table).as_uri())
    expect(page.locator("td[data-heading=Lasted]")).to_have_text(re.compile(lasted))
    expect(page.get_by_text("The axis counts rows")).to_contain_text(why)
    page.locator(".u-over").nth(1).hover()
    expect(page.locator("h4 small").first).to_have_text(re.compile(r"row [34],\d{3}: "))
