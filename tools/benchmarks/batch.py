"""Times `stream-lv batch` on one worker and on two, and watches its memory over many tiny recordings.

    python -m tools.benchmarks.batch [--loops 60] [--tiny 2000]

Run it on a quiet machine. The recordings are simulated.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stream_lv import files
from stream_lv.simulate import SimulatedLoop

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


def make_study(directory: Path, loop: SimulatedLoop, copies: int) -> Path:
    directory.mkdir()
    files.write(directory / "0.dcm", loop)
    for number in range(1, copies):
        os.link(directory / "0.dcm", directory / f"{number}.dcm")
    return directory


def run_batch(study: Path, workers: int) -> tuple[float, list[float]]:
    """The time taken, and the resident MB of all its processes at each moment."""
    out, sizes_mb, start_s = study.with_name("out"), [], time.perf_counter()
    command = [sys.executable, "-m", "stream_lv", "batch", str(study), f"--out={out}", f"--workers={workers}"]
    process = psutil.Popen(command, env=os.environ | ONE_THREAD)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes_mb.append(sum(each.memory_info().rss for each in [process, *process.children()]) / 1e6)
        time.sleep(0.2)
    duration_s = time.perf_counter() - start_s
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    shutil.rmtree(out)
    return duration_s, sizes_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=60)
    parser.add_argument("--tiny", type=int, default=2000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, loop = Path(name), SimulatedLoop(seed=7)
        run_batch(make_study(directory / "warm", loop, 1), 1)
        study = make_study(directory / "study", loop, arguments.loops)
        one_s, two_s = (run_batch(study, workers)[0] for workers in (1, 2))
        print(f"one worker {one_s:.1f} s, two {two_s:.1f} s: {one_s / two_s:.2f} times as fast")

        tiny = SimulatedLoop(seed=7, frames=3, shape=(32, 32, 32))
        duration_s, sizes_mb = run_batch(make_study(directory / "tiny", tiny, arguments.tiny), 2)
        count = len(sizes_mb)
        peaks = (max(sizes_mb[count * k // 4 : count * (k + 1) // 4]) for k in range(4))
        print(
            f"{arguments.tiny} tiny in {duration_s:.0f} s. Peak MB by quarter:",
            *(f"{mb:.0f}" for mb in peaks),
        )


if __name__ == "__main__":
    main()
