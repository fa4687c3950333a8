"""The colors of the Hurst map, and the legends of that map and of the regional measures."""

import matplotlib
import numpy as np

from stream_lv.results.bulls_eye import SegmentScale
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle

HURST_COLORS = matplotlib.colormaps["magma"](np.linspace(0, 1, 256), bytes=True)
"""(256, RGBA) bytes for Hurst exponents from 0 to 1."""


def map_hurst_colors(hurst: np.ndarray) -> np.ndarray:
    """(..., RGB) bytes."""
    return HURST_COLORS[np.nan_to_num(255 * hurst.clip(0, 1)).astype(int), :3]


def map_segment_colors(scale: SegmentScale, values: np.ndarray) -> np.ndarray:
    """(n, RGB) bytes, with the window's own color for an unknown value."""
    unknown = np.frombuffer(bytes.fromhex(theme.UNKNOWN[1:]), np.uint8)
    return np.where(np.isnan(values)[:, None], unknown, scale.compute_colors(values))


def paint_legend(canvas: Canvas, bar: Rectangle, colors: np.ndarray, limits: tuple[float, float]) -> None:
    """`colors` is (n, RGBA) bytes, from the first limit to the second."""
    canvas.draw_color_bar(bar, colors)
    left, right = (f"{limit:g}".replace("-", "−") for limit in limits)
    canvas.draw_text(bar.x - 6, bar.center[1], left, 11, theme.MUTED, align="right")
    canvas.draw_text(bar.right + 6, bar.center[1], right, 11, theme.MUTED)


def paint_scale_legend(canvas: Canvas, panel: Rectangle, scale: SegmentScale) -> None:
    colors = scale.compute_colors(np.linspace(scale.weak, scale.strong, 128) / scale.factor)
    bar = Rectangle(panel.center[0] - 70, panel.bottom - 19, 140, 8)
    paint_legend(
        canvas, bar, np.pad(colors, ((0, 0), (0, 1)), constant_values=255), (scale.weak, scale.strong)
    )
