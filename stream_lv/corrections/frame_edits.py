"""The effect of a shape edit on the ventricle of its own frame."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from stream_lv.core.surface import Surface, Ventricle
from stream_lv.corrections import deformation
from stream_lv.corrections.edits import DEFAULT_RADIUS_MM, Landmarks, Outlines, Pin, ShapeEdit, Trace
from stream_lv.corrections.initialization import build_initial_ventricle, fit_mitral_annulus
from stream_lv.corrections.traces import TracedContour, build_traced_contour
from stream_lv.corrections.wall_fitting import displace_wall, fit_wall_to_trace
from stream_lv.errors import InputError
from stream_lv.tracking.shape_model import enforce_wall_thickness

_MAX_AXIS_SHIFT = 0.7
"""In a surface's own coordinates. An apex or base that moves farther describes another chamber."""
_MAX_FIXED_POINTS = 600
_NO_POINTS = np.empty((0, 3))


def is_same_chamber(endo: Surface, base: np.ndarray, apex: np.ndarray) -> bool:
    """Whether a long axis from `base` to `apex` lies near that of `endo`."""
    shifts = endo.to_local(np.array([base, apex])) - endo.to_local(np.array([endo.base, endo.apex]))
    return bool(np.linalg.norm(shifts, axis=1).max() <= _MAX_AXIS_SHIFT)


def get_pinned_points(edits: Sequence[ShapeEdit], wall: str | None = None) -> np.ndarray:
    """The (n, 3) points that these edits fix on one wall, or on any wall."""
    points = []
    for edit in edits:
        if isinstance(edit, Pin) and wall in (None, "endo" if edit.pivot else edit.wall):
            points.append(edit.point)
        elif isinstance(edit, Landmarks) and wall != "epi":
            points += [edit.apex, *edit.ring]
    return np.array(points).reshape(-1, 3)


def apply_frame_edit(ventricle: Ventricle, edit: ShapeEdit, earlier: Sequence[ShapeEdit] = ()) -> Ventricle:
    """The ventricle after `edit`. The `earlier` edits of its frame hold where it does not supersede them."""
    match edit:
        case Pin(wall="base"):
            ventricle = _move_base(ventricle, edit, earlier)
        case Pin():
            walls = {"endo": ventricle.endo, "epi": ventricle.epi}
            walls[edit.wall] = displace_wall(
                walls[edit.wall],
                np.array([edit.point]),
                get_pinned_points(earlier, edit.wall),
                edit.radius_mm or DEFAULT_RADIUS_MM,
            )
            ventricle = Ventricle(**walls)
        case Landmarks():
            ventricle = _fit_landmarks(ventricle, edit)
        case Trace() | Outlines():
            contours = _build_contours(earlier, ventricle.endo, skip_invalid=True)
            for contour in _build_contours([edit], ventricle.endo):
                ventricle = _fit_contour(ventricle, contour, contours)
                contours.append(contour)
    return enforce_wall_thickness(ventricle.endo, ventricle.epi)


def _move_base(ventricle: Ventricle, pin: Pin, earlier: Sequence[ShapeEdit]) -> Ventricle:
    endo = ventricle.endo
    points = np.array([pin.point, pin.pivot] if pin.pivot else [pin.point])
    base, normal = deformation.fit_base_plane(endo, points)
    moved = deformation.reframe_ventricle(ventricle, base, normal, endo.apex, reference=endo.axes[0])
    if pin.pivot is None:
        return moved
    fixed_points = np.vstack([get_pinned_points(earlier, "endo"), points[1]])
    radius_mm = pin.radius_mm or DEFAULT_RADIUS_MM
    return Ventricle(displace_wall(moved.endo, points[:1], fixed_points, radius_mm), moved.epi)


def _fit_landmarks(ventricle: Ventricle, landmarks: Landmarks) -> Ventricle:
    center, normal, _ = fit_mitral_annulus(landmarks)
    apex, annulus, endo = np.array(landmarks.apex), np.array(landmarks.ring), ventricle.endo
    if is_same_chamber(endo, center, apex):
        base = endo.base - ((endo.base - center) @ normal) * normal
        ventricle = deformation.reframe_ventricle(ventricle, base, normal, apex, reference=endo.axes[0])
        ventricle = deformation.scale_to_annulus(deformation.stretch_to_apex(ventricle, apex), annulus)
    else:
        ventricle = build_initial_ventricle(landmarks, ventricle)
    targets = np.vstack([apex, _project_onto_base(ventricle.endo, annulus)])
    return Ventricle(displace_wall(ventricle.endo, targets, _NO_POINTS, DEFAULT_RADIUS_MM), ventricle.epi)


def _project_onto_base(endo: Surface, points: np.ndarray) -> np.ndarray:
    return endo.base + endo.to_local(points)[:, :2] @ endo.axes[:2]


def _build_contours(
    edits: Sequence[ShapeEdit], endo: Surface, *, skip_invalid: bool = False
) -> list[TracedContour]:
    polylines = [(edit.points, False) for edit in edits if isinstance(edit, Trace)]
    polylines[:0] = [(line, True) for edit in edits if isinstance(edit, Outlines) for line in edit.outlines]
    contours = []
    for polyline, closed in polylines:
        try:
            contours.append(build_traced_contour(np.array(polyline), endo, closed=closed))
        except InputError:
            if not skip_invalid:
                raise
    return contours


def _fit_contour(ventricle: Ventricle, contour: TracedContour, earlier: Sequence[TracedContour]) -> Ventricle:
    """Earlier contours hold outside the plane of this one, so a trace in the same view replaces them."""
    fixed_points, fixed_hinges = _NO_POINTS, _NO_POINTS
    for other in earlier:
        fixed_points = np.vstack([other.select_out_of_plane(fixed_points), other.points])
        fixed_hinges = np.vstack([other.select_out_of_plane(fixed_hinges), other.hinges])
    fixed_points = contour.select_out_of_plane(fixed_points)
    fixed_points = fixed_points[:: len(fixed_points) // _MAX_FIXED_POINTS + 1]
    if contour.long_axis:
        ventricle = _align_to_contour(ventricle, contour, contour.select_out_of_plane(fixed_hinges))
    endo = fit_wall_to_trace(ventricle.endo, contour.points, fixed_points, long_axis=contour.long_axis)
    return Ventricle(endo, ventricle.epi)


def _align_to_contour(ventricle: Ventricle, contour: TracedContour, fixed_hinges: np.ndarray) -> Ventricle:
    """Put the mitral plane through the hinges, and center the long axis within the contour's plane."""
    endo, center = ventricle.endo, contour.hinges.mean(axis=0)
    chord = deformation.normalize_vector(contour.hinges[1] - contour.hinges[0])
    base_shift, apex_shift = center - endo.base, contour.apex - endo.apex
    base_shift -= (base_shift @ contour.normal) * contour.normal
    apex_shift -= (apex_shift @ contour.normal) * contour.normal
    base_plane = None
    if is_same_chamber(endo, endo.base + base_shift, endo.apex + apex_shift):
        with suppress(InputError):
            base_plane = deformation.fit_base_plane(
                endo, np.vstack([contour.hinges, _project_onto_base(endo, fixed_hinges)])
            )
    if base_plane is None:  # the tracked shape is too far off to be deformed, so a typical one replaces it
        landmarks = Landmarks(frame=0, apex=contour.apex.tolist(), ring=contour.hinges.tolist())
        return build_initial_ventricle(landmarks, ventricle)
    base, normal = base_plane
    chord = deformation.normalize_vector(chord - (chord @ normal) * normal)
    lateral = deformation.normalize_vector(np.cross(contour.normal, endo.axes[2]))
    base = base + ((center - base) @ chord) * chord
    apex = endo.apex + (apex_shift @ lateral) * lateral
    return deformation.reframe_ventricle(ventricle, base, normal, apex, reference=endo.axes[0])
