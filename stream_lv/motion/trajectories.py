"""One beat's per-frame material points, joined into trajectories without drift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_lv.core.messages import MaterialPoints
from stream_lv.motion.lattice import MID, compute_area_vectors, transport_points

MAX_DRIFT_MM = 1.5
"""The largest mean distance by which the points may fail to return after a beat."""

INTERRUPTED = "speckle tracking was interrupted during the beat"


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The same tissue in each of a beat's n frames, ED first.

    Attributes
    ----------
    positions
        (n, 3 layers, rings, sectors, 3) LPS mm.
    quality
        (rings, sectors) from 0 to 1: the lower quartile over the beat's frames.
    drift_mm
        The mid-wall's mean return error before it was removed. None for an incomplete beat.
    """

    positions: np.ndarray
    quality: np.ndarray
    drift_mm: float | None


def remove_drift(positions: np.ndarray, *, is_first_frame: bool = False) -> tuple[np.ndarray, float]:
    """Close trajectories (n + 1, *lattice) whose last frame is the next ED.

    Returns the first n frames with the return error subtracted linearly, and that error's area-weighted
    mean at the mid-wall in mm. Unless the last frame `is_first_frame` again, the mean excludes translation,
    which breathing and the probe's motion cause, and which changes no strain.
    """
    error = positions[-1] - positions[0]
    areas = np.linalg.norm(compute_area_vectors(positions[0, MID]), axis=-1)
    translation = 0 if is_first_frame else np.average(error[MID], axis=(0, 1), weights=areas)
    drift_mm = float(np.average(np.linalg.norm(error[MID] - translation, axis=-1), weights=areas))
    return positions[:-1] - np.multiply.outer(np.linspace(0, 1, len(positions))[:-1], error), drift_mm


def check_drift(drift_mm: float) -> str | None:
    """Why points with this mean return error support no measures."""
    if drift_mm <= MAX_DRIFT_MM:
        return None
    return f"the tracked points miss their start by {drift_mm:.1f} mm (limit {MAX_DRIFT_MM} mm)"


def _propagate_positions(
    positions: np.ndarray, earlier: MaterialPoints, later: MaterialPoints, *, backward: bool = False
) -> np.ndarray:
    """`positions` moved from the frame of `earlier` to that of `later`, or the reverse."""
    before = earlier.positions if later.previous_positions is None else later.previous_positions
    source, target = (later.positions, before) if backward else (before, later.positions)
    if np.array_equal(positions, source):
        return target.astype(float)
    return transport_points(positions, source.astype(float), target.astype(float))


def compute_trajectories(
    points: Sequence[MaterialPoints | None],
    frame_indices: Sequence[int],
    next_ed: MaterialPoints | None = None,
) -> Trajectories | str:
    """Follow the first frame's points through a beat, or return the reason that they cannot be followed.

    Parameters
    ----------
    points, frame_indices
        The beat's frames, ED first. The beat may wrap around the end of a loop.
    next_ed
        The frame after the last. With it, the drift of causally tracked points is measured and removed.
    """
    steps = [each for each in points if each is not None]
    if len(steps) < len(points):
        return INTERRUPTED

    def is_linked(step: MaterialPoints, earlier: int) -> bool:
        return step.previous_index in (None, frame_indices[earlier])

    count = len(steps)
    forward = [steps[0].positions.astype(float)]
    while (n := len(forward)) < count and is_linked(steps[n], n - 1):
        forward.append(_propagate_positions(forward[-1], steps[n - 1], steps[n]))
    # Frames beyond the end of a loop precede ED in the recording, so they are reached backward from it.
    backward = forward[:1]
    for n in range(count - 1, len(forward) - 1, -1):
        later = steps[(n + 1) % count]
        if frame_indices[n] > frame_indices[(n + 1) % count] or not is_linked(later, n):
            return INTERRUPTED
        backward.append(_propagate_positions(backward[-1], steps[n], later, backward=True))
    positions = np.array(forward + backward[:0:-1])
    drift_mm = max((step.drift_mm for step in steps if step.drift_mm is not None), default=None)
    is_causal = all(step.previous_positions is not None for step in steps)
    if is_causal and next_ed is not None and is_linked(next_ed, -1):
        closing = _propagate_positions(positions[-1], steps[-1], next_ed)
        positions, drift_mm = remove_drift(np.concatenate([positions, closing[None]]))
    if drift_mm is not None and (reason := check_drift(drift_mm)):
        return reason
    matched = [
        step.quality for step, index in zip(steps, frame_indices, strict=True) if step.previous_index != index
    ]
    return Trajectories(positions, np.quantile(matched, 0.25, axis=0), drift_mm) if matched else INTERRUPTED
