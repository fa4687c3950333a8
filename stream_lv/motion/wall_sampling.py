"""Trilinear sampling of a volume at material points inside the wall.

A cell lies between four adjacent nodes of the lattice. A patch is the inner or the outer half of a cell.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.motion.basis import get_template
from stream_lv.motion.lattice import RING_COUNT, SECTOR_COUNT, compute_tangents

_DEPTHS = np.array([-1.0, -0.6, -0.2, 0.2, 0.6, 1.0], np.float32)
"""From −1 at the endocardium to 1 at the epicardium."""

PATCH_DEPTHS = np.array([-0.6, 0.6])
DEPTH_COUNT = len(_DEPTHS)
_SPACING_MM = 2.1


class SamplePattern(NamedTuple):
    """Where the wall is sampled: n columns of `DEPTH_COUNT` samples, evenly spread on the template.

    Attributes
    ----------
    cell_nodes
        (cells, 4) each cell's nodes.
    cell_starts
        (cells + 1,) the index of each cell's first column, and then n.
    weights
        Float32 (n, 4) each column's bilinear weights of its cell's nodes.
    """

    cell_nodes: np.ndarray
    cell_starts: np.ndarray
    weights: np.ndarray


@cache
def get_sample_pattern() -> SamplePattern:
    nodes = np.arange(RING_COUNT * SECTOR_COUNT).reshape(RING_COUNT, SECTOR_COUNT)
    adjacent = np.roll(nodes, -1, axis=1)
    cell_nodes = np.stack([nodes[:-1], adjacent[:-1], nodes[1:], adjacent[1:]], axis=-1).reshape(-1, 4)
    sizes_mm = np.linalg.norm(compute_tangents(get_template()[0][nodes]), axis=-1)[..., 0].T
    weights = []
    for counts in np.round((sizes_mm[:-1] + sizes_mm[1:]) / (2 * _SPACING_MM)).clip(1):
        u, v = (each.ravel() for each in np.meshgrid(*((np.arange(n) + 0.5) / n for n in counts)))
        weights += [np.column_stack([(1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v])] * SECTOR_COUNT
    return SamplePattern(cell_nodes, np.cumsum([0, *map(len, weights)]), np.vstack(weights, dtype=np.float32))


def locate_samples(lattice: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Float32 (samples, 3) fractional voxel indices of the pattern's samples in `lattice`."""
    pattern = get_sample_pattern()
    points = np.empty((len(pattern.weights) * DEPTH_COUNT, 3), np.float32)
    _interpolate_lattice(geometry.to_index(lattice.reshape(3, -1, 3)).astype(np.float32), *pattern, points)
    return points


def sample_volume(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Float32 (4, n): the value and its z, y and x derivatives at float32 voxel indices `points` (n, 3)."""
    samples = np.empty((4, len(points)), np.float32)
    _sample_trilinear(volume, points, samples)
    return samples


@kernel
def _interpolate_lattice(
    lattice: np.ndarray,
    cell_nodes: np.ndarray,
    cell_starts: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
) -> None:
    for cell in range(len(cell_nodes)):
        for n in range(cell_starts[cell], cell_starts[cell + 1]):
            for axis in range(3):
                endo = mid = epi = np.float32(0)
                for k in range(4):
                    weight, node = weights[np.uint64(n), k], np.uint64(cell_nodes[cell, k])
                    endo += weight * lattice[0, node, axis]
                    mid += weight * lattice[1, node, axis]
                    epi += weight * lattice[2, node, axis]
                for k in range(DEPTH_COUNT):
                    slope = epi - mid if _DEPTHS[k] > 0 else mid - endo
                    points[np.uint64(n * DEPTH_COUNT + k), axis] = mid + _DEPTHS[k] * slope


@kernel
def _find_cell(
    shape: tuple[int, ...], points: np.ndarray, n: int
) -> tuple[np.uint64, np.float32, np.float32, np.float32]:
    """The flat index of the voxel before a point (clamped to the volume), and the point's offsets."""
    zero = np.float32(0)
    z = min(points[n, 0], np.float32(shape[0] - 2)) if points[n, 0] > 0 else zero  # also for NaN
    y = min(points[n, 1], np.float32(shape[1] - 2)) if points[n, 1] > 0 else zero
    x = min(points[n, 2], np.float32(shape[2] - 2)) if points[n, 2] > 0 else zero
    k, j, i = np.int32(z), np.int32(y), np.int32(x)
    return (
        np.uint64((k * shape[1] + j) * shape[2] + i),
        z - np.float32(k),
        y - np.float32(j),
        x - np.float32(i),
    )


@kernel
def _sample_trilinear(volume: np.ndarray, points: np.ndarray, samples: np.ndarray) -> None:
    flat, one = volume.ravel(), np.uint64(1)
    row, plane = np.uint64(volume.shape[2]), np.uint64(volume.shape[1] * volume.shape[2])
    for n in range(len(points)):
        index, z, y, x = _find_cell(volume.shape, points, n)
        a, b, c, d = flat[index], flat[index + row], flat[index + plane], flat[index + plane + row]
        index += one
        da, db = flat[index] - a, flat[index + row] - b
        dc, dd = flat[index + plane] - c, flat[index + plane + row] - d
        a, b, c, d = a + x * da, b + x * db, c + x * dc, d + x * dd
        near, far = a + y * (b - a), c + y * (d - c)
        near_slope, far_slope = da + y * (db - da), dc + y * (dd - dc)
        samples[0, n], samples[1, n] = near + z * (far - near), far - near
        samples[2, n], samples[3, n] = b - a + z * (d - c - b + a), near_slope + z * (far_slope - near_slope)
