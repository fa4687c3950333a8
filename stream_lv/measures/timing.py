"""The measures that depend on a beat's time course: rates and dyssynchrony."""

import math

import numpy as np

from stream_lv.measures.beat import Findings, select_measures
from stream_lv.measures.cycle import Cycle

MIN_PEAK_RATE_FRAMES = 10
MIN_DYSSYNCHRONY_FRAMES = 14
"""Frames in a beat. `tools.reliability.dyssynchrony_rate` measures the error at each count."""

_MAX_CURVE_NOISE = 0.05
"""As a fraction of a segment's range, at `MIN_DYSSYNCHRONY_FRAMES`. More frames average more noise away."""

NO_TIMES = "the recording has no frame times (give --frame-rate)"
NO_WHOLE_BEAT = "the recording does not cover a whole beat"

_HARMONICS = np.arange(1, 5)
_FINE_PHASES = np.arange(200) / 200


def measure_timing(cycle: Cycle, segment_ml: np.ndarray) -> Findings:
    """The "timing" group of measures. `segment_ml` is (n, segments): the regional volumes in view."""
    if cycle.period is None:
        return dict.fromkeys(select_measures("timing"), NO_WHOLE_BEAT)
    findings: Findings = dict.fromkeys(select_measures("timing"), NO_TIMES)
    phase = cycle.clock / cycle.period
    findings["dyssynchrony_percent"] = (
        _check_resolution(cycle, MIN_DYSSYNCHRONY_FRAMES)
        or _check_curve_noise(segment_ml, phase)
        or compute_dyssynchrony_percent(segment_ml, phase)
    )
    if cycle.is_timed:
        volumes, heart_rate = cycle.volumes_ml, 60 / cycle.period
        # Differences span about a twentieth of the beat, so that a high frame rate does not amplify noise.
        span = max(1, round(len(volumes) / 20))
        slopes = (volumes[span:] - volumes[:-span]) / (cycle.clock[span:] - cycle.clock[:-span])
        unresolved = _check_resolution(cycle, MIN_PEAK_RATE_FRAMES)
        findings |= {
            "heart_rate_bpm": heart_rate,
            "cardiac_output_l_min": heart_rate * (volumes[0] - volumes[cycle.es]) / 1000,
            "peak_ejection_ml_s": unresolved or -slopes.min(),
            "peak_filling_ml_s": unresolved or slopes.max(),
        }
    return findings


def _check_resolution(cycle: Cycle, min_frame_count: int) -> str | None:
    """The reason that a whole cycle's frames cannot resolve a measure, or None if they can."""
    if len(cycle.samples) < min_frame_count:
        return f"it needs {min_frame_count} frames in a beat, and there are {len(cycle.samples)}"
    if (gap := cycle.intervals.max() / cycle.intervals.sum()) > 2.1 / min_frame_count:
        return f"consecutive frames are up to {gap:.0%} of the beat apart"
    return None


def build_fourier_basis(phase: np.ndarray) -> np.ndarray:
    """(n, 9): a constant, and the cosine and sine of each harmonic, at (n,) phases from 0 to 1."""
    angles = 2 * math.pi * phase[:, None] * _HARMONICS
    return np.column_stack([np.ones(len(phase)), np.cos(angles), np.sin(angles)])


_FINE_BASIS = build_fourier_basis(_FINE_PHASES)


def fit_segment_curves(segment_ml: np.ndarray, phase: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (9, segments) Fourier coefficients of (n, segments) volumes, and the (segments,) noise in ml."""
    basis = build_fourier_basis(phase)
    coefficients = np.linalg.solve(basis.T @ basis + 1e-6 * np.eye(basis.shape[1]), basis.T @ segment_ml)
    squared_residuals = np.square(segment_ml - basis @ coefficients).sum(axis=0)
    return coefficients, np.sqrt(squared_residuals / max(len(basis) - basis.shape[1], 1))


def compute_dyssynchrony_percent(segment_ml: np.ndarray, phase: np.ndarray) -> float:
    """The standard deviation of the times to minimum volume, in percent of the beat.

    `segment_ml` is (n, segments) at the (n,) phases. A Fourier fit interpolates each minimum between frames.
    """
    curves = _FINE_BASIS @ fit_segment_curves(segment_ml, phase)[0]
    return float(100 * _FINE_PHASES[curves.argmin(axis=0)].std(ddof=1))


def _check_curve_noise(segment_ml: np.ndarray, phase: np.ndarray) -> str | None:
    """The reason that noise would dominate the times of the segments' minima, or None."""
    noise = np.median(fit_segment_curves(segment_ml, phase)[1] / np.ptp(segment_ml, axis=0).clip(1e-9))
    if noise <= _MAX_CURVE_NOISE * math.sqrt(len(phase) / MIN_DYSSYNCHRONY_FRAMES):
        return None
    return f"the segments' volume curves are too noisy ({noise:.0%} of their range) for {len(phase)} frames"
