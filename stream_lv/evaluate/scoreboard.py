"""Tracking labelled cases as `stream-lv track` would, and scoring them."""

import csv
import json
import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import stream_lv
from stream_lv.core.text import escape_csv_text
from stream_lv.errors import InputError
from stream_lv.evaluate.cases import EvaluationCase, LabelledRecording
from stream_lv.evaluate.scores import COLUMNS, Row, aggregate_scores, score_case
from stream_lv.measures.summary import summarise
from stream_lv.pipeline.session import track_recording
from stream_lv.results.stored import load
from stream_lv.runtime.graph import Graph

FORMAT = 1
SCORES, TABLE, PLOTS, OVERLAYS, RESULTS = (
    "evaluation.json",
    "cases.csv",
    "bland-altman.png",
    "overlays",
    "results",
)


def evaluate_cases(
    cases: Iterable[EvaluationCase], graph: Graph, out: Path | None = None, force: bool = False
) -> dict[str, Any]:
    """Score every case. One that cannot be read gets the status "error", and the others go on.

    With `out`, the scores, the plots and each case's result directory are kept there.
    """
    if out:
        if not force and any((out / name).exists() for name in (SCORES, TABLE, PLOTS, OVERLAYS, RESULTS)):
            raise InputError(f"{out} already holds an evaluation. Choose another directory, or use --force.")
        for name in (SCORES, TABLE, PLOTS):
            (out / name).unlink(missing_ok=True)
    rows: list[Row] = []
    for case in cases:
        row = dict.fromkeys(COLUMNS) | {"name": case.name, "reasons": [], "notes": []}
        try:
            with tempfile.TemporaryDirectory() as scratch:
                _score_case(case.open(), row, graph, out / RESULTS / case.name if out else Path(scratch), out)
        except InputError as error:
            row |= {"status": "error", "reasons": [str(error)]}
        rows.append(row)
    if all(row["status"] == "error" for row in rows):
        raise InputError(rows[0]["reasons"][0] if rows else "there are no cases to score")
    board = {
        "format": FORMAT,
        "version": stream_lv.__version__,
        "overall": aggregate_scores(rows),
        "cases": rows,
        "settings": graph.describe(),
    }
    if out:
        _write_scores(out, board)
    return board


def _score_case(case: LabelledRecording, row: Row, graph: Graph, directory: Path, out: Path | None) -> None:
    result_times_s: list[float] = []
    started = time.perf_counter()
    summary = track_recording(
        case.frames,
        directory,
        graph,
        force=True,
        on_result=lambda _: result_times_s.append(time.perf_counter()),
    )
    row["ms_per_frame"] = 1000 * (time.perf_counter() - started) / len(case.frames)
    if len(result_times_s) > 2:
        row["causal_ms_per_frame"] = 1000 * statistics.median(b - a for a, b in pairwise(result_times_s))
    stored = load(directory).results
    if case.phases:
        named = (case.phases.index(phase) if phase in case.phases else None for phase in ("ED", "ES"))
        summary = summarise(stored, *named).to_json()
    results = {n: stored[n] for n in case.truth.walls}
    row |= {key: summary[key] for key in ("status", "frames", "reasons")}
    row |= score_case(case, results, summary) | {"notes": list(case.notes)}
    if out:
        from stream_lv.evaluate.plots import plot_overlay

        (out / OVERLAYS).mkdir(exist_ok=True)
        plot_overlay(out / OVERLAYS / f"{row['name']}.png", case, results, row)


def _write_scores(out: Path, board: dict[str, Any]) -> None:
    from stream_lv.evaluate.plots import plot_bland_altman

    if board["overall"]["agreement"]:
        plot_bland_altman(out / PLOTS, board["cases"], board["overall"]["agreement"])
    with open(out / TABLE, "w", newline="", encoding="utf-8-sig", errors="replace") as file:
        csv.writer(file).writerows(
            [COLUMNS, *([_format_cell(row[key]) for key in COLUMNS] for row in board["cases"])]
        )
    (out / SCORES).write_text(json.dumps(board, indent=2) + "\n", encoding="utf-8")


def _format_cell(value: str | float | Sequence[str] | None) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else f"{value:.6g}"
    return escape_csv_text(value if isinstance(value, str) else " | ".join(value))
