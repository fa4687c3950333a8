"""Running a segmenter on a region: from a pose to the distributions of both walls along its rays."""

import math
from dataclasses import replace

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import Boundaries, Texture
from stream_lv.core.surface import Pose, build_plane_axes
from stream_lv.models.protocols import Segmenter, SegmenterOutput
from stream_lv.models.ray_grid import GRAY_OVERSAMPLING, TEXTURE_SAMPLES, VENTRICLE_RAYS
from stream_lv.tracking.profiles import sample_rays
from stream_lv.tracking.shape_model import find_long_axis

ROWS, COLUMNS, SAMPLES = VENTRICLE_RAYS.rows, VENTRICLE_RAYS.columns, VENTRICLE_RAYS.samples
RAY_CENTER = np.array(VENTRICLE_RAYS.center)
RAY_STEPS = VENTRICLE_RAYS.build_vectors().reshape(-1, 3) / SAMPLES
"""(rays, 3) from one sample to the next, in a pose's coordinates."""

RAY_SOLID_ANGLES = np.repeat(np.sin((np.arange(ROWS) + 0.5) * math.pi / ROWS), COLUMNS)
"""(rays,) in proportion to the solid angle of each ray."""

SEARCH_TOLERANCE, TRACKING_TOLERANCE, CONVERGED_TOLERANCE = 0.05, 0.025, 0.012
"""How far, in LV lengths, the measured pose may lie from the rays' before they are laid again."""

DEAD_BAND = 0.12
"""In LV lengths. The segmenter is trained on poses with errors of this size."""

_MAX_ITERATIONS = 5
_MAX_POSE_STEP = 0.3
_BASE_SHIFTS = (0.0, 0.18, -0.15)
_APEX_MOTION, _BASE_MOTION = 0.1, 0.2
"""How far each typically moves within a beat, in LV lengths."""

_IS_APICAL = RAY_STEPS[:, 2] > 0
_SYMMETRIES = [
    (sign * np.arange(COLUMNS) + shift) % COLUMNS
    for sign, shift in ((-1, -1), (1, COLUMNS // 2), (-1, COLUMNS // 2 - 1))
]
"""Orders of the columns: two reflections and a half turn, which with the identity form a group."""


def segment_region(
    segmenter: Segmenter,
    region: Frame,
    texture: Texture | None,
    pose: Pose,
    tolerance: float = CONVERGED_TOLERANCE,
    hold_axis: bool = False,
    test_time_augmentation: bool = False,
) -> Boundaries:
    """Segment from `pose`, and again from the measured pose until the two agree within `tolerance`.

    With `hold_axis`, the pose follows the measured one as in `update_pose`.
    With `test_time_augmentation`, the last output is averaged over rotated and mirrored inputs, so their
    disagreement widens the distributions.
    """
    for _ in range(_MAX_ITERATIONS):
        gray = sample_rays(region.voxels, region.geometry, pose, VENTRICLE_RAYS, SAMPLES, GRAY_OVERSAMPLING)
        features = None if texture is None else sample_texture(texture, region, pose)
        output = segmenter.segment(gray, features)
        boundaries = build_boundaries(pose, gray, output)
        measured = update_pose(pose, boundaries.measured_pose) if hold_axis else boundaries.measured_pose
        distance = pose.compute_distance(measured)
        if distance < tolerance:
            break
        step = min(_MAX_POSE_STEP / distance, 1)
        pose = replace(
            pose,
            base=pose.base + step * (measured.base - pose.base),
            apex=pose.apex + step * (measured.apex - pose.apex),
        )
    if not test_time_augmentation:
        return boundaries
    outputs = [output, *(_segment_reordered(segmenter, gray, features, order) for order in _SYMMETRIES)]
    mean = SegmenterOutput(*(np.mean(part, axis=0) for part in zip(*outputs, strict=True)))
    return build_boundaries(boundaries.pose, gray, mean)


def update_pose(held: Pose, measured: Pose) -> Pose:
    """The held pose, with its base at the measured height. Otherwise it follows only beyond a dead band.

    The apex and the long axis hardly move in a beat, and the apex is often unclear. If the rays followed
    every measurement, each would start from the last one's error, and the pose would drift.
    """

    def apply_dead_band(point: np.ndarray, target: np.ndarray) -> np.ndarray:
        offset = point - target
        return target + offset * min(DEAD_BAND * measured.length_mm / (math.hypot(*offset) + 1e-9), 1)

    on_axis = held.base + held.to_local(measured.base)[2] * held.axes[2]
    return Pose(
        apply_dead_band(on_axis, measured.base), apply_dead_band(held.apex, measured.apex), held.axes[0]
    )


def choose_base_position(segmenter: Segmenter, region: Frame, texture: Texture | None, pose: Pose) -> Pose:
    """The best of the poses measured from several heights of the base, for when it may have moved far.

    From a base that lies deep in the atrium, the segmenter can take both chambers for one.
    """

    def compute_posterior(boundaries: Boundaries) -> float:
        measured = boundaries.measured_pose
        apex, base = math.dist(measured.apex, pose.apex), math.dist(measured.base, pose.base)
        squared = (apex / _APEX_MOTION) ** 2 + (base / _BASE_MOTION) ** 2
        return compute_fit_score(boundaries) - 0.5 * squared / pose.length_mm**2

    starts = (replace(pose, base=pose.base + shift * pose.axes[2]) for shift in _BASE_SHIFTS)
    outcomes = (segment_region(segmenter, region, texture, each, SEARCH_TOLERANCE, True) for each in starts)
    return update_pose(pose, max(outcomes, key=compute_posterior).measured_pose)


def compute_relative_deviation(boundaries: Boundaries) -> float:
    """The endocardium's standard deviation over its distance from the center, averaged by area."""
    areas = RAY_SOLID_ANGLES * boundaries.mean[0] ** 2
    return float(areas @ np.sqrt(boundaries.variance[0]) / (areas @ boundaries.mean[0]))


def compute_fit_score(boundaries: Boundaries) -> float:
    """Roughly the log odds that a segmentation is of the ventricle: correct ones are probable, and sharp."""
    return to_log_odds(boundaries.lv_probability) - 6 * math.log(compute_relative_deviation(boundaries))


def to_log_odds(probability: float) -> float:
    return math.log((probability + 1e-3) / (1 - probability + 1e-3))


def sample_texture(texture: Texture, region: Frame, pose: Pose) -> np.ndarray:
    """(3, TEXTURE_SAMPLES, rows, columns) the Hurst exponent, level and residual along the pose's rays."""
    grid = region.geometry.subgrid(np.zeros(3), np.full(3, texture.stride))
    maps = (texture.hurst, texture.level, texture.residual)
    return np.stack([sample_rays(each, grid, pose, VENTRICLE_RAYS, TEXTURE_SAMPLES) for each in maps])


def _segment_reordered(
    segmenter: Segmenter, gray: np.ndarray, features: np.ndarray | None, order: np.ndarray
) -> SegmenterOutput:
    output = segmenter.segment(gray.take(order, -1), None if features is None else features.take(order, -1))
    return SegmenterOutput(
        output.crossings[:, :, order], output.base[:, order], output.bearings[:, order], output.presence
    )


def build_boundaries(pose: Pose, gray: np.ndarray, output: SegmenterOutput) -> Boundaries:
    """A segmenter's output with its moments, and the mitral plane and the apex that it implies."""
    crossings = output.crossings.reshape(2, -1, SAMPLES)
    mean, variance = compute_moments(crossings)
    is_base = output.base.ravel().astype(float)
    base, normal, apex = _measure_landmarks(mean[0], variance[0], is_base)
    return Boundaries(
        pose,
        gray.reshape(SAMPLES, -1),
        crossings,
        mean,
        variance,
        is_base,
        Pose(pose.to_mm(base), pose.to_mm(apex), pose.reference),
        normal @ pose.axes / pose.length_mm,
        output.bearings,
        float(output.presence[0]),
    )


def compute_ray_points(pose: Pose, positions: np.ndarray) -> np.ndarray:
    """(..., rays, 3) LPS mm of positions (..., rays), which count samples from the rays' center."""
    return pose.to_mm(RAY_CENTER + positions[..., None] * RAY_STEPS)


def find_nearest_rays(pose: Pose, points_mm: np.ndarray) -> np.ndarray:
    """(...) the index of the ray that passes nearest to each of the points (..., 3)."""
    x, y, z = np.moveaxis((pose.to_local(points_mm) - RAY_CENTER) / VENTRICLE_RAYS.extent, -1, 0).astype(
        np.float32
    )
    row = np.minimum(np.arctan2(np.sqrt(x * x + y * y), z) * (ROWS / math.pi), ROWS - 1).astype(int)
    return row * COLUMNS + (np.arctan2(y, x) * (COLUMNS / (2 * math.pi)) + COLUMNS).astype(int) % COLUMNS


@kernel
def compute_moments(crossings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance (surfaces, rays), in samples, of distributions (surfaces, rays, samples)."""
    mean, variance = np.empty(crossings.shape[:2]), np.empty(crossings.shape[:2])
    for surface in range(crossings.shape[0]):
        for ray in range(crossings.shape[1]):
            total = first = second = np.float32(0)
            for sample in range(crossings.shape[2]):
                probability, position = crossings[surface, ray, sample], np.float32(sample) + np.float32(0.5)
                total += probability
                first += probability * position
                second += probability * position * position
            mean[surface, ray] = first / total
            variance[surface, ray] = max(float(second / total - (first / total) ** 2), 0.1)
    return mean, variance


def _measure_landmarks(
    mean: np.ndarray, variance: np.ndarray, is_base: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The base center, the mitral plane's unit normal and the apex, in the coordinates of the rays' pose."""
    points = RAY_CENTER + mean[:, None] * RAY_STEPS
    areas = RAY_SOLID_ANGLES * mean**2 * is_base
    areas[-COLUMNS:] += 1e-6
    center = areas @ points / areas.sum()
    # Rays near the rim average the wall with the plane, so those in the middle count more.
    weights = areas * is_base**2 / np.sqrt(variance) + 1e-9
    design = np.column_stack([points[:, :2] - center[:2], np.ones(len(points))])
    weighted = design.T * (weights / weights.sum())
    slope_x, slope_y, center[2] = np.linalg.solve(
        weighted @ design + np.diag([2e-4, 2e-4, 0]), weighted @ points[:, 2]
    )
    normal = np.array([-slope_x, -slope_y, 1]) / math.hypot(slope_x, slope_y, 1)
    base, apex = find_long_axis(points[(is_base < 0.5) | _IS_APICAL], center, build_plane_axes(normal))
    return base, normal, apex
