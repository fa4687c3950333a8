import os
import shutil
import subprocess
import time

import numpy as np
import pytest

import stream_lv
from stream_lv.files import write
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.simulate import SimulatedLoop
from stream_lv.viewer.stored_feed import StoredSceneFeed

SIZE = (1080, 660)


@pytest.fixture(scope="package")
def display():
    """A virtual screen of this run's own."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("the window's tests need Xvfb and xdotool")
    # Xlib ends a process whose server goes away, so the server stays until its last client has left.
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1200x740x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    with server.stdout, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        with subprocess.Popen(["xdotool", "-"], stdin=subprocess.PIPE):  # a client between the windows
            yield os.environ["DISPLAY"]


@pytest.fixture(scope="package")
def loop():
    return SimulatedLoop(seed=3, frames=12, shape=(80, 68, 84), start_phase=0.8)


@pytest.fixture(scope="package")
def tracked_directory(loop, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tracked")
    write(directory / "loop.seq.nrrd", loop)
    track_recording(stream_lv.read(directory / "loop.seq.nrrd"), directory / "result", load_config())
    return directory


@pytest.fixture
def result_directory(tracked_directory, tmp_path):
    """A result directory that the test may change."""
    return shutil.copytree(tracked_directory / "result", tmp_path / "résultat")


class WindowDriver:
    """Drives a real window through the X server's keyboard and mouse. Points are in layout units."""

    def __init__(self, window):
        self.window, self.controller = window, window.controller
        self.send_input("mousemove", 3, 3)

    @property
    def screen(self):
        return self.controller.screen

    @property
    def scene(self):
        return self.controller.screen.scene

    def send_input(self, *arguments):
        subprocess.run(["xdotool", *map(str, arguments)], check=True)
        for _ in range(3):
            time.sleep(0.01)
            self.window.tick()

    def press_keys(self, *names):
        for name in names:
            self.send_input("key", name)

    def move_pointer(self, point):
        self.send_input("mousemove", *np.floor(np.asarray(point) * SIZE[0] / 1440).astype(int))

    def click(self, point, button=1):
        self.move_pointer(point)
        self.send_input("click", button)

    def drag(self, *points, button=1):
        self.move_pointer(points[0])
        self.send_input("mousedown", button)
        for point in points[1:]:
            self.move_pointer(point)
        self.send_input("mouseup", button)

    def wait_until(self, predicate, on_poll=lambda: None):
        deadline = time.monotonic() + 180
        while not predicate():
            assert time.monotonic() < deadline, f"still waiting, with the notice {self.controller.notice!r}"
            on_poll()
            self.window.tick()
            time.sleep(0.02)

    def wait_until_idle(self):
        self.wait_until(lambda: not self.controller.feed.busy_message and not self.controller.feed.saving)

    def read_pixels(self, box):
        x, y, width, height = (round(each * SIZE[0] / 1440) for each in box)
        return self.window.read_pixels()[y : y + height, x : x + width].astype(int)


@pytest.fixture
def open_window(display):
    from stream_lv.viewer.window import ViewerWindow

    drivers = []

    def make(feed):
        drivers.append(WindowDriver(ViewerWindow(feed, SIZE)))
        return drivers[-1]

    yield make
    for driver in drivers:
        driver.window.close()


@pytest.fixture
def driver(open_window, result_directory):
    """At a window that shows the first frame of the result, paused."""
    feed = StoredSceneFeed(result_directory)
    feed.seek(0)
    return open_window(feed)
