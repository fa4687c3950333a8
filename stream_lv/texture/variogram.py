"""Local variograms: window sums of absolute differences at four distances, and their power-law fit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_lv.core.frame import Geometry, Triple
from stream_lv.errors import InputError
from stream_lv.texture.simd import (
    allocate_aligned_zeros,
    biased_log2,
    compute_box_sum,
    copy_run,
    exact_kernel,
    inline_kernel,
    make_read_only_view,
    make_taps,
    multiply_add,
)

DISTANCES = 4
MAX_WINDOW = 101

_LOGS = np.log2(np.arange(1, DISTANCES + 1))
_, _X2, _X3, _X4 = _LOGS.astype(np.float32)
_, _W2, _W3, _W4 = ((_LOGS - _LOGS.mean()) / (DISTANCES * _LOGS.var())).astype(np.float32)
_LN2 = np.float32(math.log(2))
_STRIP_VOXELS = 13_000  # per plane, so that a strip's rings of planes stay in the second-level cache


@dataclass(frozen=True)
class VariogramKernel:
    """Per array axis: the voxels in one unit of distance, and the odd width of the window in voxels."""

    steps: tuple[int, ...]
    widths: tuple[int, ...]

    @classmethod
    def choose(cls, spacing_mm: Triple | None, window: int, window_mm: float | None) -> VariogramKernel:
        """Step further along axes that are much finer than the coarsest, and widen the window to match."""
        if window < 1 or window % 2 != 1:
            raise InputError(f"window must be an odd number of voxels, such as 7, not {window}")
        if window_mm is not None and (spacing_mm is None or not 0 < window_mm < math.inf):
            raise InputError(f"window_mm must be a positive length and needs spacing_mm; got {window_mm}")
        spacing = (
            (1.0, 1.0, 1.0)
            if spacing_mm is None
            else Geometry(tuple(np.ravel(spacing_mm).tolist())).spacing_mm
        )
        steps = tuple(int(min(max(spacing) / size + 0.25, 8)) for size in spacing)
        spans = [window * step for step in steps] if window_mm is None else [window_mm / s for s in spacing]
        if max(spans) > MAX_WINDOW:
            raise InputError(f"the window spans {max(spans):.0f} voxels; the limit is {MAX_WINDOW}")
        return cls(steps, tuple(int(span) | 1 for span in spans))

    @property
    def halo(self) -> int:
        """How many voxels away, at max_strip_rows, a voxel still affects the fit."""
        return max(width // 2 + 2 * step for width, step in zip(self.widths, self.steps, strict=True))

    @property
    def log_pairs(self) -> float:
        """The logarithm of the number of pairs in a window, at each distance."""
        return math.log(3 * math.prod(self.widths))

    def sweep(
        self,
        voxels: np.ndarray,
        out: np.ndarray,
        rows: np.ndarray,
        columns: tuple[int, int],
        stride: int = 1,
        log_scale: float = 0.0,
    ) -> None:
        """Fill part of a grid that holds every `stride`-th voxel.

        Parameters
        ----------
        voxels
            (z, y, x) C-contiguous uint8 or float32.
        out
            Float32 (channels, z, y, x). Four channels get the window sums at each distance. With a
            stride of 1, one gets the Hurst exponent, and three get that, the level and the residual.
        rows, columns
            (z, 2) first and stop rows to fill in each plane of the grid, and the same for all columns.
        log_scale
            Added to the level.
        """
        exact = voxels.dtype == np.uint8 and 3 * 255 * self.widths[1] * self.widths[2] < 2**16
        voxels = make_read_only_view(voxels if exact else voxels.astype(np.float32, copy=False))
        accumulator_like = np.empty(0, np.uint16 if exact else np.float32)
        offset = np.float32(log_scale - self.log_pairs)
        nonempty = rows[rows[:, 0] < rows[:, 1]]
        if len(nonempty) == 0:
            return
        top, height = nonempty.min(), nonempty.max() - nonempty.min()
        max_strip_rows = max(
            _STRIP_VOXELS // ((columns[1] - columns[0]) * stride + 2 * self.halo), 3 * self.halo
        )
        strips = math.ceil(height / max_strip_rows)
        for n in range(strips):
            strip = np.minimum(np.maximum(rows, top + height * n // strips), top + height * (n + 1) // strips)
            _sweep_planes(
                voxels, self.steps, self.widths, accumulator_like, out, strip, *columns, stride, offset
            )


@inline_kernel
def fit_power_law(
    s1: np.float32, s2: np.float32, s3: np.float32, s4: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Slope, intercept and residual sum of squares of log(sum) against log(distance); zeros where flat."""
    y1 = biased_log2(s1)
    y2, y3, y4 = biased_log2(s2) - y1, biased_log2(s3) - y1, biased_log2(s4) - y1
    slope = multiply_add(_W2, y2, multiply_add(_W3, y3, _W4 * y4))
    y2, y3, y4 = y2 - slope * _X2, y3 - slope * _X3, y4 - slope * _X4
    mean = (y2 + y3 + y4) * np.float32(1 / DISTANCES)
    y2, y3, y4 = y2 - mean, y3 - mean, y4 - mean
    level = (y1 - np.float32(127) + mean) * _LN2
    residual = (mean * mean + y2 * y2 + y3 * y3 + y4 * y4) * (_LN2 * _LN2)
    zero, is_textured = np.float32(0), min(min(s1, s2), min(s3, s4)) > np.float32(1e-30)
    return slope if is_textured else zero, level if is_textured else zero, residual if is_textured else zero


@exact_kernel
def _reflect_index(index: int, size: int) -> int:
    if 0 <= index < size:
        return index
    index %= 2 * size
    return min(index, 2 * size - 1 - index)


@exact_kernel
def _load_plane(
    voxels: np.ndarray, z: int, y0: int, x0: int, x1: int, row_offsets: np.ndarray, plane: np.ndarray
) -> None:
    """Copy columns `x0` to `x1` of the rows from `y0` to `row_offsets`, mirrored at the faces."""
    depth, height, width = voxels.shape
    z, first, stop = _reflect_index(z, depth), max(x0, 0), min(x1, width)
    for row in range(len(row_offsets)):
        line = (z * height + _reflect_index(y0 + row, height)) * width
        copy_run(plane, row_offsets[row] + first - x0, voxels, line + first, stop - first)
    for x in range(x0, x1):
        if not first <= x < stop:
            to, source = x - x0, _reflect_index(x, width) - x0
            for at in row_offsets:
                plane[np.uintp(at + to)] = plane[np.uintp(at + source)]


@inline_kernel
def _absolute_difference(a: Any, b: Any) -> Any:
    """|a − b| in the type of `a`, which may be unsigned."""
    return type(a)(max(a, b) - min(a, b))


@exact_kernel
def _sum_differences(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, e: np.ndarray, f: np.ndarray, out: np.ndarray
) -> None:
    for n in range(len(out)):
        out[n] = (
            _absolute_difference(a[n], b[n])
            + _absolute_difference(c[n], d[n])
            + _absolute_difference(e[n], f[n])
        )


@exact_kernel
def _replace_ring_slot(plane: np.ndarray, slot: np.ndarray, total: np.ndarray) -> None:
    """Put a plane of whole numbers in a slot of the ring, and keep `total` the exact sum of all slots."""
    for n in range(len(slot)):
        total[n] += np.float32(np.int32(np.int32(plane[n]) - np.int32(slot[n])))
        slot[n] = plane[n]


@exact_kernel
def _write_row(
    sums: np.ndarray,
    at: int,
    out: np.ndarray,
    k: int,
    j: int,
    left: int,
    right: int,
    stride: int,
    offset: np.float32,
) -> None:
    """Write one row of the output from the sums that start at `at`."""
    for i in range(right - left if len(out) == 1 else 0):
        n = np.uintp(at + i)
        out[0, k, j, np.uintp(left + i)] = fit_power_law(sums[0, n], sums[1, n], sums[2, n], sums[3, n])[0]
    for i in range(right - left if len(out) == 3 else 0):
        n, to = np.uintp(at + i), np.uintp(left + i)
        hurst, level, residual = fit_power_law(sums[0, n], sums[1, n], sums[2, n], sums[3, n])
        out[0, k, j, to], out[1, k, j, to], out[2, k, j, to] = hurst, level + offset, residual
    for r in range(DISTANCES if len(out) == DISTANCES else 0):
        if stride == 1:
            to = ((r * out.shape[1] + k) * out.shape[2] + j) * out.shape[3] + left
            copy_run(out, to, sums, r * sums.shape[1] + at, right - left)
        elif stride == 2:  # a constant stride vectorizes
            for i in range(right - left):
                out[r, k, j, np.uintp(left + i)] = sums[r, np.uintp(at + 2 * i)]
        else:
            for i in range(right - left):
                out[r, k, j, np.uintp(left + i)] = sums[r, np.uintp(at + stride * i)]


@exact_kernel
def _sweep_planes(
    voxels: np.ndarray,
    steps: tuple[int, ...],
    widths: tuple[int, ...],
    accumulator_like: np.ndarray,
    out: np.ndarray,
    rows: np.ndarray,
    left: int,
    right: int,
    stride: int,
    offset: np.float32,
) -> None:
    """Move through the slices with one ring of image planes, and one of their sums within the plane."""
    (sz, sy, sx), (wz, wy, wx) = steps, widths
    top, bottom, near, far = out.shape[2], 0, len(rows), -1
    for k in range(len(rows)):
        if rows[k, 0] < rows[k, 1]:
            top, bottom, near, far = min(top, rows[k, 0]), max(bottom, rows[k, 1]), min(near, k), k
    if far < 0:
        return
    # Element 0 of each scratch plane belongs to the first corner of the first window. Rows are split into
    # `stride` banks, so that flat loops can sum over the windows of every stride-th row alone.
    span = (right - left - 1) * stride + wx + 4 * sx
    pitch = (span + 15) // 16 * 16
    size = ((bottom - top) * pitch + 63) // 64 * 64
    bank_size = (size + (wy + 4 * sy + 2 * stride) // stride * pitch + 127) // 64 * 64
    row_offsets = np.empty((bottom - top) * stride + wy + 4 * sy, np.intp)
    for row in range(len(row_offsets)):
        row_offsets[row] = row % stride * bank_size + row // stride * pitch
    planes, area = 4 * sz + 1, stride * bank_size
    image = allocate_aligned_zeros(planes * area + 64, voxels)[64 - 2 * sx :][: planes * area].reshape(
        planes, area
    )
    ring = allocate_aligned_zeros(DISTANCES * wz * size, accumulator_like).reshape(DISTANCES, wz * size)
    sums = allocate_aligned_zeros(DISTANCES * size, out).reshape(DISTANCES, size)
    pooled, summed = (
        allocate_aligned_zeros(area, accumulator_like),
        allocate_aligned_zeros(size + wx, accumulator_like),
    )
    along, through = make_taps(wx, np.intp(1)), make_taps(wz, size)
    y0, x0 = top * stride - wy // 2 - 2 * sy, left * stride - wx // 2 - 2 * sx

    for z in range(near * stride - wz // 2 - 4 * sz, far * stride + wz // 2 + 1):
        _load_plane(voxels, z + 2 * sz, y0, x0, x0 + span, row_offsets, image[(z + 2 * sz) % planes])
        start, stop = size, 0
        for k in range(max(near, -((wz // 2 - z) // stride)), min(far, (z + wz // 2) // stride) + 1):
            if rows[k, 0] < rows[k, 1]:
                start = min(start, (rows[k, 0] - top) * pitch // 64 * 64)
                stop = max(stop, (rows[k, 1] - top) * pitch)
        if start >= stop:
            continue
        count = (stop - start + 63) // 64 * 64
        here = image[z % planes]
        for r in range(DISTANCES):
            back, on = (r + 1) // 2, (r + 2) // 2
            for phase in range(min(stride, wy)):
                row, origin = 2 * sy + phase, start + 2 * sx
                at = origin + row_offsets[row]
                _sum_differences(
                    image[(z - back * sz) % planes][at:],
                    image[(z + on * sz) % planes][at:],
                    here[origin + row_offsets[row - back * sy] :],
                    here[origin + row_offsets[row + on * sy] :],
                    here[at - back * sx :],
                    here[at + on * sx :],
                    pooled[phase * bank_size :][
                        : (count + (wy - 1 - phase) // stride * pitch + 31) // 32 * 32
                    ],
                )
            compute_box_sum(pooled, row_offsets[:wy], summed[:count])
            slot = ring[r][z % wz * size + start :][:count]
            if accumulator_like.itemsize == 2:
                compute_box_sum(summed, along, pooled[:count])
                _replace_ring_slot(pooled, slot, sums[r][start:])
            else:  # a running sum of floats would drift, and leave flat windows above zero
                compute_box_sum(summed, along, slot)
                compute_box_sum(ring[r][start:], through, sums[r][start : start + count])

        k = (z - wz // 2) // stride
        if k >= near and (z - wz // 2) % stride == 0:
            for j in range(rows[k, 0], rows[k, 1]):
                _write_row(sums, (j - top) * pitch, out, k, j, left, right, stride, offset)
