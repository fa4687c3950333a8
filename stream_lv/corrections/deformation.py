"""Changes to a ventricle's base and axes that keep it a valid pair of surfaces. Lengths are in mm."""

from dataclasses import replace

import numpy as np

from stream_lv.core.surface import RAYS, Surface, Ventricle, build_plane_axes
from stream_lv.errors import InputError
from stream_lv.tracking.shape_model import enforce_wall_thickness
from stream_lv.tracking.surface_sampling import interpolate_radii

MIN_RADIUS = 0.1
"""The lower limit of `Surface.radii`."""
_ANNULUS_FALLOFF = 0.12
"""The fraction of the long axis over which a ventricle narrows into its mitral annulus."""
_MAX_BASE_SHIFT = 0.45
"""As a fraction of the long axis."""
_MIN_TILT_COSINE = 0.6


def normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def make_axes(
    normal: np.ndarray, reference: np.ndarray | None, radius_mm: float, long_axis: np.ndarray
) -> np.ndarray:
    """(3, 3) `Surface.axes` for a mitral plane with this unit normal. Row 0 lies nearest to `reference`."""
    return np.vstack([radius_mm * build_plane_axes(normal, reference)[:2], long_axis])


def _orthogonalize_axes(axes: np.ndarray) -> np.ndarray:
    radius_mm = float(np.linalg.norm(axes[:2], axis=1).mean())
    return make_axes(normalize_vector(np.cross(axes[0], axes[1])), axes[0], radius_mm, axes[2])


def reframe_ventricle(
    ventricle: Ventricle, base: np.ndarray, normal: np.ndarray, apex: np.ndarray, *, reference: np.ndarray
) -> Ventricle:
    """The same walls, cut by the mitral plane (`base`, `normal`), with the long axis through `apex`.

    Azimuth 0 lies nearest to the direction `reference`.
    """
    endo = ventricle.endo
    axes = make_axes(normal, reference, float(np.linalg.norm(endo.axes[0])), apex - base)

    def resample_wall(wall: Surface) -> Surface:
        wall_axes = axes * (np.linalg.norm(wall.axes, axis=1) / np.linalg.norm(endo.axes, axis=1))[:, None]
        origin, directions = wall.to_local(base), RAYS @ wall_axes @ np.linalg.inv(wall.axes)
        radii = np.ones(len(RAYS))
        for _ in range(12):
            local = origin + directions * radii[:, None]
            radii *= interpolate_radii(wall, local) / np.linalg.norm(local, axis=1)
        return Surface(base, wall_axes, np.maximum(radii, MIN_RADIUS))

    return Ventricle(resample_wall(endo), resample_wall(ventricle.epi))


def fit_base_plane(endo: Surface, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The base center and unit normal of the least-squares mitral plane through (n, 3) points.

    A tilt that the points leave undetermined stays as it is, so one point only translates the plane.
    """
    local = endo.to_local(points)
    design = np.column_stack([np.ones(len(local)), local[:, :2]])
    height, *slopes = np.linalg.solve(design.T @ design + np.diag([0, 1e-4, 1e-4]), design.T @ local[:, 2])
    normal = normalize_vector(np.cross(*(endo.axes[:2] + np.outer(slopes, endo.axes[2]))))
    if abs(height) > _MAX_BASE_SHIFT or normal @ normalize_vector(endo.axes[2]) < _MIN_TILT_COSINE:
        raise InputError("the mitral plane cannot move that far. Click the apex and the annulus instead.")
    return endo.base + height * endo.axes[2], normal


def stretch_to_apex(ventricle: Ventricle, apex: np.ndarray) -> Ventricle:
    """Move the endocardial apex to a point on the long axis. The apical half of both walls follows."""
    endo = ventricle.endo
    shift_mm = (apex - endo.apex) @ normalize_vector(endo.axes[2])

    def stretch_wall(wall: Surface) -> Surface:
        gain = shift_mm / np.linalg.norm(wall.apex - wall.base)
        return replace(wall, radii=wall.radii * (1 + gain * RAYS[:, 2] ** 6))

    return Ventricle(stretch_wall(endo), stretch_wall(ventricle.epi))


def scale_to_annulus(ventricle: Ventricle, annulus: np.ndarray) -> Ventricle:
    """Scale the basal wall to pass near these (n, 3) points of the mitral annulus."""
    endo = ventricle.endo
    local = endo.to_local(annulus) * (1, 1, 0)
    residuals = np.linalg.norm(local, axis=1) - interpolate_radii(endo, local)
    angles_rad = np.arctan2(RAYS[:, 1], RAYS[:, 0])[:, None] - np.arctan2(local[:, 1], local[:, 0])
    weights = 1 / (1.001 - np.cos(angles_rad))
    shift = weights @ residuals / weights.sum(axis=1) * np.exp(-((RAYS[:, 2] / _ANNULUS_FALLOFF) ** 2))

    def scale_wall(wall: Surface) -> Surface:
        ratio = np.linalg.norm(endo.axes[0]) / np.linalg.norm(wall.axes[0])
        return replace(wall, radii=np.maximum(wall.radii + ratio * shift, MIN_RADIUS))

    return Ventricle(scale_wall(endo), scale_wall(ventricle.epi))


def propagate_edit(before: Ventricle, after: Ventricle, other: Ventricle) -> Ventricle:
    """Apply the change from `before` to `after` to another frame, in that frame's own coordinates."""
    base = other.endo.base + before.endo.to_local(after.endo.base) @ other.endo.axes
    axes = _orthogonalize_axes(after.endo.axes @ np.linalg.solve(before.endo.axes, other.endo.axes))

    def transform_wall(old: Surface, new: Surface, target: Surface) -> Surface:
        local = old.to_local(new.vertices[:-1])
        lengths = np.linalg.norm([new.axes, target.axes, old.axes, axes], axis=2)
        wall_axes = axes * (lengths[0] * lengths[1] / lengths[2] / lengths[3])[:, None]
        radii = new.radii * interpolate_radii(target, local) / interpolate_radii(old, local)
        return Surface(base, wall_axes, radii)

    return Ventricle(
        transform_wall(before.endo, after.endo, other.endo), transform_wall(before.epi, after.epi, other.epi)
    )


def interpolate_ventricles(start: Ventricle, end: Ventricle, weight: float) -> Ventricle:
    """The ventricle at `weight`, from 0 to 1, between two whose vertices correspond."""

    def interpolate_wall(first: Surface, second: Surface) -> Surface:
        return Surface(
            first.base + weight * (second.base - first.base),
            _orthogonalize_axes(first.axes + weight * (second.axes - first.axes)),
            first.radii + weight * (second.radii - first.radii),
        )

    return enforce_wall_thickness(
        interpolate_wall(start.endo, end.endo), interpolate_wall(start.epi, end.epi)
    )
