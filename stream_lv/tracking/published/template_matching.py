"""The automatic start: follow a circular template through the slices, and match its profile."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.surface import Ventricle, build_plane_axes, compute_directions
from stream_lv.tracking.region import CropBox, IntensityWindow
from stream_lv.tracking.shape_model import fit_ventricle

FORMAT = 1
PROFILE_POSITIONS = np.linspace(-0.2, 1.5, 36)
"""Where a profile is sampled, as fractions of the way from the apex to the base."""

_CELL_MM = 2.5
_MAX_CELLS = 128
_RADII_MM = np.arange(5.0, 40.0, 2.5)
_WALL_MM = 8.0
_LENGTHS_MM = np.arange(45.0, 116.0, 5.0)
_MIN_SCORE = 0.3
_SPECKLE_MM = 5.0  # circles this small match speckle by chance, so their scores count for less


@dataclass(frozen=True, eq=False)
class CirclePath:
    """The best circle in each of n slices: `centers` (n, 3) and `radii` (n,) in mm, and their `scores`."""

    centers: np.ndarray
    radii: np.ndarray
    scores: np.ndarray

    def sample_profile(self, apex: np.ndarray, base: np.ndarray) -> np.ndarray:
        """(..., 2·positions) between fractional slice numbers: the scores, then radii over the length."""
        length = (base - apex)[..., None]
        at, slices = apex[..., None] + PROFILE_POSITIONS * length, np.arange(len(self.radii))
        radii = np.interp(at, slices, self.radii) / (_CELL_MM * np.abs(length))
        return np.concatenate([np.interp(at, slices, self.scores, 0, 0), radii], axis=-1)


def initialize_from_template(frame: Frame, depth_axis: int | None = None) -> Ventricle | None:
    """Find a ventricle that lies roughly along an array axis, or None if nothing resembles one.

    Every axis is tried unless `depth_axis` names one, and the apex may point either way.
    """
    matches = [(*_match_profile(circles), circles) for circles in find_circle_paths(frame, depth_axis)]
    score, apex, base, circles = max(matches, key=lambda match: match[0])
    return (
        _build_rings(circles, apex, base)
        if score >= _MIN_SCORE and 0 <= base <= len(circles.radii) - 1
        else None
    )


def find_circle_paths(frame: Frame, depth_axis: int | None = None) -> Iterator[CirclePath]:
    """The path of circles through the slices across the given array axis, or across each in turn."""
    gray, imaged, grid = _resample_frame(frame)
    for axis in range(3) if depth_axis is None else [depth_axis]:
        scores = _correlate_circles(np.moveaxis(gray, axis, 0), np.moveaxis(imaged, axis, 0))
        path = _find_best_path(scores)
        slices = np.arange(len(path))
        centers = grid.to_mm(np.insert(path[:, 1:], axis, slices, axis=1))
        yield CirclePath(centers, _RADII_MM[path[:, 0]], scores[slices, *path.T])


def _resample_frame(frame: Frame) -> tuple[np.ndarray, np.ndarray, Geometry]:
    """The frame's middle in cubic cells: gray values standardized over the sector, the sector, the grid."""
    from scipy.ndimage import affine_transform

    shape = np.array(frame.voxels.shape)
    box = CropBox.from_points(frame, 0 * shape, shape, _CELL_MM // np.array(frame.spacing_mm))
    binned = box.crop(frame, IntensityWindow.from_voxels(frame.voxels)).voxels
    stride, last = _CELL_MM / np.array(box.geometry.spacing_mm), np.array(binned.shape) - 1
    cells = np.minimum(last // stride + 1, _MAX_CELLS).astype(int)
    first = (last - (cells - 1) * stride) / 2
    gray, fraction = (
        affine_transform(volume, stride, first, tuple(cells), np.float32, order=1)
        for volume in (binned, binned > 0)
    )
    imaged = fraction > 0.99
    if imaged.any():
        gray = (gray - gray[imaged].mean()) / (gray[imaged].std() + 1)
    return gray * imaged, imaged, box.geometry.subgrid(first, stride)


def _correlate_circles(gray: np.ndarray, imaged: np.ndarray) -> np.ndarray:
    """(slices, radii, rows, columns): the correlation with a dark disc in a bright ring at each cell."""
    from scipy import fft

    _, rows, columns = gray.shape
    reach = int((_RADII_MM[-1] + _WALL_MM) / _CELL_MM) + 1
    size = [fft.next_fast_len(max(n, reach) + reach, real=True) for n in (rows, columns)]
    distance = _CELL_MM * np.hypot(*np.ix_(*(fft.fftfreq(n, 1 / n) for n in size)))
    spectra = fft.rfft2(np.stack([gray, gray * gray]), size)
    scores = np.empty((len(gray), len(_RADII_MM), rows, columns), np.float32)
    for n, radius in enumerate(_RADII_MM):
        disc, ring = distance < radius, (distance >= radius) & (distance < radius + _WALL_MM)
        halves = fft.rfft2(np.array([disc / disc.sum(), ring / ring.sum()], np.float32) / 2)
        contrast = fft.irfft2(spectra[0] * (halves[1] - halves[0]), size)[:, :rows, :columns]
        mean, square = fft.irfft2(spectra * halves.sum(axis=0), size)[..., :rows, :columns]
        scores[:, n] = imaged * contrast / np.sqrt(np.maximum(square - mean * mean, 0) + 0.1)
    return scores * np.sqrt(_RADII_MM / (_RADII_MM + _SPECKLE_MM), dtype=np.float32)[:, None, None]


def _find_best_path(scores: np.ndarray) -> np.ndarray:
    """(slices, 3) radius, row and column: the best-scoring chain of circles, each next to the one before."""
    from scipy.ndimage import maximum_filter

    totals = scores.copy()
    for n in range(1, len(totals)):
        totals[n] += maximum_filter(totals[n - 1], 3)
    path = [np.array(np.unravel_index(totals[-1].argmax(), totals.shape[1:]))]
    for total in totals[-2::-1]:
        low = np.maximum(path[-1] - 1, 0)
        near = total[tuple(map(slice, low, path[-1] + 2, strict=False))]
        path.append(low + np.unravel_index(near.argmax(), near.shape))
    return np.array(path[::-1])


@cache
def _load_mean_profile() -> tuple[np.ndarray, np.ndarray]:
    """The training profiles' mean, and the matrix that whitens departures from it."""
    with (
        (resources.files("stream_lv.models") / "template-profile.npz").open("rb") as file,
        np.load(file) as arrays,
    ):
        return arrays["mean"], arrays["whitening"]


def _match_profile(circles: CirclePath) -> tuple[float, float, float]:
    """The mean score of the interval most like the mean profile, and its apex's and base's slices."""
    count = len(circles.radii)
    apex, length = np.meshgrid(np.arange(count), np.concatenate([_LENGTHS_MM, -_LENGTHS_MM]) / _CELL_MM)
    base = apex + length
    mean, whitening = _load_mean_profile()
    distance = np.square((circles.sample_profile(apex, base) - mean) @ whitening).sum(axis=-1)
    inside = apex[..., None] + np.linspace(0, 1, 20) * length[..., None]
    score = np.interp(inside, np.arange(count), circles.scores).mean(axis=-1)
    best = np.where((base < 0) | (base > count - 1), np.inf, distance).argmin()
    return float(score.flat[best]), float(apex.flat[best]), float(base.flat[best])


def _build_rings(circles: CirclePath, apex: float, base: float) -> Ventricle:
    """Fit a line through the chosen slices' centers, and lay rings evenly along it."""
    fraction = (np.arange(len(circles.radii)) - apex) / (base - apex)
    chosen = (fraction >= 0) & (fraction <= 1)
    axis, tip = np.polyfit(
        fraction[chosen], circles.centers[chosen], 1, w=np.maximum(circles.scores[chosen], 0.01)
    )
    rings = np.linspace(0, 1, 17)
    radii = np.interp(apex + rings * (base - apex), np.arange(len(fraction)), circles.radii)
    radii = np.minimum(radii, radii.max() * np.sqrt(3 * rings))  # no template is small enough for the apex
    around = compute_directions(
        np.zeros(1), np.linspace(0, 2 * np.pi, 20, endpoint=False)
    ) @ build_plane_axes(-axis)
    points = (tip + rings[:, None] * axis)[:, None] + radii[:, None, None] * around
    return fit_ventricle(points.reshape(-1, 3), None, tip + axis, -axis)
