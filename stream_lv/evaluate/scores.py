"""One case's scores, and their statistics over many."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from stream_lv.core.messages import Result
from stream_lv.evaluate.cases import LabelledRecording
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.measures.beat import MUSCLE_G_PER_ML
from stream_lv.results.layout import WALLS

SURFACE_SCORES = tuple(f"{wall}_{score}" for wall in WALLS for score in ("dice", "mean_mm", "hausdorff_mm"))
CLINICAL = ("edv_ml", "esv_ml", "ef_percent", "mass_g", "gls_percent")
TIMES = ("ms_per_frame", "causal_ms_per_frame")
COLUMNS = (
    "name",
    "status",
    "frames",
    *SURFACE_SCORES,
    *(f"{prefix}{name}" for name in CLINICAL for prefix in ("", "true_")),
    "weakest_segment",
    "quality_score",
    *TIMES,
    "reasons",
    "notes",
)

Row = dict[str, Any]


def score_case(case: LabelledRecording, results: Mapping[int, Result], measured: Mapping[str, Any]) -> Row:
    """Surfaces are scored at the true ED and ES, and averaged. A frame with no surface has Dice 0."""
    row: Row = {}
    for wall in WALLS:
        pairs = [(getattr(results[n], wall), getattr(walls, wall)) for n, walls in case.truth.walls.items()]
        pairs = [(surface, mesh) for surface, mesh in pairs if mesh is not None]
        found = [compare_surface(surface, *mesh) for surface, mesh in pairs if surface is not None]
        if pairs:
            row[f"{wall}_dice"] = sum(each.dice for each in found) / len(pairs)
        if found:
            row[f"{wall}_mean_mm"] = statistics.fmean(each.mean_mm for each in found)
            row[f"{wall}_hausdorff_mm"] = statistics.fmean(each.hausdorff_mm for each in found)
    row |= {name: measured[name] for name in (*CLINICAL, "weakest_segment", "quality_score")}
    return row | {f"true_{name}": value for name, value in compute_true_measures(case).items()}


def compute_true_measures(case: LabelledRecording) -> dict[str, float | None]:
    truth = case.truth
    ed, es = truth.walls[truth.ed_frame], truth.walls[truth.es_frame]
    edv, esv = ed.endo.volume_ml, es.endo.volume_ml
    # One labelled frame of a loop, or two neighboring frames, say nothing about ED and ES.
    beat = truth.ed_frame != truth.es_frame and (len(case.frames) > 2 or esv < 0.9 * edv)
    has_ed, has_es = (phase in case.phases or beat for phase in ("ED", "ES"))
    return {
        "edv_ml": edv if has_ed else None,
        "esv_ml": esv if has_es else None,
        "ef_percent": 100 * (1 - esv / edv) if has_ed and has_es else None,
        "mass_g": ed.epi and MUSCLE_G_PER_ML * (ed.epi.volume_ml - edv),
        "gls_percent": truth.gls_percent,
    }


def get_measure_pairs(rows: Sequence[Row], name: str) -> list[tuple[float, float, str]]:
    """(measured, true, status) of the cases that have both."""
    triples = ((row[name], row[f"true_{name}"], row["status"]) for row in rows)
    return [triple for triple in triples if None not in triple]


def aggregate_scores(rows: Sequence[Row]) -> dict[str, Any]:
    """Means of the surface scores, and Bland-Altman statistics of the clinical measures."""
    surfaces, agreement = {}, {}
    for name in SURFACE_SCORES:
        if values := [row[name] for row in rows if row[name] is not None]:
            worst = min(values) if name.endswith("dice") else max(values)
            surfaces[name] = {
                "n": len(values),
                "mean": statistics.fmean(values),
                "sd": _compute_sd(values),
                "worst": worst,
            }
    for name in CLINICAL:
        if pairs := get_measure_pairs(rows, name):
            errors = [measured - true for measured, true, _ in pairs]
            bias, sd = statistics.fmean(errors), _compute_sd(errors)
            relative = [100 * (measured / true - 1) for measured, true, _ in pairs if true]
            agreement[name] = {
                "n": len(pairs),
                "missing": sum(row[f"true_{name}"] is not None for row in rows) - len(pairs),
                "bias": bias,
                "sd": sd,
                "limits": None if sd is None else [bias - 1.96 * sd, bias + 1.96 * sd],
                "bias_percent": statistics.fmean(relative) if relative else None,
                "correlation": _compute_correlation(pairs),
                "mean_absolute": statistics.fmean(map(abs, errors)),
                "mean_absolute_percent": statistics.fmean(map(abs, relative)) if relative else None,
            }
    timed = {name: [row[name] for row in rows if row[name] is not None] for name in TIMES}
    return {
        "cases": len(rows),
        "statuses": dict(Counter(row["status"] for row in rows)),
        "surfaces": surfaces,
        "agreement": agreement,
        **{name: statistics.median(values) if values else None for name, values in timed.items()},
    }


def _compute_correlation(pairs: Sequence[tuple[float, float, str]]) -> float | None:
    """Pearson's r, or None for under three cases or a constant series."""
    measured, true, _ = zip(*pairs, strict=True)
    return statistics.correlation(measured, true) if min(len(set(measured)), len(set(true))) >= 3 else None


def _compute_sd(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None
