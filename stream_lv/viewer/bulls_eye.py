"""Painting the 17 segments as seen from the apex."""

import numpy as np

from stream_lv.measures.segments import SEGMENTS
from stream_lv.pipeline.scene import Scene
from stream_lv.results.bulls_eye import RING_RADII, SegmentScale, build_wedges
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle
from stream_lv.viewer.color_scales import paint_scale_legend


def paint_bulls_eye(canvas: Canvas, box: Rectangle, scene: Scene, scale: SegmentScale) -> None:
    canvas.fill_rectangle(box, theme.CARD)
    canvas.draw_text(box.x + 12, box.y + 16, f"{scale.title}, {scale.unit}", bold=True)
    center, radius = box.center + np.array([0, 2]), min(box.width / 2 - 48, box.height / 2 - 48)
    values = scene.regional.get(scale.field, np.full(len(SEGMENTS), np.nan))
    for wedge, value in zip(build_wedges(values, scale), values, strict=True):
        unknown = scene.grayed_out or np.isnan(value)
        polygon = center + wedge.polygon * radius / RING_RADII[0]
        canvas.draw_polygon(polygon, theme.UNKNOWN if unknown else wedge.fill_color)
        canvas.draw_line(polygon, theme.CARD, 2)
        x, y = center + wedge.center * radius / RING_RADII[0]
        text_color = theme.MUTED if unknown else wedge.text_color
        canvas.draw_text(x, y, wedge.text, max(10, radius / 12), text_color, align="center")

    x, y = center
    if scene.orientation.certain:
        canvas.draw_text(x, y - radius - 9, "anterior", 11, theme.MUTED, align="center")
        canvas.draw_text(x, y + radius + 9, "inferior", 11, theme.MUTED, align="center")
        canvas.draw_text(x - radius - 5, y, "septal", 11, theme.MUTED, align="right")
        canvas.draw_text(x + radius + 5, y, "lateral", 11, theme.MUTED)
    elif scene.regional:
        canvas.draw_text(x, y - radius - 11, "rotation uncertain", 11, theme.WARNING, align="center")
    paint_scale_legend(canvas, box, scale)
