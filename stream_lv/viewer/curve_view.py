"""The volume curve, which is also the scrubber."""

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from stream_lv.pipeline.scene import Scene
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle

_TICKS = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True)


def _get_plot_area(box: Rectangle) -> Rectangle:
    return box.inset(42, 44, 16, 26)


def _compute_x_coordinates(box: Rectangle, curve: np.ndarray) -> np.ndarray:
    """The (n,) x coordinate of each frame: by its time, or by its index where times are missing."""
    positions = curve[:, 1] if np.all(np.diff(curve[:, 1]) > 0) and len(curve) > 1 else curve[:, 0]
    area = _get_plot_area(box)
    return area.x + area.width * (positions - positions[0]) / (np.ptp(positions) or 1)


def get_frame_at(box: Rectangle, curve: np.ndarray, x: float) -> float:
    """The fractional frame index at the coordinate `x`."""
    return float(np.interp(x, _compute_x_coordinates(box, curve), curve[:, 0])) if len(curve) else 0.0


def paint_curve(canvas: Canvas, box: Rectangle, scene: Scene) -> None:
    canvas.fill_rectangle(box, theme.CARD)
    canvas.draw_text(box.x + 14, box.y + 16, "Cavity volume, ml", bold=True)
    if not len(scene.curve) or scene.result is None:
        return
    area, x_coordinates = _get_plot_area(box), _compute_x_coordinates(box, scene.curve)
    frames, times_s, volumes = scene.curve.T
    known = volumes[np.isfinite(volumes)]
    ticks = np.asarray(_TICKS.tick_values(0.9 * known.min(), 1.03 * known.max()) if known.size else [0, 1])

    def to_row(volume: np.ndarray) -> np.ndarray:
        return area.bottom - area.height * (volume - ticks[0]) / np.ptp(ticks)

    for tick, y in zip(ticks, to_row(ticks), strict=True):
        canvas.fill_rectangle(Rectangle(area.x, y, area.width, 1), theme.RULE)
        if known.size:
            canvas.draw_text(area.x - 7, y, f"{tick:g}", 11, theme.MUTED, align="right")
    points = np.stack([x_coordinates, to_row(volumes)], axis=1)
    color = theme.FAINT if scene.stale else theme.ENDO
    baseline = [(x_coordinates[-1], area.bottom), (x_coordinates[0], area.bottom)]
    canvas.draw_polygon(np.vstack([np.nan_to_num(points, nan=area.bottom), baseline]), to_rgba(color, 0.1))
    canvas.draw_line(points, color, 1.8)

    for name, frame in scene.marks.items():
        for x, y in points[(frames == frame) & np.isfinite(volumes)]:
            canvas.draw_dot((x, y), 3, color)
            below = name == "ES" and y + 20 < area.bottom
            canvas.draw_text(x, y + (12 if below else -12), name, 10, theme.MUTED, bold=True, align="center")
    for x, y in points[frames == scene.result.index]:
        canvas.draw_line([(x, area.y), (x, area.bottom)], theme.ACCENT, 1.3)
        canvas.draw_dot((x, np.nan_to_num(y, nan=area.bottom)), 4.5, theme.ACCENT)

    if (volume := scene.result.endo_ml) is not None:
        canvas.draw_text(box.right - 14, box.y + 16, f"{volume:.1f}", 13, color, bold=True, align="right")
    width = canvas.draw_text(area.x, area.bottom + 14, f"frame {scene.result.index}", 11, theme.ACCENT)
    if (status := scene.result.status) in ("doubtful", "lost"):
        canvas.draw_text(area.x + width + 8, area.bottom + 14, status, 11, theme.STATES[status])
    span = f"{np.ptp(times_s):.1f} s" if np.isfinite(times_s).all() else f"{len(frames)} frames"
    canvas.draw_text(area.right, area.bottom + 14, f"{span} shown", 11, theme.MUTED, align="right")
