"""Estimate the dyssynchrony index's error against the number of frames in a beat.

    python -m tools.reliability.dyssynchrony_rate LOOP...

Each one-beat loop is tracked causally. Its segments' fitted volume curves are then sampled at each frame
count from random phases, with noise of the size of the fit's residuals. The table gives the 90th percentile
of the index's error, in points.
"""

import argparse
from pathlib import Path

import numpy as np

import stream_lv
from stream_lv.measures.summary import summarise
from stream_lv.measures.timing import build_fourier_basis, compute_dyssynchrony_percent, fit_segment_curves

FRAME_COUNTS = (10, 12, 14, 16, 20, 24, 32)
TRIAL_COUNT = 500


def estimate_errors(segment_ml: np.ndarray, phase: np.ndarray) -> list[float]:
    """The error at each of `FRAME_COUNTS`, for (n, 16) regional volumes at (n,) phases."""
    rng = np.random.default_rng(0)
    coefficients, noise_ml = fit_segment_curves(segment_ml, phase)
    expected = compute_dyssynchrony_percent(segment_ml, phase)

    def sample_error(frame_count: int) -> float:
        phases = (np.arange(frame_count) + rng.random()) / frame_count
        curves = build_fourier_basis(phases) @ coefficients + rng.normal(0, noise_ml, (frame_count, 16))
        return abs(compute_dyssynchrony_percent(curves, phases) - expected)

    return [np.percentile([sample_error(count) for _ in range(TRIAL_COUNT)], 90) for count in FRAME_COUNTS]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("loops", nargs="+", type=Path, help="recordings of one beat in 11 frames or more")
    paths = parser.parse_args().loops
    print(
        "| Frames in a beat |", " | ".join(map(str, FRAME_COUNTS)), "|\n|" + "---|" * (len(FRAME_COUNTS) + 1)
    )
    for path in paths:
        with stream_lv.Tracker() as tracker:
            summary = summarise(tracker.update(frame) for frame in stream_lv.read(path))
        if summary.typical is None:
            print(f"| {path.name} | {summary.reasons[0]} |")
            continue
        errors = estimate_errors(summary.typical.segment_ml[:, :16], summary.typical.phase)
        print(f"| {path.name} |", " | ".join(f"{error:.1f}" for error in errors), "|", flush=True)


if __name__ == "__main__":
    main()
