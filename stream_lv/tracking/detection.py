"""Detecting the ventricle with a network that sees the whole sector at low resolution.

It is trained on simulated images of every orientation and size, so it needs neither the probe's
direction nor an adult heart.
"""

import math
from dataclasses import dataclass

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.surface import Pose
from stream_lv.models.protocols import Detector
from stream_lv.models.ray_grid import DETECTOR_SIDE
from stream_lv.tracking.region import CropBox, IntensityWindow, subsample_volume

_MIN_LENGTH_FRACTION = 0.33
"""A ventricle shorter than this fraction of the cube is detected again in a smaller cube."""

_MIN_CAVITY_CELLS = 12
_OTHER_AXES = ((1, 2), (0, 2), (0, 1))


@dataclass(frozen=True, eq=False)
class Detection:
    """A chamber that may be the left ventricle.

    Attributes
    ----------
    uprightness
        From 0 to about 1: the detector's certainty that the pose's apex and base are not exchanged.
    lv_probability
        The probability that the image shows a left ventricle at all.
    """

    pose: Pose
    uprightness: float
    lv_probability: float


def detect_ventricle(frame: Frame, detector: Detector) -> Detection | None:
    """The most likely left ventricle in a frame, or None where nothing resembles one."""
    cube = build_detector_input(frame)
    detection = run_detector(cube, detector)
    if detection is None or detection.lv_probability < 0.5:
        return detection
    pose = detection.pose
    if pose.length_mm >= _MIN_LENGTH_FRACTION * DETECTOR_SIDE * cube.spacing_mm[0]:
        return detection
    center = frame.geometry.to_index((pose.base + pose.apex) / 2)
    reach = 1.2 * pose.length_mm / np.array(frame.spacing_mm)
    window = IntensityWindow.from_voxels(frame.voxels)
    return run_detector(_resample_to_cube(frame, window, center - reach, center + reach), detector)


def build_detector_input(frame: Frame) -> Frame:
    """The network's input: the sector, resampled to fill a cube."""
    window = IntensityWindow.from_voxels(frame.voxels)
    sample, strides = subsample_volume(frame.voxels, 32)
    inside = (sample != window.background) & np.isfinite(sample)
    low, high = np.zeros(3), np.array(frame.voxels.shape) - 1.0
    if inside.any():
        for axis, others in enumerate(_OTHER_AXES):
            used = np.flatnonzero(inside.any(axis=others))
            low[axis] = max((used[0] - 1) * strides[axis], 0)
            high[axis] = min((used[-1] + 1) * strides[axis], high[axis])
    return _resample_to_cube(frame, window, low, high)


def _resample_to_cube(frame: Frame, window: IntensityWindow, low: np.ndarray, high: np.ndarray) -> Frame:
    spacing = np.array(frame.spacing_mm)
    stride = ((high - low + 1) * spacing).max() / DETECTOR_SIDE / spacing
    geometry = frame.geometry.subgrid((low + high) / 2 - stride * (DETECTOR_SIDE - 1) / 2, stride)
    region = CropBox.from_points(frame, low, high, np.floor(stride * 0.7 + 0.3)).crop(frame, window)
    values = region.voxels.astype(np.float32)
    first = region.geometry.to_index(np.array(geometry.origin_mm))
    for axis in range(3):
        step = geometry.spacing_mm[axis] / region.spacing_mm[axis]
        distance = np.abs(first[axis] + step * np.arange(DETECTOR_SIDE)[:, None] - np.arange(len(values)))
        # A tent as wide as the coarser grid's step interpolates and averages in one.
        weights = np.maximum(1 - distance / max(0.8 * step, 1), 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 0.8 * max(0.8 * step, 1))
        values = np.ascontiguousarray(_combine_planes(weights, values).transpose(1, 2, 0))
    return _reorient_cube(Frame(values, frame.time_s, geometry))


@kernel
def _combine_planes(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A sparse product over the first axis. BLAS would use threads, which stall while a core is busy."""
    combined = np.zeros((len(weights), values.shape[1], values.shape[2]), np.float32)
    for k in range(len(weights)):
        for j in range(len(values)):
            weight = np.float32(weights[k, j])
            for y in range(values.shape[1] if weight > 0 else 0):
                for x in range(values.shape[2]):
                    combined[k, y, x] += weight * values[j, y, x]
    return combined


def _reorient_cube(cube: Frame) -> Frame:
    """The cube reoriented by its intensity centroid, so that a file's axis order does not matter."""
    offsets = np.arange(DETECTOR_SIDE) - (DETECTOR_SIDE - 1) / 2
    centroid = np.array([cube.voxels.sum(axis=others) @ offsets for others in _OTHER_AXES])
    order, flipped = np.argsort(-np.abs(centroid)), centroid < 0
    voxels = np.flip(cube.voxels, tuple(np.flatnonzero(flipped))).transpose(order)
    z, y, x = map(tuple, (np.array(cube.geometry.direction) * (1 - 2 * flipped[:, None]))[order].tolist())
    origin = tuple(cube.geometry.to_mm(flipped * (DETECTOR_SIDE - 1)).tolist())
    return Frame(np.ascontiguousarray(voxels), cube.time_s, Geometry(cube.spacing_mm, origin, (z, y, x)))


def run_detector(cube: Frame, detector: Detector) -> Detection | None:
    """Run the detector on a cube from `build_detector_input`, and fit a pose to its largest cavity."""
    from scipy import ndimage

    (_, muscle, cavity), height, presence = detector.detect(cube.voxels)
    grid = cube.geometry.subgrid(np.full(3, 0.5), np.full(3, 2))
    components, count = ndimage.label(cavity > 0.4)
    if not count:
        return None
    largest = components == 1 + np.bincount(components.ravel())[1:].argmax()
    if largest.sum() < _MIN_CAVITY_CELLS:
        return None
    near = ndimage.binary_dilation(largest, iterations=2)

    points, fractions = grid.to_mm(np.argwhere(near)), cavity[near] ** 2
    center = np.average(points, axis=0, weights=fractions)
    variances, principal = np.linalg.eigh(np.cov(points.T, aweights=fractions))
    weights = (cavity + muscle)[near, None]
    design = np.column_stack([points - center, np.ones(len(points))])
    slope = np.linalg.lstsq(design * weights, height[near] * weights[:, 0])[0][:3]
    # The height map rises towards the apex. The cavity's own long axis is steadier, where it has one.
    elongation = min(variances[2] / (variances[1] + 1e-9) - 1, 3)
    axis = math.copysign(elongation, principal[:, 2] @ slope) * principal[:, 2]
    axis += 2 * math.sqrt(variances[2]) * slope + 1e-9
    axis /= np.linalg.norm(axis)
    low, high = np.quantile(
        (points - center) @ axis, (0.015, 0.985), weights=fractions, method="inverted_cdf"
    )
    length_mm = 1.12 * (high - low)
    if length_mm < 3 * grid.spacing_mm[0]:
        return None
    base = center + (low - 0.02 * length_mm) * axis
    pose = Pose(base, base + length_mm * axis, grid.steps[np.abs(grid.steps @ axis).argmin()])
    return Detection(pose, float(slope @ axis * length_mm), float(presence[0]))
