"""Overlays and Bland-Altman plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stream_lv.core.messages import Result
from stream_lv.core.surface import Ventricle
from stream_lv.evaluate.cases import LabelledRecording
from stream_lv.evaluate.scores import Row, get_measure_pairs
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.segments import estimate_orientation
from stream_lv.results.report import view_strips
from stream_lv.results.reslicing import Plane, build_standard_planes, compute_contours

_PIXELS = 256
_ENDO, _EPI, _TRUTH = "#ffd23f", "#43d3e8", "#ff5fa2"


def plot_overlay(path: Path, case: LabelledRecording, results: Mapping[int, Result], row: Row) -> None:
    """The tracked walls and the dashed truth, in each scored frame."""
    frames = list(dict.fromkeys((case.truth.ed_frame, case.truth.es_frame)))
    planes = _choose_planes(case, [results[n] for n in frames])
    height = 3 * len(frames) + 0.4
    figure = Figure(figsize=(3 * len(planes), height), facecolor="black")
    figure.subplots_adjust(0, 0, 1, 1 - 0.4 / height, 0, 0)
    scores = f"Dice {row['endo_dice']:.3f}" + (
        f", {row['endo_mean_mm']:.2f} mm" if row["endo_mean_mm"] else ""
    )
    title = f"{row['name']}: {row['status']}, {scores}. The truth is dashed."
    figure.suptitle(title, y=1 - 0.1 / height, color="white", parse_math=False)
    for axes, n in zip(figure.subplots(len(frames), squeeze=False)[:, 0], frames, strict=True):
        strip = view_strips.render_view_strip(case.frames[n], planes)
        low, high = view_strips.compute_display_window(strip)
        axes.imshow(strip, cmap="gray", vmin=low, vmax=high)
        axes.set_axis_off()
        axes.set_autoscale_on(False)
        axes.text(4, 14, f"frame {n}", color="white")
        drawn: list[tuple[Any, str, str]] = [(results[n].endo, _ENDO, "-"), (results[n].epi, _EPI, "-")]
        for mesh, color, style in drawn + [(mesh, _TRUTH, "--") for mesh in case.truth.walls[n]]:
            for column, plane in enumerate(planes if mesh is not None else ()):
                for line in compute_contours(mesh.vertices, mesh.faces, plane):
                    x, y = np.vstack([line, line[:1]]).clip(0, _PIXELS - 1).T
                    axes.plot(x + column * _PIXELS, y, style, color=color, linewidth=1.1)
    figure.savefig(path, dpi=100)


def _choose_planes(case: LabelledRecording, results: Sequence[Result]) -> list[Plane]:
    """The standard views, or the truth's principal planes where the tracker is nowhere near it."""
    vertices = case.truth.walls[case.truth.ed_frame].endo.vertices
    center, extent = vertices.mean(axis=0), np.ptp(vertices, axis=0).max()
    for result in results:
        if (
            result.endo
            and result.epi
            and np.linalg.norm(result.endo.vertices.mean(axis=0) - center) < extent / 3
        ):
            return list(
                build_standard_planes(
                    Ventricle(result.endo, result.epi), estimate_orientation(results), _PIXELS
                ).values()
            )
    long, wide, narrow = np.linalg.svd(vertices - center, full_matrices=False)[2]
    views = ((wide, long), (narrow, long), (wide, narrow))
    return [Plane(center, right, down, 1.9 * extent / _PIXELS, _PIXELS) for right, down in views]


def plot_bland_altman(path: Path, rows: Sequence[Row], agreement: Mapping[str, Any]) -> None:
    """One plot for each measure that has a truth. Cases marked for review are hollow."""
    figure = Figure(figsize=(3.7 * len(agreement), 3.7), layout="constrained")
    for axes, (name, fit) in zip(
        figure.subplots(1, len(agreement), squeeze=False)[0], agreement.items(), strict=True
    ):
        measure, pairs = MEASURES[name], get_measure_pairs(rows, name)
        measured, true = np.array([pair[:2] for pair in pairs]).T
        fills = ["#1d6184" if status == "ok" else "white" for *_, status in pairs]
        axes.scatter(
            (measured + true) / 2, measured - true, s=26, facecolors=fills, edgecolors="#1d6184", zorder=3
        )
        axes.axhline(0, color="0.85", linewidth=1)
        for level, style in [(fit["bias"], "-"), *((limit, "--") for limit in fit["limits"] or ())]:
            axes.axhline(level, color="#b5382e", linestyle=style, linewidth=1)
            axes.text(1.01, level, f"{level:+.1f}", transform=axes.get_yaxis_transform(), va="center", size=9)
        axes.set_title(f"{measure.label} (n = {fit['n']})", size=11)
        axes.set_xlabel(f"Mean of tracked and true, {measure.unit}")
        axes.set_ylabel(f"Tracked − true, {'points' if measure.unit == '%' else measure.unit}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Solid line: bias. Dashed: 95% limits of agreement. Hollow: marked for review.", size=9)
    figure.savefig(path, dpi=110)
