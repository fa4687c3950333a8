"""Edge candidates from a matched filter along each search line."""

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Classes
from stream_lv.tracking.profiles import sample_profiles

MAX_CANDIDATES = 4
"""The most candidates on one line."""

_SAMPLES = 41
_HALF = 8  # samples on each side of the template's step
_MIN_PEAK = 0.35  # as a fraction of the typical line's strongest peak

_OFFSETS = np.arange(_SAMPLES + 2 * _HALF) - _HALF - np.arange(_SAMPLES)[:, None]
_SUPPORT = (np.abs(_OFFSETS) <= _HALF).astype(np.float32)
_STEP = _SUPPORT * np.sign(_OFFSETS).astype(np.float32) / _HALF


def compute_step_response(
    region: Frame,
    classes: Classes | None,
    class_weight: float,
    vertices: np.ndarray,
    normals: np.ndarray,
    line_mm: float,
) -> np.ndarray:
    """(n, samples): the response to a step from dark to bright, along lines centered on the vertices.

    It is scaled so that the typical line's strongest response is 1, and is 0 where the template leaves the
    sector. A change from blood to muscle in the classes adds up to `class_weight`.
    """
    steps, length = normals * line_mm / (_SAMPLES - 1), _SAMPLES + 2 * _HALF
    gray = sample_profiles(region.voxels, region.geometry, vertices, steps, length)
    in_sector = _SUPPORT @ (gray < 1) == 0
    response = _STEP @ gray * in_sector
    strongest = np.abs(response).max(axis=0)
    response /= max(np.median(strongest[strongest > 0]), 1.0) if strongest.any() else 1.0
    if classes is not None:
        response -= (
            class_weight
            * in_sector
            * (_STEP @ sample_profiles(classes.blood, classes.geometry, vertices, steps, length, 0.5))
        )
    return response.T


def find_peaks(response: np.ndarray, line_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """(n, MAX_CANDIDATES) offsets in mm of each line's strongest peaks, and whether each slot holds one."""
    before, here, after = response[:, :-2], response[:, 1:-1], response[:, 2:]
    heights = np.where((here > before) & (here >= after) & (here > _MIN_PEAK), here, 0)
    between = (after - before) / (2 * np.maximum(2 * here - before - after, 1e-9))
    best = np.argsort(-heights, axis=1, kind="stable")[:, :MAX_CANDIDATES]
    found = np.take_along_axis(heights, best, 1) > 0
    samples = best + 1 + np.take_along_axis(between, best, 1) * found
    return (samples / (_SAMPLES - 1) - 0.5) * line_mm, found
