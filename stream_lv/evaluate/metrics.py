"""How well two closed triangle surfaces agree."""

import math
from dataclasses import dataclass

import numpy as np

from stream_lv.core.kernels import kernel
from stream_lv.core.surface import Surface, compute_enclosed_volume_ml

_CELLS = 96  # along the longest side of the box in which overlap is counted
_SUBDIVISIONS = 24  # no sampled triangle is longer than the surface's extent over this


@dataclass(frozen=True)
class SurfaceMetrics:
    """Overlap, distances (symmetric; the mean is weighted by area) and the two volumes."""

    dice: float
    mean_mm: float
    hausdorff_mm: float
    ml: float
    true_ml: float


def compare_surface(surface: Surface, true_vertices: np.ndarray, true_faces: np.ndarray) -> SurfaceMetrics:
    """Score a tracked surface against a true mesh."""
    return compare_meshes(surface.vertices, surface.faces, true_vertices, true_faces)


def compare_meshes(
    vertices: np.ndarray, faces: np.ndarray, true_vertices: np.ndarray, true_faces: np.ndarray
) -> SurfaceMetrics:
    """Score one closed mesh against another: (n, 3) mm and (m, 3) indices, wound either way."""
    vertices, true_vertices = np.asarray(vertices, float), np.asarray(true_vertices, float)
    found, true = vertices[faces], true_vertices[true_faces]
    dice = _compute_dice(found, true)
    found, true = _subdivide_triangles(found), _subdivide_triangles(true)
    distances = np.concatenate(
        [
            compute_distances_to_mesh(true, found.mean(axis=1)),
            compute_distances_to_mesh(found, true.mean(axis=1)),
        ]
    )
    both = np.concatenate([found, true])
    areas = np.linalg.norm(np.cross(both[:, 1] - both[:, 0], both[:, 2] - both[:, 0]), axis=1)
    return SurfaceMetrics(
        dice,
        float(np.average(distances, weights=areas)),
        float(distances.max()),
        abs(compute_enclosed_volume_ml(vertices, faces)),
        abs(compute_enclosed_volume_ml(true_vertices, true_faces)),
    )


def voxelize_triangles(
    triangles: np.ndarray, origin_mm: np.ndarray, cell_mm: float, shape: np.ndarray
) -> np.ndarray:
    """(x, y, z) float32 fraction of each cell inside a closed surface (m, 3, 3) that the grid encloses.

    Cell (i, j, k) is the segment from `origin_mm` + `cell_mm`·(i, j, k) to one cell further along z.
    """
    steps = np.zeros(shape, np.float32)
    _add_crossings((triangles - origin_mm) / cell_mm, steps)
    return np.abs(steps.cumsum(axis=2))


def build_enclosing_grid(points_mm: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The origin, cell size and shape for `voxelize_triangles`, around points (n, 3)."""
    extent = np.ptp(points_mm, axis=0)
    cell_mm = extent.max() / _CELLS
    # An irrational shift keeps the rays off the edges of meshes that were made on a grid.
    return (
        points_mm.min(axis=0) - cell_mm * np.sqrt([0.2, 0.3, 0.5]),
        cell_mm,
        (extent / cell_mm).astype(int) + 3,
    )


def _compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    grid = build_enclosing_grid(np.concatenate([first, second]).reshape(-1, 3))
    filled = [voxelize_triangles(triangles, *grid) for triangles in (first, second)]
    return float(2 * np.minimum(*filled).sum() / (filled[0].sum() + filled[1].sum()))


@kernel
def _add_crossings(triangles: np.ndarray, steps: np.ndarray) -> None:
    """Mark where each ray along z enters or leaves, so that a running sum gives the filled fractions."""
    for n in range(len(triangles)):
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = triangles[n, 0], triangles[n, 1], triangles[n, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area == 0:
            continue
        for i in range(math.ceil(min(ax, bx, cx)), int(max(ax, bx, cx)) + 1):
            for j in range(math.ceil(min(ay, by, cy)), int(max(ay, by, cy)) + 1):
                u = ((i - ax) * (cy - ay) - (j - ay) * (cx - ax)) / area
                v = ((bx - ax) * (j - ay) - (by - ay) * (i - ax)) / area
                if u >= 0 and v >= 0 and u + v <= 1:
                    z = az + u * (bz - az) + v * (cz - az)
                    k, sign = int(z), math.copysign(1.0, area)
                    steps[i, j, k] += sign * (k + 1 - z)
                    steps[i, j, k + 1] += sign * (z - k)


def _subdivide_triangles(triangles: np.ndarray) -> np.ndarray:
    """The same surface with its long triangles halved until their centers sample it well."""
    longest_mm = np.ptp(triangles.reshape(-1, 3), axis=0).max() / _SUBDIVISIONS
    done = []
    while len(triangles):
        edges = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        long = edges.max(axis=1) > longest_mm
        done.append(triangles[~long])
        order = (edges[long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[long], order[:, :, None], axis=1).swapaxes(0, 1)
        middle = (a + b) / 2
        triangles = np.concatenate([np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)])
    return np.concatenate(done)


def compute_distances_to_mesh(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The exact distance from each of the points (n, 3) to the nearest of the triangles (m, 3, 3)."""
    from scipy.spatial import KDTree

    centers = triangles.mean(axis=1)
    order = centers[:, 0].argsort()
    triangles, centers = triangles[order], centers[order]
    radii = np.linalg.norm(triangles - centers[:, None], axis=2).max(axis=1)
    bounds = KDTree(centers).query(points)[0]
    reach = bounds + radii.max()
    spans = np.searchsorted(centers[:, 0], [points[:, 0] - reach, points[:, 0] + reach])
    _refine_distances(bounds, points, spans, triangles, centers, radii)
    return bounds


@kernel
def _refine_distances(
    bounds: np.ndarray,
    points: np.ndarray,
    spans: np.ndarray,
    triangles: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
) -> None:
    for n in range(len(points)):
        x, y, z = points[n]
        best = bounds[n]
        for m in range(spans[0, n], spans[1, n]):
            squared = (centers[m, 0] - x) ** 2 + (centers[m, 1] - y) ** 2 + (centers[m, 2] - z) ** 2
            if squared < (best + radii[m]) ** 2:
                best = min(best, _compute_triangle_distance(x, y, z, triangles[m]))
        bounds[n] = best


@kernel
def _compute_triangle_distance(x: float, y: float, z: float, corners: np.ndarray) -> float:
    """The distance to the triangle's plane if the foot lies inside it, else to its nearest edge."""
    ux, uy, uz = corners[1, 0] - corners[0, 0], corners[1, 1] - corners[0, 1], corners[1, 2] - corners[0, 2]
    vx, vy, vz = corners[2, 0] - corners[0, 0], corners[2, 1] - corners[0, 1], corners[2, 2] - corners[0, 2]
    nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    inside, nearest, height = True, math.inf, 0.0
    for k in range(3):
        start, end = corners[k], corners[(k + 1) % 3]
        px, py, pz = x - start[0], y - start[1], z - start[2]
        ex, ey, ez = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        inside &= nx * (ey * pz - ez * py) + ny * (ez * px - ex * pz) + nz * (ex * py - ey * px) > 0
        along = min(max((px * ex + py * ey + pz * ez) / (ex * ex + ey * ey + ez * ez + 1e-30), 0.0), 1.0)
        nearest = min(nearest, (px - along * ex) ** 2 + (py - along * ey) ** 2 + (pz - along * ez) ** 2)
        height = px * nx + py * ny + pz * nz
    return math.sqrt(height * height / (nx * nx + ny * ny + nz * nz) if inside else nearest)
