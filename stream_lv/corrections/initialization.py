"""The ventricle that a reader's landmarks or outlines describe."""

import numpy as np

from stream_lv.core.surface import RAYS, Surface, Ventricle
from stream_lv.corrections.deformation import make_axes, normalize_vector, reframe_ventricle
from stream_lv.corrections.edits import InitializationEdit, Landmarks
from stream_lv.errors import InputError
from stream_lv.tracking.shape_model import TYPICAL_WALL

CLICK_ERROR_MM = 1.0


def fit_mitral_annulus(landmarks: Landmarks) -> tuple[np.ndarray, np.ndarray, float]:
    """The (3,) center, the (3,) unit normal toward the apex and the radius of the annulus, in LPS mm.

    A tilt that the points leave undetermined, as two points do, follows the long axis.
    """
    ring, apex = np.array(landmarks.ring), np.array(landmarks.apex)
    offsets = ring - ring.mean(axis=0)
    scatter = offsets.T @ offsets
    normal = np.linalg.solve(scatter + CLICK_ERROR_MM**2 * np.eye(3), apex - ring.mean(axis=0))
    span_mm = 2 * np.linalg.norm(offsets, axis=1).max()
    if span_mm < 4:
        raise InputError("the annulus points span less than 4 mm. Click the mitral hinge on both sides.")
    if (apex - ring.mean(axis=0)) @ normal <= span_mm / 2 * np.linalg.norm(normal):
        raise InputError("the apex lies too near the mitral annulus. Click the apex first, then the hinges.")
    normal = normalize_vector(normal)
    in_plane = offsets - np.outer(offsets @ normal, normal)
    squares = (in_plane**2).sum(axis=1)
    ridge = (span_mm / 10) ** 2 * np.eye(3)
    center = np.linalg.solve(in_plane.T @ in_plane + ridge, in_plane.T @ (squares - squares.mean()) / 2)
    return ring.mean(axis=0) + center, normal, float(np.linalg.norm(in_plane - center, axis=1).mean())


def _build_from_landmarks(landmarks: Landmarks) -> Ventricle:
    base, normal, annulus_mm = fit_mitral_annulus(landmarks)
    long_axis = np.array(landmarks.apex) - base
    length_mm = float(np.linalg.norm(long_axis))
    # A ventricle is approximately a superellipsoid that narrows into its mitral annulus.
    radius_mm = max(1.1 * annulus_mm, 0.28 * length_mm)
    superellipsoid = 1 / np.linalg.norm([np.hypot(RAYS[:, 0], RAYS[:, 1]), RAYS[:, 2]], 2.4, axis=0)
    radii = superellipsoid - (1 - annulus_mm / radius_mm) * (1 - RAYS[:, 2]) ** 7

    def build_wall(thickness_mm: float) -> Surface:
        axes = make_axes(normal, None, radius_mm + thickness_mm, long_axis * (1 + thickness_mm / length_mm))
        return Surface(base, axes, radii)

    return Ventricle(build_wall(0.0), build_wall(TYPICAL_WALL * length_mm))


def build_initial_ventricle(edit: InitializationEdit, reference: Ventricle | None = None) -> Ventricle:
    """The surfaces to initialize tracking with. Their azimuth 0 is aligned with that of `reference`."""
    if isinstance(edit, Landmarks):
        ventricle = _build_from_landmarks(edit)
    else:
        from stream_lv.tracking.published.space_carving import carve_ventricle

        ventricle = carve_ventricle([np.array(outline) for outline in edit.outlines])
    endo = ventricle.endo
    if reference is None or abs(normalize_vector(reference.endo.axes[0]) @ endo.normal) > 0.9:
        return ventricle
    return reframe_ventricle(ventricle, endo.base, endo.normal, endo.apex, reference=reference.endo.axes[0])
