"""A closed surface of the ventricle, with the same topology in every frame."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

RINGS = 32
SECTORS = 48


def compute_directions(elevation: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """Unit vectors (..., 3) in a surface's own coordinates. Elevation is 0 at the base, π/2 at the apex."""
    elevation, azimuth = np.broadcast_arrays(elevation, azimuth)
    across = np.cos(elevation)
    return np.stack([across * np.cos(azimuth), across * np.sin(azimuth), np.sin(elevation)], axis=-1)


def build_plane_axes(normal: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Right-handed unit rows, the last along `normal` and the first as near to `reference` as can be."""
    third = normal / math.sqrt(normal @ normal)
    if reference is None:
        reference = np.eye(3)[np.argmin(np.abs(third))]
    first = reference - third * (reference @ third)
    first /= math.sqrt(first @ first)
    (a, b, c), (x, y, z) = third.tolist(), first.tolist()
    return np.array([first, (b * z - c * y, c * x - a * z, a * y - b * x), third])


@cache
def build_ring_faces(rings: int, sectors: int) -> np.ndarray:
    """Triangles for vertices ordered: apex, rings from apex to base, base center.

    They face outwards when the rings run counterclockwise as seen from beyond the apex.
    """
    here = 1 + np.arange(rings * sectors).reshape(rings, sectors)
    beside = np.roll(here, -1, axis=1)
    parts = [
        (np.zeros(sectors, int), here[0], beside[0]),
        (here[:-1], here[1:], beside[1:]),
        (here[:-1], beside[1:], beside[:-1]),
        (np.full(sectors, here.size + 1), beside[-1], here[-1]),
    ]
    faces = np.concatenate([np.stack(part, axis=-1).reshape(-1, 3) for part in parts]).astype(np.int32)
    faces.flags.writeable = False
    return faces


def compute_enclosed_volume_ml(vertices: np.ndarray, faces: np.ndarray) -> float:
    """The volume inside any closed triangle surface with outward normals, given in mm."""
    a, b, c = (vertices - vertices[0])[faces.T]
    return float(np.einsum("ij,ij", a, np.cross(b, c))) / 6000


ELEVATIONS = (math.pi / 2) * (1 - np.arange(1, RINGS + 1) / RINGS)
AZIMUTHS = 2 * math.pi * np.arange(SECTORS) / SECTORS
RAYS = np.vstack([(0, 0, 1), compute_directions(ELEVATIONS[:, None], AZIMUTHS).reshape(-1, 3)])
"""The direction of each vertex but the last, as seen from the base center in the surface's coordinates."""

FACES = build_ring_faces(RINGS, SECTORS)
_WALL_CORNERS = np.ascontiguousarray(FACES[:-SECTORS].T, dtype=np.intp)
_WALL_CONES = np.linalg.det(RAYS[FACES[:-SECTORS]]) / 6


@dataclass(frozen=True, eq=False)
class Surface:
    """A cup closed by the mitral plane, stored as distances along fixed rays from the base center.

    Positive radii cannot fold, and a vertex keeps its place on the wall from frame to frame.

    Attributes
    ----------
    base
        (3,) center of the mitral plane, in LPS mm.
    axes
        (3, 3) right-handed rows, in mm. The first two are perpendicular, of equal length (about the
        radius), and span the mitral plane. The third runs from the base to about the apex.
    radii
        (1 + RINGS·SECTORS,) multiples of `RAYS @ axes`, all near 1.
    """

    base: np.ndarray
    axes: np.ndarray
    radii: np.ndarray

    @cached_property
    def vertices(self) -> np.ndarray:
        """(2 + RINGS·SECTORS, 3) LPS mm: the apex, the rings from apex to base, the base center."""
        vertices = np.zeros((len(RAYS) + 1, 3))
        np.matmul(RAYS * self.radii[:, None], self.axes, out=vertices[:-1])
        vertices += self.base
        return vertices

    @property
    def faces(self) -> np.ndarray:
        """(2·RINGS·SECTORS, 3) triangles with outward normals."""
        return FACES

    @property
    def rings(self) -> np.ndarray:
        """(RINGS, SECTORS, 3) vertices. The last ring lies in the mitral plane."""
        return self.vertices[1:-1].reshape(RINGS, SECTORS, 3)

    @property
    def apex(self) -> np.ndarray:
        return self.base + self.radii[0] * self.axes[2]

    @property
    def normal(self) -> np.ndarray:
        """The unit normal of the mitral plane, on the side of the apex."""
        normal = np.cross(self.axes[0], self.axes[1])
        return normal / np.linalg.norm(normal)

    @cached_property
    def volume_ml(self) -> float:
        a, b, c = self.radii.take(_WALL_CORNERS)
        (d, e, f), (g, h, i), (j, k, m) = self.axes.tolist()  # np.linalg.det takes longer than the rest
        determinant = d * (h * m - i * k) - e * (g * m - i * j) + f * (g * k - h * j)
        return float((a * b * c) @ _WALL_CONES) * determinant / 1000

    def to_local(self, points_mm: np.ndarray) -> np.ndarray:
        """Points (..., 3) in this surface's coordinates: z is 0 in the mitral plane, about 1 at the apex."""
        return (points_mm - self.base) @ np.linalg.inv(self.axes)


ADULT_LENGTH_MM = 85.0
_ADULT_EPI_ML = 230.0


@dataclass(frozen=True, eq=False)
class Pose:
    """Where a ventricle lies, with nothing of its shape. All vectors are (3,) in LPS mm.

    Its coordinates are in LV lengths: the base center is the origin, the apex is (0, 0, 1), and x is the
    direction across the long axis that is nearest to `reference`.
    """

    base: np.ndarray
    apex: np.ndarray
    reference: np.ndarray

    @cached_property
    def length_mm(self) -> float:
        return math.dist(self.apex, self.base)

    @cached_property
    def axes(self) -> np.ndarray:
        """(3, 3) right-handed rows x, y and z, each `length_mm` long."""
        return self.length_mm * build_plane_axes(self.apex - self.base, self.reference)

    def to_mm(self, local: np.ndarray) -> np.ndarray:
        """LPS positions (..., 3) of points in this pose's coordinates."""
        return self.base + local @ self.axes

    def to_local(self, points_mm: np.ndarray) -> np.ndarray:
        """The inverse of `to_mm`."""
        return (points_mm - self.base) @ self.axes.T / self.length_mm**2

    def compute_distance(self, other: Pose) -> float:
        """The larger of the base's and the apex's displacement, in LV lengths."""
        return max(math.dist(self.base, other.base), math.dist(self.apex, other.apex)) / self.length_mm


@dataclass(frozen=True, eq=False)
class Ventricle:
    """Both walls. They share their base, and the directions of their axes."""

    endo: Surface
    epi: Surface

    @cached_property
    def pose(self) -> Pose:
        return Pose(self.endo.base, self.endo.apex, self.endo.axes[0])

    @property
    def scale(self) -> float:
        """The linear size against an adult's. Lengths that suit an adult are multiplied by it."""
        return (self.epi.volume_ml / _ADULT_EPI_ML) ** (1 / 3)
