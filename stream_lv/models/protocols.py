"""What the tracker needs of a detector and of a segmenter. Any object with these methods can serve."""

from typing import NamedTuple, Protocol

import numpy as np


class DetectorOutput(NamedTuple):
    """Maps on a grid with half the input's resolution.

    Attributes
    ----------
    fractions
        (3, z, y, x) each cell's fraction of background, myocardium and LV cavity.
    height
        (z, y, x) the height over the mitral plane, in LV lengths.
    presence
        (1,) the probability that the image shows a left ventricle.
    """

    fractions: np.ndarray
    height: np.ndarray
    presence: np.ndarray


class Detector(Protocol):
    def detect(self, gray: np.ndarray) -> DetectorOutput:
        """Read a float32 cube of `DETECTOR_SIDE` voxels: gray levels 1 to 255, and 0 outside the sector."""


class SegmenterOutput(NamedTuple):
    """Probabilities on a `RayGrid`.

    Attributes
    ----------
    crossings
        (surfaces, rows, columns, samples) where each ray leaves the cavity and, for the LV, the myocardium.
    base
        (rows, columns) that the ray leaves the cavity through the mitral plane.
    bearings
        (2, columns) the column of the mid septum, and that of the outflow tract.
    presence
        (1,) that the rays start inside the expected chamber, and that it is in view.
    """

    crossings: np.ndarray
    base: np.ndarray
    bearings: np.ndarray
    presence: np.ndarray


class Segmenter(Protocol):
    def segment(self, gray: np.ndarray, texture: np.ndarray | None = None) -> SegmenterOutput:
        """Read float32 profiles along the rays.

        `gray` is (samples, rows, columns): gray levels 1 to 255, and 0 outside the sector. `texture` is
        (3, `TEXTURE_SAMPLES`, rows, columns): the Hurst exponent, level and residual, and 0 where unknown.
        """
