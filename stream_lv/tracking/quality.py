"""Assessing a frame's surfaces: expected errors, confidence, and reasons for doubt."""

import math

import numpy as np

from stream_lv.core.messages import Boundaries, Evidence, Quality, Result
from stream_lv.core.surface import ADULT_LENGTH_MM
from stream_lv.tracking.measurement_update import FitResult
from stream_lv.tracking.profiles import IN_SECTOR
from stream_lv.tracking.segmentation import (
    COLUMNS,
    RAY_SOLID_ANGLES,
    RAY_STEPS,
    SAMPLES,
    compute_relative_deviation,
    find_nearest_rays,
)

LOST_THRESHOLD = 0.3
"""The segmenter's `lv_probability` under which the rays are not in a ventricle."""

BASE_OUTSIDE = "the base is outside the image"
UNCERTAIN_CHAMBER = "the chamber may not be the left ventricle"


_ERROR_PER_SIGMA = 0.8
_VOLUME_ERROR_PER_DEVIATION = 1.5
_MAX_VOLUME_ERROR = 0.12
_MAX_BASE_ERROR = 0.04
"""In LV lengths."""

_BASE_MARGIN = 3.5
"""The samples of image that must lie behind the base. A cropped ventricle seems to end at its edge."""

_APICAL_RAYS = 3 * COLUMNS
_STEP_LENGTHS = np.linalg.norm(RAY_STEPS, axis=1)
_RAY_INDICES = np.arange(len(RAY_STEPS))
_BEARINGS = np.exp(2j * math.pi * (np.arange(COLUMNS) + 0.5) / COLUMNS)


def assess_fit_quality(evidence: Evidence, boundaries: Boundaries, fit: FitResult) -> Result:
    """The frame's result. It is never lost on a track that the user started."""
    stamp = (evidence.index, evidence.region.time_s)
    if boundaries.lv_probability < LOST_THRESHOLD and not evidence.trusted:
        return make_lost_result(*stamp, evidence.received_s)
    pose, ventricle = boundaries.pose, fit.ventricle
    sigma = np.sqrt(boundaries.variance)
    error_mm = _ERROR_PER_SIGMA * pose.length_mm * _STEP_LENGTHS * sigma
    visible = boundaries.gray[fit.positions.astype(int).clip(0, SAMPLES - 1), _RAY_INDICES] > IN_SECTOR
    beyond = (fit.positions[0] + _BASE_MARGIN).astype(int).clip(0, SAMPLES - 1)
    areas = RAY_SOLID_ANGLES * boundaries.mean**2
    base = areas[0] * boundaries.is_base + 1e-9
    endo, epi = areas * (1 - boundaries.is_base) + 1e-9
    base, endo, epi = base / base.sum(), endo / endo.sum(), epi / epi.sum()
    nearest = find_nearest_rays(pose, ventricle.endo.rings)
    volume_error = _VOLUME_ERROR_PER_DEVIATION * compute_relative_deviation(boundaries)
    quality = Quality(
        error_mm=error_mm[0, nearest],
        visible=visible[0, nearest],
        epi_error_mm=float(epi @ error_mm[1]),
        epi_visible=float(epi @ visible[1]),
        base_error_mm=float(base @ error_mm[0]),
        volume_error=volume_error,
    )
    doubts = {
        UNCERTAIN_CHAMBER: boundaries.lv_probability < 0.9,
        "apex outside the sector": visible[0, :_APICAL_RAYS].mean() < 0.5,
        BASE_OUTSIDE: base @ (boundaries.gray[beyond, _RAY_INDICES] > IN_SECTOR) < 0.5,
        "part of the wall is outside the sector": endo @ visible[0] < 0.8,
        "the wall is poorly seen": volume_error > _MAX_VOLUME_ERROR,
        "the mitral plane is poorly seen": quality.base_error_mm > _MAX_BASE_ERROR * pose.length_mm,
    }
    reasons = tuple(reason for reason, applies in doubts.items() if applies)
    septum, outflow = (boundaries.bearings @ _BEARINGS).tolist()
    within_2_mm = endo @ (1 - np.exp(-2 * pose.length_mm / ADULT_LENGTH_MM / error_mm[0]))
    return Result(
        *stamp,
        "doubtful" if reasons else "tracking",
        ventricle.endo,
        ventricle.epi,
        confidence=boundaries.lv_probability * float(within_2_mm),
        reasons=reasons,
        quality=quality,
        septum=(septum.real, septum.imag),
        outflow=(outflow.real, outflow.imag),
        patches=fit.patches,
        received_s=evidence.received_s,
        signature=evidence.signature,
    )


def make_lost_result(index: int, time_s: float | None, received_s: float) -> Result:
    """The result of a frame that shows no ventricle."""
    return Result(index, time_s, "lost", reasons=("no left ventricle in view",), received_s=received_s)
