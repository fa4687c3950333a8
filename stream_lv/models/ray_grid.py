"""The rays along which a segmenter reads an image.

Coordinates are those of a `Pose`, in LV lengths: the base center is the origin and the apex is (0, 0, 1).
"""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class RayGrid:
    """Rays from `center` to an ellipsoid with the semi-axes `extent`. Row 0 points to the apex."""

    center: tuple[float, float, float]
    extent: tuple[float, float, float]
    rows: int
    columns: int
    samples: int

    def build_vectors(self, oversampling: int = 1) -> np.ndarray:
        """(rows, columns, xyz) from `center` to each ray's end, with `oversampling`² times the rays."""
        rows, columns = oversampling * self.rows, oversampling * self.columns
        polar = (np.arange(rows)[:, None] + 0.5) * math.pi / rows
        azimuth = (np.arange(columns) + 0.5) * 2 * math.pi / columns
        unit = np.broadcast_arrays(
            np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)
        )
        return np.stack(unit, axis=-1) * self.extent

    def build_points(self, samples: int, oversampling: int = 1) -> np.ndarray:
        """(samples, rows, columns, xyz) the midpoints of `samples` equal intervals of each ray."""
        fractions = (np.arange(samples) + 0.5) / samples
        return self.center + fractions[:, None, None, None] * self.build_vectors(oversampling)


VENTRICLE_RAYS = RayGrid((0.0, 0.0, 0.5), (0.64, 0.64, 0.8), rows=24, columns=24, samples=64)
ATRIUM_RAYS = RayGrid((0.0, 0.0, -0.26), (0.65, 0.65, 0.95), rows=16, columns=16, samples=48)

GRAY_OVERSAMPLING = 2
"""Each gray profile is the mean of this many adjacent rays each way, which averages speckle."""

TEXTURE_SAMPLES = 16
"""The number of samples of the Hurst, level and residual maps on each ray."""

DETECTOR_SIDE = 64
"""The side, in voxels, of the cube that the detector reads."""
