"""The viewer's frame rate, how long corrections take, and what viewers cost the tracker.

Needs a display, and a machine that is otherwise idle:  xvfb-run -s "-screen 0 1600x1000x24" python ...
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

import stream_lv
from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.corrections.corrector import Corrector
from stream_lv.corrections.edits import Landmarks, Pin
from stream_lv.files import write
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import LiveSession, track_recording
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from stream_lv.viewer.canvas import DESIGN_SIZE
from stream_lv.viewer.launch import ViewerProcess
from stream_lv.viewer.slice_view import OVERLAYS
from stream_lv.viewer.stored_feed import StoredSceneFeed
from stream_lv.viewer.window import ViewerWindow

RATE_HZ = 35
FRAMES = 28
VIEWERS = ("none", "stalled", "drawing")


def measure_frame_rates(directory: Path) -> dict[str, float]:
    """Frames per second when the window draws one frame after another without waiting."""
    feed = StoredSceneFeed(directory)
    window, rates = ViewerWindow(feed, DESIGN_SIZE), {}
    for name, layers in {"contours": (), "all four overlays": OVERLAYS}.items():
        window.controller.options.layers.update(layers)
        window.draw()
        while feed.busy_message:
            window.tick()
            time.sleep(0.05)
        start_s = time.perf_counter()
        for _ in range(4 * FRAMES):
            feed.step(1)
            window.draw()
        rates[name] = 4 * FRAMES / (time.perf_counter() - start_s)
    window.close()
    return rates


def measure_correction_times_s(directory: Path, loop: SimulatedLoop) -> dict[str, float]:
    endo, corrector = loop.truth(5)[0], Corrector(directory)
    landmarks = Landmarks(frame=5, apex=endo[0].tolist(), ring=endo[-49:-1:12].tolist())
    start_s = time.perf_counter()
    corrector.apply([landmarks])
    tracked_s = time.perf_counter()
    version = corrector.apply([landmarks, Pin(frame=5, point=(endo[1200] + 2).tolist())])
    pinned_s = time.perf_counter()
    corrector.save(version)
    return {
        "apex and ring": tracked_s - start_s,
        "a pin": pinned_s - tracked_s,
        "saving, in the background": time.perf_counter() - pinned_s,
    }


@contextmanager
def open_viewer(kind: str, address: str) -> Iterator[None]:
    """A real window. A stalled one is subscribed, and then its process is suspended."""
    if kind == "none":
        yield
        return
    with ViewerProcess(address) as window:
        if not window.wait_until_open():
            raise SystemExit("The window did not open.")
        time.sleep(1)
        process = psutil.Process(window.pid)
        if kind == "stalled":
            process.suspend()
            time.sleep(2)
        try:
            yield
        finally:
            process.resume()


def measure_median_latency_ms(frames: Sequence[Frame], kind: str, seconds: float) -> float:
    """From a frame's arrival to its result, leaving out the stream's first second."""
    latencies_ms = []

    def record_latency(result: Result) -> None:
        if result.index >= RATE_HZ and result.status != "dropped":
            latencies_ms.append(1000 * (time.time() - result.received_s))

    with (
        Broadcast() as broadcast,
        open_viewer(kind, broadcast.address),
        LiveSession(None, load_config(), broadcast=broadcast, on_result=record_latency) as session,
    ):
        start_s = time.perf_counter()
        for n, frame in zip(range(round((1 + seconds) * RATE_HZ)), itertools.cycle(frames)):
            time.sleep(max(0, start_s + n / RATE_HZ - time.perf_counter()))
            session.put(replace(frame, time_s=n / RATE_HZ))
    return statistics.median(latencies_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often each kind of viewer takes its turn")
    parser.add_argument("--seconds", type=float, default=4, help="the length of each turn")
    options = parser.parse_args()

    loop = SimulatedLoop(
        seed=101, frames=FRAMES, shape=FULL_SIZE, frame_rate=RATE_HZ, heart_rate=60 * RATE_HZ / FRAMES
    )
    frames = list(loop)
    print(f"Simulated loop of {FRAMES} volumes of {FULL_SIZE}; window of {DESIGN_SIZE}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        path, directory = Path(temporary_directory, "loop.dcm"), Path(temporary_directory, "result")
        write(path, frames)
        track_recording(stream_lv.read(path), directory, load_config())
        for name, rate in measure_frame_rates(directory).items():
            print(f"Frame rate, {name}: {rate:.1f} a second")
        for name, time_s in measure_correction_times_s(directory, loop).items():
            print(f"Correction, {name}: {time_s:.2f} s")

    rounds = [
        [measure_median_latency_ms(frames, kind, options.seconds) for kind in VIEWERS]
        for _ in range(options.rounds)
    ]
    baseline_ms = statistics.median(turn[0] for turn in rounds)
    for kind, latencies_ms in zip(VIEWERS, zip(*rounds, strict=True), strict=True):
        median_ms = statistics.median(latencies_ms)
        print(
            f"Median latency at {RATE_HZ} volumes/s, viewer {kind}: {median_ms:.2f} ms "
            f"({median_ms / baseline_ms - 1:+.1%}; rounds {min(latencies_ms):.2f} to {max(latencies_ms):.2f})"
        )


if __name__ == "__main__":
    main()
