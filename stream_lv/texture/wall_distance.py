"""Where each cell of a grid lies relative to the expected walls."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.surface import RAYS, RINGS, SECTORS, Ventricle

LEVELS, SIDES = 6, 6
"""The wall is divided into zones: levels from base to apex, each with several sides."""

ZONES = LEVELS * SIDES

_TABLE = 96


def _build_vertex_table() -> np.ndarray:
    """The vertex nearest to each direction, tabulated over the stereographic disc to avoid arctangents."""
    u, v = (np.indices((_TABLE, _TABLE)).reshape(2, -1) + 0.5) * 2 / _TABLE - 1
    ring = np.minimum(np.rint(np.arctan(np.hypot(u, v)) * 4 * RINGS / math.pi), RINGS)
    sector = np.rint(np.arctan2(v, u) * SECTORS / (2 * math.pi)) % SECTORS
    return np.where(ring == 0, 0, 1 + (ring - 1) * SECTORS + sector).astype(np.uint16)


_VERTEX = _build_vertex_table()
_LEVEL = np.minimum(RAYS[:, 2] * LEVELS, LEVELS - 1).astype(int)
_ZONE = (_LEVEL * SIDES + (np.arange(len(RAYS)) - 1) % SECTORS * SIDES // SECTORS).astype(np.uint8)


class WallDistanceField(NamedTuple):
    """Per cell (z, y, x): float32 mm outside the endocardium, mm outside the epicardium and mm on the
    ventricle's side of the mitral plane, and the uint8 zone, `level * SIDES + side`."""

    inner: np.ndarray
    outer: np.ndarray
    height: np.ndarray
    zone: np.ndarray


def compute_wall_distances(guide: Ventricle, grid: Geometry, shape: tuple[int, ...]) -> WallDistanceField:
    """Locate a grid's cells. Beyond the mitral plane, the walls carry on as a tube."""
    inverse, walls = _build_wall_tables(guide)
    inner, outer, height = np.empty((3, *shape), np.float32)
    found = WallDistanceField(inner, outer, height, np.empty(shape, np.uint8))
    first = ((grid.origin_mm - guide.endo.base) @ inverse).astype(np.float32)
    steps = (grid.steps @ inverse).astype(np.float32)
    _fill_wall_distances(
        first, steps, np.float32(1 / math.hypot(*inverse[:, 2])), walls, _VERTEX, _ZONE, *found
    )
    return found


@lru_cache(maxsize=4)
def _build_wall_tables(guide: Ventricle) -> tuple[np.ndarray, np.ndarray]:
    """The map from mm to the guide's coordinates, and its `_compute_ray_radii`."""
    inverse, epi_inverse = np.linalg.inv(np.array([guide.endo.axes, guide.epi.axes]))
    to_epi = guide.endo.axes @ epi_inverse
    return inverse, _compute_ray_radii(guide.endo.radii, guide.epi.radii, inverse, to_epi, RAYS, _VERTEX)


@kernel
def _find_table_entry(x: np.float32, y: np.float32, z: np.float32) -> tuple[np.float32, np.int32]:
    """A point's distance from the base center, and its direction's entry in the table of vertices."""
    z = max(z, np.float32(1e-6))
    distance = np.sqrt(x * x + y * y + z * z)
    scale, middle = np.float32(_TABLE / 2 - 0.01) / (distance + z), np.float32(_TABLE / 2)
    return distance, np.int32(np.int32(x * scale + middle) * _TABLE + np.int32(y * scale + middle))


@kernel
def _compute_ray_radii(
    endo: np.ndarray,
    epi: np.ndarray,
    inverse: np.ndarray,
    to_epi: np.ndarray,
    rays: np.ndarray,
    vertex: np.ndarray,
) -> np.ndarray:
    """Along each endocardial ray: both walls' radii, and the mm across the wall per unit of radius."""
    walls = np.empty((len(rays), 3), np.float32)
    epi_direction = np.empty(3, np.float32)
    for n in range(len(rays)):
        x, y, z, gradient = rays[n, 0], rays[n, 1], rays[n, 2], 0.0
        for axis in range(3):
            epi_direction[axis] = x * to_epi[0, axis] + y * to_epi[1, axis] + z * to_epi[2, axis]
            gradient += (x * inverse[axis, 0] + y * inverse[axis, 1] + z * inverse[axis, 2]) ** 2
        length, entry = _find_table_entry(epi_direction[0], epi_direction[1], epi_direction[2])
        walls[n, 0], walls[n, 1], walls[n, 2] = endo[n], epi[vertex[entry]] / length, 1 / math.sqrt(gradient)
    return walls


@kernel
def _fill_wall_distances(
    first: np.ndarray,
    steps: np.ndarray,
    length_mm: np.float32,
    walls: np.ndarray,
    vertex: np.ndarray,
    zones: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    height: np.ndarray,
    zone: np.ndarray,
) -> None:
    planes, rows, columns = zone.shape
    area = rows * columns
    local, entries = np.empty((4, area), np.float32), np.empty(area, np.int32)
    for axis in range(3):
        for j in range(rows):
            for i in range(columns):
                local[axis, j * columns + i] = first[axis] + j * steps[1, axis] + i * steps[2, axis]
    xs, ys, zs, distances = local[0], local[1], local[2], local[3]
    for k in range(planes):
        x, y, z = np.float32(k * steps[0, 0]), np.float32(k * steps[0, 1]), np.float32(k * steps[0, 2])
        inners, outers, heights, sides = (
            inner[k].ravel(),
            outer[k].ravel(),
            height[k].ravel(),
            zone[k].ravel(),
        )
        for n in range(area):
            distances[n], entries[n] = _find_table_entry(xs[n] + x, ys[n] + y, zs[n] + z)
            heights[n] = (zs[n] + z) * length_mm
        for n in range(area):
            ray, distance = vertex[np.uintp(entries[n])], distances[n]
            endo, epi, scale = walls[ray, 0], walls[ray, 1], walls[ray, 2]
            inners[n], outers[n], sides[n] = (distance - endo) * scale, (distance - epi) * scale, zones[ray]
