"""Times the graph on a simulated full-size stream: its cost over `Tracker.update`, its splits, its memory.

    python -m tools.benchmarks.graph [--seconds 10] [--json]

Run it on an idle machine. Splits run as local processes, so their figures exclude the network's own delay.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from stream_lv import Frame, Tracker, files
from stream_lv.core.messages import Arrival
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.job import Job
from stream_lv.pipeline.session import ExecutorFactory, Session, create_live_feed
from stream_lv.pipeline.warmup import warm_up
from stream_lv.runtime.async_executor import AsyncExecutor
from stream_lv.runtime.distributed.coordinator import Coordinator
from stream_lv.runtime.distributed.partition import find_cross_group_edges
from stream_lv.runtime.distributed.worker_pools import open_worker_pool
from stream_lv.runtime.synchronous_executor import SynchronousExecutor
from stream_lv.runtime.wire import Codec
from stream_lv.scanner.pacing import paced
from stream_lv.simulate import FULL_SIZE, SimulatedLoop

RATE_HZ = 35
SPLITS = "remote", "hurst-apart", "processes"


class LatencyRecorder(Broadcast):
    """Records the latency from each frame's arrival to the publishing of its mesh."""

    def __init__(self) -> None:
        self.latencies_s: list[float] = []
        self.tracked = 0
        super().__init__()

    def publish(self, topic: str, build_message: Any, every_s: float = float("inf")) -> None:
        if topic == "view":
            result = build_message.args[1]
            self.latencies_s.append(time.time() - result.received_s)
            self.tracked += result.endo is not None
        super().publish(topic, build_message, every_s)


def compute_percentiles_ms(times_s: Sequence[float]) -> dict[str, float]:
    """The first second is excluded as start-up."""
    median, p99 = 1000 * np.percentile(times_s[RATE_HZ:], [50, 99])
    return {"median_ms": median, "p99_ms": p99}


def time_tracker(stream: Iterator[Frame]) -> dict[str, float]:
    times_s = []
    with Tracker() as tracker:
        for frame in stream:
            start_s = time.perf_counter()
            tracker.update(frame)
            times_s.append(time.perf_counter() - start_s)
    return compute_percentiles_ms(times_s)


def time_graph(config: str, stream: Callable[[], Iterator[Frame]], out: Path) -> dict[str, float]:
    graph, feed = load_config(config), create_live_feed(load_config(config))
    with LatencyRecorder() as recorder, ExitStack() as stack:
        create_executor: ExecutorFactory = AsyncExecutor
        if graph.groups:
            workers = stack.enter_context(open_worker_pool(len(graph.groups), None, None))
            create_executor = partial(Coordinator, workers=workers)
        session = Session(graph, Job(feed, out, force=True, broadcast=recorder), create_executor)
        while session.get_status().waiting:
            session.raise_if_failed()
            time.sleep(0.05)
        for frame in stream():
            feed.put(frame)
        feed.stop()
        summary = session.wait().summary or {}
    counts = {"frames": summary["frames"], "dropped": summary["frames_dropped"], "tracked": recorder.tracked}
    return compute_percentiles_ms(recorder.latencies_s) | counts


def measure_kb_per_frame(config: str, frames: Sequence[Frame]) -> dict[str, float]:
    """What each edge between groups carries off loopback, where it is compressed."""
    graph = load_config(config)
    executor, sizes = (
        SynchronousExecutor(graph, graph.inputs("recorder")[0].source, "measure"),
        {edge: 0 for edge in find_cross_group_edges(graph)},
    )
    for index, frame in enumerate(frames):
        messages = executor.step({"source": {"arrival": Arrival(index, frame)}})
        for edge in sizes:
            buffers = Codec(edge.kind, compress=True).encode(messages[edge.source][edge.output])
            sizes[edge] += sum(map(len, buffers))
    executor.close()
    return {f"{edge.source} > {edge.target}": size / len(frames) / 1000 for edge, size in sizes.items()}


def measure_peak_mb(*arguments: object, seconds: float = 600) -> float:
    """The largest resident size of one command, which is stopped after `seconds`."""
    command = [sys.executable, "-m", "stream_lv", *map(str, arguments)]
    process, peak, deadline_s = (
        psutil.Popen(command, stdout=subprocess.DEVNULL),
        0,
        time.monotonic() + seconds,
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        if time.monotonic() > deadline_s:
            process.terminate()
            deadline_s = float("inf")
        time.sleep(0.02)
    return peak / 1e6


def run_benchmark(seconds: float, directory: Path) -> dict[str, Any]:
    frames = list(SimulatedLoop(seed=7, frames=RATE_HZ, shape=FULL_SIZE, heart_rate=60))
    files.write(path := directory / "loop.dcm", frames)
    warm_up(load_config())

    def stream() -> Iterator[Frame]:
        return islice(paced(frames, loop=True), int((seconds + 1) * RATE_HZ))

    figures: dict[str, Any] = {"tracker": time_tracker(stream())}
    figures["default"] = time_graph("default", stream, directory / "result")
    figures["overhead_ms"] = figures["default"]["median_ms"] - figures["tracker"]["median_ms"]
    for config in SPLITS:
        figures[config] = time_graph(config, stream, directory / "result")
        figures[config]["added_ms"] = figures[config]["median_ms"] - figures["default"]["median_ms"]
        figures[f"{config} kB a frame"] = measure_kb_per_frame(config, frames)
    figures["track_peak_mb"] = measure_peak_mb("track", path, "--out", directory / "result", "--force")
    figures["replay_peak_mb"] = measure_peak_mb("replay", path, "--loop", seconds=seconds + 5)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="the length of each stream")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        figures = run_benchmark(arguments.seconds, Path(directory))
    if arguments.json:
        return print(json.dumps(figures, indent=2))
    for name, value in figures.items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        print(f"{name:<24}", ", ".join(f"{key} {number:.4g}".strip() for key, number in parts))


if __name__ == "__main__":
    main()
