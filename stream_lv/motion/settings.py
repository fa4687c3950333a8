"""The settings of speckle tracking, and the acquisitions that support it."""

import math

from pydantic import Field

from stream_lv.core.frame import Frame, compute_elapsed_s
from stream_lv.core.messages import Result
from stream_lv.core.settings import Settings

MIN_RATE_HZ = 10.0
MAX_VOXEL_MM = 2.6
"""The largest geometric mean of the voxel's sides, for an adult heart."""


class MotionSettings(Settings):
    voxel_mm: float = Field(1.3, ge=0.5, le=2.5)
    """Finer frames are binned to about this voxel size, for an adult heart."""


def check_resolution(frame: Frame, scale: float) -> str | None:
    """Why the voxels of `frame` cannot resolve the speckle of a heart of `scale` times an adult's size."""
    voxel_mm = math.prod(frame.spacing_mm) ** (1 / 3)
    if voxel_mm <= MAX_VOXEL_MM * scale:
        return None
    return f"voxels of {voxel_mm:.1f} mm are too coarse for speckle tracking"


def check_interval(earlier: Result, later: Result) -> str | None:
    """Why speckle cannot be tracked across the time between two frames."""
    elapsed_s = compute_elapsed_s((earlier.index, earlier.time_s), (later.index, later.time_s))
    if elapsed_s * MIN_RATE_HZ <= 1.001:
        return None
    return (
        f"speckle tracking needs {MIN_RATE_HZ:.0f} volumes/s or more, and volumes are {elapsed_s:.2f} s apart"
    )
