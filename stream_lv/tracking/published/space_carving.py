"""The manual start: the intersection of a few outlines, each extruded along its view."""

from collections.abc import Sequence

import numpy as np

from stream_lv.core.contours import MAX_CONTOURS, MAX_POINTS
from stream_lv.core.surface import Ventricle
from stream_lv.errors import InputError
from stream_lv.tracking.shape_model import fit_ventricle

_CELLS = 56
_FLATNESS = 0.05  # how far an outline may leave its plane, as a fraction of its size
_PARALLEL = np.cos(np.radians(15))


def carve_ventricle(outlines: Sequence[np.ndarray]) -> Ventricle:
    """A ventricle, with a wall of typical thickness, from outlines of its cavity.

    The solid's longest axis is the ventricle's, and its blunter end is the base. Between the views the
    solid has corners that no ventricle has, so the surface is fitted most closely where the outlines lie.

    Parameters
    ----------
    outlines
        Closed, flat polygons (n, 3) in LPS mm, each around the whole cavity as seen in its view. At least
        two views must cross.
    """
    from scipy.ndimage import gaussian_filter
    from skimage.measure import marching_cubes, points_in_poly

    if not 2 <= len(outlines) <= MAX_CONTOURS:
        raise InputError(f"outline the cavity in 2 to {MAX_CONTOURS} views, not {len(outlines)}")
    outlines = [np.asarray(outline, float) for outline in outlines]
    planes = np.array([_fit_outline_plane(outline, number) for number, outline in enumerate(outlines, 1)])
    if np.abs(planes[:, 2] @ planes[:, 2].T).min() > _PARALLEL:
        raise InputError("the outlines are all parallel; add one in a view that crosses them")

    drawn = np.concatenate(outlines)
    cell_mm = 1.25 * np.linalg.norm(np.ptp(drawn, axis=0)) / _CELLS
    corner = (drawn.min(axis=0) + drawn.max(axis=0) - (_CELLS - 1) * cell_mm) / 2
    points = corner + cell_mm * np.indices((_CELLS,) * 3).reshape(3, -1).T
    solid = np.ones(len(points), bool)
    for outline, plane in zip(outlines, planes, strict=True):
        solid[solid] = points_in_poly(points[solid] @ plane[:2].T, outline @ plane[:2].T)
    smooth = gaussian_filter(solid.reshape((_CELLS,) * 3).astype(float), 0.7)
    if solid.sum() < 200 or smooth.max() < 0.9:
        raise InputError("the outlines hardly overlap; draw each around the same cavity")
    vertices, faces, _, _ = marching_cubes(smooth, 0.5)
    vertices = corner + cell_mm * vertices.astype(float)

    base, normal = find_base(vertices, faces)
    wall = vertices[(vertices - base) @ normal > cell_mm]
    off_view = np.min(
        [np.abs((wall - o.mean(axis=0)) @ p[2]) for o, p in zip(outlines, planes, strict=True)], axis=0
    )
    weights = np.where(off_view < cell_mm / 2, 0.05, 1e-5)
    return fit_ventricle(wall, None, base, normal, endo_weights=weights)


def _fit_outline_plane(outline: np.ndarray, number: int) -> np.ndarray:
    """Unit rows: two in the outline's plane, and its normal."""
    if outline.ndim != 2 or outline.shape[1] != 3 or not 3 <= len(outline) <= MAX_POINTS:
        raise InputError(f"outline {number} needs 3 to {MAX_POINTS} points, each as x, y, z in mm")
    if not (np.abs(outline) < 1e6).all():
        raise InputError(f"outline {number} has a coordinate that is not a length in mm")
    _, (length, width, thickness), axes = np.linalg.svd(outline - outline.mean(axis=0), full_matrices=False)
    if width <= _FLATNESS * length:
        raise InputError(f"outline {number} encloses no area; draw it around the cavity")
    if thickness > _FLATNESS * length:
        raise InputError(f"outline {number} is not flat; draw each outline within one view")
    return axes


def find_base(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A point of the blunt end of a closed cavity's longest axis, and that face's normal towards the apex."""
    a, b, c = vertices[faces.T]
    centroids, normals = (a + b + c) / 3, np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1) + 1e-12
    offsets = centroids - areas @ centroids / areas.sum()
    axis = np.linalg.eigh(np.cov(offsets.T, aweights=areas))[1][:, -1]
    axis *= np.sign(areas @ (offsets @ axis) ** 3) or 1
    for limit in (0.7, 0.9):
        flat = (offsets @ axis < 0) & (np.abs(normals @ axis) > limit * areas)
        if not flat.any():
            raise InputError("the cavity has no flat base; close it across the mitral valve")
        axis = np.sign(normals[flat] @ axis) @ normals[flat]
        axis /= np.linalg.norm(axis)
    return areas[flat] @ centroids[flat] / areas[flat].sum(), axis


def fit_closed_meshes(endo: np.ndarray, faces: np.ndarray, epi: np.ndarray | None = None) -> Ventricle:
    """Fit a ventricle to the vertices of any closed meshes, given the triangles of the endocardium."""
    base, normal = find_base(endo, faces)
    min_height_mm = 0.04 * ((endo - base) @ normal).max()
    return fit_ventricle(
        endo[(endo - base) @ normal > min_height_mm],
        None if epi is None else epi[(epi - base) @ normal > min_height_mm],
        base,
        normal,
    )
