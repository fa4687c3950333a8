"""The report's line charts, independent of how they are drawn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from stream_lv.measures.segments import SEGMENTS
from stream_lv.results import layout
from stream_lv.results.curves import Columns, format_segment_column, read_curves
from stream_lv.results.stored import StoredResult

BLUE, ORANGE, GREEN, GRAY, RED, PINK = "#1d6184", "#d98c0b", "#2b8a57", "#8a94a0", "#b5382e", "#c2407f"
MAX_POINTS = 1500
"""A longer volume curve is shown only around the cine's beat."""

_BEAT_CHARTS = (
    (
        "Speckle strain",
        "%",
        {
            "speckle_gls_percent": ("long.", BLUE),
            "speckle_gcs_percent": ("circ.", ORANGE),
            "speckle_grs_percent": ("radial", GREEN),
            "speckle_area_strain_percent": ("area", GRAY),
        },
    ),
    ("Segmental longitudinal strain", "%", "longitudinal_strain_percent"),
    (
        "Twist",
        "°",
        {
            "twist_deg": ("twist", BLUE),
            "apical_rotation_deg": ("apex", ORANGE),
            "basal_rotation_deg": ("base", GRAY),
        },
    ),
    (
        "Surface strain",
        "%",
        {
            "gls_percent": ("long.", BLUE),
            "gcs_percent": ("circ.", ORANGE),
            "area_strain_percent": ("area", GRAY),
        },
    ),
    ("Segment volumes", "ml", "volume_ml"),
)
"""The title, the unit, and either the columns of `curves.csv` with their styles, or a segmental quantity."""


@dataclass(frozen=True, eq=False)
class Series:
    """(n,) values, where NaN breaks the line. A `thin` series is one of many, and not in the legend."""

    label: str
    color: str
    values: np.ndarray
    thin: bool = False


@dataclass(frozen=True, eq=False)
class Chart:
    """Series over a shared (n,) `x`.

    Attributes
    ----------
    frames
        (n,) the frame index of each point.
    marks
        Indices into `x` by label, marked on the first series.
    ecg
        (2, k) x and values of the ECG, drawn under the series.
    """

    title: str
    unit: str
    x_label: str
    x: np.ndarray
    frames: list[int]
    series: list[Series]
    marks: dict[str, int] = field(default_factory=dict)
    ecg: np.ndarray | None = None


def build_charts(stored: StoredResult, center_frame: int) -> list[Chart]:
    """The volume curve around `center_frame`, then those curves of the typical beat that have data."""
    charts = [_build_volume_chart(stored, center_frame)]
    curves = read_curves(stored.directory / layout.CURVES)
    if curves and np.isfinite(curves["cycle_percent"]).all():
        frames, ecg = curves["frame"].astype(int).tolist(), _align_ecg_to_cycle(stored, curves)
        for title, unit, columns in _BEAT_CHARTS:
            series = _select_series(stored, curves, columns)
            charts.append(
                Chart(title, unit, "Cardiac cycle (%)", curves["cycle_percent"], frames, series, {}, ecg)
            )
    charts = [
        replace(chart, series=[each for each in chart.series if np.isfinite(each.values).sum() > 1])
        for chart in charts
    ]
    return [chart for chart in charts if chart.series]


def _select_series(
    stored: StoredResult, curves: Columns, columns: Mapping[str, tuple[str, str]] | str
) -> list[Series]:
    """A curve is plotted only if the summary has its measure, or the measure of its segment."""
    document = stored.document
    if not isinstance(columns, str):
        if document.get_measure(next(iter(columns))) is None:
            return []
        return [Series(*style, curves[key]) for key, style in columns.items() if key in curves]
    series = []
    for segment, summary in zip(SEGMENTS[:16], document.segments, strict=False):
        values = curves.get(format_segment_column(segment.number, columns))
        if values is not None and summary.ef_percent is not None:
            is_weakest = segment.number == document.weakest_segment
            label = "weakest" if is_weakest else segment.name
            series.append(Series(label, RED if is_weakest else BLUE, values, thin=not is_weakest))
    return sorted(series, key=lambda each: not each.thin)


def _build_volume_chart(stored: StoredResult, center_frame: int) -> Chart:
    start = max(0, stored.results.positions.get(center_frame, 0) - MAX_POINTS // 2)
    rows = [row for row in stored.results.rows[start : start + MAX_POINTS] if row["status"] != "dropped"]

    def get_column(key: str) -> np.ndarray:
        return np.array([float(row.get(key) or "nan") for row in rows])

    frames, times_s, ecg = [int(row["frame"]) for row in rows], get_column("time_s"), None
    has_times = bool(rows) and np.isfinite(times_s).all()
    if has_times and (trace := stored.context.ecg):
        visible = (trace.times_s >= times_s[0]) & (trace.times_s <= times_s[-1])
        ecg = np.array([trace.times_s - times_s[0], trace.values])[:, visible] if visible.sum() > 1 else None
    key_frames = {"ED": stored.document.ed_frame, "ES": stored.document.es_frame}
    return Chart(
        "Volume",
        "ml",
        "Time (s)" if has_times else "Frame",
        times_s - times_s[0] if has_times else get_column("frame"),
        frames,
        [Series("LV", BLUE, get_column("endo_ml")), Series("LA", PINK, get_column("la_ml"))],
        {label: frames.index(index) for label, index in key_frames.items() if index in frames},
        ecg,
    )


def _align_ecg_to_cycle(stored: StoredResult, curves: Columns) -> np.ndarray | None:
    """The ECG over the cycle in percent. A loop's beat may wrap from its last frame to its first."""
    trace, times_s, cycle = stored.context.ecg, curves["time_s"], curves["cycle_percent"]
    if trace is None or len(cycle) < 4 or not np.isfinite(times_s).all():
        return None
    period_s = 100 * np.median(np.diff(times_s) / np.diff(cycle))
    x = (100 * (trace.times_s - times_s[0]) / period_s) % 100
    visible = (trace.times_s >= times_s.min()) & (trace.times_s < times_s.min() + period_s) & (x <= cycle[-1])
    return np.array([x, trace.values])[:, visible][:, np.argsort(x[visible])] if visible.sum() > 1 else None
