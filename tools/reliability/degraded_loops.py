"""Track randomly degraded simulated loops, and report any wrong result with the status ok.

    python -m tools.reliability.degraded_loops --cases 300 --cache DIRECTORY

It exits with 1 if an ok result is off by more than 8 points of EF or 15% of EDV, or if under 90% of the
intact loops are ok. Each case depends only on the seed and its number, so `--first N --cases 1` repeats one.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.surface import compute_enclosed_volume_ml
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.session import track_recording
from stream_lv.simulate import HEARTS, QUALITIES, SimulatedLoop

MAX_EF_ERROR = 8
MAX_EDV_ERROR = 0.15
MIN_INTACT_OK = 0.9

_SHAPE = (72, 64, 80)


@dataclass(frozen=True, eq=False)
class Loop:
    """A recording and its truth.

    Attributes
    ----------
    voxels, times_s, spacing_mm
        (frames, z, y, x) uint8 with depth along z, (frames,) times, and (3,) voxel sizes in array order.
    edv_ml, ef_percent
        NaN where no single value is right.
    base_slice
        The z index of the mitral plane's center at ED.
    """

    voxels: np.ndarray
    times_s: np.ndarray
    spacing_mm: np.ndarray
    edv_ml: float
    ef_percent: float
    base_slice: float

    def select_frames(self, indices: np.ndarray) -> Loop:
        """The frames at these indices of the endlessly repeated loop, with their times."""
        times_s = (indices - indices[0]) * self.times_s[1]
        return replace(self, voxels=self.voxels[indices % len(self.voxels)], times_s=times_s)


def simulate_loop(number: int, frame_count: int) -> Loop:
    """One beat of a heart and an image quality that `number` determines."""
    heart, quality = list(HEARTS)[number % len(HEARTS)], list(QUALITIES)[number % len(QUALITIES)]
    loop = SimulatedLoop(heart, quality, 7000 + number, frame_count, _SHAPE)
    walls = [loop.truth(n)[0] for n in range(frame_count)]
    volumes = np.array([compute_enclosed_volume_ml(wall, loop.faces) for wall in walls])
    return Loop(
        np.array([frame.voxels for frame in loop]),
        loop.times_s,
        np.array(loop.geometry.spacing_mm),
        volumes.max(),
        100 * np.ptp(volumes) / volumes.max(),
        loop.geometry.to_index(walls[volumes.argmax()][-1])[0],
    )


def load_loop(cache_directory: Path, number: int, frame_count: int) -> Loop:
    """`simulate_loop`, cached on disk."""
    path = cache_directory / f"loop-{number}-{frame_count}.npz"
    if not path.exists():
        np.savez(path, **vars(simulate_loop(number, frame_count)))
    with np.load(path) as arrays:
        return Loop(**{key: arrays[key][()] for key in arrays})


def keep_intact(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    return loop.select_frames(np.arange(len(loop.voxels) * rng.choice([1, 1, 1, 2])))


def delete_frames(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    count = len(loop.voxels)
    length = rng.integers(1, 0.45 * count)
    first = rng.integers(1, count - length)
    return loop.select_frames(np.r_[:first, first + length : count])


def crop_base(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    shortfall_mm = rng.uniform(0, 30)
    return replace(loop, voxels=loop.voxels[:, : round(loop.base_slice - shortfall_mm / loop.spacing_mm[0])])


def truncate_beat(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    return loop.select_frames(np.arange(round(rng.uniform(0.3, 0.95) * len(loop.voxels))))


def invert_gray_levels(_rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    return replace(loop, voxels=255 - loop.voxels)


def reduce_volume_rate(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    stride = max(2, round(len(loop.voxels) / np.exp(rng.uniform(np.log(0.8), np.log(8)))))
    return loop.select_frames(stride * np.arange(rng.integers(8, 20)))


def splice_patients(rng: np.random.Generator, loop: Loop, other: Loop) -> Loop:
    """Both keep the first's geometry and volume rate, as on one scanner."""
    first, second = (
        each.select_frames(np.arange(round(rng.uniform(0.5, 2.2) * len(each.voxels))))
        for each in (loop, other)
    )
    voxels = np.concatenate([first.voxels, second.voxels])
    times_s = loop.times_s[1] * np.arange(len(voxels))
    return replace(loop, voxels=voxels, times_s=times_s, edv_ml=np.nan, ef_percent=np.nan)


def stitch_out_of_phase(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    """Delay the voxels on one side of a plane near the probe's axis."""
    _, y, x = np.indices(loop.voxels.shape[1:]) - np.reshape(loop.voxels.shape[1:], (3, 1, 1, 1)) / 2
    angle = rng.uniform(0, 2 * np.pi)
    is_delayed = x * np.cos(angle) + y * np.sin(angle) > rng.uniform(-3, 3)
    delayed = np.roll(loop.voxels, rng.integers(1, len(loop.voxels)), axis=0)
    return replace(loop, voxels=np.where(is_delayed, delayed, loop.voxels))


def misstate_spacing(rng: np.random.Generator, loop: Loop, _: Loop) -> Loop:
    """Centimeters or meters are taken for millimeters, or the reverse."""
    return replace(loop, spacing_mm=loop.spacing_mm * rng.choice([0.001, 0.1, 10]))


DEGRADATIONS: dict[str, Callable[[np.random.Generator, Loop, Loop], Loop]] = {
    "intact": keep_intact,
    "gap": delete_frames,
    "crop": crop_base,
    "seam": truncate_beat,
    "inversion": invert_gray_levels,
    "rate": reduce_volume_rate,
    "splice": splice_patients,
    "stitch": stitch_out_of_phase,
    "spacing": misstate_spacing,
}
_SCHEDULE = (*DEGRADATIONS, "intact")


def build_case(kind: str, rng: np.random.Generator, loops: list[Loop]) -> Loop:
    """A degraded loop, with a random heart, first frame and volume rate. Frame counts must be even."""
    stride = rng.choice([1, 2, 2]) if len(loops[0].voxels) > 20 else 1
    first, second = (
        loop.select_frames(rng.integers(len(loop.voxels)) + np.arange(0, len(loop.voxels), stride))
        for loop in (loops[n] for n in rng.permutation(len(loops))[:2])
    )
    return DEGRADATIONS[kind](rng, first, second)


def track_case(case: Loop) -> dict[str, Any]:
    """The contents of summary.json, as from `stream-lv track`."""
    geometry = Geometry(tuple(case.spacing_mm.tolist()))
    frames = [
        Frame(np.ascontiguousarray(voxels), time_s, geometry)
        for voxels, time_s in zip(case.voxels, case.times_s.tolist(), strict=True)
    ]
    return track_recording(frames, None, load_config("default"))


def is_undetected_error(case: Loop, summary: dict[str, Any]) -> bool:
    return summary["status"] == "ok" and not (
        abs(summary["ef_percent"] - case.ef_percent) <= MAX_EF_ERROR
        and abs(summary["edv_ml"] / case.edv_ml - 1) <= MAX_EDV_ERROR
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hearts", type=int, default=14, help="the number of simulated loops, 2 or more")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the simulated loops between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        (cache_directory := options.cache or Path(temporary_directory)).mkdir(parents=True, exist_ok=True)
        loops = [load_loop(cache_directory, number, 28) for number in range(options.hearts)]

    counts: Counter[tuple[str, str]] = Counter()
    for number in range(options.first, options.first + options.cases):
        kind = _SCHEDULE[number % len(_SCHEDULE)]
        case = build_case(kind, np.random.default_rng([options.seed, number]), loops)
        summary = track_case(case)
        verdict = "WRONG" if is_undetected_error(case, summary) else summary["status"]
        counts[kind, verdict] += 1
        print(
            f"{number} {kind} {verdict}: {len(case.voxels)} frames, EF {summary['ef_percent']} for "
            f"{case.ef_percent:.1f}, EDV {summary['edv_ml']} for {case.edv_ml:.1f}",
            *summary["reasons"],
            sep="; ",
            flush=True,
        )
    verdicts = ("ok", "WRONG", "review", "no-lv")
    print("\n| Simulated loops | ok and right | ok and wrong | review | no-lv |\n|---|---|---|---|---|")
    for kind in DEGRADATIONS:
        print("|", " | ".join([kind, *(str(counts[kind, verdict]) for verdict in verdicts)]), "|")
    intact_count = sum(counts["intact", verdict] for verdict in verdicts)
    has_wrong_result = any(counts[kind, "WRONG"] for kind in DEGRADATIONS)
    return int(has_wrong_result or counts["intact", "ok"] < MIN_INTACT_OK * intact_count)


if __name__ == "__main__":
    sys.exit(main())
