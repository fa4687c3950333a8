"""Reading a surface between its vertices, and testing points against it."""

import math

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.surface import RINGS, SECTORS, Surface


@kernel
def interpolate_radius(radii: np.ndarray, x: float, y: float, z: float) -> float:
    """A surface's radius along a direction in its own coordinates. The rim's holds below the base."""
    ring = min(math.atan2(math.sqrt(x * x + y * y), z) * (2 * RINGS / math.pi), RINGS - 1e-9)
    sector = math.atan2(y, x) * (SECTORS / (2 * math.pi)) + SECTORS
    row, column = int(ring), int(sector)
    down, along = ring - row, sector - column
    left, right = 1 + row * SECTORS + column % SECTORS, 1 + row * SECTORS + (column + 1) % SECTORS
    lower = radii[left] + along * (radii[right] - radii[left])
    upper = radii[0]
    if row > 0:
        upper = radii[left - SECTORS] + along * (radii[right - SECTORS] - radii[left - SECTORS])
    return upper + down * (lower - upper)


@kernel
def _interpolate_radii(radii: np.ndarray, local: np.ndarray) -> np.ndarray:
    found = np.empty(len(local))
    for n in range(len(local)):
        found[n] = interpolate_radius(radii, local[n, 0], local[n, 1], local[n, 2])
    return found


def interpolate_radii(surface: Surface, local: np.ndarray) -> np.ndarray:
    """The surface's radii (...) along directions (..., 3) given in its own coordinates."""
    flat = np.ascontiguousarray(local, float).reshape(-1, 3)
    return _interpolate_radii(surface.radii, flat).reshape(local.shape[:-1])


def contains_points(surface: Surface, points_mm: np.ndarray) -> np.ndarray:
    """Whether each of the points (..., 3) lies inside the closed surface."""
    local = surface.to_local(points_mm)
    return (local[..., 2] >= 0) & (np.linalg.norm(local, axis=-1) <= interpolate_radii(surface, local))


@kernel
def _fill_mask(radii: np.ndarray, first: np.ndarray, steps: np.ndarray, inside: np.ndarray) -> None:
    nearest, farthest = radii.min(), radii.max()
    for k in range(inside.shape[0]):
        for j in range(inside.shape[1]):
            for i in range(inside.shape[2]):
                x = first[0] + k * steps[0, 0] + j * steps[1, 0] + i * steps[2, 0]
                y = first[1] + k * steps[0, 1] + j * steps[1, 1] + i * steps[2, 1]
                z = first[2] + k * steps[0, 2] + j * steps[1, 2] + i * steps[2, 2]
                distance = math.sqrt(x * x + y * y + z * z)
                if z >= 0 and distance <= farthest:
                    inside[k, j, i] = distance <= nearest or distance <= interpolate_radius(radii, x, y, z)


def voxelise_surface(surface: Surface, geometry: Geometry, shape: tuple[int, ...]) -> np.ndarray:
    """The (z, y, x) mask of the voxels whose centers lie inside the surface."""
    inside = np.zeros(shape, bool)
    steps = geometry.steps @ np.linalg.inv(surface.axes)
    _fill_mask(surface.radii, surface.to_local(np.array(geometry.origin_mm)), steps, inside)
    return inside


def intersect_rays(
    surface: Surface, origin_mm: np.ndarray, steps_mm: np.ndarray, guess: np.ndarray, iterations: int
) -> np.ndarray:
    """(n,) the multiples of `steps_mm` (n, 3) at which rays from an inner point cross a surface's wall.

    Newton's method runs from `guess` (n,), and takes the surface as locally parallel to its ellipsoid.
    """
    inverse = np.linalg.inv(surface.axes)
    return _intersect_rays(
        surface.radii, (origin_mm - surface.base) @ inverse, steps_mm @ inverse, guess, iterations
    )


@kernel
def _intersect_rays(
    radii: np.ndarray, origin: np.ndarray, steps: np.ndarray, guess: np.ndarray, iterations: int
) -> np.ndarray:
    found = guess.copy()
    for _ in range(iterations):
        for n in range(len(found)):
            u, v, w = steps[n, 0], steps[n, 1], steps[n, 2]
            x, y, z = origin[0] + found[n] * u, origin[1] + found[n] * v, origin[2] + found[n] * w
            distance = math.sqrt(x * x + y * y + z * z) + 1e-9
            slope = max((x * u + y * v + z * w) / distance, 0.7 * math.sqrt(u * u + v * v))
            found[n] += (interpolate_radius(radii, x, y, z) - distance) / slope
    return found
