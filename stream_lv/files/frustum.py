"""The geometry of beam-space volumes, and the Cartesian grid that covers one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.errors import InputError
from stream_lv.files.limits import SPACING_RANGE_MM, check_size
from stream_lv.files.recording import RawRecording, Shape

MAX_RANGE_MM = 400.0
_MAX_GRID_SIDE = 208


@dataclass(frozen=True, eq=False)
class Frustum:
    """A fan of beams, swept about an axis parallel to x. Volumes are indexed (plane, beam, sample).

    The sample at range r, beam angle θ and plane angle φ lies at x = r sin θ, y = ρ sin φ and
    z = pivot + ρ cos φ, where ρ = r cos θ − pivot. The probe is at the origin, and z is depth.

    Attributes
    ----------
    plane_angles, beam_angles
        (planes,) and (beams,) in radians, each strictly monotonic.
    ranges_mm
        (samples,) increasing.
    pivot_mm
        The z of the sweep axis: 0 for a matrix array, and negative for a mechanically swept one.
    """

    plane_angles: np.ndarray
    beam_angles: np.ndarray
    ranges_mm: np.ndarray
    pivot_mm: float = 0.0

    def __post_init__(self) -> None:
        check_size(1, self.shape, np.dtype(np.uint8))
        first_mm, last_mm = self.ranges_mm[[0, -1]]
        if not (0 <= first_mm < last_mm < MAX_RANGE_MM and -MAX_RANGE_MM < self.pivot_mm < last_mm / 2):
            raise InputError(
                f"its range of {first_mm:g} to {last_mm:g} mm, with a sweep axis at {self.pivot_mm:g} mm, "
                "is impossible"
            )
        for angles in (self.plane_angles, self.beam_angles):
            increments = np.diff(angles) * np.sign(angles[-1] - angles[0])
            if not (np.abs(angles).max() <= np.pi / 2 and (increments > 0).all()):
                raise InputError(f"its angles of {angles[0]:g} to {angles[-1]:g} rad are impossible")

    @property
    def shape(self) -> Shape:
        return len(self.plane_angles), len(self.beam_angles), len(self.ranges_mm)

    @cached_property
    def fan_bounds_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and the maximum of (ρ, x) in a plane."""
        angles, ranges_mm = self.beam_angles[:, None], self.ranges_mm[[0, -1]]
        radii_mm = np.maximum(ranges_mm * np.cos(angles) - self.pivot_mm, 0)
        points = np.stack([radii_mm, ranges_mm * np.sin(angles)]).reshape(2, -1)
        return points.min(axis=1), points.max(axis=1)

    @cached_property
    def grid(self) -> tuple[Geometry, Shape]:
        """The bounding grid, as fine as the samples up to the size of a scanner's own Cartesian export."""
        fan_low, fan_high = self.fan_bounds_mm
        radii_mm = np.array([[fan_low[0]], [fan_high[0]]])
        z, y = self.pivot_mm + radii_mm * np.cos(self.plane_angles), radii_mm * np.sin(self.plane_angles)
        low, high = np.array([z.min(), y.min(), fan_low[1]]), np.array([z.max(), y.max(), fan_high[1]])
        # Half the lateral sample pitch at mid-depth, because the beams converge toward the probe.
        mid_range_mm = self.ranges_mm.mean()
        pitches_mm = [
            np.diff(self.ranges_mm).mean(),
            abs(np.diff(self.plane_angles).mean() * (mid_range_mm - self.pivot_mm)) / 2,
            abs(np.diff(self.beam_angles).mean()) * mid_range_mm / 2,
        ]
        spacing_mm = np.maximum(pitches_mm, (high - low) / (_MAX_GRID_SIDE - 1)).clip(*SPACING_RANGE_MM)
        depth, height, width = (
            np.maximum(np.ceil((high - low) / spacing_mm - 1e-6) + 1, 2).astype(int).tolist()
        )
        return Geometry(tuple(spacing_mm.tolist()), tuple(low[::-1].tolist())), (depth, height, width)


def build_beam_space_recording(
    format_name: str, count: int, frustum: Frustum, load_beams: Callable[[int], np.ndarray]
) -> RawRecording:
    """A recording that scan-converts the uint8 (plane, beam, sample) volumes of `load_beams` on demand."""
    geometry, shape = frustum.grid
    check_size(count, shape, np.dtype(np.uint8))

    @cache
    def get_converter() -> Callable[[np.ndarray], np.ndarray]:
        from stream_lv.files.scan_conversion import ScanConverter

        return ScanConverter(frustum)

    def load(index: int) -> np.ndarray:
        beams = load_beams(index)
        return get_converter()(beams)

    recording = RawRecording(
        format_name, count, shape, np.dtype(np.uint8), load, geometry.steps, np.array(geometry.origin_mm)
    )
    return replace(recording, context=replace(recording.context, probe_position_mm=(0.0, 0.0, 0.0)))
