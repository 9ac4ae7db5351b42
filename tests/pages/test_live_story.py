"""The live page's fleet, and what it says of one machine, in headless Chromium against a real daemon."""

import re
import subprocess
import sys

import numpy as np
import pytest

import somstream
from tests.machines import SENSORS, pump, with_step
from tests.pages.browser import cramped_texts, expect, tile

MIDNIGHT = 1772582400  # 2026-03-04


@pytest.fixture
def own(start_daemon):
    """A daemon with no other test's models, and its client."""
    daemon = start_daemon()
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        yield daemon, client


def healthy(client, name, **options):
    (model := client.create(name, "som", shape=(4, 4), features=SENSORS, **options)).learn(pump(5000))
    return model


def test_a_fault_from_its_start_to_its_end(daemon, page, create):
    model, x = create("som", shape=(4, 4), features=SENSORS), with_step(pump(6000), "heat", 20, 5400, 5600)
    times = MIDNIGHT + np.arange(6000.0)
    model.learn(x[:5300], time=times[:5300])
    model.name_state(max(model.states(), key=lambda state: state.center[0]), "<b>full load")
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#verdict")).to_have_text("Well")
    expect(page.locator("#incidents")).to_have_text("None so far.")
    expect(page.locator("#states")).to_contain_text("<b>full load")
    expect(page.locator("#facts")).to_contain_text(re.compile("running in .* last sample came .* ago"))

    model.learn(x[5300:5500], time=times[5300:5500])
    expect(page.locator("#verdict")).to_have_text("Not normal: heat is out of its usual range")
    expect(page.locator("#facts")).to_contain_text("since 2026-03-04 01:30:00")
    expect(page.locator("#traces small").first).to_contain_text("heat")
    expect(page.locator("#incidents tbody tr")).to_have_text([re.compile("01:30:00.*heat.*still going on")])

    model.learn(x[5500:], time=times[5500:])
    expect(page.locator("#verdict")).to_have_text("Well")
    expect(page.locator("#facts")).to_contain_text("since 2026-03-04 01:33:")
    expect(page.locator("#incidents tbody tr")).to_have_text([re.compile("01:30:003 min.*heat.*recovered")])


def test_the_fleet_has_those_in_trouble_first_counted_and_searchable(own, page, phone):
    daemon, client = own
    for number in range(198):
        client.create(f"idle-{number:03}", "som")
    long = "works.north-hall.hydraulic-press.cooling-circuit.pump"
    healthy(client, f"{long}-1")
    healthy(client, f"{long}-2").learn(with_step(pump(200, 1), "shake", 30, 100))
    healthy(client, "zinc:bath", monitor=False).encode(with_step(pump(600, 1), "volts", 40, 0))
    for tab in (phone, page):
        tab.goto(daemon.http)
        expect(tab.locator("h1")).to_have_text("2 of 201 models in trouble")
        rows = tab.locator("#models a")
        expect(rows.nth(0)).to_contain_text(f"{long}-2Not normal: shake")
        expect(rows.nth(1)).to_contain_text("zinc:bathNot as usual: volts")
        expect(tab.locator("#listed")).to_have_text("The first 100 of 201.")
        assert cramped_texts(tab) == []
    page.get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(200)
    page.get_by_role("searchbox").fill("PUMP-1")
    expect(rows).to_have_text([re.compile("pump-1Well")])


def test_the_keyboard_keeps_its_place_and_back_works(own, page):
    daemon, client = own
    healthy(client, "m:1")
    page.goto(daemon.http)
    link = page.get_by_role("link", name="m:1")
    link.focus()
    healthy(client, "a")
    healthy(client, "z").learn(with_step(pump(200, 1), "shake", 30, 100))
    expect(page.locator("#models b")).to_have_text(["z", "a", "m:1"])
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("m:1")
    expect(page.locator("#back")).to_contain_text("3 models, 1 in trouble")
    page.go_back()
    expect(page.locator("h1")).to_have_text("1 of 3 models in trouble")
    page.goto(f"{daemon.http}/#m%3A1")
    expect(tile(page, "Learned")).to_contain_text("5,000")


def test_the_empty_pages_command_works_and_a_dropped_models_notice_stays(own, page, tmp_path):
    daemon, client = own
    page.goto(daemon.http)
    expect(page.locator("#message")).to_contain_text("No models yet")
    np.savetxt(tmp_path / "FILE.csv", pump(50), delimiter=",")
    command = page.locator("#message").inner_text().splitlines()[-1].split()
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True)
    page.get_by_role("link", name="NAME").click()
    expect(page.locator("#verdict")).to_have_text("Still learning what is normal")
    client.model("NAME").drop()
    healthy(client, "other")
    expect(page.locator("#message")).to_contain_text("dropped")
    expect(page.locator("#back")).to_contain_text("1 model")
    for _ in range(3):
        page.wait_for_event("response")
    expect(page.locator("#message")).to_contain_text("dropped")


def test_after_a_restart_old_rows_do_not_pass_for_the_latest(own, page):
    daemon, client = own
    model, faulty = healthy(client, "m"), with_step(pump(600, 1), "volts", 40, 0)
    model.pin(model.publish())
    model.encode(faulty)
    page.goto(f"{daemon.http}/#m")
    expect(page.locator("#verdict")).to_contain_text("volts")
    daemon.stop()
    expect(page.locator("#link")).to_contain_text("no answer")
    daemon.start()
    expect(page.locator("#verdict")).to_have_text("No samples since the daemon started")
    expect(tile(page, "Novel samples")).to_have_count(0)
    model.encode(faulty[:20])
    expect(page.locator("#verdict")).to_contain_text("volts")
    expect(tile(page, "Novel samples")).to_have_text("100%")
    page.complaints = [text for text in page.complaints if "net::ERR_" not in text]


def test_polls_add_nothing_to_the_history(daemon, page, create):
    (model := create("som", shape=(2, 2))).learn(pump(1000))
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#verdict")).to_have_text("Well")
    polls = (page.wait_for_event("response", lambda reply: "live.json" in reply.url) for _ in range(6))
    trends = [poll.json()["model"]["trend"] for poll in polls]
    assert trends[0]["time"] and all(trend == trends[0] for trend in trends)


def test_the_dot_does_not_say_live_while_the_daemon_is_not_ready(host, page):
    host.not_ready = "recovering"
    page.goto(host.http)
    expect(page.locator("#link")).to_have_text("not ready: recovering")
    host.not_ready = None
    expect(page.locator("#link")).to_contain_text("live")


def test_the_demo_shows_its_fault(page):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", "somstream", "demo", "--keep"], **pipes) as demo:
        try:
            page.goto(next(line for line in demo.stdout if "live page at" in line).split()[-1])
            expect(page.locator("#verdict")).to_contain_text("Not normal: vibration_g")
            expect(page.locator("#facts")).to_contain_text(re.compile(r"since \d{4}-"))
            page.close()
        finally:
            demo.terminate()


def test_a_monitor_does_not_vouch_for_samples_that_were_only_encoded(daemon, page, create):
    (model := create("som", shape=(4, 4), features=SENSORS)).learn(pump(5000))
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#states")).to_contain_text("now")
    model.encode(with_step(pump(300, 1), "volts", 40, 0))
    expect(page.locator("#verdict")).to_contain_text("Not as usual: volts")
    model.encode(pump(600, 2))
    expect(page.locator("#verdict")).to_have_text("Well")
    expect(page.locator("#facts")).not_to_contain_text("running in")
    expect(page.locator("#states")).not_to_contain_text("now")


def test_a_sensor_that_reports_seldom_is_not_dead_and_an_empty_row_is_no_sample(daemon, page, create):
    model, x = create("som", shape=(4, 4), features=SENSORS), pump(9000)
    x[np.arange(9000) % 150 != 0, 4] = np.nan
    model.learn(x)
    address = f"{daemon.http}/live.json?model={model.name}"
    before = page.request.get(address).json()["model"]
    model.learn(np.full((100, 5), np.nan))
    after = page.request.get(address).json()["model"]
    assert after["condition"] == "well" and after["heard_at"] == before["heard_at"]


def test_it_is_well_only_since_its_last_incident_even_if_that_was_never_seen_open(daemon, page, create):
    model, x = create("som", shape=(4, 4), features=SENSORS), with_step(pump(6000), "heat", 20, 5400, 5600)
    times = MIDNIGHT + np.arange(6000.0)
    model.learn(x[:5300], time=times[:5300])
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#verdict")).to_have_text("Well")
    model.learn(x[5300:], time=times[5300:])
    expect(page.locator("#facts")).to_contain_text("since 2026-03-04 01:33:")


def test_the_count_is_not_final_while_some_models_have_not_been_looked_at(host, page):
    reply = page.request.get(f"{host.http}/live.json").json() | {"counts": {"well": 1, "unmeasured": 9}}
    page.route("**/live.json*", lambda route: route.fulfill(json=reply))
    page.goto(host.http)
    expect(page.locator("h1")).to_have_text("10 models, none in trouble so far")


def test_a_dead_sensor_is_called_missing_also_during_anothers_incident(daemon, page, create):
    model, x = create("som", shape=(4, 4), features=SENSORS), with_step(pump(5400), "shake", 40, 5100)
    x[5100:, 4] = np.nan
    model.learn(x)
    page.goto(f"{daemon.http}/#{model.name}")
    expect(page.locator("#suspects .chip")).to_contain_text(["shake out of", re.compile("volts .*missing")])
