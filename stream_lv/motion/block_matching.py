"""Normalized cross-correlation of blocks between two speckle volumes, and its sub-voxel peaks."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from stream_lv.core.kernels import intrinsic, kernel

BLOCK_SIZE = 8
SEARCH_RADIUS = 2
SEARCH_SIZE = 2 * SEARCH_RADIUS + 1

_MIN_VOXEL_COUNT = 40


@intrinsic
def _correlate_rows(_typing: Any, rows: Any, offsets: Any, count: Any, volume: Any, start: Any) -> Any:
    """Σ template·voxel and Σ weight·voxel², in turn, for each of `SEARCH_SIZE` shifts along x.

    `rows` is float32 (n, 2, BLOCK_SIZE): the weighted template and the weights. Row k < `count` is compared
    with `volume.flat[start + offsets[k] + shift:]`. LLVM does not vectorize such short rows by itself.
    """
    result_type = numba.types.UniTuple(numba.float32, 2 * SEARCH_SIZE)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), BLOCK_SIZE)
        row_data, offset_data, voxel_data = (
            context.make_array(signature.args[n])(context, builder, values[n]).data for n in (0, 1, 3)
        )

        def load(pointer: Any, index: int) -> Any:
            address = builder.gep(pointer, [cgutils.intp_t(index)])
            return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)

        sums = [
            cgutils.alloca_once_value(builder, vector([0.0] * BLOCK_SIZE)) for _ in range(result_type.count)
        ]
        with cgutils.for_range(builder, values[2]) as loop:
            row = builder.gep(row_data, [builder.mul(loop.index, cgutils.intp_t(2 * BLOCK_SIZE))])
            offset = builder.add(values[4], builder.load(builder.gep(offset_data, [loop.index])))
            template, weights = load(row, 0), load(row, BLOCK_SIZE)
            for shift in range(SEARCH_SIZE):
                voxels = load(builder.gep(voxel_data, [offset]), shift)
                for total, factor in zip(
                    sums[2 * shift :], (template, builder.fmul(weights, voxels)), strict=False
                ):
                    product = builder.fmul(factor, voxels, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        reduce = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector.element, [vector.element, vector]),
            f"llvm.vector.reduce.fadd.v{BLOCK_SIZE}f32",
        )
        totals = [
            builder.call(reduce, [vector.element(0), builder.load(each)], fastmath=["reassoc"])
            for each in sums
        ]
        return context.make_tuple(builder, result_type, totals)

    return result_type(rows, offsets, numba.intp, volume, numba.intp), emit


@kernel
def correlate_blocks(
    source: np.ndarray,
    target: np.ndarray,
    centers: np.ndarray,
    normals: np.ndarray,
    shifts: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores` (n, SEARCH_SIZE, SEARCH_SIZE, SEARCH_SIZE) with each block's correlation at each shift.

    Parameters
    ----------
    source, target
        C-contiguous float32 (z, y, x) volumes of one shape. Zero means outside the sector.
    centers
        (n, 3) fractional indices of the blocks in `source`.
    normals
        (n, 3): a voxel offset's dot product with this is ±1 at the wall's surfaces, where weights fade out.
    shifts
        (n, 3) integer center of each search. A block that leaves the volume or the sector scores 0.
    """
    _, height, width = source.shape
    rows, offsets = np.empty((BLOCK_SIZE**2, 2, BLOCK_SIZE), np.float32), np.empty(BLOCK_SIZE**2, np.intp)
    flat, corner = source.ravel(), np.empty(3, np.intp)
    for n in range(len(centers)):
        is_inside = True
        for axis in range(3):
            corner[axis] = math.floor(centers[n, axis]) + 1 - BLOCK_SIZE // 2
            low = corner[axis] + min(shifts[n, axis] - SEARCH_RADIUS, 0)
            high = corner[axis] + max(shifts[n, axis] + SEARCH_RADIUS, 0) + BLOCK_SIZE
            is_inside &= low >= 0 and high <= source.shape[axis]
        row_count, energy, weight_sum = 0, np.float32(0), np.float32(0)
        slope = np.float32(normals[n, 2])
        for z in range(corner[0], corner[0] + BLOCK_SIZE * is_inside):
            for y in range(corner[1], corner[1] + BLOCK_SIZE):
                depth = (z - centers[n, 0]) * normals[n, 0] + (y - centers[n, 1]) * normals[n, 1]
                first_depth = np.float32(depth + (corner[2] - centers[n, 2]) * normals[n, 2])
                offsets[row_count] = offset = (z * height + y) * width + corner[2]
                previous_sum = weight_sum
                for x in range(BLOCK_SIZE):
                    value, taper = flat[np.uint64(offset + x)], abs(first_depth + np.float32(x) * slope)
                    weight = min(max(np.float32(2.5) - taper - taper, np.float32(0)), np.float32(value != 0))
                    rows[row_count, 0, x], rows[row_count, 1, x] = weight * value, weight
                    energy += weight * value * value
                    weight_sum += weight
                row_count += 1 if weight_sum > previous_sum else 0
        if weight_sum < _MIN_VOXEL_COUNT:
            row_count = 0
        for z in range(SEARCH_SIZE):
            for y in range(SEARCH_SIZE):
                plane, row = shifts[n, 0] + z - SEARCH_RADIUS, shifts[n, 1] + y - SEARCH_RADIUS
                start = (plane * height + row) * width + shifts[n, 2] - SEARCH_RADIUS
                sums = _correlate_rows(rows, offsets, row_count, target, start)
                for x in range(SEARCH_SIZE):
                    scores[n, z, y, x] = sums[2 * x] / np.sqrt(sums[2 * x + 1] * energy + np.float32(1e-6))


@kernel
def _compute_log_ratio(score: float, peak: float) -> float:
    """For a Gaussian fit to a peak. Both values are offset, so that negative side lobes have a logarithm."""
    return math.log(min(max((score / peak + 0.3) / 1.3, 0.04), 1.0))


@kernel
def find_peaks(scores: np.ndarray, expected: np.ndarray, penalties: np.ndarray, peaks: np.ndarray) -> None:
    """Fill `peaks` (n, 7) with each block's sub-voxel shift (3), curvature (3) and correlation.

    The peak is the local maximum uphill of the best score minus Σ penalties·(shift − expected)². Shifts and
    `expected` (n, 3) are in voxels from the center of the search, and `penalties` is (3,).
    """
    strides, index = (SEARCH_SIZE**2, SEARCH_SIZE, 1), np.empty(3, np.intp)
    costs = np.empty((3, SEARCH_SIZE))
    for n in range(len(scores)):
        block, best, best_value = scores[n].ravel(), 0, -np.inf
        for axis in range(3):
            for k in range(SEARCH_SIZE):
                costs[axis, k] = penalties[axis] * (k - SEARCH_RADIUS - expected[n, axis]) ** 2
        for z in range(SEARCH_SIZE):
            for y in range(SEARCH_SIZE):
                for x in range(SEARCH_SIZE):
                    value = scores[n, z, y, x] - costs[0, z] - costs[1, y] - costs[2, x]
                    if value > best_value:
                        best, best_value = (z * SEARCH_SIZE + y) * SEARCH_SIZE + x, value
        for axis in range(3):
            index[axis] = best // strides[axis] % SEARCH_SIZE
            for step in (-1, 1):
                if 0 <= index[axis] + step < SEARCH_SIZE and block[best + step * strides[axis]] > block[best]:
                    best += step * strides[axis]
                    index[axis] += step
        peaks[n, 6] = height = max(block[best], 0.0)
        for axis in range(3):
            offset, curvature = 0.0, 0.3 * height
            if 0 < index[axis] < SEARCH_SIZE - 1 and height > 0:
                before = _compute_log_ratio(block[best - strides[axis]], height)
                after = _compute_log_ratio(block[best + strides[axis]], height)
                offset = (before - after) / (2 * (before + after) - 1e-9)
                curvature = -(before + after) * height
            peaks[n, axis], peaks[n, 3 + axis] = index[axis] - SEARCH_RADIUS + offset, curvature
