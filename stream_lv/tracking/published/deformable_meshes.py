"""The two published meshes: where their vertices lie, which way they search, and what keeps them smooth."""

from typing import Protocol

import numpy as np

from stream_lv.core.surface import Surface, compute_directions
from stream_lv.tracking.published.simplex_lattice import build_simplex_lattice, compute_simplex_normals
from stream_lv.tracking.surface_sampling import interpolate_radii

VERTICES_PER_SLICE = 20


class DeformableMesh(Protocol):
    """A mesh initial on one wall.

    Attributes
    ----------
    vertices
        (n, 3) in mm, at the start.
    neighbors
        (n, any) indices. Those outside 0 to n − 1 are not vertices.
    constants
        The weights of momentum, the internal force and the filter's estimate.
    """

    vertices: np.ndarray
    neighbors: np.ndarray
    constants: tuple[float, float, float]

    def compute_normals(self, vertices: np.ndarray) -> np.ndarray:
        """(n, 3) outward unit vectors along which to search."""

    def compute_internal_force(self, vertices: np.ndarray) -> np.ndarray:
        """(n, 3) in mm."""


class SimplexMesh:
    """Every vertex has three neighbors. Those that close the base slide in the mitral plane."""

    constants = (0.1, 0.3, 0.2)

    def __init__(self, surface: Surface, slices: int) -> None:
        lattice = build_simplex_lattice(slices, VERTICES_PER_SLICE)
        initial, free = lattice.compute_vertices(surface), len(lattice.rays) - VERTICES_PER_SLICE // 2
        self.vertices, self.neighbors = initial[:free], lattice.neighbors[:free]
        self._anchors = lattice.neighbors[free:].min(axis=1)
        self._rim = initial[free:]
        up = surface.normal
        self._in_plane = np.eye(3) - np.outer(up, up)
        second = lattice.neighbors[self.neighbors].reshape(free, 9)
        second = second[second != np.arange(free)[:, None]].reshape(free, 6)
        nine = np.hstack([self.neighbors, second])
        self._second_order_neighbors = np.where(nine < free, nine, np.arange(free)[:, None])

    def _append_base_vertices(self, vertices: np.ndarray) -> np.ndarray:
        return np.vstack([vertices, self._rim + (vertices - self.vertices)[self._anchors] @ self._in_plane])

    def compute_normals(self, vertices: np.ndarray) -> np.ndarray:
        return compute_simplex_normals(self._append_base_vertices(vertices), self.neighbors)

    def compute_internal_force(self, vertices: np.ndarray) -> np.ndarray:
        """Towards the point over the neighbors' center, at the mean height of the nine nearest vertices."""
        normals = self.compute_normals(vertices)
        to_center = self._append_base_vertices(vertices)[self.neighbors].mean(axis=1) - vertices
        heights = -(to_center * normals).sum(axis=1)
        return to_center + heights[self._second_order_neighbors].mean(axis=1, keepdims=True) * normals


class ConicMesh:
    """Rings from base to apex that stay in their planes, and last an apex that moves along the axis."""

    constants = (0.1, 0.2, 0.3)

    def __init__(self, surface: Surface, slices: int) -> None:
        self._up = surface.normal
        rays = compute_directions(
            np.linspace(0, np.pi / 2, 64),
            2 * np.pi * np.arange(VERTICES_PER_SLICE)[:, None] / VERTICES_PER_SLICE,
        )
        meridians = rays * interpolate_radii(surface, rays)[..., None]
        heights = surface.radii[0] * (np.arange(slices) + 0.25) / slices
        local = [
            [np.interp(heights, np.maximum.accumulate(line[:, 2]), part) for part in line.T]
            for line in meridians
        ]
        rings = np.transpose(local, (2, 0, 1))
        rings[..., 2] = heights[:, None]
        self.vertices = np.vstack([rings.reshape(-1, 3) @ surface.axes + surface.base, surface.apex])

        index = np.arange(slices * VERTICES_PER_SLICE).reshape(slices, VERTICES_PER_SLICE)
        above = np.minimum(index + VERTICES_PER_SLICE, index.size)
        around = np.stack(
            [np.roll(index, 1, 1), np.roll(index, -1, 1), index - VERTICES_PER_SLICE, above], axis=-1
        )
        self.neighbors = np.vstack([around.reshape(-1, 4), index[-1, :: VERTICES_PER_SLICE // 4]])

    @staticmethod
    def _get_rings(vertices: np.ndarray) -> np.ndarray:
        return vertices[:-1].reshape(-1, VERTICES_PER_SLICE, 3)

    def compute_normals(self, vertices: np.ndarray) -> np.ndarray:
        rings = self._get_rings(vertices)
        outward = np.cross(np.roll(rings, -1, 1) - np.roll(rings, 1, 1), self._up).reshape(-1, 3)
        return np.vstack([outward / (np.linalg.norm(outward, axis=1, keepdims=True) + 1e-12), self._up])

    def compute_internal_force(self, vertices: np.ndarray) -> np.ndarray:
        """Each radius towards the mean of its own and the adjacent rings, and towards even spacing."""
        rings = self._get_rings(vertices)
        arcs = np.linalg.norm(np.roll(rings, 1, 1) - np.roll(rings, -1, 1), axis=2, keepdims=True) + 1e-12
        centers = (arcs * rings).sum(axis=1, keepdims=True) / arcs.sum(axis=1, keepdims=True)
        radii = np.linalg.norm(rings - centers, axis=2, keepdims=True) + 1e-12
        outward, means = (rings - centers) / radii, radii.mean(axis=(1, 2))
        target_radii = np.convolve(np.concatenate([means[:1], means, [0]]), np.ones(3) / 3, "valid")
        along = np.cross(self._up, outward)
        to_middle = (np.roll(rings, 1, 1) + np.roll(rings, -1, 1)) / 2 - rings
        force = (target_radii[:, None, None] - radii) * outward + (to_middle * along).sum(
            axis=2, keepdims=True
        ) * along
        tip = centers[-1, 0] + (centers[-1, 0] - centers[-2, 0]) * 0.75 - vertices[-1]
        return np.vstack([force.reshape(-1, 3), tip])
