"""Smooth changes to one wall's radii. Points are (n, 3) in LPS mm."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from stream_lv.core.surface import FACES, RAYS, SECTORS, Surface
from stream_lv.corrections.deformation import MIN_RADIUS
from stream_lv.errors import InputError
from stream_lv.tracking.surface_sampling import interpolate_radii

_MIN_PIN_SPACING = 0.1
"""A new pin supersedes the earlier ones within this fraction of its radius."""
_MAX_SLOPE = 0.35
"""It also supersedes those that could hold only with a steeper change of the wall, which would be a kink."""
_OFFSET_STEP_MM = 0.5
_TRACE_NOISE = 0.03
"""The standard deviation of a traced point, relative to that of the correction. It filters hand tremor."""


def compute_smoothstep(fraction: np.ndarray) -> np.ndarray:
    """Rises from 0 at `fraction` ≤ 0 to 1 at `fraction` ≥ 1, with zero slope at both ends."""
    fraction = np.clip(fraction, 0, 1)
    return fraction**2 * (3 - 2 * fraction)


def _compute_directions(wall: Surface, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' (n, 3) unit directions and (n,) radii in the wall's coordinates, at or above the base."""
    local = wall.to_local(points)
    local[:, 2] = np.maximum(local[:, 2], 0)
    radii = np.maximum(np.linalg.norm(local, axis=1), 1e-9)
    return local / radii[:, None], radii


def _check_radii(radii: np.ndarray) -> None:
    if not np.all((radii > 2 * MIN_RADIUS) & (radii < 3)):
        raise InputError("the wall cannot move that far. Click the apex and the annulus instead.")


def project_onto_wall(wall: Surface, points: np.ndarray) -> np.ndarray:
    """The (n, 3) points at which the rays from the base center through `points` meet the wall."""
    directions, _ = _compute_directions(wall, points)
    return wall.base + directions * interpolate_radii(wall, directions)[:, None] @ wall.axes


def displace_wall(wall: Surface, targets: np.ndarray, fixed_points: np.ndarray, radius_mm: float) -> Surface:
    """Deform the wall to pass through `targets`, and nowhere farther than `radius_mm` from them.

    The wall stays where it is at `fixed_points`, except at those that a target supersedes. The basis is
    Wendland's C² function (doi 10.1007/BF02123482), which is positive definite and has compact support.
    """
    _check_radii(_compute_directions(wall, targets)[1])
    centers = project_onto_wall(wall, targets)
    target_distances = cdist(wall.vertices[:-1], centers).min(axis=1) / radius_mm
    constraints = list(targets)
    superseded_mm = np.minimum(np.linalg.norm(targets - centers, axis=1) / _MAX_SLOPE, 0.5 * radius_mm)
    for point in project_onto_wall(wall, fixed_points)[::-1]:
        distances_mm = np.linalg.norm(centers - point, axis=1)
        to_targets_mm = distances_mm[: len(targets)]
        if (
            distances_mm.min() > _MIN_PIN_SPACING * radius_mm
            and np.all(to_targets_mm > superseded_mm)
            and to_targets_mm.min() < 0.8 * radius_mm
        ):
            centers = np.vstack([centers, point])
            constraints.append(point)
    directions, radii = _compute_directions(wall, np.array(constraints))

    distances = np.minimum(cdist(centers, wall.vertices[:-1]) / radius_mm, 1)
    window = compute_smoothstep((1 - target_distances) / 0.4)
    basis = (1 - distances) ** 4 * (4 * distances + 1) * window * wall.radii
    design = np.array([interpolate_radii(replace(wall, radii=row), directions) for row in basis]).T
    coefficients = np.linalg.lstsq(design, radii - interpolate_radii(wall, directions), rcond=1e-4)[0]
    return replace(wall, radii=np.maximum(wall.radii + coefficients @ basis, MIN_RADIUS))


def _compute_matern(distances: np.ndarray) -> np.ndarray:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)


def _compute_trace_covariance(first: np.ndarray, second: np.ndarray, long_axis: bool) -> np.ndarray:
    """The (n, m) prior covariance of the change in log radius, between two sets of unit directions.

    It is broad in azimuth and narrow in elevation, so that traces in two views shape the wall between them.
    """
    chords = cdist(first, second)
    elevations_rad = np.abs(np.arcsin(first[:, 2:].clip(0, 1)) - np.arcsin(second[:, 2].clip(0, 1)))
    profile = (
        0.6 + 0.4 * _compute_matern(elevations_rad / 0.1) if long_axis else np.exp(-8 * elevations_rad**2)
    )
    return profile * np.exp(-(chords**2) / (2 * 0.9**2)) + 0.1 * _compute_matern(chords / 0.1)


def fit_wall_to_trace(
    wall: Surface, trace: np.ndarray, fixed_points: np.ndarray, *, long_axis: bool
) -> Surface:
    """Deform the wall to follow `trace`, by Gaussian process regression. It stays at `fixed_points`."""
    directions, radii = _compute_directions(wall, trace)
    _check_radii(radii)
    residuals = np.log(radii / interpolate_radii(wall, directions))
    directions = np.vstack([directions, _compute_directions(wall, fixed_points)[0]])
    covariance = _compute_trace_covariance(directions, directions, long_axis)
    coefficients = np.linalg.solve(
        covariance + _TRACE_NOISE**2 * np.eye(len(directions)), np.pad(residuals, (0, len(fixed_points)))
    )
    change = _compute_trace_covariance(RAYS, directions, long_axis) @ coefficients
    return replace(wall, radii=np.maximum(wall.radii * np.exp(change), MIN_RADIUS))


def offset_wall(wall: Surface, offset_mm: float) -> Surface:
    """Move the wall outward along its normals. The mitral plane stays where it is."""
    step_count = max(1, math.ceil(abs(offset_mm) / _OFFSET_STEP_MM))
    for _ in range(step_count):
        wall = replace(wall, radii=wall.radii + offset_mm / step_count / _compute_normal_speeds(wall))
        if wall.radii.min() < 2 * MIN_RADIUS:
            raise InputError(f"an offset of {offset_mm:g} mm would collapse the cavity")
    return wall


def _compute_normal_speeds(wall: Surface) -> np.ndarray:
    """For each ray, the distance in mm that the wall moves along its normal for a unit change of radius."""
    faces = FACES[:-SECTORS]
    first, second, third = wall.vertices[faces.T]
    normals = np.zeros((len(RAYS), 3))
    np.add.at(normals, faces.T, np.cross(second - first, third - first))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    rays = RAYS @ wall.axes
    return np.maximum((rays * normals).sum(axis=1), 0.2 * np.linalg.norm(rays, axis=1))
