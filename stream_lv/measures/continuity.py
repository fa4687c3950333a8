"""Checks of the images' continuity from frame to frame."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MIN_JUMP = 0.2
_JUMP_RATIO = 2.0
"""A jump exceeds `_MIN_JUMP`, and this multiple of the dissimilarities that the heartbeat causes nearby."""

MIN_JUMP_ACROSS_GAP = 0.45
"""Across missing frames the heart's own motion can reach the dissimilarity between ED and ES."""

_NEIGHBOR_COUNT = 20


def find_jumps(dissimilarities: np.ndarray, after_gap: np.ndarray) -> np.ndarray:
    """The indices of the frames whose image does not continue the previous one.

    Parameters
    ----------
    dissimilarities
        (n,) `FrameSample.dissimilarity` of consecutive samples.
    after_gap
        (n,) whether frames are missing directly before each sample.
    """
    values = np.nan_to_num(dissimilarities)
    candidates = np.flatnonzero(values > np.where(after_gap, MIN_JUMP_ACROSS_GAP, _MIN_JUMP))
    if not len(candidates):
        return candidates
    padded = np.pad(dissimilarities, _NEIGHBOR_COUNT, constant_values=np.nan)
    windows = sliding_window_view(padded, 2 * _NEIGHBOR_COUNT + 1)[candidates]
    neighbors = np.delete(windows, _NEIGHBOR_COUNT, axis=1)
    has_reference = np.isfinite(neighbors).sum(axis=1) >= 3
    candidates, neighbors = candidates[has_reference], neighbors[has_reference]
    # A quantile and not the maximum, because a neighbor may be another jump.
    return candidates[values[candidates] > _JUMP_RATIO * np.nanquantile(neighbors, 0.8, axis=1)]


def describe_jump(frame_index: int) -> str:
    return f"the image jumps at frame {frame_index}, as when the patient or the probe position changes"
