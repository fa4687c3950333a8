"""Smooth functions on the lattice, and their prior variances."""

from functools import cache

import numpy as np

from stream_lv.core.surface import RAYS, Surface, Ventricle
from stream_lv.motion.lattice import MID, compute_area_vectors, seed_lattice

_LENGTH_MM = 45.0
"""The correlation length of displacement, on the mid-wall of an adult heart."""


@cache
def get_template() -> tuple[np.ndarray, np.ndarray]:
    """The nodes (n, 3) in mm of an adult mid-wall, and the fraction (n,) of its area around each."""
    wall = Surface(np.zeros(3), np.diag([28.0, 28.0, 85.0]), np.ones(len(RAYS)))
    nodes = seed_lattice(Ventricle(wall, wall))[MID]
    areas = np.linalg.norm(compute_area_vectors(nodes), axis=-1).ravel()
    return nodes.reshape(-1, 3), areas / areas.sum()


def _compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, m) between points (n, 3) and (m, 3). Importing scipy.spatial takes longer than this."""
    return ((first[:, None] - second) ** 2).sum(axis=-1)


@cache
def get_modes() -> np.ndarray:
    """(nodes, nodes) eigenfunctions of a Matérn 5/2 process of unit variance, smoothest first.

    Each column is scaled by its standard deviation, so that its coefficient has unit prior variance.
    """
    nodes, areas = get_template()
    distances = np.sqrt(5) * np.sqrt(_compute_squared_distances(nodes, nodes)) / _LENGTH_MM
    covariance = (1 + distances + distances**2 / 3) * np.exp(-distances)
    roots = np.sqrt(areas)
    variances, vectors = np.linalg.eigh(covariance * np.outer(roots, roots))
    return (vectors * np.sqrt(variances.clip(0)) / roots[:, None])[:, ::-1].copy()


def build_basis(mid_wall: np.ndarray, mode_count: int) -> np.ndarray:
    """(nodes, 7 + mode_count) functions for each component of the displacement of `mid_wall`.

    The first seven are polynomials of position that span affine motion and twist. They are scaled so that
    the prior hardly shrinks them, because that would bias global strain.
    """
    nodes = mid_wall.reshape(-1, 3) - mid_wall.mean(axis=(0, 1))
    axis = mid_wall[0].mean(axis=0) - mid_wall[-1].mean(axis=0)
    linear = nodes * (3 / np.linalg.norm(axis))
    heights = linear @ (axis / np.linalg.norm(axis))
    polynomials = np.column_stack([np.full(len(nodes), 2.0), linear, linear * heights[:, None] / 2])
    return np.hstack([20 * polynomials, get_modes()[:, :mode_count]])


def build_smoothing_matrix(targets: np.ndarray, sources: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Float32 (targets, sources) unnormalized Gaussian weights between points (n, 3) of the template."""
    weights = np.exp(-_compute_squared_distances(targets, sources) / (2 * sigma_mm**2))
    return np.where(weights > 1e-4, weights, 0).astype(np.float32)  # denormal numbers are slow
