"""The geometry of contours that a reader draws. Points are (n, 3) in LPS mm."""

from dataclasses import dataclass

import numpy as np

from stream_lv.core.surface import Surface
from stream_lv.corrections.deformation import normalize_vector
from stream_lv.errors import InputError

_SAMPLE_SPACING_MM = 2.0
_MAX_SAMPLES = 200
_MIN_LENGTH_MM = 30.0
_MIN_HINGE_GAP_MM = 10.0
"""A long-axis contour whose ends are closer than this is closed, and its hinges are detected."""


@dataclass(frozen=True, eq=False)
class TracedContour:
    """Evenly spaced `points` in the plane with unit `normal`. In a long axis, the ends are the hinges."""

    points: np.ndarray
    normal: np.ndarray
    long_axis: bool

    @property
    def hinges(self) -> np.ndarray:
        """(2, 3) in a long axis, and (0, 3) in a short axis."""
        return self.points[[0, -1] if self.long_axis else []]

    @property
    def apex(self) -> np.ndarray:
        """The part of the contour that is farthest from the middle of the hinges."""
        distances = np.linalg.norm(self.points - self.hinges.mean(axis=0), axis=1)
        weights = np.exp(distances - distances.max())
        return weights @ self.points / weights.sum()

    def select_out_of_plane(self, points: np.ndarray, distance_mm: float = 5.0) -> np.ndarray:
        return points[np.abs((points - self.points[0]) @ self.normal) > distance_mm]


def build_traced_contour(points: np.ndarray, endo: Surface, *, closed: bool = False) -> TracedContour:
    """Classify and resample a drawn contour. `endo` gives the approximate long axis."""
    points = points[np.r_[True, np.linalg.norm(np.diff(points, axis=0), axis=1) > 1e-3]]
    _, extents, plane_axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    if len(points) < 3 or extents[1] <= 0.1 * extents[0] or _compute_arc_lengths(points)[-1] < _MIN_LENGTH_MM:
        raise InputError(
            "the trace encloses no cavity. Draw from one mitral hinge over the apex to the other."
        )
    if extents[2] > 0.05 * extents[0]:
        raise InputError("the trace is not planar. Draw it within one view.")
    normal, axis = plane_axes[2], normalize_vector(endo.axes[2])
    long_axis = bool(abs(normal @ axis) < 0.7)
    if long_axis and (closed or np.linalg.norm(points[0] - points[-1]) < _MIN_HINGE_GAP_MM):
        points = _cut_at_hinges(points, normal, axis)
    elif closed:
        points = np.vstack([points, points[:1]])
    arc_lengths = _compute_arc_lengths(points)
    sample_count = int(np.clip(arc_lengths[-1] / _SAMPLE_SPACING_MM, 8, _MAX_SAMPLES))
    positions = np.linspace(0, arc_lengths[-1], sample_count)
    samples = np.column_stack([np.interp(positions, arc_lengths, column) for column in points.T])
    return TracedContour(samples, normal, long_axis)


def _compute_arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]


def _cut_at_hinges(polygon: np.ndarray, normal: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The arc of a closed polygon from one basal corner over the apex to the other."""
    heights, lateral = polygon @ axis, polygon @ normalize_vector(np.cross(normal, axis))
    polygon, heights, lateral = (np.roll(each, -heights.argmax(), 0) for each in (polygon, heights, lateral))
    first, last = sorted(int(np.argmax(side * 0.6 * lateral - heights)) for side in (-1, 1))
    if first == last:
        raise InputError(
            "the contour has no flat base. Draw from one mitral hinge over the apex to the other."
        )
    return np.vstack([polygon[last:], polygon[: first + 1]])
