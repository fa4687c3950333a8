"""Ellipses with the moments of the labelled regions, on short-axis slices."""

import math

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import EllipseStack
from stream_lv.core.surface import Pose
from stream_lv.texture.labels import flood_fill
from stream_lv.texture.simd import make_read_only_view

_MIN_PIXELS = 4
_REACH = 0.6
"""How far from the axis each slice extends, in LV lengths."""

_MAX_DEVIATION = 0.35
"""An outlying slice's center and radius deviate from its neighbors' by this fraction of the radius."""


def fit_ellipse_stack(
    labels: np.ndarray, grid: Geometry, lowest: int, pose: Pose, slices: int
) -> EllipseStack:
    """Fit one ellipse to each of `slices` planes across the pose's long axis, from base to apex.

    In each plane the region is the connected part of `labels >= lowest` nearest to the centroid of the
    plane before. Its ellipse has the semi-axes 2·√λ, for the eigenvalues λ of its central second moments.

    Parameters
    ----------
    labels
        (z, y, x) uint8 on `grid`.

    References
    ----------
    O. S. Al-Kadi, "Spatio-Temporal Segmentation in 3D Echocardiographic Sequences using Fractional
    Brownian Motion".
    """
    along, pixel_mm = pose.axes[2] / slices, math.prod(grid.spacing_mm) ** (1 / 3)
    plane = pose.axes[:2] * (pixel_mm / pose.length_mm)
    half = int(_REACH * pose.length_mm / pixel_mm) + 2
    start = pose.base + along / 2
    steps = np.vstack([along, plane]) @ grid.inverse_steps
    centers, semi_axes, fit = np.zeros((slices, 2)), np.zeros((slices, 2, 2)), np.zeros(slices)
    area = _fit_slices(
        make_read_only_view(labels), lowest, grid.to_index(start), steps, half, centers, semi_axes, fit
    )
    _reject_outliers(centers, semi_axes, fit)
    centers = start + np.arange(slices)[:, None] * along + centers @ plane
    return EllipseStack(centers, semi_axes @ plane, fit, area * pixel_mm**2 * pose.length_mm / slices / 1000)


@kernel
def _reject_outliers(centers: np.ndarray, semi_axes: np.ndarray, fit: np.ndarray) -> None:
    """Set `fit` to 0 for each inner slice whose center and radius lie far outside its neighbors' range."""
    values = np.empty((len(fit), 3))
    for n in range(len(fit)):
        area = abs(semi_axes[n, 0, 0] * semi_axes[n, 1, 1] - semi_axes[n, 0, 1] * semi_axes[n, 1, 0])
        values[n, 0], values[n, 1], values[n, 2] = centers[n, 0], centers[n, 1], math.sqrt(area)
    for n in range(1, len(fit) - 1):
        deviation = 0.0
        for k in range(3):
            before, after = values[n - 1, k], values[n + 1, k]
            deviation += max(values[n, k] - max(before, after), min(before, after) - values[n, k], 0.0)
        if deviation > _MAX_DEVIATION * max(values[n - 1, 2], values[n + 1, 2]):
            fit[n] = 0


@kernel
def _fit_slices(
    labels: np.ndarray,
    lowest: int,
    start: np.ndarray,
    steps: np.ndarray,
    half: int,
    centers: np.ndarray,
    semi_axes: np.ndarray,
    fit: np.ndarray,
) -> float:
    """Fill the outputs in pixels about the axis, and return the sum of the ellipses' areas."""
    side = 2 * half + 1
    region, queue = np.zeros(side * side, np.uint8), np.empty(side * side, np.int32)
    row, column, total = 0.0, 0.0, 0.0
    for n in range(len(fit)):
        seed, nearest = -1, np.inf
        for v in range(1 - half, half):
            z0 = start[0] + n * steps[0, 0] + v * steps[1, 0] + 1.5
            y0 = start[1] + n * steps[0, 1] + v * steps[1, 1] + 1.5
            x0 = start[2] + n * steps[0, 2] + v * steps[1, 2] + 1.5
            for u in range(1 - half, half):
                z = np.uintp(int(z0 + u * steps[2, 0]) - 1)  # negative indices become huge
                y, x = np.uintp(int(y0 + u * steps[2, 1]) - 1), np.uintp(int(x0 + u * steps[2, 2]) - 1)
                inside = z < np.uintp(labels.shape[0]) and y < np.uintp(labels.shape[1])
                inside = inside and x < np.uintp(labels.shape[2]) and labels[z, y, x] >= lowest
                pixel = (v + half) * side + u + half
                region[np.uintp(pixel)] = inside
                if inside and (v - row) ** 2 + (u - column) ** 2 < nearest:
                    seed, nearest = pixel, (v - row) ** 2 + (u - column) ** 2
        count = flood_fill(region, seed, side, np.intp(0), queue)[0] if seed >= 0 else 0
        if count >= _MIN_PIXELS:
            row, column, major, minor, angle, fit[n] = fit_moment_ellipse(queue[:count], side)
            row, column, total = row - half, column - half, total + math.pi * major * minor
            semi_axes[n, 0, 0], semi_axes[n, 0, 1] = major * math.cos(angle), major * math.sin(angle)
            semi_axes[n, 1, 0], semi_axes[n, 1, 1] = -minor * math.sin(angle), minor * math.cos(angle)
        centers[n, 0], centers[n, 1] = row, column
    return total


@kernel
def fit_moment_ellipse(pixels: np.ndarray, pitch: int) -> tuple[float, float, float, float, float, float]:
    """The ellipse of a region given by flat pixel indices, with rows `pitch` apart.

    Returns the centroid's row and column, the semi-axes, the major axis's angle from the direction of
    increasing row, and the Jaccard overlap of region and ellipse.
    """
    count = len(pixels)
    rows, columns = np.empty(count), np.empty(count)
    row = column = m20 = m11 = m02 = 0.0
    for n in range(count):
        rows[n] = np.floor((pixels[n] + 0.5) / pitch)
        columns[n] = pixels[n] - rows[n] * pitch
        row, column = row + rows[n] / count, column + columns[n] / count
    for n in range(count):
        v, u = rows[n] - row, columns[n] - column
        m20, m11, m02 = m20 + v * v / count, m11 + v * u / count, m02 + u * u / count
    root = math.sqrt(4 * m11**2 + (m20 - m02) ** 2)
    major, minor = math.sqrt(2 * (m20 + m02 + root)), math.sqrt(2 * max(m20 + m02 - root, 0.0))
    shared = 0
    for n in range(count):
        v, u = rows[n] - row, columns[n] - column
        shared += m02 * v * v - 2 * m11 * v * u + m20 * u * u < 4 * (m20 * m02 - m11**2)
    overlap = shared / (count + max(math.pi * major * minor - shared, 0.0))
    return row, column, major, minor, math.atan2(2 * m11, m20 - m02) / 2, overlap
