"""A small digest of one volume, from which the measures detect discontinuities in time and in space."""

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.kernels import kernel

BLOCKS_PER_AXIS = 16
_BLOCK_COUNT = BLOCKS_PER_AXIS**3
SIGNATURE_SIZE = _BLOCK_COUNT + 12

_ROWS_PER_BLOCK = 3
_BLOCK_INDICES = np.indices((BLOCKS_PER_AXIS,) * 3).reshape(3, -1).T.astype(float)


def compute_signature(frame: Frame) -> np.ndarray:
    """(SIGNATURE_SIZE,) float16: the mean gray levels of a grid of blocks, and that grid's geometry.

    It does not depend on the image's gain or offset.
    """
    block_size = np.array(frame.voxels.shape) / BLOCKS_PER_AXIS
    origin_mm = frame.geometry.to_mm((block_size - 1) / 2)
    grid = np.append(frame.geometry.steps * block_size[:, None], origin_mm).clip(-6e4, 6e4)
    return np.concatenate([_compute_block_means(frame.voxels), grid]).astype(np.float16)


def get_block_means(signatures: np.ndarray) -> np.ndarray:
    """(..., BLOCKS_PER_AXIS³) float32 mean gray levels in (z, y, x) order, with mean 0 and variance 1."""
    return signatures[..., :_BLOCK_COUNT].astype(np.float32)


def compute_block_centers(signature: np.ndarray) -> np.ndarray:
    """(BLOCKS_PER_AXIS³, 3) LPS mm, in the order of `get_block_means`."""
    grid = signature[_BLOCK_COUNT:].astype(float).reshape(4, 3)
    return _BLOCK_INDICES @ grid[:3] + grid[3]


def compute_dissimilarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The RMS difference of two signatures' block means: 0 for equal images, √2 for uncorrelated ones.

    Leading axes broadcast.
    """
    return np.sqrt(np.square(get_block_means(first) - get_block_means(second)).mean(axis=-1))


@kernel
def _compute_block_means(voxels: np.ndarray) -> np.ndarray:
    """Standardized means of each block, sampled on `_ROWS_PER_BLOCK`² whole rows."""
    depth, height, width = voxels.shape
    means = np.zeros(_BLOCK_COUNT)
    half_rows = 2 * BLOCKS_PER_AXIS * _ROWS_PER_BLOCK
    column_sums = np.empty(width, np.float32)
    for block_z in range(BLOCKS_PER_AXIS):
        for block_y in range(BLOCKS_PER_AXIS):
            column_sums[:] = 0
            for i in range(block_z * _ROWS_PER_BLOCK, (block_z + 1) * _ROWS_PER_BLOCK):
                for j in range(block_y * _ROWS_PER_BLOCK, (block_y + 1) * _ROWS_PER_BLOCK):
                    row = voxels[(2 * i + 1) * depth // half_rows, (2 * j + 1) * height // half_rows]
                    for x in range(width):
                        column_sums[x] += np.float32(row[x])
            for block_x in range(BLOCKS_PER_AXIS):
                first = block_x * width // BLOCKS_PER_AXIS
                last = max((block_x + 1) * width // BLOCKS_PER_AXIS, first + 1)
                total = 0.0
                for x in range(first, last):
                    total += column_sums[x]
                block = (block_z * BLOCKS_PER_AXIS + block_y) * BLOCKS_PER_AXIS + block_x
                means[block] = total / (last - first) if np.isfinite(total) else 0.0
    means -= means.mean()
    deviation = np.sqrt((means * means).mean())
    return means / deviation if deviation > 0 else means
