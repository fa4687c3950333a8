"""Whether a short recording is a loop, judged at its seam: the step from its last frame to its first.

A clip that is cut at equal volumes in ejection and in filling has similar images on both sides of the seam.
It differs from a loop in its velocities, since a heart cannot start or stop ejecting instantly.
Durations here are those of an adult's heart (`compute_time_scale`).
"""

from collections.abc import Sequence

import numpy as np

from stream_lv.core.signature import compute_dissimilarity
from stream_lv.measures.cycle_detection import MIN_AMPLITUDE
from stream_lv.measures.frame_sample import FrameSample

_MAX_SEAM_DISSIMILARITY = 1.5
_MAX_STEEP_SEAM_DISSIMILARITY = 1.05
"""Relative to the largest between other consecutive frames. The second applies where the volume jumps too."""

_MAX_SMOOTHED_STEP_S = 0.04

_MIN_DECELERATION_S = 0.1
"""The time in which ejection can slow from its peak rate to rest."""

_MIN_FILLING_S = 0.14
"""The time in which the volume can change by the whole stroke volume."""

_MIN_EJECTION_S = {0.35: 0.085, 0.5: 0.1}
"""For a cycle length, the least time to eject the central 70% of the stroke volume."""

_TROUGH_WIDTHS = (0.18, 0.48)
"""The range of the fraction of a beat in which the volume is in its lowest quarter. More is diastasis."""

_MIN_ATRIAL_FILLING = 0.1
"""The fraction of the stroke volume that a rise after diastasis needs to count as atrial contraction."""

_SLOW = 0.35
"""A step below this fraction of the steepest one in its direction."""


def is_image_continuous(samples: Sequence[FrameSample]) -> bool:
    """Whether the image changes across the seam by about as little as elsewhere. True without signatures."""
    first, last = samples[0].signature, samples[-1].signature
    steps = np.array([sample.dissimilarity for sample in samples[1:]])
    if first is None or last is None or np.isnan(steps).any():
        return True
    volumes = np.array([sample.endo_ml for sample in samples])
    # With fewer frames, most of ejection can fall into one step.
    is_steep = len(volumes) >= 10 and abs(volumes[0] - volumes[-1]) > 1.25 * np.abs(np.diff(volumes)).max()
    limit = _MAX_STEEP_SEAM_DISSIMILARITY if is_steep else _MAX_SEAM_DISSIMILARITY
    return bool(compute_dissimilarity(first, last) <= limit * steps.max())


def smooth_interior(volumes: np.ndarray, step_s: float) -> np.ndarray:
    """The (n,) volumes, smoothed where frames are so close that noise dominates a step. The ends stay."""
    if step_s > _MAX_SMOOTHED_STEP_S or len(volumes) < 3:
        return volumes
    return np.r_[volumes[0], np.convolve(volumes, [0.25, 0.5, 0.25], "valid"), volumes[-1]]


def is_volume_continuous(volumes: np.ndarray, seam_fraction: float, period_s: float) -> bool:
    """Whether the last of (n,) volumes could lead into the first, `seam_fraction` of a beat later.

    The step across the seam includes all of the tracker's drift, so its limit is lenient.
    """
    amplitude, seam, steps = np.ptp(volumes), volumes[0] - volumes[-1], np.diff(volumes)
    max_fraction = max(0.8, seam_fraction * period_s / _MIN_FILLING_S)
    if abs(seam) > min(
        max_fraction * amplitude, 7 * seam_fraction * amplitude + MIN_AMPLITUDE * volumes.max()
    ):
        return False
    falls, rises = steps / min(steps.min(), -1e-9), steps / max(steps.max(), 1e-9)
    opposes_neighbors = min((falls if seam > 0 else rises)[[0, -1]]) > 0.3 and abs(seam) > 0.1 * amplitude
    reversal_speed = max(min(falls[0], rises[-1]), min(rises[0], falls[-1]))
    return not (opposes_neighbors or (reversal_speed > 0.6 and seam_fraction < 1 / 15))


def _normalize_curve(volumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n,) levels from 0 to 1, and (n,) steps to the next frame as fractions of the steepest fall.

    Falls are positive, and the last step is the seam.
    """
    levels = (volumes - volumes.min()) / np.ptp(volumes)
    falls = levels - np.roll(levels, -1)
    return levels, falls / falls.max()


def misses_es(volumes: np.ndarray, period_s: float) -> bool:
    """Whether a would-be loop of (n,) volumes ends in ejection that its first frames do not complete."""
    step_s = period_s / len(volumes)
    levels, falls = _normalize_curve(smooth_interior(volumes, step_s))
    trough = int(levels.argmin())
    is_es_inside = levels[: trough + 1].max() > 0.15 and falls[trough - 1 : -1].min(initial=1) < _SLOW
    if is_es_inside or max(falls[-2:]) < _SLOW:
        return False
    raw_falls = _normalize_curve(volumes)[1]
    noise = np.median(np.abs(np.diff(raw_falls))) if step_s < _MAX_SMOOTHED_STEP_S else 0
    deceleration = max(falls[-2] - max(falls[-1], 0), falls[-1] - max(falls[0], 0))
    max_deceleration = step_s / _MIN_DECELERATION_S + 0.25 + 2 * noise
    if deceleration > (min(max_deceleration, 0.95) if step_s < 0.115 else max_deceleration):
        return True
    # The curve from its peak, at 20 points per frame.
    indices = np.arange(len(levels))
    fine = np.interp(levels.argmax() + np.arange(0, len(levels), 0.05), indices, levels, period=len(levels))
    ejection_s = period_s * np.count_nonzero(fine[: np.argmax(fine < 0.15)] < 0.85) / len(fine)
    min_ejection_s = np.interp(period_s, list(_MIN_EJECTION_S), list(_MIN_EJECTION_S.values()))
    trough_width = np.mean(fine < 0.25)
    is_resolved = step_s < _MIN_DECELERATION_S
    is_too_abrupt = is_resolved and (ejection_s < min_ejection_s or trough_width < _TROUGH_WIDTHS[0])
    return bool(is_too_abrupt or trough_width > _TROUGH_WIDTHS[1])


def starts_in_full_ejection(volumes: np.ndarray) -> bool:
    """Whether the largest of (n,) volumes is at the seam, and the step from it is almost the steepest."""
    levels, falls = _normalize_curve(volumes)
    return bool(levels.argmax() in (0, len(levels) - 1) and max(falls[0], falls[levels.argmax()]) > 0.8)


def may_miss_ed(volumes: np.ndarray) -> bool:
    """Whether a would-be loop of (n,) volumes starts in full ejection, and ends before atrial contraction.

    A whole beat without atrial contraction can look the same.
    """
    levels, falls = _normalize_curve(volumes)
    trough = int(levels.argmin())
    if len(levels) < 8 or trough == 0 or levels[: trough + 1].argmax() > 0:
        return False
    if falls[0] - max(falls[-2], 0) < 0.7:
        return False
    filling = np.append(levels[trough:], levels[0])
    rises = np.diff(filling)
    diastasis = np.flatnonzero((filling[:-2] > 0.35) & (rises[:-1] < _SLOW * rises.max()))
    if not len(diastasis):
        return bool(falls[0] > 0.8 and -falls[-2] > 0.55 * -falls.min())
    # Atrial contraction accelerates the filling again, whereas early filling only decays.
    late = rises[diastasis[0] :]
    atrial_filling = (late - np.minimum.accumulate(late).clip(0)).cumsum().max()
    ends_flat = filling[-3:].max() - filling[-3] < 0.1
    return bool(
        ends_flat and atrial_filling < _MIN_ATRIAL_FILLING and filling.max() - filling[diastasis[0]] < 0.2
    )
