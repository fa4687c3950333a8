"""One volume, and where its voxels lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_lv.errors import InputError

Triple = tuple[float, float, float]

IDENTITY_DIRECTION: tuple[Triple, Triple, Triple] = ((0.0, 0.0, 1.0), (0.0, 1.0, 0.0), (1.0, 0.0, 0.0))
"""The direction of a file with no orientation: x, y and z follow its columns, rows and slices."""


@dataclass(frozen=True)
class Geometry:
    """The map between array indices (z, y, x) and LPS millimeters (x, y, z).

    Attributes
    ----------
    spacing_mm
        Voxel size, in array order.
    origin_mm
        LPS position of the first voxel's center.
    direction
        For each array axis in turn, its unit vector in LPS.
    """

    spacing_mm: Triple
    origin_mm: Triple = (0.0, 0.0, 0.0)
    direction: tuple[Triple, Triple, Triple] = IDENTITY_DIRECTION

    def __post_init__(self) -> None:
        if len(self.spacing_mm) != 3 or not all(0 < step < np.inf for step in self.spacing_mm):
            raise InputError(f"spacing_mm must be three positive lengths, not {self.spacing_mm}")

    @cached_property
    def steps(self) -> np.ndarray:
        """(3, 3): row k is the LPS step of one voxel along array axis k."""
        return np.array(self.direction, float) * np.array(self.spacing_mm, float)[:, None]

    @cached_property
    def inverse_steps(self) -> np.ndarray:
        """(3, 3): turns an LPS offset, as a row, into an index offset."""
        return np.linalg.inv(self.steps)

    def to_mm(self, index: np.ndarray) -> np.ndarray:
        """LPS positions (..., 3) of fractional array indices (..., 3)."""
        return index @ self.steps + self.origin_mm

    def to_index(self, points_mm: np.ndarray) -> np.ndarray:
        """Fractional array indices (..., 3) of LPS positions (..., 3)."""
        return (points_mm - np.array(self.origin_mm)) @ self.inverse_steps

    def subgrid(self, first: np.ndarray, stride: np.ndarray) -> Geometry:
        """The grid that starts at the fractional index `first` and steps by `stride` voxels."""
        spacing = (np.array(self.spacing_mm) * stride).tolist()
        return Geometry(tuple(spacing), tuple(self.to_mm(first).tolist()), self.direction)


@dataclass(frozen=True, eq=False)
class Frame:
    """One volume.

    Attributes
    ----------
    voxels
        (z, y, x) gray values of any real type. Stages never write to them.
    time_s
        Acquisition time, or None where the source has no time unit.
    """

    voxels: np.ndarray
    time_s: float | None
    geometry: Geometry

    def __post_init__(self) -> None:
        if self.voxels.ndim != 3 or self.voxels.size == 0 or self.voxels.dtype.kind not in "uif":
            raise InputError(
                "a frame needs a (z, y, x) array of real numbers, "
                f"not shape {self.voxels.shape} of {self.voxels.dtype}"
            )

    @property
    def spacing_mm(self) -> Triple:
        """Voxel size, in array order."""
        return self.geometry.spacing_mm


UNTIMED_STEP_S = 0.08
"""The step that prediction assumes between frames with no times. No measure uses it."""


def compute_elapsed_s(earlier: tuple[int, float | None], later: tuple[int, float | None]) -> float:
    """The time from one frame to another, each given as (index, time_s), for prediction.

    Where the times are missing or do not advance, it goes by the frames' numbers.
    """
    if earlier[1] is None or later[1] is None or later[1] <= earlier[1]:
        return UNTIMED_STEP_S * max(later[0] - earlier[0], 1)
    return later[1] - earlier[1]
