"""Trilinear samples of a volume along straight lines."""

from functools import cache

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.surface import Pose
from stream_lv.models.ray_grid import RayGrid

IN_SECTOR = 0.4
"""The gray level of a sample above which it lies inside the sector."""


def sample_profiles(
    volume: np.ndarray,
    geometry: Geometry,
    centers: np.ndarray,
    steps: np.ndarray,
    samples: int,
    outside: float = 0.0,
) -> np.ndarray:
    """(samples, n) float32 values of a (z, y, x) volume along lines with centers and steps (n, 3)."""
    values = np.zeros((samples, len(centers)), np.float32)
    if min(volume.shape) < 2:
        return values + np.float32(outside)
    starts = geometry.to_index(centers - steps * ((samples - 1) / 2))
    _add_profiles(volume, starts, steps @ geometry.inverse_steps, outside, values)
    return values


def sample_rays(
    volume: np.ndarray, geometry: Geometry, pose: Pose, rays: RayGrid, samples: int, oversampling: int = 1
) -> np.ndarray:
    """(samples, rows, columns) float32 values, each the mean of `oversampling`² adjacent rays. 0 outside."""
    values = np.zeros((samples, rays.rows * rays.columns), np.float32)
    if min(volume.shape) >= 2:
        center = geometry.to_index(pose.to_mm(np.array(rays.center)))
        for steps in _split_vectors(rays, oversampling) @ (pose.axes @ geometry.inverse_steps / samples):
            _add_profiles(volume, center + steps / 2, steps, 0.0, values)
        values *= 1 / oversampling**2
    return values.reshape(samples, rays.rows, rays.columns)


@cache
def _split_vectors(rays: RayGrid, oversampling: int) -> np.ndarray:
    """(oversampling², rows · columns, 3) the rays that are averaged into each profile."""
    vectors = rays.build_vectors(oversampling).reshape(rays.rows, oversampling, rays.columns, oversampling, 3)
    return vectors.transpose(1, 3, 0, 2, 4).reshape(oversampling**2, -1, 3)


_CHUNK = 96


@kernel
def _add_profiles(
    volume: np.ndarray, starts: np.ndarray, steps: np.ndarray, outside: float, values: np.ndarray
) -> None:
    """Index arithmetic and interpolation vectorize, so they are separate loops from the gather."""
    depth, height, width = volume.shape
    flat, out = volume.ravel(), values.ravel()
    one, row, plane = np.uint64(1), np.uint64(width), np.uint64(width * height)
    last_z, last_y, last_x = np.float32(depth - 1), np.float32(height - 1), np.float32(width - 1)
    ray, fraction = np.zeros((6, _CHUNK), np.float32), np.empty((3, _CHUNK), np.float32)
    first, pairs = np.empty(_CHUNK, np.int32), np.empty((4, 2 * _CHUNK), volume.dtype)
    for begin in range(0, len(starts), _CHUNK):
        count = min(_CHUNK, len(starts) - begin)
        for n in range(count):
            for axis in range(3):
                ray[axis, n], ray[3 + axis, n] = starts[begin + n, axis], steps[begin + n, axis]
        for s in range(len(values)):
            t = np.float32(s)
            for n in range(count):
                z, y, x = ray[0, n] + t * ray[3, n], ray[1, n] + t * ray[4, n], ray[2, n] + t * ray[5, n]
                inside = (z >= 0) & (z < last_z) & (y >= 0) & (y < last_y) & (x >= 0) & (x < last_x)
                k, j, i = np.floor(z), np.floor(y), np.floor(x)
                first[n] = (np.int32(k) * height + np.int32(j)) * width + np.int32(i) if inside else 0
                fraction[0, n], fraction[1, n], fraction[2, n] = (
                    z - k if inside else np.float32(-1),
                    y - j,
                    x - i,
                )
            for n in range(count):
                for edge, offset in enumerate((np.uint64(0), row, plane, plane + row)):
                    at = np.uint64(first[n]) + offset
                    pairs[edge, 2 * n], pairs[edge, 2 * n + 1] = flat[at], flat[at + one]  # one wide load
            target = np.uint64(s * len(starts) + begin)
            for n in range(count):
                z, y, x, a, b = fraction[0, n], fraction[1, n], fraction[2, n], 2 * n, 2 * n + 1
                near = _interpolate(
                    _interpolate(pairs[0, a], pairs[0, b], x), _interpolate(pairs[1, a], pairs[1, b], x), y
                )
                far = _interpolate(
                    _interpolate(pairs[2, a], pairs[2, b], x), _interpolate(pairs[3, a], pairs[3, b], x), y
                )
                value = _interpolate(near, far, z)  # outside the condition, or the loop would not vectorize
                out[target + np.uint64(n)] += value if z >= 0 else np.float32(outside)


@kernel
def _interpolate(a: np.float32, b: np.float32, fraction: np.float32) -> np.float32:
    return np.float32(a) + fraction * (np.float32(b) - np.float32(a))
