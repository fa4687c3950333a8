"""Cropping a box out of a frame, binned and in standard gray levels."""

import math
from dataclasses import dataclass, field

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.kernels import kernel, prefetch
from stream_lv.core.surface import ADULT_LENGTH_MM, Pose
from stream_lv.models.ray_grid import VENTRICLE_RAYS, RayGrid

WORKING_VOXEL_MM = 1.35
"""The voxel size that binning aims at, for an adult heart."""

_NEW_BOX_SCALE, _MIN_BOX_SCALE = 1.06, 0.94
"""The size of a new box against the segmenter's rays, and the least size at which a box is kept."""


@dataclass(frozen=True)
class IntensityWindow:
    """The gray values that become 1 and 255, and the constant outside the sector (NaN if none)."""

    black: float
    white: float
    background: float

    @classmethod
    def from_voxels(cls, voxels: np.ndarray) -> IntensityWindow:
        corners = voxels[tuple(slice(None, None, max(size - 1, 1)) for size in voxels.shape)]
        values, counts = np.unique(corners, return_counts=True)
        background = float(values[counts.argmax()]) if counts.max() >= 3 else np.nan
        sample = subsample_volume(voxels, 20)[0].astype(np.float32).ravel()
        sample = np.sort(sample[np.isfinite(sample) & (sample != background)])
        if not sample.size:
            return cls(0.0, 1.0, background)
        black, white = sample[[sample.size // 1000, -1 - sample.size // 1000]].tolist()
        return cls(black, black + (1.1 * (white - black) or 1.0), background)

    def is_close(self, other: IntensityWindow) -> bool:
        tolerance = 0.15 * (self.white - self.black)
        same_background = np.array_equal(self.background, other.background, equal_nan=True)
        return same_background and abs(self.black - other.black) < tolerance > abs(self.white - other.white)


def subsample_volume(voxels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A view with at least `count` voxels each way (or all), and its strides."""
    strides = np.maximum(np.array(voxels.shape) // count, 1)
    return voxels[:: strides[0], :: strides[1], :: strides[2]], strides


@dataclass(frozen=True)
class CropBox:
    """Voxels `low` to `high` (exclusive) of a frame, averaged in whole bins."""

    low: tuple[int, ...]
    high: tuple[int, ...]
    bins: tuple[int, ...]
    source: Geometry
    geometry: Geometry = field(compare=False)

    @classmethod
    def from_points(cls, frame: Frame, low: np.ndarray, high: np.ndarray, bins: np.ndarray) -> CropBox:
        """The box that covers a range of fractional indices, as far as the frame goes."""
        shape = np.array(frame.voxels.shape)
        bins = np.clip(bins, 1, np.maximum(shape // 2, 1)).astype(int)
        first = np.clip(np.floor(low / bins), 0, np.maximum(shape // bins - 2, 0)).astype(int)
        last = np.minimum(np.maximum(np.ceil((high + 1) / bins), first + 2), shape // bins).astype(int)
        geometry = frame.geometry.subgrid(first * bins + (bins - 1) / 2, bins)
        ranges = (tuple(values.tolist()) for values in (first * bins, last * bins, bins))
        return cls(next(ranges), next(ranges), next(ranges), frame.geometry, geometry)

    def crop(self, frame: Frame, window: IntensityWindow) -> Frame:
        """The box as uint8, in which 0 means outside the sector."""
        voxels, low = frame.voxels, self.low
        if voxels.dtype != np.uint8 or not voxels.flags.c_contiguous:
            part = voxels[tuple(map(slice, self.low, self.high, strict=False))]
            voxels, low = (
                np.ascontiguousarray(part, np.uint8 if part.dtype == np.uint8 else np.float32),
                (0, 0, 0),
            )
        voxels = voxels.view(np.ndarray)
        voxels.flags.writeable = False  # so that one compiled kernel serves mapped files too
        shape = [(high - low) // size for low, high, size in zip(self.low, self.high, self.bins, strict=True)]
        region = np.empty(shape, np.uint8)
        _bin_voxels(voxels, low, self.bins, window.black, window.white, window.background, region)
        return Frame(region, frame.time_s, self.geometry)


class RegionCropper:
    """Follows a pose with a box and an intensity window that both change as seldom as they can.

    `voxel_mm` is the voxel size to bin to, for an adult heart. 0 keeps the frame's own.
    """

    def __init__(self, voxel_mm: float = WORKING_VOXEL_MM, rays: RayGrid = VENTRICLE_RAYS) -> None:
        self._voxel_mm, self._rays = voxel_mm, rays
        self._box: CropBox | None = None
        self._window: IntensityWindow | None = None
        self._layout: tuple[object, ...] = ()
        self._crop_count = 0

    def reset(self) -> None:
        """Forget the box and the window."""
        self._box = self._window = None

    def crop(self, frame: Frame, pose: Pose | None) -> Frame:
        """The region that holds the rays of `pose`, or a coarse copy of the whole frame without one."""
        layout = (frame.voxels.shape, frame.voxels.dtype, frame.geometry)
        if layout != self._layout or pose is None:
            self._layout = layout
            self.reset()
        if self._window is None or self._crop_count % 8 == 0:
            window = IntensityWindow.from_voxels(frame.voxels)
            if self._window is None or not self._window.is_close(window):
                self._window = window
        self._crop_count += 1
        if pose is None:
            shape = np.array(frame.voxels.shape)
            return CropBox.from_points(frame, 0 * shape, shape, shape // 64).crop(frame, self._window)
        self._box = self._update_box(frame, pose)
        return self._box.crop(frame, self._window)

    def _update_box(self, frame: Frame, pose: Pose) -> CropBox:
        center = frame.geometry.to_index(pose.to_mm(np.array(self._rays.center)))
        reach = np.linalg.norm(np.diag(self._rays.extent) @ pose.axes @ frame.geometry.inverse_steps, axis=0)
        if (box := self._box) is None:
            voxel_mm = self._voxel_mm * pose.length_mm / ADULT_LENGTH_MM
            bins = np.floor(voxel_mm / np.array(frame.spacing_mm) + 0.7)
        else:
            bins = np.array(box.bins)
            low = np.maximum(center - _MIN_BOX_SCALE * reach, 0)
            high = np.minimum(center + _MIN_BOX_SCALE * reach, frame.voxels.shape - bins)
            if (box.low <= low).all() and (box.high > high).all():
                return box
        return CropBox.from_points(
            frame, center - _NEW_BOX_SCALE * reach, center + _NEW_BOX_SCALE * reach, bins
        )


@kernel
def _bin_voxels(
    voxels: np.ndarray,
    low: tuple[int, ...],
    bins: tuple[int, ...],
    black: float,
    white: float,
    background: float,
    region: np.ndarray,
) -> None:
    width, across = region.shape[2], bins[2]
    count = bins[0] * bins[1] * across
    gain, outside = np.float32(254 / (white - black) / count), np.float32(background * count)
    offset, tolerance = np.float32(1.5 - black * count * gain), np.float32(1e-3 / gain)
    columns, sums = np.empty(width * across, np.float32), np.empty(width, np.float32)
    flat, out = voxels.ravel(), region.ravel()
    span, prefetch_offset = np.uint64(width * across), np.uint64(bins[0] * voxels.shape[1] * voxels.shape[2])
    for k in range(region.shape[0]):
        for j in range(region.shape[1]):
            for i in range(span):
                columns[i] = 0
            for z in range(low[0] + k * bins[0], low[0] + (k + 1) * bins[0]):
                for y in range(low[1] + j * bins[1], low[1] + (j + 1) * bins[1]):
                    start = np.uint64((z * voxels.shape[1] + y) * voxels.shape[2] + low[2])
                    # Rows are too short for the processor to prefetch by itself.
                    for i in range(0, width * across + 63, 64):
                        prefetch(flat, start + prefetch_offset + np.uint64(i))
                    for i in range(span):
                        columns[i] += np.float32(flat[start + i])
            if across == 1:  # fixed strides vectorize
                for i in range(width):
                    sums[i] = columns[i]
            elif across == 2:
                for i in range(width):
                    sums[i] = columns[2 * i] + columns[2 * i + 1]
            else:
                for i in range(width):
                    sums[i] = 0
                    for x in range(across):
                        sums[i] += columns[across * i + x]
            start = np.uint64((k * region.shape[1] + j) * width)
            for i in range(width):
                gray = sums[i] * gain + offset
                out[start + np.uint64(i)] = np.int32(
                    min(gray, np.float32(255)) if gray > 1 else np.float32(1)
                )
            # The sector is convex, so a row leaves it only at its ends.
            first, last = 0, width - 1
            while first < width and (abs(sums[first] - outside) <= tolerance or math.isnan(sums[first])):
                region[k, j, first] = 0
                first += 1
            while last > first and (abs(sums[last] - outside) <= tolerance or math.isnan(sums[last])):
                region[k, j, last] = 0
                last -= 1
