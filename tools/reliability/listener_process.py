"""What the listener's checks share: a listener in its own process on loopback, and loops to send it."""

import csv
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import psutil

from stream_lv.core.frame import Frame


class ListenerExitError(RuntimeError):
    """The listener exited before it was ready. `status` is negative for a signal."""

    def __init__(self, status: int, log: str) -> None:
        super().__init__(log)
        self.status = status


class ListenerProcess:
    """`stream-lv listen`, ready once constructed. Its messages go to listen.log beside `out`."""

    def __init__(self, out: Path, *arguments: object, env: dict[str, str] | None = None) -> None:
        self.out, self.log = out, out.with_name("listen.log")
        command = [sys.executable, "-m", "stream_lv", "listen", "--out", out, *arguments]
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                [str(argument) for argument in command],
                stderr=log,
                stdout=subprocess.DEVNULL,
                env=env,
                start_new_session=bool(env),
            )
        try:
            wait_until(lambda: "ready" in self.log.read_text() or self.process.poll() is not None)
            if self.process.poll() is not None:
                raise ListenerExitError(self.process.wait(), self.log.read_text())
        except BaseException:
            self.kill()
            raise

    def get_address(self, label: str) -> str:
        """The address that follows `label` in its opening lines."""
        return re.findall(rf"{label} (\S+)", self.log.read_text())[0]

    def list_results(self) -> list[Path]:
        return [path for path in self.out.iterdir() if path.is_dir() and not path.name.startswith(".")]

    def read_ingest_log(self) -> list[dict[str, str]]:
        path = self.out / "listen.csv"
        return list(csv.DictReader(path.read_text("utf-8-sig").splitlines())) if path.exists() else []

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait()

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def wait_until(condition: Callable[[], object], timeout_s: float = 600, interval_s: float = 0.02) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(interval_s)


def make_unique_loop(frames: Sequence[Frame], number: int) -> list[Frame]:
    """The same loop with `number` in a corner of its first volume, so that it is no duplicate."""
    voxels = frames[0].voxels.copy()
    voxels[0, 0, :4] = list(number.to_bytes(4))
    return [replace(frames[0], voxels=voxels), *frames[1:]]
