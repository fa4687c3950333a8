"""The automatic start: the detector proposes a chamber, and the segmenter verifies it."""

import math

from stream_lv.core.frame import Frame
from stream_lv.core.surface import Pose, Ventricle
from stream_lv.models.protocols import Detector, Segmenter
from stream_lv.tracking.detection import detect_ventricle
from stream_lv.tracking.measurement_update import fit_walls
from stream_lv.tracking.region import RegionCropper
from stream_lv.tracking.segmentation import SEARCH_TOLERANCE, compute_fit_score, segment_region, to_log_odds

_MIN_DETECTOR_PROBABILITY = 0.05
_MIN_LOG_ODDS = 2.0
"""Of both networks together."""

_UPRIGHT_LOG_ODDS = 6.0
"""For the detector's orientation, when it is certain."""


def find_initial_ventricle(frame: Frame, detector: Detector, segmenter: Segmenter) -> Ventricle | None:
    """The left ventricle in a frame, or None unless both networks support it."""
    detection = detect_ventricle(frame, detector)
    if detection is None or detection.lv_probability < _MIN_DETECTOR_PROBABILITY:
        return None
    pose = detection.pose
    upright, flipped = (
        segment_region(segmenter, RegionCropper().crop(frame, each), None, each, SEARCH_TOLERANCE)
        for each in (pose, Pose(pose.apex, pose.base, pose.reference))
    )
    advantage = (
        compute_fit_score(upright) - compute_fit_score(flipped) + _UPRIGHT_LOG_ODDS * detection.uprightness
    )
    best = upright if advantage > 0 else flipped
    if to_log_odds(best.lv_probability) + to_log_odds(detection.lv_probability) < _MIN_LOG_ODDS:
        return None
    return fit_walls(best, best.mean, best.variance)


def is_same_chamber(first: Pose, second: Pose) -> bool:
    """Whether both point the same way, are of similar length, and have nearby centers."""
    length_mm = max(first.length_mm, second.length_mm)
    is_aligned = first.axes[2] @ second.axes[2] > 0.6 * length_mm**2
    return bool(
        is_aligned and math.dist(first.base + first.apex, second.base + second.apex) < 0.6 * length_mm
    )
