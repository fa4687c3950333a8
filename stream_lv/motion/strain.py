"""Lagrangian strain and twist of material points, from end diastole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_lv.core.messages import MaterialPoints
from stream_lv.motion.lattice import ENDO, EPI, MID, RING_COUNT, SECTOR_COUNT, STRIDE
from stream_lv.motion.trajectories import compute_trajectories

LONGITUDINAL, CIRCUMFERENTIAL, RADIAL, AREA = range(4)

MIN_SEGMENT_QUALITY = 0.15
MIN_SEGMENT_COUNT = 12
"""Global values need this many of the 17 segments at `MIN_SEGMENT_QUALITY` or more."""

_ROTATION_LEVELS = (0.25, 0.75)


@dataclass(frozen=True, eq=False)
class SpeckleCurves:
    """The curves of a beat of n frames, ED first.

    Attributes
    ----------
    global_percent, segment_percent
        (n, 4) and (n, 17, 4) strain: `LONGITUDINAL`, `CIRCUMFERENTIAL` and `AREA` at the mid-wall, and
        `RADIAL` across the wall. NaN for a segment whose quality is below `MIN_SEGMENT_QUALITY`.
    basal_rotation_deg, apical_rotation_deg
        (n,) mid-wall rotation at 25% and 75% of the way from base to apex. Positive is counterclockwise
        seen from the apex.
    twist_deg, torsion_deg_cm
        (n,) apical minus basal rotation, and that divided by the distance between the two levels at ED.
    segment_quality
        (17,) from 0 to 1.
    drift_mm
        The points' mean return error before it was removed. None for an incomplete beat.
    """

    global_percent: np.ndarray
    segment_percent: np.ndarray
    twist_deg: np.ndarray
    torsion_deg_cm: np.ndarray
    basal_rotation_deg: np.ndarray
    apical_rotation_deg: np.ndarray
    segment_quality: np.ndarray
    drift_mm: float | None


def compute_speckle_curves(
    points: Sequence[MaterialPoints | None],
    frame_indices: Sequence[int],
    *,
    next_ed: MaterialPoints | None = None,
    cell_fractions: np.ndarray,
    ring_levels: np.ndarray,
    mirrored: bool,
) -> SpeckleCurves | str:
    """A beat's strain and twist, or the reason that the speckle does not support them.

    Parameters
    ----------
    points, frame_indices, next_ed
        As for `compute_trajectories`.
    cell_fractions, ring_levels
        (17, levels·SECTORS) the fraction of each cell in each segment, and (RINGS,) each ring's level.
    mirrored
        The image is a mirror image of the heart, which reverses the sense of rotation.
    """
    trajectories = compute_trajectories(points, frame_indices, next_ed)
    if isinstance(trajectories, str):
        return trajectories
    weights = compute_segment_weights(cell_fractions, ring_levels)
    sizes = compute_cell_sizes(trajectories.positions)
    area_weights = weights * sizes[0, :, AREA]
    quality = area_weights @ trajectories.quality.ravel() / area_weights.sum(axis=1)
    supported = quality >= MIN_SEGMENT_QUALITY
    if supported.sum() < MIN_SEGMENT_COUNT:
        return f"the speckle can be tracked in only {supported.sum()} of 17 segments"
    basal, apical, distance_mm = compute_rotations(trajectories.positions)
    if mirrored:
        basal, apical = -basal, -apical
    return SpeckleCurves(
        global_percent=compute_strain_percent(sizes.sum(axis=1)),
        segment_percent=np.where(supported[:, None], compute_strain_percent(weights @ sizes), np.nan),
        twist_deg=apical - basal,
        torsion_deg_cm=10 * (apical - basal) / distance_mm,
        basal_rotation_deg=basal,
        apical_rotation_deg=apical,
        segment_quality=quality,
        drift_mm=trajectories.drift_mm,
    )


def compute_segment_weights(cell_fractions: np.ndarray, ring_levels: np.ndarray) -> np.ndarray:
    """(17, rings·sectors) the fraction of each lattice cell that lies in each segment."""
    fine = cell_fractions.reshape(len(cell_fractions), -1, SECTOR_COUNT, STRIDE)[:, ring_levels]
    return fine.reshape(-1, RING_COUNT, STRIDE, SECTOR_COUNT, STRIDE).mean(axis=(2, 4)).reshape(len(fine), -1)


def compute_strain_percent(sizes: np.ndarray) -> np.ndarray:
    """The change of `sizes` (frames, ...) from the first frame."""
    return 100 * (sizes / sizes[0] - 1)


def compute_cell_sizes(positions: np.ndarray) -> np.ndarray:
    """(frames, rings·sectors, 4) sizes that add over cells, from (frames, 3, rings, sectors, 3) mm.

    A cell lies between a point, the next sector, and the ring above (the apex, for the first ring). The sizes
    are its length, its width, its thickness along the normal times its area at ED, and its area.
    """
    apex = np.broadcast_to(positions[:, :, :1].mean(axis=3, keepdims=True), positions[:, :, :1].shape)
    nodes = np.concatenate([apex, positions], axis=2)
    adjacent = np.roll(nodes, -1, axis=3)
    mid, mid_adjacent = nodes[:, MID], adjacent[:, MID]
    lengths = np.linalg.norm(np.diff(mid, axis=1), axis=-1)
    widths = np.linalg.norm(mid_adjacent - mid, axis=-1)
    normals = np.cross(mid_adjacent[:, 1:] - mid[:, :-1], mid_adjacent[:, :-1] - mid[:, 1:]) / 2
    areas = np.linalg.norm(normals, axis=-1)
    across = (nodes + adjacent)[:, EPI] - (nodes + adjacent)[:, ENDO]
    thickness = ((across[:, 1:] + across[:, :-1]) * normals).sum(axis=-1) / (4 * areas + 1e-12)
    sizes = [
        (lengths + np.roll(lengths, -1, axis=2)) / 2,
        (widths[:, 1:] + widths[:, :-1]) / 2,
        thickness * areas[0],
        areas,
    ]
    return np.stack(sizes, axis=-1).reshape(len(positions), -1, 4)


def compute_rotations(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Basal and apical rotation (frames,) in degrees, and the distance between their levels at ED in mm."""
    centers = positions[:, MID].mean(axis=2, keepdims=True)
    spokes = positions[:, MID] - centers
    offsets = centers[0, :, 0] - centers[0, -1, 0]
    length_mm = float(np.linalg.norm(offsets[0]))
    axis = offsets[0] / length_mm
    spokes -= (spokes @ axis)[..., None] * axis
    sines, cosines = (np.cross(spokes[0], spokes) @ axis).sum(axis=2), (spokes[0] * spokes).sum(axis=(2, 3))
    angles = np.degrees(np.arctan2(sines, cosines))
    heights = offsets[::-1] @ axis / length_mm
    basal, apical = np.transpose([np.interp(_ROTATION_LEVELS, heights, each[::-1]) for each in angles])
    return basal, apical, length_mm * (_ROTATION_LEVELS[1] - _ROTATION_LEVELS[0])
