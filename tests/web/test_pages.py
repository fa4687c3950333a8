import itertools
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

import stream_lv
from stream_lv.corrections.edits import read_edits
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import LiveSession
from stream_lv.results.audit_log import read_audit_log
from stream_lv.results.stored import load
from stream_lv.runtime.network import Address
from stream_lv.web.launch import WebProcess

RECORD_FRAMES = (
    'document.querySelector("main").addEventListener("framedrawn", (event) => (window.shown = event.detail))'
)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_case(page, server, name):
    page.goto(server.url)
    page.evaluate(RECORD_FRAMES)
    page.get_by_role("link", name=name).click()
    wait_for_script(page, "window.shown")


def wait_for_script(page, expression):
    """`wait_for_function` needs `eval`, which the content security policy forbids."""
    for _ in range(6000):
        if page.evaluate(f"Boolean({expression})"):
            return
        page.wait_for_timeout(20)
    pytest.fail(f"timed out waiting for {expression}")


def enter_reader(page, name="Ann"):
    page.get_by_label("Reader's name").fill(name)
    page.keyboard.press("Enter")


def get_contour(page, view_index, name="endo"):
    """The (n, 2) page coordinates of a contour or of the hinges on screen."""
    box = page.locator(".slice canvas").nth(view_index).bounding_box()
    lines = page.evaluate(f"shown.contours[{view_index}].{name}")
    points = np.array(lines if name == "hinges" else lines[0])
    center = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    return center + (points - 0.5) * min(box["height"], 1.3 * box["width"])


def drag(page, points):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()


def get_measure(page, key):
    return page.locator(f"[data-measure={key}] strong")


def test_without_the_token_the_page_shows_nothing(page, server):
    assert page.goto(server.url.partition("?")[0]).status == 403
    expect(page.locator("body")).to_contain_text("token is missing")


def test_triage_sorts_filters_updates_and_steps_through_cases(page, server, study):
    page.goto(server.url)
    names = page.locator("tbody a")
    expect(names).to_have_count(3)
    assert "token" not in page.url
    markup = load(study / "b").document.label
    click_button(page, "EDV, ml")
    expect(names).to_have_text([markup, "Case A", "Case C"])
    wait_for_script(page, '[...document.querySelectorAll("tbody img")].every((image) => image.naturalWidth)')
    page.get_by_label("Tracking").select_option("no-lv")
    expect(names).to_have_text(["Case C"])
    shutil.copytree(study / "c", study / ".new").rename(study / "d")
    expect(names).to_have_count(2)
    page.get_by_label("Tracking").select_option("")
    page.get_by_label("Tracking").blur()

    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(markup)
    expect(page.locator(".reasons")).to_contain_text("The walls are hard to see")
    expect(page.locator("header")).to_contain_text("1 of 4")
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("Case A")
    expect(page.locator("header")).to_contain_text("2 of 4")
    page.keyboard.press("n")
    expect(page.locator(".view-title").first).to_have_text("Volume x–z")


def test_a_correction_changes_the_table_and_a_sign_off_survives_a_restart(page, server, start_server, study):
    automatic = load(study / "a").document
    open_case(page, server, "Case A")
    expect(page.locator(".mesh canvas")).to_be_visible()
    expect(page.locator(".bulls-eye polygon")).to_have_count(17)
    click_button(page, "ES")
    wait_for_script(page, f"shown.frame == {automatic.es_frame}")
    contour = get_contour(page, 0)
    start = contour[contour[:, 0].argmax()]
    drag(page, [start, start + np.array([6, 0]), target := start + np.array([12, 0])])
    enter_reader(page)
    expect(page.locator("thead")).to_contain_text("Corrected")
    wait_for_script(page, "shown.automatic_contours")
    assert np.linalg.norm(get_contour(page, 0) - target, axis=1).min() < 3
    expect(get_measure(page, "edv_ml")).to_have_text(f"{automatic.edv_ml:.1f}")
    corrected_ef = get_measure(page, "ef_percent").inner_text()
    assert float(corrected_ef) < automatic.ef_percent - 0.3

    page.keyboard.press("z")
    expect(get_measure(page, "ef_percent")).to_have_text(f"{automatic.ef_percent:.1f}")
    page.keyboard.press("y")
    expect(get_measure(page, "ef_percent")).to_have_text(corrected_ef)
    page.get_by_label("Comment").fill("<b>lateral</b> wall")
    click_button(page, "Accept")
    expect(page.locator(".review-state")).to_contain_text("accepted")
    server.close()

    page.goto(start_server().url)
    row = page.locator("tbody tr", has_text="Case A")
    expect(row).to_contain_text(re.compile(f"{corrected_ef}.*accepted.*Ann"))
    row.click()
    expect(page.locator(".review-state .comment")).to_have_text("<b>lateral</b> wall")
    page.get_by_label("Border").fill("1")
    enter_reader(page, "Bob")
    expect(page.locator(".review-state")).to_have_text("editedby Bob")
    actions = [entry.action for entry in read_audit_log(study / "a")]
    assert actions == ["edit", "undo", "redo", "accept", "edit"]


def test_each_tool_makes_its_edit(page, server, study):
    open_case(page, server, "Case A")
    ed_frame = load(study / "a").document.ed_frame
    click_button(page, "ED")
    wait_for_script(page, f"shown.frame == {ed_frame}")
    counter = itertools.count(1)

    def wait_for_edit():
        expect(page.locator("summary")).to_have_text(f"Audit log ({next(counter)})")
        page.evaluate("window.shown = null")
        page.keyboard.press("1")
        wait_for_script(page, "window.shown")

    left, right = get_contour(page, 0, "hinges")
    drag(page, [right, right - (0, 10)])
    enter_reader(page)
    wait_for_edit()
    np.testing.assert_allclose(get_contour(page, 0, "hinges"), [left, right - (0, 10)], atol=1.5)
    middle = get_contour(page, 1, "hinges").mean(axis=0)
    drag(page, [middle, middle + np.array([0, 6])])
    wait_for_edit()

    click_button(page, "Trace")
    left, right = get_contour(page, 2, "hinges")
    apex = get_contour(page, 2)[get_contour(page, 2)[:, 1].argmin()]
    angles, middle = np.linspace(0, np.pi, 17)[:, None], (left + right) / 2
    drag(page, trace := middle + np.cos(angles) * (left - middle) + np.sin(angles) * (apex - middle))
    wait_for_edit()
    assert np.linalg.norm(get_contour(page, 2)[:, None] - trace, axis=2).min(axis=0).max() < 4
    for name in "Lock", "Set ED":
        click_button(page, name)
        wait_for_edit()
    before = page.evaluate("shown.views[1].right")
    page.get_by_label("Rotate").fill("60")
    click_button(page, "Keep")
    wait_for_edit()
    assert np.dot(page.evaluate("shown.views[0].right"), before) > 0.99
    kinds = [edit.kind for edit in read_edits(study / "a" / "edits.json")]
    assert kinds == ["pin", "pin", "trace", "lock", "phases", "rotation"]


def test_the_live_page_follows_a_stream_and_never_looks_live_after_it(page, study, loop):
    frames = list(stream_lv.read(study.parent / "loop.dcm"))
    state = page.locator(".heading .badge").first
    with (
        Broadcast() as broadcast,
        WebProcess(study, Address.parse("0"), live_address=broadcast.address) as server,
    ):
        page.goto(f"{server.url}#/live")
        expect(state).to_have_text("waiting")
        with LiveSession(None, load_config(), broadcast=broadcast) as session:
            for index in range(3000):
                session.put(replace(frames[index % len(frames)], time_s=index / loop.frame_rate))
                page.wait_for_timeout(40)
                text = page.locator("main:not(.stale) aside").all_inner_texts()
                if re.search(r"Latency, ms\s+\d+\s+Dropped\s+\d+.*EF, %\s+\d", "".join(text), re.DOTALL):
                    break
            else:
                pytest.fail("the page never showed live measures")
            expect(state).to_have_text("disconnected")
            expect(page.locator("main.stale .caption")).to_contain_text("not live")
            expect(page.locator(".rates strong")).to_have_text(["–"] * 3)
        expect(state).to_have_text("finished")
    expect(state).to_have_text("disconnected")
