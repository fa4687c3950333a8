"""Painting the whole window, except the mesh."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_lv.pipeline.scene import Scene
from stream_lv.viewer import theme
from stream_lv.viewer.bulls_eye import paint_bulls_eye
from stream_lv.viewer.buttons import CommandRow, paint_buttons
from stream_lv.viewer.canvas import Canvas, Rectangle
from stream_lv.viewer.color_scales import paint_scale_legend
from stream_lv.viewer.curve_view import paint_curve
from stream_lv.viewer.edit_tools import EditTool, paint_points
from stream_lv.viewer.layout import BULLS_EYE, MESH, STRAIN, Layout
from stream_lv.viewer.readout import paint_header, paint_measures
from stream_lv.viewer.slice_view import Contrast, paint_crossings, paint_overlay_legend, paint_slice
from stream_lv.viewer.slices import SHORT_AXIS, Navigation, Slice
from stream_lv.viewer.strain_view import paint_strain_chart


@dataclass
class DisplayOptions:
    """The user's display settings.

    Attributes
    ----------
    scale_field
        The regional measure of the mesh and the bull's-eye. Empty for the default.
    camera_deg
        The azimuth and elevation of the mesh's camera, relative to the 4-chamber view.
    enlarged
        The index of the panel that fills the window, if any.
    """

    layers: set[str] = field(default_factory=lambda: {"Contours"})
    scale_field: str = ""
    chart_index: int = 0
    measure_page: int = 0
    contrast: Contrast = field(default_factory=Contrast)
    navigation: Navigation = field(default_factory=Navigation)
    camera_deg: np.ndarray = field(default_factory=lambda: np.array([0.0, 15.0]))
    enlarged: int | None = None


class Screen:
    """Its attributes describe what was painted last, which is what the user points at."""

    def __init__(self) -> None:
        self.scene = Scene("", "waiting")
        self.layout = Layout.from_box(Rectangle(0, 0, 1, 1))
        self.slices: dict[int, Slice] = {}
        self.buttons: dict[Rectangle, str] = {}
        self.color_scale = self.scene.select_scale("")
        self._canvas: Canvas | None = None
        self._contents: dict[Rectangle, object] = {}
        self._painted_s: deque[float] = deque(maxlen=20)

    def get_panel_index_at(self, point: np.ndarray) -> int | None:
        return next(
            (panel_index for panel_index, box in self.layout.panels.items() if box.contains(point)), None
        )

    def paint(self, canvas: Canvas, scene: Scene, options: DisplayOptions, tool: EditTool | None) -> None:
        layout = Layout.from_box(canvas.box, options.enlarged)
        if canvas is not self._canvas or layout != self.layout:
            canvas.fill_rectangle(canvas.box, theme.BACKGROUND)
            self._contents.clear()
        self._canvas, self.layout, self.scene = canvas, layout, scene
        self.color_scale = scene.select_scale(options.scale_field)
        images = {panel_index: box for panel_index, box in layout.panels.items() if panel_index <= SHORT_AXIS}
        self.slices = options.navigation.build_slices(scene, images, canvas.scale)
        if scene.image:
            options.contrast.update_range(scene.image)

        regional = [values.tobytes() for values in scene.regional.values()]
        for panel_index, box in layout.panels.items():
            if panel_index in self.slices:
                self._paint_slice(canvas, panel_index, options, tool)
            elif panel_index == STRAIN:
                paint_strain_chart(canvas, box, scene, options.chart_index)
            elif panel_index != BULLS_EYE:
                self._paint_background(canvas, box, panel_index)
            elif self._needs_repaint(
                box, regional, scene.grayed_out, scene.orientation.certain, self.color_scale
            ):
                paint_bulls_eye(canvas, box, scene, self.color_scale)
        if self.slices:
            paint_overlay_legend(canvas, self.slices[min(self.slices)].box, options.layers)
        paint_header(canvas, layout.header, scene, self._measure_draw_rate())
        paint_curve(canvas, layout.curve, scene)
        if self._needs_repaint(
            layout.numbers,
            scene.values,
            scene.unavailable,
            scene.state,
            scene.final_status,
            scene.reasons,
            scene.caption,
            options.measure_page,
        ):
            paint_measures(canvas, layout.numbers, scene, options.measure_page)

    def paint_footer(self, canvas: Canvas, hint: str, color: str, rows: Sequence[CommandRow]) -> None:
        line, keys = self.layout.hint, self.layout.keys
        if self._needs_repaint(line, hint, color):
            canvas.fill_rectangle(line, theme.BACKGROUND)
            with canvas.clip_to(line):
                canvas.draw_text(line.x + 4, line.center[1] + 1, hint[:400], 13, color)
        if self._needs_repaint(keys, rows):
            canvas.fill_rectangle(keys, theme.BACKGROUND)
            self.buttons = paint_buttons(canvas, keys, rows)

    def _needs_repaint(self, box: Rectangle, *content: object) -> bool:
        """Whether a box needs painting, because it showed something else."""
        before, self._contents[box] = self._contents.get(box), content
        return before != content

    def _paint_slice(
        self, canvas: Canvas, panel_index: int, options: DisplayOptions, tool: EditTool | None
    ) -> None:
        view, scene = self.slices[panel_index], self.scene
        paint_slice(canvas, view, scene, options.layers, options.contrast)
        others = [
            each for n, each in self.slices.items() if SHORT_AXIS in (n, panel_index) or not view.aligned
        ]
        with canvas.clip_to(view.box):
            paint_crossings(canvas, view, [each for each in others if each.aligned == view.aligned])
            if "Contours" in options.layers:
                paint_points(canvas, view, scene.edited_points)
            if tool and scene.result:
                tool.paint(canvas, view, scene.result.index)

    def _paint_background(self, canvas: Canvas, box: Rectangle, panel_index: int) -> None:
        """The background of the mesh, or the placeholder of an empty view."""
        canvas.fill_rectangle(box, theme.CARD)
        if panel_index == MESH and self.scene.result and self.scene.result.endo:
            canvas.draw_text(box.x + 12, box.y + 16, "3D", bold=True)
            canvas.draw_text(box.x + 40, box.y + 16, self.color_scale.title, 12, theme.MUTED)
            paint_scale_legend(canvas, box, self.color_scale)
        else:
            missing = "No surface" if self.scene.result else "No frames"
            canvas.draw_text(box.center[0], box.center[1], missing, 13, theme.FAINT, align="center")

    def _measure_draw_rate(self) -> float | None:
        self._painted_s.append(now_s := time.monotonic())
        elapsed_s = now_s - self._painted_s[0]
        return (
            None
            if self.scene.stale or not self.scene.rates or not elapsed_s
            else (len(self._painted_s) - 1) / elapsed_s
        )
