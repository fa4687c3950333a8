"""The shape prior: smooth surfaces fitted to points on the walls.

A surface's radius is a short series of harmonics on the half sphere, drawn towards a half ellipsoid.
Where points are missing or uncertain, the series carries the wall across.
"""

import math
from functools import cache

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.core.surface import RAYS, RINGS, SECTORS, Surface, Ventricle, build_plane_axes
from stream_lv.tracking.linear_algebra import solve_least_squares

_DEGREES = np.array([8, 6, 5, 4, 3, 2])
"""How many polynomials along the axis go with the azimuthal orders 0, 1, 2, …."""

_ROUGHNESS = np.array(
    [
        (1 + order**2 + degree**2) ** 2
        for order, count in enumerate(_DEGREES)
        for degree in range(count)
        for _ in range(2 if order else 1)
    ],
    float,
)
_TERMS = len(_ROUGHNESS)
_BANDS = (0.1, 0.82)
"""The heights, as fractions of the length, whose centers set the long axis."""

_RADIUS_LIMITS = (0.3, 2.5)
_MIN_WALL = 0.025
"""As a fraction of the cavity's length: about 2 mm in an adult."""

TYPICAL_WALL = 0.11
"""As a fraction of the cavity's length, for starts that see only the cavity."""


@kernel
def _compute_harmonics(rays: np.ndarray) -> np.ndarray:
    """(terms, n) the series' terms along unit vectors."""
    count = len(rays)
    terms = np.empty((_TERMS, count))
    legendre = np.ones((_DEGREES[0], count))
    real, imaginary = np.ones(count), np.zeros(count)
    for n in range(count):
        legendre[1, n] = 2 * max(rays[n, 2], -0.08) - 1
    for k in range(2, _DEGREES[0]):
        for n in range(count):
            legendre[k, n] = (2 - 1 / k) * legendre[1, n] * legendre[k - 1, n] - (1 - 1 / k) * legendre[
                k - 2, n
            ]
    row = 0
    for order in range(len(_DEGREES)):
        for k in range(_DEGREES[order]):
            for n in range(count):
                terms[row, n] = real[n] * legendre[k, n]
            row += 1
            if order:
                for n in range(count):
                    terms[row, n] = imaginary[n] * legendre[k, n]
                row += 1
        for n in range(count):
            x, y = rays[n, 0], rays[n, 1]
            real[n], imaginary[n] = real[n] * x - imaginary[n] * y, real[n] * y + imaginary[n] * x
    return terms


@kernel
def _fit_series(local: np.ndarray, weights: np.ndarray, width: float, length: float) -> np.ndarray:
    """The penalized least-squares series for points in a surface's own coordinates."""
    count = len(local)
    rays, excess, precision = np.empty((count, 3)), np.empty(count), np.empty(count)
    for n in range(count):
        radius = math.sqrt(local[n, 0] ** 2 + local[n, 1] ** 2 + local[n, 2] ** 2) + 1e-9
        for axis in range(3):
            rays[n, axis] = local[n, axis] / radius
        # A unit of radius moves the wall by `width` at its side, and by `length` at the apex.
        up = rays[n, 2] ** 2
        precision[n] = (
            weights[n] / ((1 - up) / width**2 + up / length**2) * min(max(1 + 10 * rays[n, 2], 0.0), 1.0)
        )
        excess[n] = radius - 1
    return solve_least_squares(_compute_harmonics(rays), precision, excess, _ROUGHNESS.copy())


@kernel
def _fit_long_axis(points: np.ndarray) -> np.ndarray:
    """Base center (x, y) and apex (x, y, z) of points given over the mitral plane."""
    top = 1e-3
    for n in range(len(points)):
        top = max(top, points[n, 2])
    sums = np.zeros((2, 4))
    for n in range(len(points)):
        for band in range(2):
            # Long tails keep each band's center defined, whatever heights the points have.
            weight = 1 / (1 + ((points[n, 2] / top - _BANDS[band]) / 0.12) ** 2) ** 3
            for axis in range(3):
                sums[band, axis] += weight * points[n, axis]
            sums[band, 3] += weight
    pose = np.empty(5)
    low, high = sums[0, 2] / sums[0, 3], sums[1, 2] / sums[1, 3]
    for axis in range(2):
        slope = (sums[1, axis] / sums[1, 3] - sums[0, axis] / sums[0, 3]) / max(high - low, 1e-3)
        pose[axis] = sums[0, axis] / sums[0, 3] - slope * low
        pose[2 + axis] = pose[axis] + slope * top
    pose[4] = top
    return pose


@kernel
def _fit_ellipsoid(local: np.ndarray) -> tuple[float, float]:
    """The width and height of the half ellipsoid that suits points in sheared coordinates."""
    top, across, ideal = 1e-3, 1e-3, 1e-3
    for n in range(len(local)):
        top = max(top, local[n, 2])
    for n in range(len(local)):
        across += math.sqrt(local[n, 0] ** 2 + local[n, 1] ** 2)
        ideal += math.sqrt(max(1 - (local[n, 2] / top) ** 2, 0.0))
    return across / ideal, top


@kernel
def _evaluate_series(series: np.ndarray, terms: np.ndarray) -> np.ndarray:
    radii = np.ones(terms.shape[1])
    for k in range(len(series)):
        for n in range(len(radii)):
            radii[n] += series[k] * terms[k, n]
    for n in range(len(radii)):
        radii[n] = min(max(radii[n], _RADIUS_LIMITS[0]), _RADIUS_LIMITS[1])
    return radii


@kernel
def _increase_epi_radii(
    epi: np.ndarray, endo: np.ndarray, width_ratio: float, length_ratio: float, aspect: float
) -> None:
    """Raise the epi radii that come too near the endo. The ratios are of its axes to the endo's."""
    for first in range(1 - SECTORS, len(epi), SECTORS):
        ray = RAYS[max(first, 0)]
        across, up = math.hypot(ray[0], ray[1]) * width_ratio, ray[2] * length_ratio
        size = math.hypot(across, up)
        margin = _MIN_WALL * math.hypot(across / aspect, up) / size
        # The two surfaces fraction their azimuths, so a whole ring reads the endo at one elevation.
        ring = min(math.atan2(across, up) * RINGS * 2 / math.pi, RINGS - 1e-9)
        for n in range(max(first, 0), first + SECTORS):
            below = 1 + int(ring) * SECTORS + (n - 1) % SECTORS
            above = below - SECTORS if ring >= 1 else 0
            inner = endo[above] + (ring - int(ring)) * (endo[below] - endo[above])
            epi[n] = max(epi[n], (inner + margin) / size)


@cache
def _get_vertex_harmonics() -> np.ndarray:
    return _compute_harmonics(RAYS)


def find_long_axis(
    points: np.ndarray, base_point: np.ndarray, plane: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The base center and the apex of points (n, 3) on the endocardium, on its slices' center line.

    `base_point` lies in the mitral plane, and `plane` holds that plane's unit axes, with the normal last.
    """
    ends = _fit_long_axis((points - base_point) @ plane.T)
    return base_point + ends[:2] @ plane[:2], base_point + ends[2:] @ plane


def fit_ventricle(
    endo_points: np.ndarray,
    epi_points: np.ndarray | None,
    base_point: np.ndarray,
    normal: np.ndarray,
    *,
    reference: np.ndarray | None = None,
    endo_weights: np.ndarray | None = None,
    epi_weights: np.ndarray | None = None,
) -> Ventricle:
    """Fit both walls to points (n, 3) in mm that lie all around them, and not on the mitral plane.

    Parameters
    ----------
    epi_points
        None gives a wall of typical thickness.
    base_point, normal
        Any point of the mitral plane, and its normal towards the apex.
    reference
        The direction of each ring's first vertex. Pass the last frame's to keep vertices in place.
    endo_weights, epi_weights
        Each point's inverse variance, in 1/mm² for an adult heart. The default is 1.
    """
    plane = build_plane_axes(normal, reference)
    base, apex = find_long_axis(endo_points, base_point, plane)
    axes = np.array([plane[0], plane[1], apex - base])
    inverse = np.linalg.inv(axes)
    length = axes[2] @ plane[2]

    def fit(points: np.ndarray, weights: np.ndarray | None) -> Surface:
        local = (points - base) @ inverse
        width, top = _fit_ellipsoid(local)
        scale = np.array([width, width, top])
        precision = np.ones(len(points)) if weights is None else weights
        adult = 85 / length
        series = _fit_series(local / scale, precision, width * adult, top * length * adult)
        return Surface(base, axes * scale[:, None], _evaluate_series(series, _get_vertex_harmonics()))

    endo = fit(endo_points, endo_weights)
    if epi_points is None:
        wall = TYPICAL_WALL * length
        grown = 1 + np.array([wall, wall, 0.7 * wall]) / np.linalg.norm(endo.axes, axis=1)
        return enforce_wall_thickness(endo, Surface(base, endo.axes * grown[:, None], endo.radii))
    return enforce_wall_thickness(endo, fit(epi_points, epi_weights))


def fit_meshes(endo: np.ndarray, epi: np.ndarray, sectors: int = SECTORS) -> Ventricle:
    """Fit vertices ordered as apex, rings from apex to base, base center."""
    rim = endo[-1 - sectors : -1]
    normal = np.linalg.svd(rim - rim.mean(axis=0))[2][2]
    normal *= np.sign(normal @ (endo[0] - endo[-1]))
    return fit_ventricle(endo[:-1], epi[:-1], rim.mean(axis=0), normal, reference=rim[0] - endo[-1])


def enforce_wall_thickness(endo: Surface, epi: Surface) -> Ventricle:
    """The ventricle with the epicardium pushed out wherever it would touch the endocardium."""
    inner, outer = np.linalg.norm(endo.axes, axis=1), np.linalg.norm(epi.axes, axis=1)
    radii = epi.radii.copy()
    _increase_epi_radii(radii, endo.radii, outer[0] / inner[0], outer[2] / inner[2], inner[0] / inner[2])
    return Ventricle(endo, Surface(epi.base, epi.axes, radii))
