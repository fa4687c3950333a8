"""The Hurst exponent around every voxel of a volume."""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stream_lv.core.frame import Triple
from stream_lv.core.kernels import kernel
from stream_lv.errors import InputError
from stream_lv.texture.simd import make_read_only_view
from stream_lv.texture.variogram import VariogramKernel

_VOXELS_PER_THREAD = 400_000
_SLAB_HALOS = 10  # thinner slabs fit the sector better, but each must first sweep its halo


def hurst_map(
    voxels: np.ndarray,
    spacing_mm: Triple | None = None,
    *,
    window: int = 7,
    window_mm: float | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """The Hurst exponent H of fractional Brownian motion, fitted around every voxel.

    H is the least-squares slope of log(mean |I(p) − I(q)|) against log |p − q|, for pairs 1 to 4 voxels
    apart along the three axes whose midpoints lie in the window. The fractal dimension is 3 − H. The
    volume is mirrored at its faces. H is 0 where the window is flat, as it is outside the sector.

    Parameters
    ----------
    voxels
        (z, y, x) finite gray values of any real type. Gain and offset do not matter.
    spacing_mm
        Voxel size in array order. Along an axis at least 1.75 times finer than the coarsest, pairs step
        over several voxels at a time.
    window
        The window's odd width, in those steps.
    window_mm
        The window's width in mm, in place of `window`.
    threads
        How many threads to use; by default one per core, up to 8. The result does not depend on it.

    Returns
    -------
    numpy.ndarray
        Float32, of the same shape.

    References
    ----------
    O. S. Al-Kadi, "Spatio-Temporal Segmentation in 3D Echocardiographic Sequences using Fractional
    Brownian Motion".
    """
    return _compute_maps(voxels, VariogramKernel.choose(spacing_mm, window, window_mm), 1, threads)[0]


def hurst_fit(
    voxels: np.ndarray,
    spacing_mm: Triple | None = None,
    *,
    window: int = 7,
    window_mm: float | None = None,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The whole fit of `hurst_map`, which describes the parameters.

    Returns
    -------
    hurst, level, residual
        Float32 maps of the slope, the intercept (the natural logarithm of the mean difference at one
        step), and the residual sum of squares.
    """
    hurst, level, residual = _compute_maps(
        voxels, VariogramKernel.choose(spacing_mm, window, window_mm), 3, threads
    )
    return hurst, level, residual


def _compute_maps(
    voxels: np.ndarray, window: VariogramKernel, channels: int, threads: int | None
) -> np.ndarray:
    voxels, log_scale = _normalize_gray_levels(np.asarray(voxels))
    if threads is None:
        threads = min(os.cpu_count() or 1, 8, 1 + voxels.size // _VOXELS_PER_THREAD)
    if threads < 1:
        raise InputError(f"threads must be 1 or more, not {threads}")
    depth = len(voxels)
    out = np.empty((channels, *voxels.shape), np.float32)
    flat = np.array([0, log_scale - window.log_pairs, 0], np.float32)
    count = threads * max(round(depth / threads / (_SLAB_HALOS * window.halo)), 1)
    slab_bounds = [depth * n // count for n in range(count + 1)]

    def fill_slab(near: int, far: int) -> None:
        rows, left, right = _find_foreground(make_read_only_view(voxels), near, far, window.halo)
        _fill_background(out, flat, near, far, rows, left, right)
        window.sweep(voxels, out, rows, (left, right), log_scale=log_scale)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill_slab, slab_bounds[-2::-1], slab_bounds[:0:-1]))
    return out


@kernel
def _find_foreground(voxels: np.ndarray, near: int, far: int, halo: int) -> tuple[np.ndarray, int, int]:
    """Each plane's rows, and the slab's columns, that lie within `halo` of anything but background.

    More than half of a scanner's volume is outside the sector.
    """
    depth, height, width = voxels.shape
    rows, used = np.zeros((depth, 2), np.intp), np.zeros(width, np.bool_)
    rows[near:far, 0] = height
    background = voxels[0, 0, 0]
    for z in range(max(near - halo, 0), min(far + halo, depth)):
        top, bottom = height, 0
        for y in range(height):
            row, found = voxels[z, y], False
            for x in range(width):
                differs = row[x] != background
                used[x] |= differs
                found |= differs
            if found:
                top, bottom = min(top, max(y - halo, 0)), min(y + halo + 1, height)
        for k in range(max(z - halo, near), min(z + halo + 1, far)):
            rows[k, 0], rows[k, 1] = min(rows[k, 0], top), max(rows[k, 1], bottom)
    left, right = width, 0
    for x in range(width):
        if used[x]:
            left, right = min(left, max(x - halo, 0)), min(x + halo + 1, width)
    return rows, left, right


@kernel
def _fill_background(
    out: np.ndarray, values: np.ndarray, near: int, far: int, rows: np.ndarray, left: int, right: int
) -> None:
    """Give each channel its value in the slab, outside the rows and columns."""
    for channel in range(len(out)):
        value = values[channel]
        for z in range(near, far):
            for y in range(out.shape[2]):
                row, swept = out[channel, z, y], rows[z, 0] <= y < rows[z, 1]
                for x in range(left if swept else len(row)):
                    row[x] = value
                for x in range(right if swept else len(row), len(row)):
                    row[np.uintp(x)] = value


def _normalize_gray_levels(voxels: np.ndarray) -> tuple[np.ndarray, float]:
    """The volume as uint8 or as float32 from 0 to 255, and the logarithm of the gain that undoes that."""
    if voxels.ndim != 3 or voxels.size == 0 or voxels.dtype.kind not in "buif":
        raise InputError(
            f"voxels must be a (z, y, x) array of real numbers, not shape {voxels.shape} of {voxels.dtype}"
        )
    if voxels.dtype == np.uint8:
        return np.ascontiguousarray(voxels), 0.0
    low = float(voxels.min())
    span = float(voxels.max()) - low
    if not math.isfinite(span):
        raise InputError("voxels holds NaN or infinity; replace them first, as with numpy.nan_to_num")
    is_integral = voxels.dtype.kind != "f" and span <= 255
    gain = 1.0 if is_integral or span == 0 else span / 255
    levels = np.empty(voxels.shape, np.uint8 if is_integral else np.float32)
    precision = np.result_type(voxels.dtype, np.float32)
    for plane, source in zip(levels, voxels, strict=True):
        plane[:] = np.subtract(source, low, dtype=precision) / gain
    return levels, math.log(gain)
