"""Driving the web application in Chromium, for the benchmarks."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright

_RECORD_EVENTS = """() => {
    const main = document.querySelector("main");
    Object.assign(window, { shown: null, drawn: [] });
    main.addEventListener("framedrawn", ({ detail }) => {
        shown = detail;
        drawn.push([performance.now(), shown.frame]);
    });
    localStorage.setItem("reader", "benchmark");
}"""
_WAIT_FOR_FRAME = """(frame) => new Promise(function poll(resolve) {
    const isIdle = document.querySelector("main").ariaBusy !== "true";
    if (shown && isIdle && [null, shown.frame].includes(frame)) resolve(shown);
    else setTimeout(() => poll(resolve), 5);
}).then(({ frame, views, contours }) => ({ frame, views, contours }))"""


@contextmanager
def open_page(directory: Path) -> Iterator[Page]:
    """The worklist of `stream-lv serve directory` at 1440 × 900. The page records each drawn frame."""
    command = [sys.executable, "-m", "stream_lv", "serve", str(directory), "--no-browser"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            assert server.stdout is not None
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
            )
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(300_000)
            page.goto(server.stdout.readline().strip())
            page.wait_for_selector("tbody a")
            page.evaluate(_RECORD_EVENTS)
            yield page
        finally:
            server.terminate()


def wait_for_frame(page: Page, frame: int | None = None) -> dict[str, Any]:
    """The frame on screen, once no change is pending."""
    return page.evaluate(_WAIT_FOR_FRAME, frame)


def click_button(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def to_page_coordinates(page: Page, view_index: int, points: np.ndarray) -> np.ndarray:
    """(n, 2) CSS pixels of points that are given from 0 to 1 across a view."""
    box = page.locator(".slice canvas").nth(view_index).bounding_box()
    assert box is not None
    center = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    return center + (points - 0.5) * min(box["height"], 1.3 * box["width"])


def drag_mouse(page: Page, points: np.ndarray) -> None:
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()
