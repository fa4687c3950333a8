"""Planes aligned to the ventricle: the image on them, and where surfaces cross them."""

import math
from dataclasses import dataclass

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.kernels import kernel
from stream_lv.core.surface import Ventricle
from stream_lv.measures.segments import Orientation

LONG_AXIS_DEG = {"4-chamber": 30.0, "2-chamber": 90.0, "3-chamber": 150.0}
"""The bull's-eye angle of the wall on each view's right: anterolateral, anterior, anteroseptal."""


@dataclass(frozen=True, eq=False)
class Plane:
    """A square image in space. `centre` is in LPS mm, and `right` and `down` are unit vectors."""

    centre: np.ndarray
    right: np.ndarray
    down: np.ndarray
    pixel_mm: float
    pixels: int

    @property
    def normal(self) -> np.ndarray:
        """Points away from the viewer."""
        (a, b, c), (x, y, z) = self.right.tolist(), self.down.tolist()
        return np.array([b * z - c * y, c * x - a * z, a * y - b * x])

    def to_pixels(self, points_mm: np.ndarray) -> np.ndarray:
        """(column, row) of points (..., 3), with pixel centers at whole numbers."""
        axes = np.array([self.right, self.down]).T / self.pixel_mm
        return (points_mm - self.centre) @ axes + (self.pixels - 1) / 2

    def to_mm(self, pixels_xy: np.ndarray) -> np.ndarray:
        """LPS positions (..., 3) of (column, row) pairs."""
        axes = np.array([self.right, self.down]) * self.pixel_mm
        return self.centre + (np.asarray(pixels_xy) - (self.pixels - 1) / 2) @ axes


def build_standard_planes(
    ventricle: Ventricle, orientation: Orientation, pixels: int = 192
) -> dict[str, Plane]:
    """Three long-axis views with the apex up, and the mid short axis with anterior up and septum left."""
    endo = ventricle.endo
    down = _normalize(endo.base - endo.apex)
    center = 0.45 * ventricle.epi.apex + 0.55 * endo.base
    pixel_mm = 2.7 * float(np.linalg.norm(ventricle.epi.vertices - center, axis=1).max()) / pixels

    def get_direction(bulls_eye_deg: float) -> np.ndarray:
        azimuth = orientation.to_azimuth(bulls_eye_deg)
        radial = np.array([math.cos(azimuth), math.sin(azimuth)]) @ endo.axes[:2]
        return _normalize(radial - (radial @ down) * down)

    planes = {
        name: Plane(center, get_direction(deg), down, pixel_mm, pixels) for name, deg in LONG_AXIS_DEG.items()
    }
    lateral, inferior = get_direction(0), get_direction(270)
    inferior = _normalize(inferior - (inferior @ lateral) * lateral)
    return planes | {"short axis": Plane(center, lateral, inferior, pixel_mm, pixels)}


def _normalize(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def reslice_frame(frame: Frame, plane: Plane) -> np.ndarray:
    """The (pixels, pixels) float32 image, interpolated linearly. It is NaN outside the volume."""
    corners = frame.geometry.to_index(plane.to_mm(np.array([(0, 0), (0, 1), (1, 0)])))
    voxels = frame.voxels
    # One kernel for bytes and one for everything else, to limit the number of compiled specializations.
    voxels = np.ascontiguousarray(voxels, np.uint8 if voxels.dtype == np.uint8 else np.float32).view()
    voxels.flags.writeable = False
    image = np.full((plane.pixels, plane.pixels), np.nan, np.float32)
    _interpolate(voxels, corners[0], corners[1] - corners[0], corners[2] - corners[0], image)
    return image


@kernel
def _interpolate(
    voxels: np.ndarray, origin: np.ndarray, down: np.ndarray, right: np.ndarray, image: np.ndarray
) -> None:
    depth, height, width = voxels.shape
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            z = origin[0] + row * down[0] + column * right[0]
            y = origin[1] + row * down[1] + column * right[1]
            x = origin[2] + row * down[2] + column * right[2]
            if not (0 <= z <= depth - 1 and 0 <= y <= height - 1 and 0 <= x <= width - 1):
                continue
            k, j, i = int(z), int(y), int(x)
            next_i, next_j, total = min(i + 1, width - 1), min(j + 1, height - 1), 0.0
            for layer, weight in ((k, k + 1 - z), (min(k + 1, depth - 1), z - k)):
                upper = (i + 1 - x) * voxels[layer, j, i] + (x - i) * voxels[layer, j, next_i]
                lower = (i + 1 - x) * voxels[layer, next_j, i] + (x - i) * voxels[layer, next_j, next_i]
                total += weight * (upper + (y - j) * (lower - upper))
            image[row, column] = total


def compute_contours(vertices: np.ndarray, faces: np.ndarray, plane: Plane) -> list[np.ndarray]:
    """The closed (k, 2) lines, in pixels, in which a closed triangle mesh crosses the plane.

    A line's last point joins its first.
    """
    heights = (vertices - plane.centre) @ plane.normal
    above = (heights > 0).take(faces)
    crossed = np.flatnonzero((above[:, 0] != above[:, 1]) | (above[:, 0] != above[:, 2]))
    starts, above = faces[crossed].astype(np.int64), above[crossed]
    ends, end_above = starts[:, [1, 2, 0]], above[:, [1, 2, 0]]
    # Each crossed triangle has one edge going up and one going down, which goes up in its neighbor.
    up, down = ~above & end_above, above & ~end_above
    low, high = starts[up], ends[up]
    fraction = (heights[low] / (heights[low] - heights[high]))[:, None]
    points = plane.to_pixels(vertices[low] + fraction * (vertices[high] - vertices[low]))
    unvisited = {edge: n for n, edge in enumerate((low * len(vertices) + high).tolist())}
    successors = (ends[down] * len(vertices) + starts[down]).tolist()
    lines = []
    while unvisited:
        line = [unvisited.popitem()[1]]
        while successors[line[-1]] in unvisited:
            line.append(unvisited.pop(successors[line[-1]]))
        lines.append(points[line])
    return lines
