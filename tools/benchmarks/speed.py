"""Times every stage and interface on fresh simulated loops. It makes the figures in docs/speed.md.

    python -m tools.benchmarks.speed [PART ...] [--baseline PYTHON]

With no PART it runs them all. PYTHON is the interpreter of an environment with another release, which then
runs in turns with this one. Run it on a quiet machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil

from stream_lv import Frame, Tracker, files
from stream_lv.core.messages import Arrival
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from stream_lv.simulate.saving import save_loop
from stream_lv.texture import stages as texture
from stream_lv.tracking.locate_stage import LocateStage
from stream_lv.tracking.mesh_stage import MeshStage
from stream_lv.tracking.surface_sampling import voxelise_surface

RATE_HZ = 35
SIZES = {
    "64³": (64, 64, 64),
    "full size": FULL_SIZE,
    "240 × 208 × 256": (256, 208, 240),
    "400 × 140 × 120": (400, 140, 120),
    "ten times the voxels": (448, 380, 484),
}


INTERPRETERS = [sys.executable]


def print_row(name: str, seconds: Sequence[float], note: str = "") -> None:
    """Print a row, given this release's time and perhaps the baseline's."""
    baseline = f"{1000 * seconds[1]:,.1f} | {seconds[0] / seconds[1]:.2f}" if len(seconds) > 1 else " | "
    print(f"| {name} | {1000 * seconds[0]:,.1f} | {baseline} | {note} |", flush=True)


def time_call(work: Callable[..., object], *arguments: object) -> float:
    start_s = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start_s


@cache
def simulate_beat(
    shape: tuple[int, int, int] = FULL_SIZE, frames: int = 20
) -> tuple[SimulatedLoop, list[Frame]]:
    loop = SimulatedLoop("normal", "fair", 9001, frames, shape)
    return loop, list(loop)


def repeat_frames(frames: Sequence[Frame], count: int) -> Iterator[Frame]:
    """The beat repeated, stamped at `RATE_HZ`."""
    return (replace(frames[n % len(frames)], time_s=n / RATE_HZ) for n in range(count))


def time_tracker() -> None:
    script = Path(__file__).with_name("tracker_timing.py")
    for name, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as scratch:
            files.write(path := Path(scratch) / "loop.dcm", simulate_beat(shape)[1])
            runs = [
                [
                    json.loads(subprocess.check_output([each, script, path, "300"], cwd=scratch))
                    for each in INTERPRETERS
                ]
                for _ in range(3)
            ]
        seconds = np.array(runs) / 1000
        print_row(f"`Tracker.update`, {name}: median", np.median(seconds[..., 1:], axis=(0, 2)))
        if shape == FULL_SIZE:
            print_row("… 99th percentile", np.percentile(seconds[..., 1:], 99, axis=(0, 2)))
            print_row("… a stream's first frame", np.median(seconds[..., 0], axis=0))
        else:
            simulate_beat.cache_clear()


def time_stages() -> None:
    locate, mesh = LocateStage(), MeshStage()
    middle = {
        "hurst": texture.HurstStage(texture.HurstSettings()),
        "classify": texture.ClassifyStage(texture.ClassifySettings()),
        "ellipses": texture.EllipsesStage(texture.EllipsesSettings()),
    }
    times, feedback = defaultdict(list), None

    def run(name: str, process: Callable, *inputs: object):
        start_s = time.perf_counter()
        output = process(*inputs)
        times[name].append(time.perf_counter() - start_s)
        return output

    for index, frame in enumerate(repeat_frames(simulate_beat()[1], 300)):
        evidence = run("locate and crop", locate.process, Arrival(index, frame), feedback)
        for name, stage in middle.items():
            evidence = run(name, stage.process, evidence)
        _, feedback = run("mesh, endo and epi", mesh.process, evidence)
    locate.close()
    for name, series in times.items():
        print_row(f"Stage: {name}", [statistics.median(series)])


def time_command(*arguments: object, repeats: int = 3, **environment: str) -> np.ndarray:
    """Each interpreter's median time in seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(
            subprocess.run, check=True, capture_output=True, cwd=scratch, env=os.environ | environment
        )
        commands = [[each, "-m", "stream_lv", *map(str, arguments)] for each in INTERPRETERS]
        times = []
        for _ in range(repeats):
            times.append([])
            for command in commands:
                times[-1].append(time_call(run, command))
                shutil.rmtree(Path(scratch, "out"), ignore_errors=True)
    return np.median(times, axis=0)


def time_commands() -> None:
    loop, frames = simulate_beat()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "loop.dcm"
        save_loop(path, loop, frames)
        track = ("track", path, "--out", "out")
        runs = {"--help": ("--help",), "info": ("info", path), "track, 20 frames": track}
        for name, arguments in (runs | {"evaluate": ("evaluate", path)}).items():
            print_row(f"`{name}`", time_command(*arguments))
        print_row(
            "`simulate`, 20 frames", time_command("simulate", "out/new.dcm", "--size", "full", repeats=1)
        )
        print_row(
            "The first run, which compiles",
            time_command(*track, repeats=1, NUMBA_CACHE_DIR=f"{scratch}/cache"),
        )
        files.write(path, repeat_frames(frames, 200))
        print_row("`track`, 200 frames", time_command(*track, repeats=1))


_SURFACES = """
import numpy, sys, stream_lv
with stream_lv.Tracker() as tracker:
    found = [tracker.update(frame).endo.vertices for frame in stream_lv.read(sys.argv[1])]
numpy.save(sys.argv[2], found)
"""


def compare_generic_processor() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files.write(path := Path(scratch) / "loop.dcm", simulate_beat()[1])
        generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": scratch}
        saved = [Path(scratch) / name for name in ("own.npy", "generic.npy")]
        for target, changes in zip(saved, ({}, generic), strict=True):
            subprocess.run(
                [sys.executable, "-c", _SURFACES, path, target], env=os.environ | changes, check=True
            )
        own, other = map(np.load, saved)
    print(
        f"Generic processor: vertices differ by at most {np.linalg.norm(own - other, axis=-1).max():.4f} mm"
    )


def measure_memory() -> None:
    sizes = []
    with Tracker() as running:
        for n, frame in enumerate(repeat_frames(simulate_beat(SIZES["64³"])[1], 100_000), 1):
            running.update(frame)
            if n in (1000, 10_000, 100_000):
                sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB after {n:,}")
    print("Memory over frames of 64³:", ", ".join(sizes))


def time_active_contour() -> None:
    """SimpleITK's geodesic active contour, given the true cavity at 70% of its size as its start."""
    import SimpleITK as sitk

    loop, frames = simulate_beat()
    frame, truth = frames[0], loop.ventricle(0).endo
    start = replace(truth, base=truth.base + 0.15 * truth.axes[2], axes=0.7 * truth.axes)
    true_mask, seed = (voxelise_surface(each, frame.geometry, FULL_SIZE) for each in (truth, start))
    box = tuple(slice(max(at.min() - 16, 0), at.max() + 16) for at in np.nonzero(true_mask))

    def image(voxels: np.ndarray):
        made = sitk.GetImageFromArray(voxels[box])
        made.SetSpacing(frame.spacing_mm[::-1])
        return made

    def dice(mask: np.ndarray) -> float:
        return 2 * (mask & true_mask[box]).sum() / (mask.sum() + true_mask.sum())

    start_s = time.perf_counter()
    gradient = sitk.GradientMagnitudeRecursiveGaussian(image(frame.voxels.astype(np.float32)), 2.5)
    level = sitk.SignedMaurerDistanceMap(
        image(seed.astype(np.uint8)), squaredDistance=False, useImageSpacing=True
    )
    speed, best = sitk.Sigmoid(gradient, -1.0, 4.0, 1.0, 0.0), (0.0, 0.0)
    for _ in range(8):  # It has no rule for stopping at the wall, so it is credited with its best round.
        level = sitk.GeodesicActiveContourLevelSet(level, speed, 0.0, 1.0, 0.5, 1.0, 50)
        best = max(best, (dice(sitk.GetArrayFromImage(level) < 0), time.perf_counter() - start_s))
    with Tracker() as running:
        ours = dice(voxelise_surface(running.update(frame).endo, frame.geometry, FULL_SIZE)[box])
    print_row(
        "SimpleITK's active contour, one frame", [best[1]], f"Dice {best[0]:.2f} against our {ours:.2f}"
    )


def wrap_script(name: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-m", f"tools.benchmarks.{name}"], check=False)


PARTS = {
    "tracker": time_tracker,
    "stages": time_stages,
    "commands": time_commands,
    "active_contour": time_active_contour,
    "portability": compare_generic_processor,
    "memory": measure_memory,
}
PARTS |= {name: wrap_script(name) for name in ("hurst", "graph", "listener", "viewer", "batch")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--baseline", metavar="PYTHON")
    options = parser.parse_args()
    INTERPRETERS.extend(filter(None, [options.baseline]))
    chosen = options.parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    print("| Work | ms | Baseline, ms | Ratio | |\n|---|---:|---:|---:|---|")
    for name in chosen:
        PARTS[name]()


if __name__ == "__main__":
    main()
