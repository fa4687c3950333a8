"""How quickly the web application opens a case, plays it, answers a drag and lists a large study.

Needs `chromium` on PATH, and a machine that is otherwise idle.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

import stream_lv
from stream_lv.files import write
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.results import layout
from stream_lv.results.stored import load
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from tools.benchmarks.browser import click_button, open_page, to_page_coordinates, wait_for_frame

FRAME_RATE_HZ = 30
FRAME_COUNT = 24
CASE_COUNT = 4
_TIME_UNTIL = """([start, end]) => {
    window.elapsedMs = new Promise((resolve) => document.addEventListener(start, ({ timeStamp }) => {
        const finish = () => requestAnimationFrame(() => resolve(performance.now() - timeStamp));
        document.querySelector("main").addEventListener(end, finish, { once: true });
    }, { once: true, capture: true }));
}"""


def measure_opening_ms(page: Page, index: int) -> float:
    """From the click on a row until the first image and its contours are painted."""
    page.get_by_role("link", name="Worklist").click()
    page.wait_for_selector("tbody a")
    page.wait_for_timeout(1000)
    page.evaluate(_TIME_UNTIL, ["click", "framedrawn"])
    page.locator("tbody a").nth(index).click()
    return page.evaluate("elapsedMs")


def measure_playback_hz(page: Page) -> float:
    """Distinct frames drawn per second, after the first pass has loaded them."""
    page.wait_for_timeout(4000)
    page.evaluate("drawn.length = 0")
    page.wait_for_timeout(5000)
    times_ms, frames = np.array(page.evaluate("drawn")).T
    return 1000 * np.count_nonzero(np.diff(frames)) / np.ptp(times_ms)


def measure_drags_ms(page: Page, es_frame: int) -> tuple[list[float], list[float]]:
    """From each pointer move to its painted contour, and from each release to the stored edit's measures."""
    click_button(page, "ES")
    move_times_ms, release_times_ms = [], []
    for view_index in (0, 1, 2, 0, 1, 2):
        contour = np.array(wait_for_frame(page, es_frame)["contours"][view_index]["endo"][0])
        x, y = to_page_coordinates(page, view_index, contour)[contour[:, 0].argmax()]
        page.mouse.move(x, y)
        page.mouse.down()
        for shift in range(3, 8):
            page.evaluate(_TIME_UNTIL, ["pointermove", "previewdrawn"])
            page.mouse.move(x - shift, y)
            move_times_ms.append(page.evaluate("elapsedMs"))
        page.evaluate(_TIME_UNTIL, ["pointerup", "framedrawn"])
        page.mouse.up()
        release_times_ms.append(page.evaluate("elapsedMs"))
        page.wait_for_timeout(500)
    return move_times_ms, release_times_ms


def measure_worklist(result_directory: Path, study: Path, case_count: int) -> None:
    for index in range(case_count):
        (directory := study / f"case-{index}").mkdir(parents=True)
        os.link(result_directory / layout.SUMMARY, directory / layout.SUMMARY)
    start_s = time.perf_counter()
    with open_page(study) as page:
        print(f"Worklist of {case_count} cases, from launch: {time.perf_counter() - start_s:.1f} s")
        start_s = time.perf_counter()
        page.reload(wait_until="commit")
        page.wait_for_selector("tbody a")
        print(f"Worklist, reloaded: {1000 * (time.perf_counter() - start_s):.0f} ms")
        start_s = time.perf_counter()
        click_button(page, "EF, %")
        print(f"Worklist, sorted: {1000 * (time.perf_counter() - start_s):.0f} ms")


def format_times(times_ms: list[float]) -> str:
    return f"median {statistics.median(times_ms):.0f} ms, maximum {max(times_ms):.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", type=Path, help="a recording to use instead of a simulated full-size loop")
    parser.add_argument("--cases", type=int, default=5000, help="the size of the worklist")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        if options.loop is None:
            heart_rate = 60 * FRAME_RATE_HZ / FRAME_COUNT
            loop = SimulatedLoop(
                seed=101, frames=FRAME_COUNT, shape=FULL_SIZE, frame_rate=FRAME_RATE_HZ, heart_rate=heart_rate
            )
            write(root / "loop.dcm", loop)
        recording = stream_lv.read(options.loop or root / "loop.dcm")
        print(f"{len(recording)} volumes of {recording.shape} at {recording.frame_rate:.1f} volumes/s")
        track_recording(recording, first := root / "study" / "0", load_config())
        for index in range(1, CASE_COUNT):
            first.copy(root / "study" / str(index))
        automatic = load(first).document
        with open_page(root / "study") as page:
            opening_ms = [measure_opening_ms(page, index) for index in reversed(range(CASE_COUNT))]
            print(f"Opening a case: {format_times(opening_ms)}")
            print(f"Playback: {measure_playback_hz(page):.1f} frames/s")
            assert automatic.es_frame is not None
            move_times_ms, release_times_ms = measure_drags_ms(page, automatic.es_frame)
        print(f"Drag, from a pointer move to its contour: {format_times(move_times_ms)}")
        print(f"Drag, from the release to the stored edit and its measures: {format_times(release_times_ms)}")
        corrected = load(first / layout.CORRECTED).document
        for key in "edv_ml", "esv_ml":
            print(f"{key} after these ES edits: {getattr(corrected, key) / getattr(automatic, key) - 1:+.2%}")
        measure_worklist(first, root / "large", options.cases)


if __name__ == "__main__":
    main()
