"""The variogram fit of a stream, computed only where it is needed and has changed."""

from functools import lru_cache

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import Texture
from stream_lv.core.surface import Pose
from stream_lv.models.ray_grid import VENTRICLE_RAYS
from stream_lv.texture.simd import exact_kernel, make_read_only_view
from stream_lv.texture.variogram import DISTANCES, VariogramKernel, fit_power_law

_BAND_SCALE = 1.05
"""The size of the band against the ellipsoid that the segmenter's rays fill."""


def build_cell_grid(region: Frame, stride: int) -> tuple[Geometry, tuple[int, ...]]:
    """The geometry and shape of the grid that holds every `stride`-th voxel."""
    return _subsample_geometry(region.geometry, stride), tuple(
        -(-size // stride) for size in region.voxels.shape
    )


@lru_cache(maxsize=16)
def _subsample_geometry(geometry: Geometry, stride: int) -> Geometry:
    return geometry.subgrid(np.zeros(3), np.full(3, stride))


class IncrementalVariogram:
    """The state that one stream's fit carries from frame to frame, on one grid.

    The band and validity are tracked per block of 2³ cells. Changes in the image are tracked per
    cube of blocks, at least as wide as the window's halo.
    """

    def __init__(self, region: Frame, window: VariogramKernel, stride: int) -> None:
        self._window, self._stride, self._last = window, stride, region
        shape = build_cell_grid(region, stride)[1]
        self._blocks = region.geometry.subgrid(np.full(3, stride / 2), np.full(3, 2 * stride))
        self._valid = np.zeros([-(-size // 2) for size in shape], bool)
        self._cube = -(-max(window.halo, 8) // (2 * stride))
        self._sums, self._running = np.zeros((2, DISTANCES, *shape), np.float32)
        self._in_band = np.zeros_like(self._valid)
        self.computed_block_count = 0
        """How many blocks the last frame recomputed."""

    def is_compatible(self, region: Frame) -> bool:
        """Whether a frame lies on this object's grid."""
        return region.geometry == self._last.geometry and region.voxels.shape == self._last.voxels.shape

    def update(self, region: Frame, pose: Pose, blend: float) -> Texture:
        """Fit the next frame within reach of the pose's rays. The running sums keep the fraction `blend`.

        The band depends on the pose alone, so the maps tell the segmenter nothing of the previous surfaces.
        """
        extent = _BAND_SCALE * np.array(VENTRICLE_RAYS.extent)
        first = (pose.to_local(np.array(self._blocks.origin_mm)) - VENTRICLE_RAYS.center) / extent
        steps = self._blocks.steps @ pose.axes.T / (pose.length_mm**2 * extent)
        kept = _compute_blend_weights(first, steps, blend, self._in_band)
        changed = _mark_changes(
            make_read_only_view(region.voxels),
            make_read_only_view(self._last.voxels),
            2 * self._stride * self._cube,
        )
        shape = self._sums.shape[1:]
        stale, band = np.zeros((2, shape[0], 2), np.intp)
        self.computed_block_count, left, right = _plan_rows(
            kept, changed, self._cube, self._valid, shape, stale, band
        )
        self._window.sweep(region.voxels, self._sums, stale, (left, right), self._stride)
        self._last = region
        maps, inside = np.zeros((3, *shape), np.float32), np.zeros(shape, bool)
        _blend_and_fit(
            self._sums, self._running, kept, band, np.float32(-self._window.log_pairs), maps, inside
        )
        return Texture(maps[0], maps[1], maps[2], inside, self._stride)


@kernel
def _compute_blend_weights(
    first: np.ndarray, steps: np.ndarray, blend: float, in_band: np.ndarray
) -> np.ndarray:
    """Per block, the fraction of the running sums to keep, or −1 outside the band. Updates `in_band`.

    `first` (3,) and `steps` (3, 3) map block indices to coordinates in which the band is the unit ball.
    """
    kept = np.empty(in_band.shape, np.float32)
    for k in range(kept.shape[0]):
        for j in range(kept.shape[1]):
            for i in range(kept.shape[2]):
                squared = 0.0
                for axis in range(3):
                    squared += (
                        first[axis] + k * steps[0, axis] + j * steps[1, axis] + i * steps[2, axis]
                    ) ** 2
                kept[k, j, i] = blend * in_band[k, j, i] if squared < 1 else -1.0
                in_band[k, j, i] = squared < 1
    return kept


@kernel
def _mark_changes(now: np.ndarray, before: np.ndarray, side: int) -> np.ndarray:
    """Mark each cube of voxels in or beside which anything differs. The marks have a border of one."""
    depth, height, width = now.shape
    marks = np.zeros((depth // side + 3, height // side + 3, width // side + 3), np.bool_)
    for k in range(-(-depth // side)):
        for j in range(-(-height // side)):
            for i in range(-(-width // side)):
                if _is_changed(now, before, k * side, j * side, i * side, side):
                    for z in range(k, k + 3):
                        for y in range(j, j + 3):
                            marks[z, y, i] = marks[z, y, i + 1] = marks[z, y, i + 2] = True
    return marks


@kernel
def _is_changed(now: np.ndarray, before: np.ndarray, z0: int, y0: int, x0: int, side: int) -> bool:
    for z in range(z0, min(z0 + side, now.shape[0])):
        for y in range(y0, min(y0 + side, now.shape[1])):
            for x in range(x0, min(x0 + side, now.shape[2])):
                if now[z, y, np.uintp(x)] != before[z, y, np.uintp(x)]:
                    return True
    return False


@kernel
def _plan_rows(
    kept: np.ndarray,
    changed: np.ndarray,
    cube: int,
    valid: np.ndarray,
    shape: tuple[int, ...],
    stale: np.ndarray,
    band: np.ndarray,
) -> tuple[int, int, int]:
    """Find each plane's rows in the band and rows to compute; return the blocks' count and columns."""
    count, left, right = 0, shape[2], 0
    cubes = np.arange(valid.shape[2]) // cube + 1
    for k in range(valid.shape[0]):
        for j in range(valid.shape[1]):
            marks, is_needed, before = changed[k // cube + 1, j // cube + 1], False, count
            for i in range(valid.shape[2]):
                is_valid = valid[k, j, i] and not marks[cubes[i]]
                if kept[k, j, i] >= 0:
                    if not is_valid:
                        count, left, right = count + 1, min(left, 2 * i), max(right, 2 * i + 2)
                    is_valid = is_needed = True
                valid[k, j, i] = is_valid
            for plane in range(2 * k, min(2 * k + 2, shape[0])):
                if is_needed:
                    _extend_rows(band, plane, 2 * j, min(2 * j + 2, shape[1]))
                if count > before:
                    _extend_rows(stale, plane, 2 * j, min(2 * j + 2, shape[1]))
    return count, left, min(right, shape[2])


@kernel
def _extend_rows(rows: np.ndarray, plane: int, first: int, stop: int) -> None:
    if rows[plane, 1] == 0:
        rows[plane, 0] = first
    rows[plane, 1] = stop


@exact_kernel
def _blend_and_fit(
    sums: np.ndarray,
    running: np.ndarray,
    kept: np.ndarray,
    band: np.ndarray,
    offset: np.float32,
    maps: np.ndarray,
    inside: np.ndarray,
) -> None:
    planes, rows, columns = inside.shape
    weights, zero = np.empty(rows * columns, np.float32), np.float32(0)
    for k in range(planes):
        first, stop = band[k, 0], band[k, 1]
        count = (stop - first) * columns
        for j in range(first, stop if k % 2 == 0 else 0):
            for i in range(columns):
                weights[np.uintp((j - first) * columns + i)] = kept[k >> 1, j >> 1, np.uintp(i >> 1)]
        for r in range(DISTANCES):
            new, old = sums[r, k].ravel()[first * columns :], running[r, k].ravel()[first * columns :]
            for n in range(count):
                old[n] = new[n] + max(weights[n], zero) * (old[n] - new[n])
        at = np.uintp((k * rows + first) * columns)
        s, out, mask = running.reshape(DISTANCES, inside.size), maps.reshape(3, inside.size), inside.ravel()
        for n in range(count):
            m, used = at + np.uintp(n), np.float32(weights[n] >= 0)
            hurst, level, residual = fit_power_law(s[0, m], s[1, m], s[2, m], s[3, m])
            out[0, m], out[1, m], out[2, m] = hurst * used, (level + offset) * used, residual * used
        for n in range(count):
            mask[at + np.uintp(n)] = weights[n] >= 0
