"""The speckle of a frame: a high-passed crop around the ventricle."""

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.kernels import kernel
from stream_lv.tracking.region import CropBox, IntensityWindow

PADDING = 4
"""Zero voxels on every side of a speckle volume, so that blocks fit at the frame's boundary."""

MEAN_FRACTION = 0.2
"""How much of the speckle's temporal mean is subtracted as stationary clutter before tracking.

The mean also holds tissue wherever the wall rests for part of the beat, so subtracting more inflates strain.
"""

_INSIDE = 1 << 16
"""Added to each voxel in the sector, so that one box sum gives both the count and the total."""


def choose_bins(frame: Frame, voxel_mm: float) -> np.ndarray:
    """(3,) the integer binning factors that bring the frame's voxels nearest to `voxel_mm`."""
    return np.maximum(np.round(voxel_mm / np.array(frame.spacing_mm)), 1)


def find_crop_box(frame: Frame, points_mm: np.ndarray, margin_mm: float, bins: np.ndarray) -> CropBox:
    """The box that contains `points_mm` (..., 3) with a margin, clipped to the frame."""
    indices = np.ascontiguousarray(frame.geometry.to_index(points_mm.reshape(-1, 3)).T)
    margin = margin_mm / np.array(frame.spacing_mm)
    return CropBox.from_points(frame, indices.min(axis=1) - margin, indices.max(axis=1) + margin, bins)


def extract_speckle(frame: Frame, box: CropBox, window: IntensityWindow) -> Frame:
    """Float32 gray values minus their 5³ local mean, zero outside the sector, and padded by `PADDING`."""
    region = box.crop(frame, window)
    padded = np.zeros(np.add(region.voxels.shape, 2 * PADDING), np.uint8)
    padded[PADDING:-PADDING, PADDING:-PADDING, PADDING:-PADDING] = region.voxels
    speckle = np.zeros(padded.shape, np.float32)
    _filter_high_pass(padded, speckle)
    return Frame(speckle, frame.time_s, region.geometry.subgrid(np.full(3, -PADDING), np.ones(3)))


@kernel
def _sum_five_taps(source: np.ndarray, stride: int | np.intp, target: np.ndarray) -> None:
    b, c, d, e = source[stride:], source[2 * stride :], source[3 * stride :], source[4 * stride :]
    for n in range(len(e)):
        target[n] = source[n] + b[n] + c[n] + d[n] + e[n]


@kernel
def _filter_high_pass(voxels: np.ndarray, speckle: np.ndarray) -> None:
    depth, height, width = voxels.shape
    area, center = height * width, 2 * width + 2
    first, second = np.zeros(area, np.int32), np.zeros(area, np.int32)
    planes, sums = np.zeros((5, area), np.int32), np.zeros(5 * area, np.int32)
    for z in range(PADDING, depth - PADDING + 2):
        plane = voxels[z].ravel()
        for n in range(area):
            first[n] = plane[n] + _INSIDE if plane[n] else 0
        _sum_five_taps(first, np.intp(1), second)
        _sum_five_taps(second, width, planes[z % 5])
        _sum_five_taps(planes.ravel(), area, sums)
        source, target = voxels[z - 2].ravel()[center:], speckle[z - 2].ravel()[center:]
        for n in range(len(source)):
            mean = np.float32(np.int32(sums[n] & (_INSIDE - 1))) / np.float32(np.int32(sums[n] >> 16))
            target[n] = np.float32(source[n]) - mean if source[n] else np.float32(0)


@kernel
def subtract_running_mean(speckle: np.ndarray, mean: np.ndarray, rate: float) -> None:
    """Subtract `MEAN_FRACTION` of `mean` from `speckle`, and move `mean` toward it by `rate`, in place."""
    values, means = speckle.ravel(), mean.ravel()
    for n in range(len(values)):
        value = values[n]
        values[n] = value - np.float32(MEAN_FRACTION) * means[n]
        means[n] += np.float32(rate) * (value - means[n])
