"""Checks that the frames sample the heartbeat often enough, and without gaps."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_lv.measures.cycle import Cycle, compute_time_scale

GAP = "frames are missing where end diastole or end systole could be"

MIN_BEAT_FRAMES = 6
_MIN_ADULT_RATE_HZ = 5
"""At this rate no heart rate below 250 /min aliases to a beat of `MIN_BEAT_FRAMES` frames."""

_MAX_GAP_AT_EXTREMUM = 1.02 / MIN_BEAT_FRAMES
_MAX_GAP = 0.3
"""The longest interval between frames, as a fraction of the beat."""

_NEAR_EXTREMUM = 0.15
"""A volume within this fraction of the stroke volume from EDV or ESV."""

_GAP_RATIO = 1.6
"""An interval of this many times the median one contains a missing frame. Less is jitter."""

_MEDIAN_WINDOW = 15


def check_volume_rate(interval_s: float, edv_ml: float) -> str | None:
    """The reason that frames `interval_s` apart cannot resolve any beat of this heart, or None."""
    min_rate_hz = _MIN_ADULT_RATE_HZ / compute_time_scale(edv_ml)
    if interval_s * min_rate_hz <= 1.001:
        return None
    return (
        f"the volume rate is too slow: {1 / interval_s:.2g} volumes/s, and a beat needs {min_rate_hz:.3g} "
        "(give --frame-rate if the frame times are wrong)"
    )


def check_sampling(cycle: Cycle) -> str | None:
    """The reason that a whole cycle's frames may miss its ED or ES, or None."""
    if cycle.period is None:
        return None
    intervals, volumes = cycle.intervals, cycle.volumes_ml
    median = float(np.median(intervals))
    level = (volumes - volumes.min()) / np.ptp(volumes)
    is_extreme = (level < _NEAR_EXTREMUM) | (level > 1 - _NEAR_EXTREMUM)
    limits = cycle.period * np.where(is_extreme | np.roll(is_extreme, -1), _MAX_GAP_AT_EXTREMUM, _MAX_GAP)
    if (intervals > np.maximum(limits, _GAP_RATIO * median)).any():
        return GAP
    if cycle.is_timed and (reason := check_volume_rate(median, volumes[0])):
        return reason
    if (frame_count := round(cycle.period / median)) < MIN_BEAT_FRAMES:
        return f"the volume rate is too slow: {frame_count} frames in a beat, and EF needs {MIN_BEAT_FRAMES}"
    return None


def compute_frame_intervals(indices: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """(n − 1,) the local median time in seconds from one frame index to the next, for n ≥ 2 frames."""
    steps = np.diff(times_s) / np.diff(indices)
    width = min(_MEDIAN_WINDOW, len(steps))
    medians = np.sort(sliding_window_view(steps, width), axis=1)[:, (width - 1) // 2]
    return np.pad(medians, (width // 2, (width - 1) // 2), mode="edge")


def count_missing_frames(indices: np.ndarray, times_s: np.ndarray) -> int:
    """The number of frames that the (n,) times imply and the (n,) frame indices do not."""
    if len(indices) < 3:
        return 0
    intervals = compute_frame_intervals(indices, times_s)
    excess = np.diff(times_s) / np.where(intervals > 0, intervals, np.nan) - np.diff(indices)
    # A frame with a late timestamp is followed by a short interval, which cancels its long one.
    excess[:-1] += excess[1:].clip(-1, 0)
    return int(np.rint(excess[excess > _GAP_RATIO - 1]).sum())
