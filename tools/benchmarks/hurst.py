"""Time the Hurst map against plain SciPy, and the texture stages on a moving simulated heart.

python -m tools.benchmarks.hurst [--json]
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from stream_lv.core.messages import Evidence
from stream_lv.simulate import FULL_SIZE, SimulatedLoop
from stream_lv.texture.hurst import hurst_fit, hurst_map
from stream_lv.texture.stages import (
    ClassifySettings,
    ClassifyStage,
    EllipsesSettings,
    EllipsesStage,
    HurstSettings,
    HurstStage,
)
from stream_lv.tracking.region import WORKING_VOXEL_MM, RegionCropper

FRAMES = 6
REACH_MM = 6.0


def compute_scipy_baseline(voxels: np.ndarray) -> np.ndarray:
    """The same map, written plainly."""
    padded = np.pad(voxels.astype(np.float32), 5, mode="symmetric")
    logs = []
    for r in range(1, 5):
        pooled = sum(
            np.abs(np.roll(padded, r // 2, axis) - np.roll(padded, r // 2 - r, axis)) for axis in range(3)
        )
        logs.append(np.log(np.maximum(uniform_filter(pooled, 7)[5:-5, 5:-5, 5:-5], 1e-6)))
    x = np.log(np.arange(1, 5, dtype=np.float32))
    x -= x.mean()
    return np.tensordot(x / (x @ x), logs, 1)


def measure_median_ms(work: Callable[[Any], object], inputs: Sequence[Any], repeats: int = 36) -> float:
    """The median time of `work`, going back and forth through the inputs after one warm-up call."""
    times, turns = [], cycle([*inputs, *inputs[-2:0:-1]])
    for _ in range(repeats + 1):
        item, started = next(turns), time.perf_counter()
        work(item)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[1:]))


def measure_times() -> dict[str, float]:
    """Milliseconds for each piece of work, on full-size frames."""
    loop = SimulatedLoop(
        "normal", "fair", seed=1, frames=FRAMES, shape=FULL_SIZE, frame_rate=30, start_phase=0
    )
    frames, guides = list(loop), [loop.ventricle(n) for n in range(FRAMES)]
    volumes = [frame.voxels for frame in frames]

    def stream(cropper: RegionCropper) -> list[Evidence]:
        return [
            Evidence(n, 0.0, cropper.crop(frames[n], guides[n].pose), guides[n], REACH_MM, False)
            for n in range(FRAMES)
        ]

    def stage(stride: int = 2) -> Callable[[Evidence], Evidence]:
        return HurstStage(HurstSettings(stride=stride)).process

    native, binned = stream(RegionCropper(0)), stream(RegionCropper(WORKING_VOXEL_MM))
    classify, ellipses = ClassifyStage(ClassifySettings()).process, EllipsesStage(EllipsesSettings()).process
    textured = list(map(stage(), binned))
    return {
        "SciPy baseline": measure_median_ms(compute_scipy_baseline, volumes, 3),
        "hurst_map": measure_median_ms(hurst_map, volumes),
        "hurst_map, one thread": measure_median_ms(partial(hurst_map, threads=1), volumes),
        "hurst_map, float32": measure_median_ms(
            hurst_map, [volume.astype(np.float32) for volume in volumes[:2]], 9
        ),
        "hurst_fit, one thread": measure_median_ms(partial(hurst_fit, threads=1), volumes),
        "stage, native crop, stride 1": measure_median_ms(stage(1), native),
        "stage, native crop, stride 2": measure_median_ms(stage(), native),
        "stage, as in default": measure_median_ms(stage(), binned),
        "stage, as in default, frozen image": measure_median_ms(stage(), binned[:1]),
        "classify, as in default": measure_median_ms(classify, textured),
        "ellipses, as in default": measure_median_ms(ellipses, list(map(classify, textured))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the times in ms as JSON")
    as_json, times = parser.parse_args().json, measure_times()
    if as_json:
        print(json.dumps(times))
        return
    print("| Work | ms | Times faster |\n|---|---:|---|")
    for name, ms in times.items():
        reference = {"hurst_map": "SciPy baseline", "stage": "hurst_fit, one thread"}.get(name.split(",")[0])
        faster = f"{times[reference] / ms:.1f} than {reference}" if reference else ""
        print(f"| {name} | {ms:.2f} | {faster} |")


if __name__ == "__main__":
    main()
