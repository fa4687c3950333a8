"""Painting the strain curves of one beat."""

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from stream_lv.pipeline.scene import Scene
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle

_TICKS = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True)
_SERIES_COLORS = (theme.ENDO, theme.EPI, theme.EDIT, theme.GOOD)


def paint_strain_chart(canvas: Canvas, box: Rectangle, scene: Scene, chart_index: int) -> None:
    """`chart_index` counts cyclically through the scene's charts."""
    canvas.fill_rectangle(box, theme.CARD)
    if not scene.strain_charts:
        canvas.draw_text(box.center[0], box.center[1], "No strain curves", 13, theme.FAINT, align="center")
        return
    chart = scene.strain_charts[chart_index % len(scene.strain_charts)]
    with canvas.clip_to(box):
        canvas.draw_text(box.x + 12, box.y + 16, chart.title, bold=True)
    area, curves = box.inset(38, 38, 14, 48), np.array(list(chart.series.values()))
    ticks = np.asarray(_TICKS.tick_values(min(np.nanmin(curves), -1), max(np.nanmax(curves), 1)))

    def to_y(values: np.ndarray) -> np.ndarray:
        return area.bottom - area.height * (values - ticks[0]) / np.ptp(ticks)

    for tick, y in zip(ticks, to_y(ticks), strict=True):
        canvas.fill_rectangle(Rectangle(area.x, y, area.width, 1), theme.RULE)
        canvas.draw_text(area.x - 7, y, f"{tick:zg}".replace("-", "−"), 11, theme.MUTED, align="right")
    x_coordinates = np.linspace(area.x, area.right, len(chart.frames))
    has_legend = len(curves) <= len(_SERIES_COLORS)
    for index, (name, curve) in enumerate(chart.series.items()):
        color = _SERIES_COLORS[index] if has_legend else matplotlib.colormaps["tab20"](index)
        canvas.draw_line(
            np.column_stack([x_coordinates, to_y(curve)]), theme.FAINT if scene.grayed_out else color, 1.6
        )
        if has_legend:
            x, y = box.x + 12 + index % 2 * (box.width / 2 - 12), box.bottom - 30 + index // 2 * 16
            canvas.draw_text(x, y, f"● {name}", 11, _SERIES_COLORS[index])
    for x in x_coordinates[chart.frames == scene.result.index] if scene.result else ():
        canvas.draw_line([(x, area.y), (x, area.bottom)], theme.ACCENT, 1.3)
