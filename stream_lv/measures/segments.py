"""The 17 AHA segments, and their position on a tracked surface.

Bull's-eye angles run counterclockwise from 3 o'clock as seen from the apex: anterior on top, septum left.
Cerqueira et al. 2002, doi 10.1161/hc0402.102975.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stream_lv.core.surface import AZIMUTHS, ELEVATIONS, SECTORS


@dataclass(frozen=True)
class Segment:
    """`level` is 0 basal, 1 mid, 2 apical, 3 the apex. `territory` is the artery that usually supplies it."""

    number: int
    name: str
    level: int
    start_deg: int
    end_deg: int
    territory: str


def _build_segments() -> tuple[Segment, ...]:
    six_walls = ["anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral"]
    four_walls = ["anterior", "septal", "inferior", "lateral"]
    spans = [
        (f"{prefix} {wall}", level, start + k * width, start + (k + 1) * width)
        for level, (prefix, walls, start, width) in enumerate(
            [("basal", six_walls, 60, 60), ("mid", six_walls, 60, 60), ("apical", four_walls, 45, 90)]
        )
        for k, wall in enumerate(walls)
    ]
    arteries = 2 * ["LAD", "LAD", "RCA", "RCA", "LCX", "LCX"] + ["LAD", "LAD", "RCA", "LCX", "LAD"]
    return tuple(Segment(n + 1, *span, arteries[n]) for n, span in enumerate([*spans, ("apex", 3, 0, 360)]))


SEGMENTS = _build_segments()

RING_LEVELS = np.digitize(np.sin(ELEVATIONS), [0.31, 0.63, 0.93])
"""The level of each ring, and of the strip between it and the ring above: thirds of the length, and a cap."""

_LEVELS = np.array([segment.level for segment in SEGMENTS])
_CENTERS = np.radians([(segment.start_deg + segment.end_deg) / 2 for segment in SEGMENTS])
_HALF_WIDTHS = np.radians([(segment.end_deg - segment.start_deg) / 2 for segment in SEGMENTS])
_SECTOR_RAD = 2 * math.pi / SECTORS


@dataclass(frozen=True)
class Orientation:
    """The mid septum's azimuth on the surface, and whether the image is a mirror image of the heart."""

    septum_rad: float = 0.0
    mirrored: bool = False
    certain: bool = False

    def to_bulls_eye(self, azimuth_rad: np.ndarray) -> np.ndarray:
        return math.pi + (azimuth_rad - self.septum_rad) * (-1 if self.mirrored else 1)

    def to_azimuth(self, bulls_eye_deg: float) -> float:
        return self.septum_rad + math.radians(bulls_eye_deg - 180) * (-1 if self.mirrored else 1)


class OrientationVotes(Protocol):
    @property
    def septum(self) -> tuple[float, float]: ...
    @property
    def outflow(self) -> tuple[float, float]: ...


def estimate_orientation(frames: Iterable[OrientationVotes]) -> Orientation:
    """The mean of the frames' estimates.

    Seen from the apex, the outflow tract lies clockwise of the mid septum. The other order means a mirror
    image, as files with no orientation often are.
    """
    votes = [(*frame.septum, *frame.outflow) for frame in frames if any(frame.septum)]
    if not votes:
        return Orientation()
    septum, outflow = np.mean(votes, axis=0).view(complex)
    side = (outflow * septum.conjugate()).imag / max(abs(septum), 1e-9)
    certain = abs(septum) >= 0.4 and abs(side) >= 0.1
    return Orientation(float(np.angle(septum)), bool(side > 0.02), bool(certain))


def _compute_insets(orientation: Orientation, azimuths: np.ndarray) -> np.ndarray:
    """(17, n): each azimuth's distance to the nearer end of each segment, in sectors. Negative outside."""
    offsets = orientation.to_bulls_eye(azimuths) - _CENTERS[:, None]
    insets = (_HALF_WIDTHS[:, None] - np.abs((offsets + math.pi) % (2 * math.pi) - math.pi)) / _SECTOR_RAD
    insets[-1] = SECTORS
    return insets


def compute_cell_fractions(orientation: Orientation, *, with_apex: bool = True) -> np.ndarray:
    """(17, 4·SECTORS): the fraction of each cell (level, sector) that belongs to each segment.

    Without the apex there are 16 segments, and the cap is divided among the apical four.
    """
    azimuthal = np.clip(_compute_insets(orientation, AZIMUTHS + _SECTOR_RAD / 2) + 0.5, 0, 1)
    levels = np.arange(4) if with_apex else np.array([0, 1, 2, 2])
    fractions = (_LEVELS[:, None] == levels)[:, :, None] * azimuthal[:, None, :]
    return fractions.reshape(len(SEGMENTS), -1)[: 17 if with_apex else 16]


def assign_vertex_segments(orientation: Orientation) -> np.ndarray:
    """The index into `SEGMENTS` of each vertex of a `Surface`. The base center is assigned to the first."""
    on_level = _LEVELS[:, None, None] == RING_LEVELS[:, None]
    rings = np.where(on_level, _compute_insets(orientation, AZIMUTHS)[:, None], -np.inf).argmax(axis=0)
    return np.concatenate([[16], rings.ravel(), [0]])


_NORMAL_MOTION_MM = np.where(_LEVELS < 2, 6.0, 4.0)


def find_weakest_segment(regional: Mapping[str, np.ndarray]) -> int | None:
    """The number of the segment that contracts least, excluding the apex, from `Beat.regional`.

    Speckle area strain decides where all 16 segments have it. Otherwise three surface indicators are summed,
    each relative to a normal wall's. Motion alone is biased by translation of the heart, regional EF by a
    long axis that follows the weak wall, and thickening by a faint epicardium.
    """
    if np.isfinite(area_strain := regional["area_strain_percent"][:16]).all():
        return SEGMENTS[int(area_strain.argmax())].number
    score = regional["motion_mm"] / _NORMAL_MOTION_MM
    score = (score + 0.5 * regional["segment_ef_percent"] / 55 + 0.5 * regional["thickening_percent"] / 40)[
        :16
    ]
    return None if np.isnan(score).all() else SEGMENTS[int(np.nanargmin(score))].number
