"""What the classifier knows about each cell near the walls."""

from typing import NamedTuple

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.core.messages import Evidence
from stream_lv.core.surface import Ventricle
from stream_lv.texture.incremental_variogram import build_cell_grid
from stream_lv.texture.simd import compute_box_sum, make_read_only_view, make_taps
from stream_lv.texture.wall_distance import ZONES, WallDistanceField, compute_wall_distances

FRACTAL = ("mean", "variance", "lacunarity", "skewness", "kurtosis")
FEATURES = (*FRACTAL, "level", "grey", "contrast")
TEXTURED = len(FRACTAL) + 1
"""This many of the features come from the Hurst stage."""

BLOOD, MUSCLE, OUTSIDE, UNSURE = range(4)
"""The kinds of cell, as the guide has them."""

MARGIN_MM = 3.0
"""How far samples extend past the walls' reach, so that they hold the tissue on both sides."""

_MIXED_ZONE_MM = 1.0  # cells nearer than this to a wall are mixed
_CONTRAST_WIDTH = 7  # cells
_MIN_IMAGED_FRACTION = 0.85  # of the surroundings; with less, the sector's edge passes for texture
_OUTSIDE_SENTINEL = 7000  # above any sum of 27 gray values, while nine of them fit in 16 bits
_TYPICAL_HURST = np.float32(0.3)  # powers are taken about this, which keeps float32 moments precise


class FeatureSamples(NamedTuple):
    """The n imaged cells in the band, sorted by zone and kind so that loops over each run vectorize.

    Attributes
    ----------
    cells
        (n,) flat indices in the grid.
    starts
        (4·ZONES + 1,) distances the run of each `4·zone + kind` starts.
    features
        (8, n) float32 `FEATURES`.
    usable
        (2, n) float32, 1 or 0: whether the features from the texture hold, and whether the others do.
    """

    cells: np.ndarray
    starts: np.ndarray
    features: np.ndarray
    usable: np.ndarray
    wall_distances: WallDistanceField
    grid: Geometry


def sample_features(evidence: Evidence, guide: Ventricle, stride: int, patch: int) -> FeatureSamples:
    """Compute the features on every `stride`-th voxel. Without a texture, those that need it are unusable.

    The fractal features are statistics of the fractal dimension, 3 − H, over the band's cells in a cube
    `patch` cells wide. Gray is the mean of 3³ voxels, and contrast is gray less that of its surroundings.
    """
    grid, shape = build_cell_grid(evidence.region, stride)
    distances, texture = compute_wall_distances(guide, grid, shape), evidence.texture
    gray = _compute_local_means(make_read_only_view(evidence.region.voxels), stride, shape)
    band = imaged = gray > 0
    hurst = level = gray
    if texture is not None:
        hurst, level, band = texture.hurst, texture.level, texture.band & imaged
    cells, starts = _select_cells(
        evidence.reach_mm + MARGIN_MM, band.ravel(), *(part.ravel() for part in distances)
    )
    features, usable = (
        np.empty((len(FEATURES), len(cells)), np.float32),
        np.empty((2, len(cells)), np.float32),
    )
    _compute_power_sums(
        make_read_only_view(hurst), band, _TYPICAL_HURST, patch, cells, features[: len(FRACTAL)]
    )
    _compute_power_sums(make_read_only_view(gray), imaged, np.float32(0), _CONTRAST_WIDTH, cells, usable)
    _compute_features(make_read_only_view(level).ravel(), gray.ravel(), cells, features, usable)
    if texture is None:
        features[:TEXTURED] = usable[0] = 0
    return FeatureSamples(cells, starts, features, usable, distances, grid)


@kernel
def _select_cells(
    reach_mm: float,
    band: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    height: np.ndarray,
    zone: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The cells within reach, by a counting sort, and distances each run starts."""
    keys, skipped = np.empty(len(band), np.uint8), 4 * ZONES
    reach, mixed_zone, margin = np.float32(reach_mm), np.float32(_MIXED_ZONE_MM), np.float32(MARGIN_MM)
    for n in range(len(band)):
        a, b, c, key = inner[n], outer[n], height[n], 4 * zone[n]
        kind = (
            BLOOD
            if a < -mixed_zone
            else OUTSIDE
            if b > mixed_zone
            else MUSCLE
            if (a > mixed_zone) & (b < -mixed_zone)
            else UNSURE
        )
        key += kind if c > mixed_zone + mixed_zone else UNSURE
        keys[n] = key if band[n] & (a > -reach) & (b < reach) & (c > -margin) else skipped
    found, starts, count = np.empty(len(band) + 1, np.uint32), np.zeros(skipped + 2, np.intp), 0
    for n in range(len(band)):
        found[np.uintp(count)] = n
        count += keys[n] != skipped
    for n in range(count):
        starts[np.uintp(keys[found[n]] + 2)] += 1
    for key in range(skipped + 1):
        starts[key + 1] += starts[key]
    cells = np.empty(count, np.uint32)
    for n in range(count):
        slot = np.uintp(keys[found[n]] + 1)
        cells[np.uintp(starts[slot])] = found[n]
        starts[slot] += 1
    return cells, starts[:-1]


@kernel
def _compute_local_means(voxels: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """The mean of 3³ voxels around each cell; 0 if any lies outside the sector or the volume."""
    depth, height, width = voxels.shape
    gray = np.zeros(shape, np.float32)
    one, other = np.empty(height * width, np.uint16), np.empty(height * width, np.uint16)
    down, along = make_taps(np.intp(3), width), make_taps(np.intp(3), np.intp(1))
    for k in range(1, (depth - 2) // stride + 1 if min(height, width) > 2 else 0):
        z = k * stride
        a, b, c = voxels[z - 1].ravel(), voxels[z].ravel(), voxels[z + 1].ravel()
        for n in range(len(one)):
            one[n] = a[n] + b[n] + c[n] if min(min(a[n], b[n]), c[n]) > 0 else _OUTSIDE_SENTINEL
        compute_box_sum(one, down, other[: (height - 2) * width])
        compute_box_sum(other, along, one[: (height - 2) * width - 2])
        for j in range(1, (height - 2) // stride + 1):
            for i in range(1, (width - 2) // stride + 1):
                total = one[np.uintp((j * stride - 1) * width + i * stride - 1)]
                gray[k, j, i] = np.float32(total * (total < _OUTSIDE_SENTINEL)) * np.float32(1 / 27)
    return gray


@kernel
def _compute_power_sums(
    values: np.ndarray, mask: np.ndarray, center: np.float32, width: int, cells: np.ndarray, sums: np.ndarray
) -> None:
    """`sums[p]` at each of the cells is the sum of (value − center)^p over the mask within a cube."""
    planes, rows, columns = values.shape
    gap = width // 2  # zeros between rows and between planes, so that flat sums do not wrap round
    pitch = columns + gap
    area = (rows + gap) * pitch
    size = (planes + 2 * gap + 2) * area
    base, power, corners = (
        np.zeros(size, np.float32),
        np.zeros(size, np.float32),
        np.empty(len(cells), np.uint32),
    )
    for k in range(planes):
        for j in range(rows):
            at = (k + gap) * area + (j + gap) * pitch + gap
            for i in range(columns):
                base[np.uintp(at + i)], power[np.uintp(at + i)] = values[k, j, i] - center, mask[k, j, i]
    for n in range(len(cells)):
        row = np.floor((cells[n] + 0.5) / columns)
        corners[n] = cells[n] + gap * (row + pitch * np.floor((row + 0.5) / rows))
    one, other = np.empty(size, np.float32), np.empty(size, np.float32)
    through, down, along = make_taps(width, area), make_taps(width, pitch), make_taps(width, np.intp(1))
    for exponent in range(len(sums)):
        compute_box_sum(power, through, one[: (planes + 1) * area])
        compute_box_sum(one, down, other[: planes * area + 2 * gap])
        compute_box_sum(other, along, one[: planes * area])
        for n in range(len(cells)):
            sums[exponent, n] = one[corners[n]]
        for n in range(size if exponent + 1 < len(sums) else 0):
            power[n] *= base[n]


@kernel
def _compute_features(
    level: np.ndarray, gray: np.ndarray, cells: np.ndarray, features: np.ndarray, usable: np.ndarray
) -> None:
    """Turn the power sums of H in `features`, and of the surroundings in `usable`, into their values."""
    m0, m1, m2, m3, m4 = features[0], features[1], features[2], features[3], features[4]
    for n in range(len(cells)):
        mean, second, third, fourth = m1[n] / m0[n], m2[n] / m0[n], m3[n] / m0[n], m4[n] / m0[n]
        square, three = mean * mean, np.float32(3)
        variance = max(second - square, np.float32(1e-5))
        dimension = three - _TYPICAL_HURST - mean
        fourth += three * square * (second + second - square) - np.float32(4) * mean * third
        third += mean * (square + square - three * second)
        m0[n], m1[n], m2[n] = dimension, variance, np.float32(1) + variance / (dimension * dimension)
        m3[n], m4[n] = -third / (variance * np.sqrt(variance)), fourth / (variance * variance)
    for n in range(len(cells)):
        features[5, n], features[6, n] = level[cells[n]], gray[cells[n]]
    for n in range(len(cells)):
        features[7, n] = features[6, n] - usable[1, n] / usable[0, n]
        usable[0, n], usable[1, n] = usable[0, n] > _MIN_IMAGED_FRACTION * _CONTRAST_WIDTH**3, 1
