"""`report.html`: one self-contained page."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2

from stream_lv.core.frame import Frame
from stream_lv.results.bulls_eye import render_bulls_eye_svg
from stream_lv.results.report import svg, view_strips
from stream_lv.results.report.charts import build_charts
from stream_lv.results.report.content import DISCLAIMER, ReportContent
from stream_lv.results.stored import StoredResult
from stream_lv.results.text import format_measure

VIEW_PIXELS = 168


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stream_lv.results.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html.j2")


def render_report(stored: StoredResult, images: Sequence[Frame] | None) -> str:
    cine = view_strips.Cine(stored, images, VIEW_PIXELS)
    charts = build_charts(stored, next(iter(cine.frame_indices), stored.document.ed_frame or 0))
    return _load_template().render(
        document=stored.document,
        content=ReportContent(stored.document),
        settings=_format_settings(stored.document.settings),
        cine=cine,
        cine_frames={index: cine.render_frame(index) for index in cine.frame_indices},
        charts=[(chart, svg.compute_chart_layout(chart)) for chart in charts],
        svg=svg,
        view_strips=view_strips,
        disclaimer=DISCLAIMER,
        format_measure=format_measure,
        render_bulls_eye=render_bulls_eye_svg,
    )


def _format_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """A line for each enabled node that has settings. The edges are only in `summary.json`."""
    lines = {}
    for node, values in settings.items():
        if isinstance(values, Mapping) and values.get("enabled", True):
            lines[node] = ", ".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}"
                for key, value in values.items()
                if key not in ("enabled", "group", "inputs")
                and value is not None
                and (key, value) != ("type", node)
            )
    return {node: line for node, line in lines.items() if line}
