"""One measurement update: from a predicted ventricle and the candidates along the rays to a fitted one."""

from dataclasses import dataclass

import numpy as np

from stream_lv.core.messages import Boundaries, Patches
from stream_lv.core.surface import Ventricle
from stream_lv.tracking.pdaf import EdgeCandidates, PdafParameters, update_with_nearest_edge, update_with_pdaf
from stream_lv.tracking.segmentation import (
    COLUMNS,
    RAY_CENTER,
    RAY_SOLID_ANGLES,
    RAY_STEPS,
    ROWS,
    SAMPLES,
    compute_ray_points,
)
from stream_lv.tracking.shape_model import fit_ventricle
from stream_lv.tracking.surface_sampling import intersect_rays

INITIAL_VARIANCE = np.full((2, ROWS * COLUMNS), 400.0)
"""The variance of walls without a prediction. Lengths here count samples, about 1 mm in an adult."""

_PDAF = PdafParameters(
    link_mm=3.5,
    min_patch_fraction=0.01,
    max_patches=8,
    sigma_mm=6.0,
    line_mm=SAMPLES,
    as_published=False,
    strength_weight=2.0,
)
_INDICES = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
_NEIGHBORS = np.column_stack(
    [
        each.ravel()
        for each in (
            np.roll(_INDICES, 1, 1),
            np.roll(_INDICES, -1, 1),
            _INDICES - COLUMNS,
            _INDICES + COLUMNS,
        )
    ]
)
_DATA_WEIGHT = 0.5
"""Neighboring rays have correlated errors, so each counts as this fraction of a measurement."""

_GAP_VARIANCE = 2.4
"""A ray whose variance is this multiple of the median lies in a gap of the wall."""

_RIM_HEIGHT = 0.03
"""In LV lengths. A ray that ends nearer than this to the mitral plane is not counted as on the wall."""


@dataclass(frozen=True, eq=False)
class FitResult:
    """The fitted ventricle, with the filter's estimates (2, rays) for both walls, in samples."""

    ventricle: Ventricle
    positions: np.ndarray
    variance: np.ndarray
    patches: Patches


def update_walls(
    prediction: Ventricle | None, variance: np.ndarray, boundaries: Boundaries, peaks: np.ndarray, pdaf: bool
) -> FitResult:
    """Filter the `peaks` of `find_candidates` against a prediction with `variance` (2, rays), and fit.

    Without a prediction, the filter starts from the means of the distributions.
    """
    pose = boundaries.pose
    center, steps = pose.to_mm(RAY_CENTER), RAY_STEPS @ pose.axes
    predicted = boundaries.mean
    if prediction is not None:
        walls = zip((prediction.endo, prediction.epi), boundaries.mean, strict=True)
        crossings = [intersect_rays(wall, center, steps, guess, 2) for wall, guess in walls]
        predicted = np.where(_compute_wall_weights(boundaries, predicted) > 0, crossings, predicted)
    estimates = []
    for wall in range(2):
        position, noise, strength = peaks[:, wall]
        candidates = EdgeCandidates(position - predicted[wall, :, None], noise, strength)
        estimates.append(
            update_with_pdaf(steps, steps, _NEIGHBORS, variance[wall], candidates, _PDAF)
            if pdaf
            else update_with_nearest_edge(variance[wall], candidates)
        )
    positions = predicted + [each.offset for each in estimates]
    posterior = np.array([each.variance for each in estimates])

    ray, slot = np.nonzero(estimates[0].patch >= 0)
    patch = estimates[0].patch[ray, slot]
    patches = Patches(center + steps[ray] * peaks[0, 0, ray, slot, None], patch, estimates[0].validity[patch])
    return FitResult(fit_walls(boundaries, positions, posterior), positions, posterior, patches)


def fit_walls(boundaries: Boundaries, positions: np.ndarray, variance: np.ndarray) -> Ventricle:
    """The shape model's fit to both walls' `positions` and `variance` (2, rays), in samples."""
    base, normal = boundaries.measured_pose.base, boundaries.normal
    on_wall = _compute_wall_weights(boundaries, positions)
    weights = on_wall * (0.3 + RAY_SOLID_ANGLES) / (np.minimum(variance, 25) + 0.5)
    # Where a wall is missing, the rays count for next to nothing, and the shape model bridges the gap.
    relative_variance = boundaries.variance / np.median(boundaries.variance, axis=1, keepdims=True)
    weights *= _DATA_WEIGHT / (1 + (relative_variance / _GAP_VARIANCE) ** 12)
    walls = []
    for points, weight in zip(compute_ray_points(boundaries.pose, positions), weights, strict=True):
        # Each column's lowest point is repeated on the mitral plane, or the fit would extrapolate the rim.
        lowest = np.where(weight.reshape(ROWS, COLUMNS) > 0, _INDICES, 0).max(axis=0)
        rim = points[lowest] - np.outer((points[lowest] - base) @ normal, normal)
        used = weight > 0
        walls.append(
            (np.vstack([points[used], rim]), np.concatenate([weight[used], 0.3 * weight[lowest - COLUMNS]]))
        )
    (endo, endo_weights), (epi, epi_weights) = walls
    return fit_ventricle(
        endo,
        epi,
        base,
        normal,
        reference=boundaries.pose.reference,
        endo_weights=endo_weights,
        epi_weights=epi_weights,
    )


def _compute_wall_weights(boundaries: Boundaries, positions: np.ndarray) -> np.ndarray:
    """(2, rays) 1 where a ray ends on a wall, falling to 0 where it ends on the mitral plane."""
    pose = boundaries.pose
    normal = pose.axes @ boundaries.normal / pose.length_mm
    center_height = (RAY_CENTER - pose.to_local(boundaries.measured_pose.base)) @ normal
    heights = center_height + positions * (RAY_STEPS @ normal)
    weights = np.minimum(heights / _RIM_HEIGHT - 1, 2 - 3 * boundaries.is_base).clip(0, 1)
    weights[:, : ROWS // 2 * COLUMNS] = 1
    return weights
