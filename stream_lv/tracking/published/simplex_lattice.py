"""The simplex mesh: every vertex has three neighbors, whose plane gives its normal."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.core.surface import Surface, build_ring_faces, compute_directions
from stream_lv.tracking.surface_sampling import interpolate_radii


@dataclass(frozen=True, eq=False)
class SimplexLattice:
    """The dual of a triangulation made of staggered rings, an apex point and a base point.

    The first `rows · columns` vertices form a grid, from the base to the apex and counterclockwise as
    seen from the apex. The fan around the apex follows, then the fan around the base, each of
    `columns / 2` vertices.

    Attributes
    ----------
    rays
        (n, 3) each vertex's direction in a `Surface`'s coordinates. The base fan's lie in the rim.
    neighbors
        (n, 3) counterclockwise as seen from outside.
    """

    rows: int
    columns: int
    rays: np.ndarray
    neighbors: np.ndarray

    def compute_vertices(self, surface: Surface) -> np.ndarray:
        """(n, 3) the vertices laid on a surface, in mm."""
        return (self.rays * interpolate_radii(surface, self.rays)[:, None]) @ surface.axes + surface.base


@cache
def build_simplex_lattice(rows: int, columns: int) -> SimplexLattice:
    """The mesh with `columns` vertices (an even number) in each of `rows` slices."""
    points = columns // 2
    faces = build_ring_faces(rows + 1, points)
    sharing = {(a, b): face for face, corners in enumerate(faces) for a, b in _list_edges(corners)}
    neighbors = np.array([[sharing[b, a] for a, b in _list_edges(corners)] for corners in faces])

    # Each ring is turned half a step from the next, which sets the faces' centers on a brick pattern.
    ring, point = np.divmod(np.arange(rows * points), points)
    level = np.concatenate([np.full(points, -0.4), ring + 2 / 3, ring + 1 / 3, np.full(points, rows + 0.3)])
    fan = 2 * np.arange(points)
    column = np.concatenate([fan + 1, 2 * point - ring, 2 * point - ring + 1, fan - rows + 1]) % columns
    row = np.concatenate([np.full(points, rows), rows - 1 - ring, rows - 1 - ring, np.full(points, rows + 1)])
    order = np.lexsort((column, row))

    # These elevations space the rows about evenly along a ventricle three times as long as its radius.
    up = (rows + 0.3 - level) / (rows + 1.1)
    elevation = 0.5 * np.arcsin(up) + 0.5 * up * math.pi / 2
    rays = compute_directions(elevation, 2 * math.pi * column / columns)
    return SimplexLattice(rows, columns, rays[order], np.argsort(order)[neighbors[order]])


def _list_edges(corners: np.ndarray) -> list[tuple[int, int]]:
    a, b, c = corners.tolist()
    return [(a, b), (b, c), (c, a)]


@kernel
def compute_simplex_normals(vertices: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """(n, 3) outward unit normals of the planes through each vertex's three neighbors."""
    normals = np.empty((len(neighbors), 3))
    for n in range(len(neighbors)):
        a, b, c = neighbors[n, 0], neighbors[n, 1], neighbors[n, 2]
        squared = 1e-24
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            normals[n, axis] = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            normals[n, axis] -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            squared += normals[n, axis] ** 2
        for axis in range(3):
            normals[n, axis] /= math.sqrt(squared)
    return normals
