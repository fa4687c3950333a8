"""Coordinates and path data for the charts of `report.html`."""

import math
from dataclasses import dataclass

import numpy as np

from stream_lv.results.report.charts import Chart

WIDTH, HEIGHT = 400, 230
LEFT, RIGHT, TOP, BOTTOM = 42, 388, 12, 194
ECG_HEIGHT = 28


@dataclass(frozen=True)
class Axis:
    """A range of values with its tick step, and the SVG coordinates of its two ends."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def from_values(cls, values: np.ndarray, start: float, end: float, *, tight: bool = False) -> Axis:
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        high = max(high, low + max(0.02 * abs(low), 0.01))
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= (high - low) / 6)
        if not tight:
            low, high = step * math.floor(low / step), step * math.ceil(high / step)
        return cls(low, high, step, start, end)

    def to_coordinates(self, value: np.ndarray | float) -> np.ndarray:
        fraction = (np.asarray(value, float) - self.low) / (self.high - self.low)
        return np.round(self.start + fraction * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        counts = range(math.ceil(self.low / self.step - 1e-6), math.floor(self.high / self.step + 1e-6) + 1)
        return [(float(self.to_coordinates(n * self.step)), f"{n * self.step:g}") for n in counts]


@dataclass(frozen=True)
class ChartLayout:
    """`paths` has one entry for each series. `points` maps frame indices to positions on the first."""

    x: Axis
    y: Axis
    paths: list[str]
    points: dict[int, tuple[float, float]]
    ecg_path: str


def compute_chart_layout(chart: Chart) -> ChartLayout:
    values = np.array([series.values for series in chart.series])
    x_axis = Axis.from_values(chart.x, LEFT, RIGHT, tight=True)
    y_axis = Axis.from_values(values, BOTTOM - (0 if chart.ecg is None else ECG_HEIGHT + 8), TOP)
    x, curves, ecg_path = x_axis.to_coordinates(chart.x), y_axis.to_coordinates(values), ""
    if chart.ecg is not None:
        ecg_axis = Axis.from_values(chart.ecg[1], BOTTOM, BOTTOM - ECG_HEIGHT, tight=True)
        ecg_path = _encode_line(x_axis.to_coordinates(chart.ecg[0]), ecg_axis.to_coordinates(chart.ecg[1]))
    points = zip(chart.frames, x.tolist(), curves[0].tolist(), strict=True)
    return ChartLayout(
        x_axis,
        y_axis,
        [_encode_line(x, y) for y in curves],
        {frame: (x, y) for frame, x, y in points if math.isfinite(y)},
        ecg_path,
    )


def _encode_line(x: np.ndarray, y: np.ndarray) -> str:
    """NaN in `y` breaks the line, and an isolated point becomes a dot."""
    runs = (run[np.isfinite(run[:, 1])] for run in np.split(np.c_[x, y], np.flatnonzero(np.isnan(y))))
    return "".join(f"M{' '.join(map(str, run.ravel().tolist()))}h0" for run in runs if len(run))
