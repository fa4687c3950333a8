"""The segmenter's boundaries as tissue classes on a grid that is aligned with its pose."""

import math
from functools import cache

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import Boundaries, Classes
from stream_lv.models.ray_grid import VENTRICLE_RAYS
from stream_lv.tracking.segmentation import COLUMNS, RAY_CENTER, ROWS, SAMPLES

_CELL = 0.032
"""The cells' side in LV lengths: 2.7 mm in an adult."""

_SHAPE = tuple(int(2 * extent / _CELL) for extent in VENTRICLE_RAYS.extent[::-1])
_FIRST_CELL = RAY_CENTER - _CELL * (np.array(_SHAPE[::-1]) - 1) / 2


def rasterize_boundaries(boundaries: Boundaries) -> Classes:
    """Labels from the walls' mean positions, and the probability of blood from the endocardium's moments."""
    pose = boundaries.pose
    blood, labels = np.full(_SHAPE, 0.5, np.float32), np.zeros(_SHAPE, np.uint8)
    walls = np.column_stack([*boundaries.mean, np.sqrt(boundaries.variance[0])]).astype(np.float32)
    _fill_cells(walls, *_build_cell_tables(), blood.reshape(-1), labels.reshape(-1))
    x, y, z = map(tuple, (pose.axes / pose.length_mm).tolist())
    cell_mm = _CELL * pose.length_mm
    geometry = Geometry((cell_mm, cell_mm, cell_mm), tuple(pose.to_mm(_FIRST_CELL).tolist()), (z, y, x))
    return Classes(blood, labels, geometry, boundaries)


@cache
def _build_cell_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For the n cells within reach: flat index, radius in samples, and four rays with weights (n, 4)."""
    local = _FIRST_CELL + _CELL * np.indices(_SHAPE).reshape(3, -1).T[:, ::-1]
    unit = (local - RAY_CENTER) / VENTRICLE_RAYS.extent
    radius = np.linalg.norm(unit, axis=1)
    cells = np.flatnonzero(radius < 1)
    x, y, z = unit[cells].T
    row, down = np.divmod((np.arctan2(np.hypot(x, y), z) * ROWS / math.pi - 0.5).clip(0, ROWS - 1.001), 1)
    column, along = np.divmod(np.arctan2(y, x) * COLUMNS / (2 * math.pi) - 0.5, 1)
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    rays = np.column_stack([(row + a) * COLUMNS + (column + b) % COLUMNS for a, b in corners])
    weights = np.column_stack([(1 - np.abs(a - down)) * (1 - np.abs(b - along)) for a, b in corners])
    radii = (SAMPLES * radius[cells]).astype(np.float32)
    return cells.astype(np.uint32), radii, rays.astype(np.uint16), weights.astype(np.float32)


@kernel
def _fill_cells(
    walls: np.ndarray,
    cells: np.ndarray,
    radii: np.ndarray,
    rays: np.ndarray,
    weights: np.ndarray,
    blood: np.ndarray,
    labels: np.ndarray,
) -> None:
    """`walls` (rays, 3) holds the endocardium's and the epicardium's position, and the former's deviation."""
    for n in range(len(cells)):
        if radii[n] > walls[rays[n, 0], 1] + np.float32(12):
            continue
        endo = epi = deviation = np.float32(0)
        for corner in range(4):
            ray, weight = rays[n, corner], weights[n, corner]
            endo += weight * walls[ray, 0]
            epi += weight * walls[ray, 1]
            deviation += weight * walls[ray, 2]
        if radii[n] < max(endo, epi):
            depth = (endo - radii[n]) / deviation
            labels[cells[n]] = 1 + (depth > 0)
            # Student's t distribution with two degrees of freedom has this cumulative distribution.
            blood[cells[n]] = np.float32(0.5) + depth / np.sqrt(np.float32(4) * depth * depth + np.float32(4))
