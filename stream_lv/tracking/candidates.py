"""Edge candidates: the peaks of the segmenter's distributions, weighted by the image's edges."""

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import Boundaries, Classes
from stream_lv.core.surface import Ventricle
from stream_lv.models.protocols import SegmenterOutput
from stream_lv.models.ray_grid import GRAY_OVERSAMPLING, VENTRICLE_RAYS
from stream_lv.tracking.profiles import IN_SECTOR, sample_rays
from stream_lv.tracking.segmentation import COLUMNS, RAY_CENTER, RAY_STEPS, SAMPLES, build_boundaries
from stream_lv.tracking.surface_sampling import intersect_rays

MAX_CANDIDATES = 3
_MIN_PEAK_MASS = 0.05
_UNSEGMENTED_SIGMA = 2.0
"""How far, in samples, walls are sought from their predicted positions when there is no segmenter."""


def find_candidates(
    boundaries: Boundaries, classes: Classes | None, edge_weight: float, class_weight: float
) -> np.ndarray:
    """(3, 2, rays, MAX_CANDIDATES) position, variance and strength of each wall's candidates, in samples.

    A step from dark to bright in the image, and one from blood to muscle in the classes of a tissue model,
    strengthen the endocardium's distribution by these weights. Empty slots have strength 0.
    """
    crossings = boundaries.crossings
    if edge_weight or class_weight:
        crossings = crossings.copy()
    if edge_weight:
        _weight_by_gradient(crossings[0], boundaries.gray, edge_weight / (boundaries.gray.std() + 1))
    if class_weight and classes is not None:
        muscle = 2 - sample_rays(classes.blood, classes.geometry, boundaries.pose, VENTRICLE_RAYS, SAMPLES)
        _weight_by_gradient(crossings[0], muscle.reshape(SAMPLES, -1), class_weight)
    return _find_peaks(crossings)


def predict_boundaries(region: Frame, prediction: Ventricle) -> Boundaries:
    """Broad distributions around a predicted ventricle, for a graph without a segmenter."""
    pose = prediction.pose
    center, steps = pose.to_mm(RAY_CENTER), RAY_STEPS @ pose.axes
    descent = -steps @ prediction.endo.normal
    to_plane = (center - pose.base) @ prediction.endo.normal / np.maximum(descent, 1e-9)
    guess = np.full(len(steps), SAMPLES / 2)
    walls = np.array(
        [intersect_rays(wall, center, steps, guess, 6) for wall in (prediction.endo, prediction.epi)]
    )
    positions = np.minimum(walls, to_plane).clip(1, SAMPLES - 1)
    crossings = np.exp(-0.5 * ((np.arange(SAMPLES) + 0.5 - positions[..., None]) / _UNSEGMENTED_SIGMA) ** 2)
    gray = sample_rays(region.voxels, region.geometry, pose, VENTRICLE_RAYS, SAMPLES, GRAY_OVERSAMPLING)
    output = SegmenterOutput(
        crossings.astype(np.float32), to_plane < walls[0], np.zeros((2, COLUMNS)), np.array([0.5])
    )
    return build_boundaries(pose, gray, output)


@kernel
def _weight_by_gradient(crossings: np.ndarray, profiles: np.ndarray, gain: float) -> None:
    """Multiply `crossings` (rays, samples) by 1 + `gain` × the outward rise of `profiles` (samples, rays)."""
    for sample in range(1, SAMPLES - 1):
        for ray in range(len(crossings)):
            inner, outer = profiles[sample - 1, ray], profiles[sample + 1, ray]
            if inner > IN_SECTOR:
                crossings[ray, sample] *= np.float32(1 + gain * max(outer - inner, 0))


@kernel
def _find_peaks(crossings: np.ndarray) -> np.ndarray:
    """Split each distribution at its clear minima, and describe the heaviest parts."""
    walls, rays, _ = crossings.shape
    peaks = np.zeros((3, walls, rays, MAX_CANDIDATES))
    for wall in range(walls):
        for ray in range(rays):
            distribution = crossings[wall, ray]
            total = distribution.sum()
            mass = first = second = maximum = np.float32(0)
            for sample in range(SAMPLES):
                probability, position = distribution[sample], np.float32(sample + 0.5)
                mass += probability
                first += probability * position
                second += probability * position * position
                maximum = max(maximum, probability)
                is_minimum = sample == SAMPLES - 1 or (
                    probability < 0.6 * maximum and distribution[sample + 1] > probability
                )
                if is_minimum and mass > _MIN_PEAK_MASS * total:
                    slot = MAX_CANDIDATES - 1
                    if mass / total > peaks[2, wall, ray, slot]:
                        while slot > 0 and mass / total > peaks[2, wall, ray, slot - 1]:
                            for field in range(3):
                                peaks[field, wall, ray, slot] = peaks[field, wall, ray, slot - 1]
                            slot -= 1
                        peaks[0, wall, ray, slot] = first / mass
                        peaks[1, wall, ray, slot] = max(float(second / mass - (first / mass) ** 2), 0.1)
                        peaks[2, wall, ray, slot] = mass / total
                    mass = first = second = maximum = np.float32(0)
    return peaks
