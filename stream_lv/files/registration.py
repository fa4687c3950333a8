"""Affine registration of two copies of one ultrasound volume whose axes, origin and scale may differ."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError

_SMOOTHING_MM = (6.0, 3.0, 1.2)
_GRID_MM = 1.2
_POINT_COUNT = 20_000
_SEARCH_POINT_COUNT = 3000
_ITERATION_COUNT = 10
_CANDIDATE_COUNT = 3
_MIN_POINTS = 200


@dataclass(frozen=True, eq=False)
class AffineFit:
    """A map from the fixed volume's LPS mm to the moving volume's: `points @ matrix[:3] + matrix[3]`.

    Attributes
    ----------
    correlation
        Of the gray values where the two sectors overlap.
    """

    matrix: np.ndarray
    correlation: float

    @property
    def determinant(self) -> float:
        return float(np.linalg.det(self.matrix[:3]))

    def transform(self, points_mm: np.ndarray) -> np.ndarray:
        return points_mm @ self.matrix[:3] + self.matrix[3]


class _Pyramid:
    """A volume's sector, and its gray values at each of `_SMOOTHING_MM`, which ignore the background."""

    def __init__(self, frame: Frame) -> None:
        strides = np.maximum(np.rint(_GRID_MM / np.array(frame.spacing_mm)), 1).astype(int)
        selection = tuple(slice(None, None, stride) for stride in strides)
        self.geometry = frame.geometry.subgrid(np.zeros(3), strides)
        spacing_mm = np.array(self.geometry.spacing_mm)
        voxels = np.nan_to_num(frame.voxels.astype(np.float32))
        voxels -= voxels.min()
        # Blood can be as black as the background, so the sector is everything between nonzero voxels.
        nonzero = voxels[selection] > 0
        mask = np.ones(nonzero.shape, bool)
        for axis in range(3):
            mask &= np.maximum.accumulate(nonzero, axis)
            mask &= np.flip(np.maximum.accumulate(np.flip(nonzero, axis), axis), axis)
        self.mask = ndimage.binary_erosion(mask, iterations=2)
        if np.count_nonzero(self.mask) < _MIN_POINTS:
            raise InputError("a volume is blank or too small to compare")
        self.points_mm = self.geometry.to_mm(np.argwhere(self.mask))
        self.volume_mm3 = len(self.points_mm) * spacing_mm.prod()
        voxels = ndimage.gaussian_filter(voxels, (strides - 1) / 2)[selection] * mask
        self.levels = [
            ndimage.gaussian_filter(voxels, sigma_mm / spacing_mm)
            / np.maximum(ndimage.gaussian_filter(mask.astype(np.float32), sigma_mm / spacing_mm), 1e-3)
            for sigma_mm in _SMOOTHING_MM
        ]

    def sample(self, level: int, points_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.levels[level], self.geometry.to_index(points_mm).T, order=1)

    def sample_gradient(self, level: int, points_mm: np.ndarray) -> np.ndarray:
        """(points, 3) per mm."""
        differences = [
            self.sample(level, points_mm + step) - self.sample(level, points_mm - step) for step in np.eye(3)
        ]
        return np.stack(differences, axis=1) / 2

    def contains(self, points_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.mask, self.geometry.to_index(points_mm).T, order=0)


class VolumeRegistration:
    """Fits the moving volume to the fixed one by their gray values.

    Attributes
    ----------
    points_mm
        (points, 3) a fixed random sample of the fixed volume's sector.
    """

    def __init__(self, fixed: Frame, moving: Frame) -> None:
        self._fixed, self._moving = _Pyramid(fixed), _Pyramid(moving)
        self.points_mm = np.random.default_rng(0).permutation(self._fixed.points_mm)[:_POINT_COUNT]

    def find_best_fit(self, *, mirrored: bool) -> AffineFit:
        """The best fit that starts from an axis permutation with the given handedness."""
        points_mm = self.points_mm[:_SEARCH_POINT_COUNT]
        candidates = [
            self._score(matrix, 0, points_mm) for matrix in self._iterate_initial_matrices(mirrored)
        ]
        candidates.sort(key=lambda fit: -fit.correlation)
        refined = (self._refine(fit, 0, points_mm) for fit in candidates[:_CANDIDATE_COUNT])
        best = max((self._refine(fit, 1, points_mm) for fit in refined), key=lambda fit: fit.correlation)
        return self._refine(best, 2, self.points_mm)

    def measure_distortion_mm(self, fit: AffineFit) -> float:
        """The largest local shift that remains after `fit`, over 27 regions of the sector."""
        regions = [self.points_mm]
        for axis in (2, 1, 0):
            regions = [part for each in regions for part in np.array_split(each[each[:, axis].argsort()], 3)]
        shifts_mm = []
        for points_mm in regions:
            local = self._refine(
                self._refine(fit, 1, points_mm, translation_only=True), 2, points_mm, translation_only=True
            )
            shifts_mm.append(np.linalg.norm(local.matrix[3] - fit.matrix[3]))
        return float(max(shifts_mm))

    def _iterate_initial_matrices(self, mirrored: bool) -> Iterator[np.ndarray]:
        fixed_center, moving_center = self._fixed.points_mm.mean(axis=0), self._moving.points_mm.mean(axis=0)
        scales = (1.0, np.cbrt(self._moving.volume_mm3 / self._fixed.volume_mm3))
        for order, signs in itertools.product(
            itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
        ):
            orientation = np.eye(3)[list(order)] * signs
            if (np.linalg.det(orientation) < 0) == mirrored:
                for scale in scales:
                    yield np.vstack([scale * orientation, moving_center - scale * fixed_center @ orientation])

    def _score(self, matrix: np.ndarray, level: int, points_mm: np.ndarray) -> AffineFit:
        mapped_mm = points_mm @ matrix[:3] + matrix[3]
        is_inside = self._moving.contains(mapped_mm)
        if is_inside.mean() < 0.5:
            return AffineFit(matrix, 0.0)
        values = (
            self._fixed.sample(level, points_mm[is_inside]),
            self._moving.sample(level, mapped_mm[is_inside]),
        )
        return AffineFit(matrix, compute_correlation(*values))

    def _refine(
        self, fit: AffineFit, level: int, points_mm: np.ndarray, *, translation_only: bool = False
    ) -> AffineFit:
        """Gauss-Newton iterations, with a free gain and offset."""
        matrix, targets = fit.matrix.copy(), self._fixed.sample(level, points_mm)
        homogeneous = np.column_stack([points_mm, np.ones(len(points_mm))])
        free_rows = slice(3 if translation_only else 0, 4)
        for _ in range(_ITERATION_COUNT):
            is_inside = self._moving.contains(homogeneous @ matrix)
            if np.count_nonzero(is_inside) < _MIN_POINTS:
                break
            mapped_mm = homogeneous[is_inside] @ matrix
            values, gradients = (
                self._moving.sample(level, mapped_mm),
                self._moving.sample_gradient(level, mapped_mm),
            )
            jacobian = (homogeneous[is_inside, free_rows, None] * gradients[:, None]).reshape(len(values), -1)
            design = np.column_stack([values, np.ones(len(values)), jacobian])
            gain, _, *update = np.linalg.lstsq(design, targets[is_inside])[0]
            if gain <= 0:
                break
            matrix[free_rows] += np.reshape(update, (-1, 3)) / gain
        return self._score(matrix, level, points_mm)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r, or 0 if either input is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
