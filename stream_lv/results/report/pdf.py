"""The report as an A4 PDF. Positions are in inches from the page's top left corner."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from stream_lv.core.frame import Frame
from stream_lv.results.bulls_eye import WALL_LABELS, SegmentScale, build_wedges
from stream_lv.results.report.charts import GRAY, Chart, build_charts
from stream_lv.results.report.content import DISCLAIMER, MeasureRow, ReportContent
from stream_lv.results.report.view_strips import Cine
from stream_lv.results.stored import StoredResult

_WIDTH, _HEIGHT, _MARGIN = 8.27, 11.69, 0.6
_BODY_WIDTH = _WIDTH - 2 * _MARGIN
_LINE_HEIGHT = 0.165
_MUTED = "#5b6875"


class _PageFlow:
    """Allocates horizontal bands from top to bottom, and starts a new page when one does not fit."""

    def __init__(self, footer: str) -> None:
        self.pages: list[Figure] = []
        self._footer, self._cursor = footer, _HEIGHT

    def allocate_band(self, height: float) -> float:
        """The top of the next band."""
        if self._cursor + height > _HEIGHT - _MARGIN:
            self.pages.append(Figure(figsize=(_WIDTH, _HEIGHT)))
            self._cursor = _MARGIN
            self.draw_text(0, _HEIGHT - 0.45, f"{self._footer} Page {len(self.pages)}.", 7, color=_MUTED)
        self._cursor += height
        return self._cursor - height

    def draw_text(self, left: float, top: float, text: str, size: float = 8, **style: Any) -> None:
        position = (_MARGIN + left) / _WIDTH, 1 - (top + size / 72) / _HEIGHT
        self.pages[-1].text(*position, text, size=size, parse_math=False, **style)

    def add_paragraph(self, text: str, size: float = 8, **style: Any) -> None:
        for line in textwrap.wrap(text, int(_BODY_WIDTH * 72 / (0.6 * size))):
            self.draw_text(0, self.allocate_band(size / 50), line, size, **style)

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / _HEIGHT
        return self.pages[-1].add_axes(((_MARGIN + left) / _WIDTH, bottom, width / _WIDTH, height / _HEIGHT))


def write_pdf_report(stored: StoredResult, images: Sequence[Frame] | None, path: Path) -> None:
    document, content, cine = stored.document, ReportContent(stored.document), Cine(stored, images, 384)
    flow = _PageFlow(f"{DISCLAIMER} stream-lv {document.version}.")
    flow.add_paragraph(content.heading, 15, weight="bold")
    flow.add_paragraph(content.subheading, color=_MUTED)
    flow.allocate_band(0.12)
    flow.add_paragraph(content.status_title, 10, weight="bold")
    for text in (content.status_text, *(f"• {reason}" for reason in content.reasons), *content.notes):
        flow.add_paragraph(text)
    flow.allocate_band(0.15)
    for groups in itertools.batched(content.groups.items(), 2, strict=False):
        top = flow.allocate_band(_LINE_HEIGHT * (1.8 + max(len(rows) for _, rows in groups)))
        for column, (title, rows) in enumerate(groups):
            _draw_measures(flow, column * (_BODY_WIDTH / 2 + 0.05), top, title, rows)
    for text in content.footnotes:
        flow.add_paragraph(text, 7, color=_MUTED)
    for title, index in cine.key_frames.items():
        axes = flow.add_axes(0, flow.allocate_band(_BODY_WIDTH / 4 + 0.1) + 0.1, _BODY_WIDTH, _BODY_WIDTH / 4)
        axes.imshow(cine.draw_frame(index, title), interpolation="none")
        axes.set_axis_off()
    for charts in itertools.batched(build_charts(stored, document.ed_frame or 0), 3, strict=False):
        top = flow.allocate_band(2.25)
        for column, chart in enumerate(charts):
            _draw_chart(flow.add_axes(0.3 + column * _BODY_WIDTH / 3, top + 0.4, 1.95, 1.45), chart)
    for bulls_eyes in itertools.batched(content.bulls_eyes.items(), 4, strict=False):
        top, size = flow.allocate_band(1.97), _BODY_WIDTH / 4
        for column, (scale, values) in enumerate(bulls_eyes):
            axes = flow.add_axes(column * size, top + 0.2, size, size)
            _draw_bulls_eye(axes, scale, values)
    if content.bulls_eyes and not document.segments_oriented:
        flow.add_paragraph("The orientation of the segments is uncertain.")
    with PdfPages(path, metadata={"Title": content.heading, "Creator": "stream-lv"}) as pdf:
        for page in flow.pages:
            pdf.savefig(page)


def _draw_measures(flow: _PageFlow, left: float, top: float, title: str, rows: list[MeasureRow]) -> None:
    flow.draw_text(left, top, title, weight="bold")
    for n, row in enumerate(rows, 1):
        row_top = top + n * _LINE_HEIGHT
        flow.draw_text(left, row_top, row.label)
        flow.draw_text(left + 2.25, row_top, row.value, weight="bold", ha="right")
        flow.draw_text(left + 2.3, row_top + 0.014, f"{row.unit}  {row.normal_range}", 7, color=_MUTED)


def _draw_chart(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        style: dict[str, Any] = {"linewidth": 0.5, "alpha": 0.5} if series.thin else {"label": series.label}
        axes.plot(chart.x, series.values, color=series.color, **style)
    for label, n in chart.marks.items():
        axes.annotate(label, (chart.x[n], chart.series[0].values[n]), size=6, weight="bold", ha="center")
    if chart.ecg is not None:
        low, high = axes.get_ylim()
        x, values = chart.ecg
        normalized = (values - np.nanmax(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
        axes.plot(x, low + 0.18 * (high - low) * normalized, color=GRAY, linewidth=0.6, label="ECG")
    axes.set_title(f"{chart.title} ({chart.unit})", size=8, loc="left", pad=11)
    axes.set_xlabel(chart.x_label, size=7)
    axes.tick_params(labelsize=6)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=6, ncols=5, frameon=False, loc=(0, 0.99), handlelength=0.8, columnspacing=0.7)


def _draw_bulls_eye(axes: Axes, scale: SegmentScale, values: np.ndarray) -> None:
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": 6}
    for wedge in build_wedges(values, scale):
        axes.fill(*wedge.polygon.T, facecolor=wedge.fill_color, edgecolor="white", linewidth=0.7)
        axes.text(wedge.center[0], wedge.center[1], wedge.text, color=wedge.text_color, **style)
    for name, (x, y) in WALL_LABELS.items():
        axes.text(x, y, name, color=_MUTED, rotation=-90 * np.sign(x), **style)
    axes.set(xlim=(-120, 120), ylim=(120, -120))
    axes.set_title(f"{scale.title} ({scale.unit})", size=8, pad=2)
    axes.set_axis_off()
