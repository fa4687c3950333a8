"""Anti-aliased drawing into an array, in layout units that scale with the window.

The flat panels are painted here and reach VTK as one texture, which also keeps software OpenGL fast.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path as FilePath
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from stream_lv.viewer import theme

DESIGN_SIZE = (1440, 880)
"""The window's size in pixels when a layout unit is one pixel."""

Color = str | tuple[float, float, float, float]
_ANGLES_RAD = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES_RAD), np.sin(_ANGLES_RAD)], axis=1)


class Rectangle(NamedTuple):
    """A rectangle, measured from the window's top left corner."""

    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def center(self) -> np.ndarray:
        return np.array([self.x + self.width / 2, self.y + self.height / 2])

    def contains(self, point: np.ndarray) -> bool:
        return bool(self.x <= point[0] < self.right and self.y <= point[1] < self.bottom)

    def inset(self, left: float, top: float, right: float, bottom: float) -> Rectangle:
        return Rectangle(self.x + left, self.y + top, self.width - left - right, self.height - top - bottom)


@functools.lru_cache(maxsize=64)
def _load_font(pixels: int, bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    path = FilePath(matplotlib.get_data_path(), "fonts", "ttf", name)
    return ImageFont.truetype(path, pixels, layout_engine=ImageFont.Layout.BASIC)


@functools.lru_cache(maxsize=2048)
def _measure_width(text: str, pixels: int, bold: bool) -> float:
    return _load_font(pixels, bold).getlength(text)


@functools.lru_cache(maxsize=1024)
def _render_glyphs(text: str, pixels: int, bold: bool, color: str) -> np.ndarray:
    """One line as RGBA, bottom row first as Agg requires."""
    mask = Image.new("L", (int(_measure_width(text, pixels, bold)) + 2, 2 * round(0.7 * pixels)))
    ImageDraw.Draw(mask).text((0, mask.height // 2), text, 255, _load_font(pixels, bold), anchor="lm")
    image = Image.new("RGBA", mask.size, color)
    image.putalpha(mask)
    return np.ascontiguousarray(np.asarray(image)[::-1])


class Canvas:
    """`pixels` is (rows, columns, RGBA), top row first. `box` is its extent in layout units."""

    def __init__(self, width: int, height: int) -> None:
        self.size = (width, height)
        self.scale = min(width / DESIGN_SIZE[0], height / DESIGN_SIZE[1])
        self.box = Rectangle(0, 0, width / self.scale, height / self.scale)
        self._agg = RendererAgg(width, height, 72)
        self._to_agg = Affine2D().scale(self.scale, -self.scale).translate(0, height).frozen()
        self._context = self._agg.new_gc()
        self._context.set_joinstyle("round")
        self._context.set_snap(False)
        self.pixels = np.asarray(self._agg.buffer_rgba())

    def get_pixels(self, box: Rectangle) -> np.ndarray:
        """A writable view of the pixels of `box`."""
        left, top, right, bottom = self._to_pixel_edges(box)
        return self.pixels[top:bottom, left:right]

    def _to_pixel_edges(self, box: Rectangle) -> list[int]:
        return [round(edge * self.scale) for edge in (box.x, box.y, box.right, box.bottom)]

    def fill_rectangle(self, box: Rectangle, color: str) -> None:
        rgba = np.round(255 * np.array(to_rgba(color))).astype(np.uint8)
        self.get_pixels(box).view(np.uint32)[:] = rgba.view(np.uint32)

    @contextmanager
    def clip_to(self, box: Rectangle) -> Iterator[None]:
        left, top, right, bottom = self._to_pixel_edges(box)
        self._context.set_clip_rectangle(Bbox([(left, self.size[1] - bottom), (right, self.size[1] - top)]))
        try:
            yield
        finally:
            self._context.set_clip_rectangle(None)

    def draw_line(self, points: ArrayLike, color: Color, width: float = 1.0, *, dashed: bool = False) -> None:
        """A polyline (n, 2), broken wherever a point is NaN."""
        self._context.set_foreground(color)
        self._context.set_linewidth(width * self.scale)
        self._context.set_dashes(0, [5 * self.scale, 4 * self.scale] if dashed else None)
        self._agg.draw_path(self._context, Path(points), self._to_agg)

    def draw_polygon(self, points: ArrayLike, color: Color) -> None:
        self._context.set_linewidth(0)
        self._agg.draw_path(self._context, Path(points), self._to_agg, to_rgba(color))

    def draw_dot(self, center: ArrayLike, radius: float, color: Color) -> None:
        self.draw_polygon(radius * _CIRCLE + np.asarray(center), color)

    def draw_rounded_rectangle(self, box: Rectangle, color: Color, radius: float = 5.0) -> None:
        inner = box.inset(radius, radius, radius, radius)
        corners = [(inner.right, inner.bottom), (inner.x, inner.bottom), inner[:2], (inner.right, inner.y)]
        arcs = _CIRCLE[(8 * np.arange(4)[:, None] + np.arange(0, 9, 2)) % len(_CIRCLE)]
        self.draw_polygon((radius * arcs + np.array(corners)[:, None]).reshape(-1, 2), color)

    def measure_text(self, text: str, size: float = 13, *, bold: bool = False) -> float:
        return _measure_width(text, self._to_font_pixels(size), bold) / self.scale

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = 13,
        color: str = theme.TEXT,
        *,
        bold: bool = False,
        align: Literal["left", "center", "right"] = "left",
    ) -> float:
        """Write one line, centered on the height y, and return its width."""
        width = self.measure_text(text, size, bold=bold)
        x -= width * {"left": 0, "center": 0.5, "right": 1}[align]
        glyphs = _render_glyphs(text, self._to_font_pixels(size), bold, color)
        bottom = self.size[1] - round(y * self.scale) - len(glyphs) // 2
        self._agg.draw_image(self._context, round(x * self.scale), bottom, glyphs)
        return width

    def draw_label(
        self,
        x: float,
        y: float,
        text: str,
        size: float,
        color: str,
        *,
        bold: bool = False,
        align: Literal["left", "right"] = "left",
    ) -> float:
        """Write one line on a dark background, for use over an image, and return the background's width."""
        width = self.measure_text(text, size, bold=bold) + 12
        left = x - width * (align == "right")
        self.draw_rounded_rectangle(Rectangle(left, y - size / 2 - 4, width, size + 8), theme.SHADE, 4)
        self.draw_text(left + 6, y, text, size, color, bold=bold)
        return width

    def wrap_text(self, text: str, width: float, size: float = 13) -> list[str]:
        """The lines of a paragraph that is `width` wide."""
        lines: list[str] = []
        for word in text.split():
            if lines and self.measure_text(f"{lines[-1]} {word}", size) <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        return lines

    def draw_color_bar(self, box: Rectangle, colors: np.ndarray) -> None:
        """A color bar of (n, RGBA) bytes, from left to right."""
        region = self.get_pixels(box)
        region[:] = colors[np.linspace(0, len(colors) - 1, region.shape[1]).astype(int)]

    def _to_font_pixels(self, size: float) -> int:
        return max(4, round(size * self.scale))
