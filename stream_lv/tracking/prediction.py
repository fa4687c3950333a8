"""Moving the last frame's surfaces to where the next frame's should be."""

import math

import numpy as np

from stream_lv.core.messages import Ellipses
from stream_lv.core.surface import Pose, Surface, Ventricle, build_plane_axes

_SLICE_RANGE = (0.15, 0.8)
"""The heights whose ellipses count. Below, the cavity opens into the outflow tract. Above, it is small."""


def move_to_pose(ventricle: Ventricle, pose: Pose, normal: np.ndarray) -> Ventricle:
    """The ventricle with the base and length of `pose`, and a mitral plane with this unit `normal` (3,)."""
    # The surface's long axis joins the centers of its slices, so it keeps its own direction.
    axis = ventricle.endo.apex - pose.base
    axis *= pose.length_mm / (ventricle.endo.radii[0] * np.linalg.norm(axis))
    return _deform_ventricle(
        ventricle, pose.base, axis, build_plane_axes(normal, ventricle.endo.axes[0])[:2], 1.0
    )


def move_to_axis(ventricle: Ventricle, pose: Pose) -> Ventricle:
    """The ventricle sheared, stretched and turned so that its pose is `pose`."""
    plane = build_plane_axes(ventricle.endo.normal, pose.reference)[:2]
    return _deform_ventricle(
        ventricle, pose.base, (pose.apex - pose.base) / ventricle.endo.radii[0], plane, 1.0
    )


def correct_with_ellipses(guide: Ventricle, ellipses: Ellipses, weight: float) -> Ventricle:
    """Move the guide's long axis and width towards the cavity's ellipses, by the fraction `weight`.

    Slices count by the quality of their fit, so outlying ones are ignored.
    """
    stack, endo = ellipses.endo, guide.endo
    local = endo.to_local(stack.centres)
    weights = stack.fit * ((local[:, 2] > _SLICE_RANGE[0]) & (local[:, 2] < _SLICE_RANGE[1]))
    if np.count_nonzero(weights) < 2:
        return guide
    rings = endo.to_local(endo.rings.mean(axis=1)[::-1])
    offsets = local[:, :2] - np.column_stack(
        [np.interp(local[:, 2], rings[:, 2], rings[:, k]) for k in (0, 1)]
    )
    design = np.column_stack([1 - local[:, 2], local[:, 2]])
    weighted = design.T * weights
    shifts = np.linalg.solve(weighted @ design + 0.05 * np.eye(2), weighted @ offsets).clip(-0.5, 0.5)
    at_base, at_apex = weight * shifts @ endo.axes[:2]
    growth = min(max(stack.volume_ml / endo.volume_ml, 0.3), 3.0)
    plane = endo.axes[:2] / np.linalg.norm(endo.axes[0])
    return _deform_ventricle(
        guide, endo.base + at_base, endo.axes[2] + at_apex - at_base, plane, growth ** (weight / 2)
    )


def _deform_ventricle(
    ventricle: Ventricle, base: np.ndarray, axis: np.ndarray, plane: np.ndarray, widening: float
) -> Ventricle:
    """The ventricle with a new base, long axis, mitral plane (2, 3) and width. Muscle keeps its volume."""
    endo, epi = ventricle.endo, ventricle.epi
    endo_width, epi_width = math.hypot(*endo.axes[0]), math.hypot(*epi.axes[0])
    inner = Surface(base, np.vstack([plane * (endo_width * widening), axis]), endo.radii)
    apical_wall_mm = math.hypot(*epi.axes[2]) - math.hypot(*endo.axes[2])
    outer_axis = axis * (1 + apical_wall_mm / math.hypot(*axis))
    unscaled_ml = Surface(base, np.vstack([plane * epi_width, outer_axis]), epi.radii).volume_ml
    epi_width *= math.sqrt((inner.volume_ml + epi.volume_ml - endo.volume_ml) / unscaled_ml)
    return Ventricle(inner, Surface(base, np.vstack([plane * epi_width, outer_axis]), epi.radii))
