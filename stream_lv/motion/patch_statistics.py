"""The comparison of a frame's wall samples with a template of the same tissue, summed over each patch."""

from functools import cache

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.motion.basis import build_smoothing_matrix, get_template
from stream_lv.motion.lattice import RING_COUNT, SECTOR_COUNT
from stream_lv.motion.wall_sampling import DEPTH_COUNT, get_sample_pattern

# The last axis of `compare_samples`. Displacements are in voxels (z, y, x).
FORCE = slice(0, 3)
"""The gradient of the correlation with respect to the patch's displacement."""

INFORMATION = slice(3, 12)
"""An upper bound (3, 3) on its curvature: the outer product of the two images' mean gradient."""

_MOMENTS = slice(12, 16)
"""The number of samples, their energy, the template's energy, and the product of the two."""

_TEXTURE = slice(16, 20)
"""`_MOMENTS` after subtracting the mean of each depth, which removes the wall's edges and leaves speckle."""

_SMOOTHING_MM = 8.0
_VARIANCE_FLOOR = 25.0
"""In squared gray levels of 255. Texture that is much fainter than this counts as no speckle."""


def compare_samples(samples: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Float32 (cells, 2 halves, 20) sums over each patch, from two (4, n) arrays of `sample_volume`."""
    starts = get_sample_pattern().cell_starts
    sums = np.zeros((len(starts) - 1, 2, _TEXTURE.stop), np.float32)
    _accumulate_patches(samples, template, starts, sums)
    return sums


def compute_patch_weights(sums: np.ndarray) -> np.ndarray:
    """(cells, 2) the maximum-likelihood weight of each patch, from its local variance and correlation."""
    moments = _get_smoothing_matrices()[0] @ sums[..., _MOMENTS].reshape(len(sums), -1)
    correlation, variance = _compute_correlation(moments.reshape(len(sums), 2, -1))
    correlation = correlation.clip(0.01, 0.85)
    return correlation / (1 - correlation**2) / variance


def compute_match_quality(sums: np.ndarray) -> np.ndarray:
    """Float32 (rings, sectors) the correlation of the speckle around each node, from 0 to 1."""
    texture = _get_smoothing_matrices()[1] @ (sums[:, 0, _TEXTURE] + sums[:, 1, _TEXTURE])
    return _compute_correlation(texture)[0].clip(0, 1).reshape(RING_COUNT, SECTOR_COUNT)


def compute_mean_correlation(sums: np.ndarray) -> float:
    """The correlation of the speckle over the whole wall."""
    return float(_compute_correlation(sums[..., _TEXTURE].sum(axis=(0, 1)))[0])


def _compute_correlation(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlation (...) and the geometric mean of both variances, from `moments` (..., 4)."""
    means = moments / moments[..., :1]
    variance = np.sqrt((means[..., 1] + _VARIANCE_FLOOR) * (means[..., 2] + _VARIANCE_FLOOR))
    return means[..., 3] / variance, variance


@cache
def _get_smoothing_matrices() -> tuple[np.ndarray, np.ndarray]:
    """Weights from cells to cells, and from cells to nodes."""
    nodes = get_template()[0]
    cells = nodes[get_sample_pattern().cell_nodes].mean(axis=1)
    return build_smoothing_matrix(cells, cells, _SMOOTHING_MM), build_smoothing_matrix(
        nodes, cells, _SMOOTHING_MM
    )


@kernel
def _accumulate_patches(
    samples: np.ndarray, template: np.ndarray, starts: np.ndarray, sums: np.ndarray
) -> None:
    half, zero = np.float32(0.5), np.float32(0)
    for cell in range(len(sums)):
        count = np.float32(starts[cell + 1] - starts[cell])
        for depth in range(DEPTH_COUNT):
            fz = fy = fx = zz = yy = xx = zy = zx = yx = sa = sb = aa = bb = ab = zero
            for column in range(starts[cell], starts[cell + 1]):
                n = np.uint64(column * DEPTH_COUNT + depth)
                a, az, ay, ax = samples[0, n], samples[1, n], samples[2, n], samples[3, n]
                b, bz, by, bx = template[0, n], template[1, n], template[2, n], template[3, n]
                # This antisymmetric form is zero for equal images, and has no bias from interpolated noise.
                fz, fy, fx = fz + az * b - bz * a, fy + ay * b - by * a, fx + ax * b - bx * a
                z, y, x = half * (az + bz), half * (ay + by), half * (ax + bx)
                zz, yy, xx, zy, zx, yx = (
                    zz + z * z,
                    yy + y * y,
                    xx + x * x,
                    zy + z * y,
                    zx + z * x,
                    yx + y * x,
                )
                sa, sb, aa, bb, ab = sa + a, sb + b, aa + a * a, bb + b * b, ab + a * b
            force, information = (half * fz, half * fy, half * fx), (zz, zy, zx, zy, yy, yx, zx, yx, xx)
            texture = (
                count - np.float32(1),
                aa - sa * sa / count,
                bb - sb * sb / count,
                ab - sa * sb / count,
            )
            values = force + information + (count, aa, bb, ab) + texture
            for k in range(len(values)):
                sums[cell, 2 * depth // DEPTH_COUNT, k] += values[k]
