"""Where the four image views cut the volume, and how a point in the window maps to one in space."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from stream_lv.core.messages import ChamberMesh
from stream_lv.core.surface import Surface
from stream_lv.pipeline.scene import VOLUME_VIEWS, Scene, build_volume_planes
from stream_lv.results.reslicing import Plane, build_standard_planes, compute_contours
from stream_lv.viewer.canvas import Rectangle

SHORT_AXIS = 3
"""The panel index of the short-axis view, after the three long-axis ones."""


@dataclass(frozen=True, eq=False)
class Slice:
    """A plane whose square image just covers a box, centered on it."""

    name: str
    plane: Plane
    box: Rectangle

    @property
    def aligned(self) -> bool:
        """Whether it follows the ventricle, and not the volume's own axes."""
        return self.name not in VOLUME_VIEWS

    @property
    def magnification(self) -> float:
        """Layout units to a pixel of the plane."""
        return max(self.box.width, self.box.height) / self.plane.pixels

    @property
    def units_per_mm(self) -> float:
        return self.magnification / self.plane.pixel_mm

    def to_layout(self, pixels_xy: np.ndarray) -> np.ndarray:
        return (pixels_xy - (self.plane.pixels - 1) / 2) * self.magnification + self.box.center

    def project(self, points_mm: np.ndarray) -> np.ndarray:
        return self.to_layout(self.plane.to_pixels(points_mm))

    def to_mm(self, point: np.ndarray) -> np.ndarray:
        return self.plane.to_mm((point - self.box.center) / self.magnification + (self.plane.pixels - 1) / 2)

    def compute_depth_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """The signed distance of points from the plane."""
        return (points_mm - self.plane.centre) @ self.plane.normal

    def compute_outlines(self, surface: Surface | ChamberMesh) -> list[np.ndarray]:
        """The lines, in the window, in which a surface crosses this view. Each ends where it began."""
        lines = compute_contours(surface.vertices, surface.faces, self.plane)
        return [self.to_layout(np.vstack([line, line[:1]])) for line in lines]


@dataclass
class Navigation:
    """How the user has moved the views.

    Attributes
    ----------
    whole_volume
        Show three planes of the volume itself, as when there is no ventricle to align to.
    shifts_mm
        How far each view, by name, has been moved along its normal.
    """

    whole_volume: bool = False
    zoom: float = 1.0
    shifts_mm: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def build_slices(self, scene: Scene, boxes: dict[int, Rectangle], scale: float) -> dict[int, Slice]:
        """The view in each box that has one. `scale` is the window's pixels to a layout unit."""
        planes = build_standard_planes(scene.reference, scene.orientation) if scene.reference else {}
        views = dict(enumerate(planes.items()))
        if scene.image and (self.whole_volume or not planes):
            views |= dict(enumerate(build_volume_planes(scene.image).items()))
        slices = {}
        for panel_index in views.keys() & boxes.keys():
            (name, plane), box = views[panel_index], boxes[panel_index]
            fitted = min(box.width, box.height) if name in VOLUME_VIEWS else min(1.2 * box.width, box.height)
            zoom = self.zoom * (1.25 if panel_index == SHORT_AXIS else 1)
            side = max(box.width, box.height)
            pixels = int(np.clip(side * scale / 2, 32, 480))
            pixel_mm = plane.pixel_mm * plane.pixels * side / (fitted * zoom * pixels)
            center = plane.centre + self.shifts_mm[name] * plane.normal
            slices[panel_index] = Slice(
                name, replace(plane, centre=center, pixel_mm=pixel_mm, pixels=pixels), box
            )
        return slices

    def intersect_at(self, point_mm: np.ndarray, slices: dict[int, Slice]) -> None:
        """Move the volume's planes so that they all pass through a point."""
        for each in slices.values():
            if not each.aligned:
                self.shifts_mm[each.name] += float(each.compute_depth_mm(point_mm))
