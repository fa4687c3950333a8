"""The mid-wall's approximate motion between two frames: matched blocks, fitted with a smooth field."""

from functools import cache

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.motion.basis import build_basis, get_template
from stream_lv.motion.block_matching import SEARCH_SIZE, correlate_blocks, find_peaks
from stream_lv.motion.lattice import ENDO, EPI, MID

_BLOCK_COUNT = 80
_MODE_COUNT = 12
_PRIOR_MM = 0.5
_SPECKLES_PER_BLOCK = 25
_OUTLIER_MM = 4.0
"""A match this far from the fit has a quarter of its weight."""

_PEAK_PENALTY_PER_MM2 = 0.008
"""The correlation that a peak loses for its squared distance from the prediction."""

_PREDICTION_WEIGHT = 0.05
"""The prediction's inverse variance at each block, in voxels. It decides where there is no speckle."""


@cache
def _get_block_nodes() -> np.ndarray:
    """The indices of evenly spread lattice nodes, by farthest-point sampling."""
    nodes = get_template()[0]
    distances, chosen = np.full(len(nodes), np.inf), [0]
    for _ in range(_BLOCK_COUNT - 1):
        distances = np.minimum(distances, np.linalg.norm(nodes - nodes[chosen[-1]], axis=1))
        chosen.append(int(distances.argmax()))
    return np.sort(chosen)


class CoarseStepEstimator:
    """Estimates steps of the mid-wall whose undeformed nodes are `reference` (rings, sectors, 3).

    `scale` is the heart's size relative to an adult's.
    """

    def __init__(self, reference: np.ndarray, scale: float) -> None:
        self._scale, self._basis = scale, build_basis(reference, _MODE_COUNT)
        self._design = design = self._basis[_get_block_nodes()]
        self._identity = np.eye(design.shape[1])
        self._smoothing = design @ np.linalg.solve(design.T @ design + 3 * self._identity, design.T)

    def estimate_step(
        self, source: Frame, target: Frame, lattice: np.ndarray, normals: np.ndarray, predicted_mm: np.ndarray
    ) -> np.ndarray:
        """The displacement (nodes, 3) in mm of the mid-wall of `lattice`, from `source` to `target`.

        Both are speckle volumes on one grid. `normals` are the wall's, and the search is centered on
        `predicted_mm`. Both have the shape (rings, sectors, 3).
        """
        geometry, nodes, design = source.geometry, _get_block_nodes(), self._design
        spacing = np.array(geometry.spacing_mm) / self._scale
        points, normals = lattice.reshape(3, -1, 3)[:, nodes], normals.reshape(-1, 3)[nodes]
        thickness = np.abs((normals * (points[EPI] - points[ENDO])).sum(axis=1, keepdims=True)) + 1e-9
        slab_normals = (1.7 * normals / thickness) @ geometry.steps.T
        prediction = predicted_mm.reshape(-1, 3)[nodes] @ geometry.inverse_steps
        expected = self._smoothing @ prediction
        shifts = np.round(expected).astype(np.intp)
        scores, peaks = np.empty((len(nodes), *[SEARCH_SIZE] * 3), np.float32), np.empty((len(nodes), 7))
        correlate_blocks(
            source.voxels, target.voxels, geometry.to_index(points[MID]), slab_normals, shifts, scores
        )
        find_peaks(scores, expected - shifts, _PEAK_PENALTY_PER_MM2 * spacing**2, peaks)

        measured, curvature, correlation = shifts + peaks[:, :3], peaks[:, 3:6], peaks[:, 6:]
        information = _SPECKLES_PER_BLOCK * curvature / (1.1 - correlation**2)
        prior = self._identity * ((spacing / _PRIOR_MM) ** 2)[:, None, None]
        for _ in range(2):  # iteratively reweighted least squares, for each axis separately
            squared_errors = (((measured - expected) * spacing) ** 2).sum(axis=1, keepdims=True)
            weights = information / (1 + squared_errors / _OUTLIER_MM**2) ** 2
            normal_matrices = design.T * (weights + _PREDICTION_WEIGHT).T[:, None] @ design + prior
            right_sides = (weights * measured + _PREDICTION_WEIGHT * prediction).T @ design
            coefficients = np.linalg.solve(normal_matrices, right_sides[..., None])[..., 0].T
            expected = design @ coefficients
        return self._basis @ (coefficients @ geometry.steps)
