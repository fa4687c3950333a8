"""Painting one image view: the image, the contours and the overlays."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

from stream_lv.core.frame import Frame
from stream_lv.core.messages import LEFT_ATRIUM, EllipseStack, Patches
from stream_lv.pipeline.scene import Scene
from stream_lv.results.reslicing import LONG_AXIS_DEG, reslice_frame
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle
from stream_lv.viewer.color_scales import HURST_COLORS, map_hurst_colors, paint_legend
from stream_lv.viewer.slices import Slice

OVERLAYS = ("Hurst", "Classes", "Ellipses", "Patches")
MAX_PLANE_DISTANCE_MM = 3.5

_WALLS = {
    "4-chamber": ("inferoseptal", "anterolateral"),
    "2-chamber": ("inferior", "anterior"),
    "3-chamber": ("inferolateral", "anteroseptal"),
    "short axis": ("septal", "lateral"),
}
_CLASSES = {1: ("muscle", "#f2994a"), 2: ("blood", "#5590ff")}
_ELLIPSES = {"endo": "#f4f1e4", "epi": "#c9a2ff"}
_LEGENDS = {
    "Classes": dict(_CLASSES.values()),
    "Ellipses": {f"{wall} ellipses": color for wall, color in _ELLIPSES.items()},
    "Patches": {"edge taken as wall": theme.GOOD, "rejected": theme.BAD},
}


@dataclass
class Contrast:
    """The gray window, as fractions of the range of gray values seen so far."""

    level: float = 0.5
    window: float = 1.0
    min_value: float = np.inf
    max_value: float = -np.inf

    def update_range(self, image: Frame) -> None:
        sample = image.voxels[tuple(slice(None, None, size // 24 + 1) for size in image.voxels.shape)]
        if (sample := sample[np.isfinite(sample)]).size:
            low, high = np.percentile(sample, [1, 99.9])
            self.min_value, self.max_value = min(self.min_value, low), max(self.max_value, high)

    def adjust(self, right: float, down: float) -> None:
        self.window = float(np.clip(self.window * np.exp(right / 250), 0.02, 4))
        self.level = float(np.clip(self.level + down / 500, -0.5, 1.5))

    def to_gray(self, pixels: np.ndarray) -> np.ndarray:
        """Bytes, black where the pixels is NaN."""
        span = self.max_value - self.min_value
        if not span > 0:
            return np.zeros(pixels.shape, np.uint8)
        black = float(self.min_value + span * (self.level - self.window / 2))
        return np.fmin(np.fmax((pixels - black) * float(255 / (span * self.window)), 0), 255).astype(np.uint8)


def paint_slice(
    canvas: Canvas, view: Slice, scene: Scene, layers: Collection[str], contrast: Contrast
) -> None:
    """`layers` holds "Contours" and any of `OVERLAYS`."""
    _paint_image(canvas, view, scene, layers, contrast)
    with canvas.clip_to(view.box):
        if "Ellipses" in layers and scene.overlays.ellipses:
            for wall, color in _ELLIPSES.items():
                _paint_ellipses(canvas, view, getattr(scene.overlays.ellipses, wall), color)
        if "Contours" in layers and (result := scene.result):
            atrium = result.chambers.get(LEFT_ATRIUM)
            for surface, color in (
                (atrium, theme.ATRIUM),
                (result.epi, theme.EPI),
                (result.endo, theme.ENDO),
            ):
                for line in view.compute_outlines(surface) if surface else ():
                    canvas.draw_line(line, theme.HALO, 3.6)
                    canvas.draw_line(line, color, 1.8, dashed=result.status == "doubtful")
        if "Patches" in layers and scene.patches:
            _paint_patches(canvas, view, scene.patches)
        _paint_labels(canvas, view, scene)


def _paint_image(
    canvas: Canvas, view: Slice, scene: Scene, layers: Collection[str], contrast: Contrast
) -> None:
    if scene.image is None:
        canvas.fill_rectangle(view.box, theme.BLACK)
        return
    pixels = contrast.to_gray(reslice_frame(scene.image, view.plane))
    if scene.state == "disconnected":
        pixels //= 2
    if "Hurst" in layers and scene.overlays.hurst:
        hurst = reslice_frame(scene.overlays.hurst, view.plane)
        pixels = _blend_tint(pixels, map_hurst_colors(hurst), 0.75 * np.isfinite(hurst))
    if "Classes" in layers and (labels := scene.overlays.labels):
        for label, (_, color) in _CLASSES.items():
            fraction = reslice_frame(
                replace(labels, voxels=(labels.voxels == label).view(np.uint8)), view.plane
            )
            pixels = _blend_tint(pixels, 255 * np.array(to_rgb(color)), 0.4 * (fraction > 0.5))
    region = canvas.get_pixels(view.box)
    half = np.array(view.box[2:]) / view.magnification / 2
    middle = view.plane.pixels / 2
    crop = np.clip([*(middle - half), *(middle + half)], 0, view.plane.pixels)
    enlarged = Image.fromarray(pixels).resize(region.shape[1::-1], Image.Resampling.BILINEAR, tuple(crop))
    region[:] = np.asarray(enlarged.convert("RGBA"))


def _blend_tint(pixels: np.ndarray, colors: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    below = np.atleast_3d(pixels).astype(np.float32)
    return (below + opacity[..., None] * (colors - below)).astype(np.uint8)


def _paint_ellipses(canvas: Canvas, view: Slice, stack: EllipseStack, color: str) -> None:
    """Each ellipse as its chord across the view, or the nearest one whole where the view faces them."""
    present = stack.semi_axes.any(axis=(1, 2))
    centers, axes = stack.centres[present], stack.semi_axes[present]
    if not len(centers):
        return
    depths, slopes = view.compute_depth_mm(centers), axes @ view.plane.normal
    extents = np.linalg.norm(slopes, axis=1)

    def project_ellipse(n: int, angles: np.ndarray) -> np.ndarray:
        return view.project(centers[n] + np.stack([np.cos(angles), np.sin(angles)], axis=1) @ axes[n])

    if extents.sum() < 0.5 * np.linalg.norm(axes[:, 1], axis=1).sum():
        if abs(depths[nearest := int(np.abs(depths).argmin())]) < 2 * MAX_PLANE_DISTANCE_MM:
            canvas.draw_line(project_ellipse(nearest, np.linspace(0, 2 * np.pi, 65)), color, 1.4)
        return
    for n in np.flatnonzero(np.abs(depths) < extents).tolist():
        spread = np.arccos(-depths[n] / extents[n])
        ends = project_ellipse(n, np.arctan2(slopes[n, 1], slopes[n, 0]) + np.array([-spread, spread]))
        canvas.draw_line(ends, (*to_rgb(color), 0.35))
        for end in ends:
            canvas.draw_dot(end, 2.6, color)


def _paint_patches(canvas: Canvas, view: Slice, patches: Patches) -> None:
    near = np.flatnonzero(np.abs(view.compute_depth_mm(patches.points)) < MAX_PLANE_DISTANCE_MM)
    for point, probability in zip(view.project(patches.points[near]), patches.probability[near], strict=True):
        canvas.draw_dot(point, 3.8, theme.BLACK)
        canvas.draw_dot(point, 2.8, theme.GOOD if probability >= 0.5 else theme.BAD)


def _paint_labels(canvas: Canvas, view: Slice, scene: Scene) -> None:
    box = view.box
    width = canvas.draw_label(box.x + 6, box.y + 16, view.name.capitalize(), 13, theme.TEXT, bold=True)
    if view.name in _WALLS and scene.orientation.certain:
        left, right = _WALLS[view.name]
        canvas.draw_label(box.x + 6, box.bottom - 14, left, 11, theme.LABEL)
        canvas.draw_label(box.right - 6, box.bottom - 14, right, 11, theme.LABEL, align="right")
    elif view.name in LONG_AXIS_DEG:
        canvas.draw_label(box.x + 8 + width, box.y + 16, "rotation uncertain", 11, theme.WARNING)
    ruler = np.array([box.right - 12, box.y + 25]) - np.outer([0, 0, 10, 10], [view.units_per_mm, 0])
    canvas.draw_rounded_rectangle(
        Rectangle(ruler[-1, 0] - 6, box.y + 4, ruler[0, 0] - ruler[-1, 0] + 12, 26), theme.SHADE, 4
    )
    canvas.draw_line(ruler - [(0, 4), (0, 0), (0, 0), (0, 4)], theme.MUTED, 1.2)
    canvas.draw_text(box.right - 11, box.y + 12, "1 cm", 10, theme.MUTED, align="right")


def paint_crossings(canvas: Canvas, view: Slice, others: Iterable[Slice]) -> None:
    """Mark, at the view's margin, the lines along which other views cut it."""
    for other in others:
        slope = np.array([view.plane.right, view.plane.down]) @ other.plane.normal
        if (steepness := np.linalg.norm(slope)) < 0.1:
            continue
        nearest = (
            view.box.center
            - slope / steepness**2 * other.compute_depth_mm(view.plane.centre) * view.units_per_mm
        )
        along = np.array([-slope[1], slope[0]]) / steepness
        length = (np.array(view.box[2:]) / 2 / np.maximum(np.abs(along), 1e-6)).min()
        ticks = np.array([-length, 14 - length, np.nan, length - 14, length])
        canvas.draw_line(nearest + np.outer(ticks, along), theme.ACCENT, 1.3)


def paint_overlay_legend(canvas: Canvas, box: Rectangle, layers: Collection[str]) -> None:
    """The legend of the overlays' colors."""
    y = box.bottom - 38
    for layer, colors in _LEGENDS.items():
        if layer in layers:
            x = box.x + 6
            for name, color in colors.items():
                x += canvas.draw_label(x, y, f"● {name}", 11, color) + 2
            y -= 20
    if "Hurst" in layers:
        canvas.draw_rounded_rectangle(Rectangle(box.x + 6, y - 28, 200, 37), theme.SHADE, 4)
        canvas.draw_text(box.x + 12, y - 18, "Hurst exponent", 11)
        paint_legend(canvas, Rectangle(box.x + 30, y - 6, 140, 8), HURST_COLORS, (0, 1))
