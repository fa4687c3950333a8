"""Tracking one lattice from frame to frame, by registering each to a running template of its speckle."""

from operator import itemgetter

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from stream_lv.core.frame import Frame
from stream_lv.core.surface import Ventricle
from stream_lv.motion.coarse_step import CoarseStepEstimator
from stream_lv.motion.lattice import (
    MID,
    align_mid_wall,
    compute_area_vectors,
    seed_lattice,
)
from stream_lv.motion.patch_statistics import (
    compare_samples,
    compute_match_quality,
    compute_mean_correlation,
    compute_patch_weights,
)
from stream_lv.motion.wall_model import WallModel
from stream_lv.motion.wall_sampling import locate_samples, sample_volume

_ITERATION_COUNT = 2
_MAX_STEP_GAIN = 1.7
"""At a correlation r, the information matrix is (1 + r) / 2r times the curvature, so steps are lengthened by
that factor. Any gain below 2 converges."""

_RETRY_FRACTION = 0.6
"""If the correlation falls below this fraction of the last frame's, the mesh may have jumped. The search is
then repeated around the points' own velocity."""

_TEMPLATE_RATE = 0.2
"""A new frame's weight in the template. Matching consecutive frames alone underestimates motion of less
than the beam spacing per frame, such as twist."""

_DISAGREEMENT_MM = 4.5
"""Quality is halved where the points lie this far from the tracked wall, as they do on stationary clutter."""

_MOVED_MM, _MIN_MOVED_FRACTION, _MIN_VOLUME_CHANGE = 3.0, 0.1, 0.15
"""Stationary speckle is tested at the mesh's nodes that have moved, once the cavity's volume has changed."""

_MAX_STATIONARY_RATIO = 0.4
"""The correlation at fixed positions, relative to that at the tracked points, that biases strain."""

STATIONARY = "the speckle does not move with the wall, as in stationary clutter"


class SequentialTracker:
    """Follows the tissue that lies in the wall of `ventricle` in the speckle volume `speckle`.

    It runs in either direction of time.

    Attributes
    ----------
    lattice
        The material points in the latest frame.
    """

    def __init__(self, speckle: Frame, ventricle: Ventricle) -> None:
        self.lattice = seed_lattice(ventricle)
        self._model = WallModel(self.lattice, ventricle.scale)
        self._estimator = CoarseStepEstimator(self.lattice[MID], self._model.scale)
        self._normals = _compute_unit_normals(self.lattice[MID])
        self._coefficients = np.zeros((self._model.coefficient_count, 3))
        self._direction, self._mesh_mid_wall = ventricle.endo.axes[0], self.lattice[MID]
        self._template = sample_volume(speckle.voxels, locate_samples(self.lattice, speckle.geometry))
        self._first_samples, self._first_volume_ml = self._template.copy(), ventricle.endo.volume_ml
        self._frame_count, self._correlation, self._step_mm = 1, 0.5, np.zeros_like(self.lattice[MID])
        self._stationary_frame_count = self._tested_frame_count = 0

    @property
    def is_stationary(self) -> bool:
        """Whether stationary clutter dominates the speckle, so that `lattice` does not follow the tissue."""
        return self._stationary_frame_count > max(self._tested_frame_count / 2, 1)

    def advance(self, previous: Frame, speckle: Frame, ventricle: Ventricle) -> np.ndarray:
        """Move the points from `previous` to `speckle`, and return their match quality (rings, sectors).

        Both volumes lie on one grid, whose voxels are those of the first volume. `ventricle` is the wall in
        `speckle`, and only centers the search.
        """
        model, geometry = self._model, speckle.geometry
        mesh_mid_wall = align_mid_wall(ventricle, self._direction)
        predicted_mm, self._mesh_mid_wall = mesh_mid_wall - self._mesh_mid_wall, mesh_mid_wall
        start = self.lattice

        def sample_wall(change: np.ndarray) -> np.ndarray:
            self.lattice = model.build_lattice(self._coefficients + change)
            return sample_volume(speckle.voxels, locate_samples(self.lattice, geometry))

        def search_around(center_mm: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            step_mm = self._estimator.estimate_step(previous, speckle, start, self._normals, center_mm)
            change = model.project_displacement(step_mm)
            sums = compare_samples(sample_wall(change), self._template)
            return compute_mean_correlation(sums), change, sums

        match = search_around(predicted_mm)
        if match[0] < _RETRY_FRACTION * self._correlation:
            match = max(match, search_around(self._step_mm / 2), key=itemgetter(0))
        self._correlation, change, sums = match
        weights = compute_patch_weights(sums)
        information = model.compute_information(sums, weights, geometry)
        # The prior, and a margin for the single precision of `information`.
        information.flat[:: len(information) + 1] = 1 + 1.001 * information.diagonal()
        factor = cho_factor(information.T, overwrite_a=True, check_finite=False)
        gain = min(0.5 + 0.5 / max(self._correlation, 0.1), _MAX_STEP_GAIN)
        for iteration in range(_ITERATION_COUNT):
            if iteration:
                sums = compare_samples(sample_wall(change), self._template)
            gradient = model.compute_gradient(sums, weights, geometry) - change
            change += gain * cho_solve(factor, gradient.ravel(), check_finite=False).reshape(-1, 3)
        self._frame_count += 1
        self._template += max(1 / self._frame_count, _TEMPLATE_RATE) * (sample_wall(change) - self._template)
        self._coefficients += change
        self._step_mm = self.lattice[MID] - start[MID]

        self._normals = _compute_unit_normals(mesh_mid_wall)
        distances = ((self.lattice[MID] - mesh_mid_wall) * self._normals).sum(axis=-1)
        agreement = 1 / (1 + (distances / (_DISAGREEMENT_MM * model.scale)) ** 4)
        quality = compute_match_quality(sums)
        self._update_stationary_count(speckle, ventricle, quality)
        return quality * agreement.astype(np.float32)

    def _update_stationary_count(self, speckle: Frame, ventricle: Ventricle, quality: np.ndarray) -> None:
        """Count this frame as stationary if the first frame's speckle remains where the wall was."""
        reference = self._model.reference
        moved = np.linalg.norm(self._mesh_mid_wall - reference[MID], axis=-1) > _MOVED_MM * self._model.scale
        volume_change = abs(ventricle.endo.volume_ml / self._first_volume_ml - 1)
        if moved.mean() < _MIN_MOVED_FRACTION or volume_change < _MIN_VOLUME_CHANGE:
            return
        samples = sample_volume(speckle.voxels, locate_samples(reference, speckle.geometry))
        stationary = compute_match_quality(compare_samples(samples, self._first_samples))
        self._tested_frame_count += 1
        if stationary[moved].mean() > max(_MAX_STATIONARY_RATIO * quality[moved].mean(), 0.1):
            self._stationary_frame_count += 1


def _compute_unit_normals(rings: np.ndarray) -> np.ndarray:
    normals = compute_area_vectors(rings)
    return normals / np.linalg.norm(normals, axis=-1, keepdims=True)
