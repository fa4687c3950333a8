"""Painting the state, the rates and the numbers."""

import itertools

from matplotlib.colors import to_rgba

from stream_lv.measures.beat import MEASURES
from stream_lv.pipeline.scene import Scene
from stream_lv.results.text import format_measure
from stream_lv.viewer import theme
from stream_lv.viewer.canvas import Canvas, Rectangle

_PRIMARY_MEASURES = {"ef_percent": "EF", "edv_ml": "EDV", "esv_ml": "ESV"}
_FIRST_PAGE_MEASURES = (
    *("sv_ml", "mass_g", "heart_rate_bpm", "gls_percent", "speckle_gls_percent", "speckle_gcs_percent"),
    *("twist_deg", "la_max_ml", "quality_score"),
)
_ROW_HEIGHT = 22
_ROWS_PER_PAGE = 11


def paint_header(canvas: Canvas, box: Rectangle, scene: Scene, drawn_per_s: float | None) -> None:
    canvas.fill_rectangle(box, theme.BACKGROUND)
    y = box.center[1]
    badge = _paint_badge(canvas, box.x + 2, y, scene.state)
    if scene.final_status:
        badge = _paint_badge(canvas, badge.right + 8, y, scene.final_status)

    x = box.right - 4
    x -= canvas.draw_text(x, y, "Research use only", 12, theme.MUTED, align="right") + 12
    figures = [] if drawn_per_s is None else [(f"{drawn_per_s:.0f}", "drawn/s")]
    if rates := scene.rates:
        figures += [
            (str(rates.dropped), "dropped"),
            (f"{rates.latency_ms:.1f}", "ms latency"),
            (f"{rates.volumes_per_s:.0f}", "volumes/s"),
        ]
    for number, unit in figures:
        x -= 12 + canvas.draw_text(x - 12, y, unit, 12, theme.MUTED, align="right")
        canvas.draw_text(x - 5, y, number, 13, bold=True, align="right")
        x -= max(canvas.measure_text(number, bold=True), 36) + 16
    with canvas.clip_to(Rectangle(box.x, box.y, x - box.x, box.height)):
        canvas.draw_text(badge.right + 14, y, scene.title[:120], 15, bold=True)


def _paint_badge(canvas: Canvas, x: float, y: float, state: str) -> Rectangle:
    label, color = "●  " + state.replace("-", " ").upper(), theme.STATES[state]
    badge = Rectangle(x, y - 14, max(canvas.measure_text(label, bold=True) + 26, 124), 28)
    canvas.draw_rounded_rectangle(badge, to_rgba(color, 0.18), 14)
    canvas.draw_text(badge.center[0], y, label, 13, color, bold=True, align="center")
    return badge


def _format_value(scene: Scene, name: str) -> str:
    return format_measure(name, scene.values.get(name)).replace("-", "−")


def paint_measures(canvas: Canvas, box: Rectangle, scene: Scene, page: int) -> None:
    """`page` counts cyclically through the measures that have values."""
    canvas.fill_rectangle(box, theme.CARD)
    inner = box.inset(14, 0, 14, 8)
    text_color = theme.FAINT if scene.grayed_out else theme.MUTED if scene.stale else theme.TEXT
    label_color = theme.FAINT if scene.stale else theme.MUTED
    canvas.draw_text(
        inner.x, box.y + 16, scene.caption, 13, theme.WARNING if scene.stale else text_color, bold=True
    )
    for n, (name, short) in enumerate(_PRIMARY_MEASURES.items()):
        x = inner.x + inner.width * (0, 0.31, 0.68)[n]
        canvas.draw_text(x, box.y + 46, f"{short}, {MEASURES[name].unit}", 12, label_color)
        value_color = theme.ENDO if n == 0 and not scene.stale else text_color
        canvas.draw_text(x, box.y + 72, _format_value(scene, name), 26, value_color, bold=True)

    keys = [key for key in MEASURES if key not in _PRIMARY_MEASURES and scene.values.get(key) is not None]
    keys.sort(key=lambda key: key not in _FIRST_PAGE_MEASURES)
    pages = list(itertools.batched(keys, _ROWS_PER_PAGE, strict=False)) or [()]
    y = box.y + 98
    for name in pages[page % len(pages)]:
        canvas.fill_rectangle(Rectangle(inner.x, y, inner.width, 1), theme.RULE)
        middle, text = y + _ROW_HEIGHT / 2, _format_value(scene, name)
        canvas.draw_text(inner.x, middle, MEASURES[name].label, 12, label_color)
        canvas.draw_text(inner.right - 40, middle, text, 13, text_color, bold=True, align="right")
        canvas.draw_text(inner.right - 34, middle, MEASURES[name].unit, 11, label_color)
        y += _ROW_HEIGHT
    if len(pages) > 1:
        hint = f"Page {page % len(pages) + 1} of {len(pages)} · click for the next"
        canvas.draw_text(inner.right, y + 10, hint, 11, theme.FAINT, align="right")
        y += 16
    _paint_reasons(canvas, Rectangle(inner.x, y + 6, inner.width, inner.bottom - y - 6), scene)


def _paint_reasons(canvas: Canvas, box: Rectangle, scene: Scene) -> None:
    """The reasons for the state, then those for missing measures."""
    missing = [reason for reason in dict.fromkeys(scene.unavailable.values()) if reason not in scene.reasons]
    color = theme.STATES[scene.final_status or scene.state]
    color = theme.WARNING if color == theme.GOOD else color
    paragraphs = [(reason[:1].upper() + reason[1:], color) for reason in scene.reasons]
    paragraphs += [(f"Not measured: {reason}", theme.MUTED) for reason in missing]
    y = box.y + 10
    for paragraph, text_color in paragraphs:
        for line in canvas.wrap_text(paragraph, box.width, 12):
            if y > box.bottom - 20:
                canvas.draw_text(box.x, y, "…", 12, text_color)
                return
            canvas.draw_text(box.x, y, line, 12, text_color)
            y += 16
        y += 6
