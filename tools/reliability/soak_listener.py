"""Run a listener under mixed load, and check its resource use and that every input has an outcome.

It gets a live OpenIGTLink stream that keeps reconnecting, DICOM loops and volume streams, watched files,
bad files and messages, and viewers that connect and disconnect. It is killed if it passes the memory cap.
"""

import argparse
import itertools
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from stream_lv.files import read, write
from stream_lv.pipeline.viewer_message import ViewerMessage
from stream_lv.runtime.topics import TopicSubscriber
from stream_lv.scanner.dicom.sender import send_files
from stream_lv.scanner.openigtlink.protocol import pack_image
from stream_lv.scanner.pacing import paced
from stream_lv.scanner.replay import replay_recording
from stream_lv.simulate import SimulatedLoop
from tools.reliability.listener_process import ListenerProcess, make_unique_loop, wait_until
from tools.reliability.sample_files import build_clip

ALLOWED_GROWTH = {"memory_mb": 40, "threads": 12, "open_files": 20}
"""From the second quarter of the run to the last, as medians."""


class LoadGenerator:
    """Each method is one round of one kind of traffic."""

    def __init__(self, directory: Path, listener: ListenerProcess, server: socket.socket) -> None:
        self._directory, self._listener, self._server = directory, listener, server
        self._frames = list(SimulatedLoop(frames=16, frame_rate=16, heart_rate=60))
        self._dicom = f"dicom://{listener.get_address('DICOM at')}"
        self._numbers = itertools.count()
        self.stop = threading.Event()
        self.expected_outcomes: Counter[str] = Counter()
        self.live_frames = self.update_count = 0

    def send_live_stream(self) -> None:
        start_s = time.time()
        with self._server.accept()[0] as connection:
            connection.sendall(b"".join(pack_image(self._frames[0], "US", start_s))[:-1] + b"\xff")
            for frame in itertools.islice(paced(self._frames, loop=True, stop=self.stop), 400):
                connection.sendall(b"".join(pack_image(frame, "US", start_s + (frame.time_s or 0))))
                self.live_frames += 1

    def send_dicom_and_files(self) -> None:
        def write_unique_loop(path: Path) -> Path:
            write(path, make_unique_loop(self._frames, next(self._numbers)))
            return path

        build_clip().save_as(bad := self._directory / "clip.dcm", enforce_file_format=True)
        loop = write_unique_loop(self._directory / "loop.dcm")
        send_files([loop, bad, loop], self._dicom)
        replay_recording(read(write_unique_loop(loop)), f"{self._dicom}?per=volume")
        name = self._directory / "watched" / str(next(self._numbers))
        write_unique_loop(name.with_suffix(".seq.nrrd"))
        name.with_suffix(".dcm").write_bytes(loop.read_bytes()[:3_000_000])
        self.expected_outcomes.update(analysed=3, duplicate=1, refused=2)
        self.stop.wait(15)

    def run_viewer(self) -> None:
        host, _, port = self._listener.get_address("mesh clients at").rpartition(":")
        with (
            TopicSubscriber(
                self._listener.get_address("stream-lv view"), "view", ViewerMessage
            ) as subscriber,
            socket.create_connection((host, int(port))),  # a 3D Slicer that never reads
        ):
            self.update_count += sum(subscriber.receive(0.3) is not None for _ in range(15))
        self.stop.wait(3)

    def repeat(self, task: Callable[[], None]) -> None:
        try:
            while not self.stop.is_set():
                task()
        finally:
            self.stop.set()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cap-mb", type=float, default=1000)
    options = parser.parse_args()
    samples: list[tuple[float, ...]] = []
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as server:
        (directory := Path(name)).joinpath("watched").mkdir()
        sources = ("--dicom", 0, "--igtl", server.getsockname()[1], "--watch", directory / "watched")
        with ListenerProcess(directory / "out", *sources, "--igtl-out", 0, "--roll-over", 60) as listener:
            load, process = LoadGenerator(directory, listener, server), listener.process
            deadline = time.monotonic() + 60 * options.minutes
            with ThreadPoolExecutor(3) as pool:
                futures = [
                    pool.submit(load.repeat, task)
                    for task in (load.send_live_stream, load.send_dicom_and_files, load.run_viewer)
                ]
                try:
                    while time.monotonic() < deadline and not load.stop.wait(0.5):
                        files = process.num_handles() if sys.platform == "win32" else process.num_fds()
                        samples.append((process.memory_info().rss / 1e6, process.num_threads(), files))
                        if samples[-1][0] > options.cap_mb:
                            listener.kill()
                            raise MemoryError(f"the listener reached {samples[-1][0]:.0f} MB")
                finally:
                    load.stop.set()
            for future in futures:
                future.result()

            def read_rows(*, live: bool) -> list[dict[str, str]]:
                return [row for row in listener.read_ingest_log() if row["input"].startswith("igtl") == live]

            try:
                wait_until(lambda: len(read_rows(live=False)) >= load.expected_outcomes.total(), 120, 0.5)
            finally:
                listener.stop()
                outcomes = Counter(row["outcome"] for row in read_rows(live=False))
                print(f"files: expected {dict(load.expected_outcomes)}, got {dict(outcomes)}")
            live_frames = sum(int(row["detail"].split()[0]) for row in read_rows(live=True))
            crashed = "Traceback" in listener.log.read_text()
    print(f"live frames: sent {load.live_frames}, in results {live_frames}")
    print(f"viewer updates: {load.update_count}")
    passed, quarter = (
        outcomes == load.expected_outcomes and live_frames == load.live_frames and not crashed,
        len(samples) // 4,
    )
    for (resource, allowed), values in zip(ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True):
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        print(f"{resource}: {early:.0f} in quarter 2, {late:.0f} in quarter 4, {max(values):.0f} at most")
        passed &= late - early <= allowed
    print("passed" if passed else "FAILED")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
