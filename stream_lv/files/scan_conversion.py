"""Resample beam-space volumes onto a Cartesian grid.

The mapping is separable. Each plane is resampled from (beam, sample) to (ρ, x), and each output row along x
is then a blend of four rows of those planes. Both tables are 2D, and the second pass vectorizes.
"""

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.files.frustum import Frustum

_ONE = 256
"""1.0 in the fixed-point weights."""
_LANE_COUNT = 4
_HALF_IN_EACH_LANE = np.uint64(0x0080_0080_0080_0080)


class ScanConverter:
    """Linear interpolation onto `frustum.grid`. Voxels outside the frustum are 0. It is thread-safe."""

    def __init__(self, frustum: Frustum) -> None:
        geometry, self._shape = frustum.grid
        self._beam_shape = frustum.shape
        z, y, x = (
            origin + spacing * np.arange(size)
            for origin, spacing, size in zip(
                geometry.origin_mm[::-1], geometry.spacing_mm, self._shape, strict=True
            )
        )
        (min_radius_mm, _), (max_radius_mm, _) = frustum.fan_bounds_mm
        radius_count = (
            int(np.clip((max_radius_mm - min_radius_mm) / geometry.spacing_mm[0], 0, 2 * len(z))) + 2
        )
        radii_mm = np.linspace(min_radius_mm, max_radius_mm, radius_count)

        depths_mm = radii_mm[:, None] + frustum.pivot_mm
        beams, beam_weights, in_fan = _find_knot_intervals(np.arctan2(x, depths_mm), frustum.beam_angles)
        samples, sample_weights, in_range = _find_knot_intervals(np.hypot(x, depths_mm), frustum.ranges_mm)
        is_inside = in_fan & in_range
        self._fan_offsets = (beams * len(frustum.ranges_mm) + samples).astype(np.uint32)
        self._fan_weights = _quantize_weights(beam_weights, sample_weights, is_inside)
        first, end = is_inside.argmax(axis=1), len(x) - is_inside[:, ::-1].argmax(axis=1)
        self._fan_columns = (np.stack([first, end], axis=1) * is_inside.any(axis=1)[:, None]).astype(
            np.uint32
        )

        heights_mm = z[:, None] - frustum.pivot_mm
        planes, plane_weights, in_sweep = _find_knot_intervals(
            np.arctan2(y, heights_mm), frustum.plane_angles
        )
        rows, row_weights, in_radius = _find_knot_intervals(np.hypot(y, heights_mm), radii_mm)
        self._sweep_indices = np.stack([planes, rows], axis=-1).astype(np.uint32)
        self._sweep_weights = _quantize_weights(plane_weights, row_weights, in_sweep & in_radius)

    def __call__(self, beams: np.ndarray) -> np.ndarray:
        """Convert a uint8 (plane, beam, sample) volume to a uint8 (z, y, x) volume."""
        if beams.shape != self._beam_shape or beams.dtype != np.uint8:
            raise ValueError(
                f"expected uint8 beams of shape {self._beam_shape}, not {beams.dtype} {beams.shape}"
            )
        flat_planes = np.ascontiguousarray(beams).reshape(len(beams), -1)
        flat_planes.flags.writeable = False  # one compiled signature serves read-only buffers too
        fans = np.empty((len(beams), *self._fan_offsets.shape), np.uint8)
        _resample_fans(
            flat_planes, beams.shape[2], self._fan_offsets, self._fan_weights, self._fan_columns, fans
        )
        voxels = np.zeros(self._shape, np.uint8)
        _blend_rows(fans, self._sweep_indices, self._sweep_weights, self._fan_columns, voxels)
        return voxels


def _find_knot_intervals(values: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each value: its interval of the monotonic `knots`, its fraction of that, and whether it has one."""
    order = np.argsort(knots)
    positions = np.interp(values, knots[order], order)
    indices = np.minimum(positions.astype(int), len(knots) - 2)
    return indices, positions - indices, (values >= knots.min()) & (values <= knots.max())


def _quantize_weights(outer: np.ndarray, inner: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """(..., 4) uint16 bilinear weights that sum to `_ONE`, or to 0 outside."""
    weights = np.stack(
        [(1 - outer) * (1 - inner), (1 - outer) * inner, outer * (1 - inner), outer * inner], -1
    )
    quantized = np.diff(np.rint(np.cumsum(weights, axis=-1) * _ONE), axis=-1, prepend=0)
    return (quantized * is_inside[..., None]).astype(np.uint16)


@kernel
def _resample_fans(
    planes: np.ndarray,
    sample_count: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    fans: np.ndarray,
) -> None:
    """Fill the (plane, ρ, x) `fans` within the `columns` range of each row.

    All planes share the table, so four are interpolated at once, in the 16-bit lanes of a uint64.
    """
    one, stride, last = np.uint64(1), np.uint64(sample_count), len(planes) - 1
    packed, totals = np.empty(planes.shape[1], np.uint64), np.empty(offsets.shape[1], np.uint64)
    for first_plane in range(0, len(planes), _LANE_COUNT):
        p0, p1 = planes[first_plane], planes[min(first_plane + 1, last)]
        p2, p3 = planes[min(first_plane + 2, last)], planes[min(first_plane + 3, last)]
        for k in range(len(packed)):
            low, high = np.uint64(p0[k]) | np.uint64(p1[k]) << 16, np.uint64(p2[k]) | np.uint64(p3[k]) << 16
            packed[k] = np.uint64(low) | np.uint64(high) << 32
        for row in range(len(offsets)):
            first, end = columns[row, 0], columns[row, 1]
            row_offsets, row_weights = offsets[row, first:end], weights[row, first:end]
            for x in range(len(row_offsets)):
                offset = np.uint64(row_offsets[x])
                total = _HALF_IN_EACH_LANE + np.uint64(row_weights[x, 0]) * packed[offset]
                total += np.uint64(row_weights[x, 1]) * packed[offset + one]
                total += np.uint64(row_weights[x, 2]) * packed[offset + stride]
                totals[x] = total + np.uint64(row_weights[x, 3]) * packed[offset + stride + one]
            for lane in range(min(_LANE_COUNT, len(planes) - first_plane)):
                target, shift = fans[first_plane + lane, row, first:end], np.uint64(16 * lane + 8)
                for x in range(len(target)):
                    target[x] = totals[x] >> shift


@kernel
def _blend_rows(
    fans: np.ndarray, indices: np.ndarray, weights: np.ndarray, columns: np.ndarray, voxels: np.ndarray
) -> None:
    for z in range(voxels.shape[0]):
        for y in range(voxels.shape[1]):
            w0, w1, w2, w3 = weights[z, y, 0], weights[z, y, 1], weights[z, y, 2], weights[z, y, 3]
            if w0 + w1 + w2 + w3 == 0:
                continue
            plane, row = np.int64(indices[z, y, 0]), np.int64(indices[z, y, 1])
            first, end = max(columns[row, 0], columns[row + 1, 0]), min(columns[row, 1], columns[row + 1, 1])
            a, b = fans[plane, row, first:end], fans[plane, row + 1, first:end]
            c, d = fans[plane + 1, row, first:end], fans[plane + 1, row + 1, first:end]
            target = voxels[z, y, first:end]
            for x in range(len(target)):
                target[x] = (
                    np.uint16(w0 * a[x] + w1 * b[x] + w2 * c[x] + w3 * d[x] + np.uint16(_ONE // 2)) >> 8
                )
