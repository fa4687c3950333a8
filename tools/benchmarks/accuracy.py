"""Makes the tables of docs/accuracy.md.

    python -m tools.benchmarks.accuracy confidence DIRECTORY  statuses and quality scores against true errors
    python -m tools.benchmarks.accuracy ablation DIRECTORY    the causal pass without each stage
    python -m tools.benchmarks.accuracy published DIRECTORY   the variants of the `paper` config

Each takes labelled recordings as `stream-lv evaluate` does, which makes the main scoreboard.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from stream_lv import Tracker
from stream_lv.core.messages import Result
from stream_lv.evaluate.cases import EvaluationCase, LabelledRecording, find_cases
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.evaluate.scores import score_case
from stream_lv.measures.quality_score import EF_TOLERANCE, MIN_QUALITY_SCORE
from stream_lv.measures.summary import summarise
from stream_lv.pipeline.refinement import refine_results

ABLATIONS: dict[str, dict[str, Any]] = {
    "The causal pass": {},
    "without the Hurst features": {"hurst.enabled": False},
    "without the ellipses": {"ellipses.enabled": False},
    "with the nearest candidate in place of PDAF": {"mesh.pdaf": False},
    "without the warm start": {"locate.warm_start": False},
}
PUBLISHED: dict[str, dict[str, Any]] = {
    "`paper`: simplex mesh, template, total variation": {},
    "with the conic mesh": {"mesh.kind": "conic"},
    "started by the detector": {"locate.type": "locate", "locate.voxel_mm": 0},
    "with no denoiser": {"denoise.enabled": False},
    **{f"with `{name}`": {"denoise.method": name} for name in ("median2d", "squeeze_box", "median3d")},
}


def track_case(case: LabelledRecording, config: str, overrides: dict[str, Any], refine: bool) -> list[Result]:
    with Tracker(config, overrides) as tracker:
        results = [tracker.update(frame) for frame in case.frames]
    return list(refine_results(tracker.graph, case.frames, results)) if refine else results


def score_results(case: LabelledRecording, results: Sequence[Result]) -> dict[str, Any]:
    named = (0, 1) if case.phases == ("ED", "ES") else ()
    row = score_case(case, dict(enumerate(results)), summarise(results, *named).to_json())
    pair = row["ef_percent"], row["true_ef_percent"]
    return row | {"ef_error": None if None in pair else abs(pair[0] - pair[1])}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_variants(cases: Sequence[EvaluationCase], config: str, variants: dict[str, dict[str, Any]]) -> None:
    """The first variant's means, then each other's paired differences with 95% bootstrap intervals."""
    columns = {"endo_dice": ".3f", "endo_mean_mm": ".2f", "epi_mean_mm": ".2f", "ef_error": ".1f"}
    print_row(f"{len(cases)} cases", "Endo Dice", "Endo mm", "Epi mm", "EF error, points")
    print_row(*["---"] * 5)
    reference = None
    for name, overrides in variants.items():
        rows = [
            score_results(case.open(), track_case(case.open(), config, overrides, False)) for case in cases
        ]
        scores = np.array([[row.get(key) for key in columns] for row in rows], float).T
        if reference is None:
            reference = scores
            print_row(name, *map(format, np.nanmean(scores, axis=1), columns.values(), strict=True))
        else:
            print_row(f"… {name}", *map(format_interval, scores - reference, columns.values(), strict=True))


def format_interval(differences: np.ndarray, spec: str) -> str:
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return "–"
    means = np.random.default_rng(0).choice(differences, (10_000, len(differences))).mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return f"{differences.mean():+{spec}} ({low:+{spec}} to {high:+{spec}})"


def print_confidence(cases: Sequence[EvaluationCase]) -> None:
    frames, rows = [], []
    for case in (each.open() for each in cases):
        results = track_case(case, "default", {}, True)
        rows.append(score_results(case, results))
        for index, walls in case.truth.walls.items():
            result = results[index]
            dice = compare_surface(result.endo, *walls.endo).dice if result.endo else 0
            frames.append((result.status == "tracking", result.confidence, dice))
    is_tracking, confidence, dice = np.array(frames).T
    print(
        f"{is_tracking.sum():.0f} of {len(dice)} labelled frames are tracking;",
        f"{is_tracking @ (dice < 0.8):.0f} of them are under Dice 0.8",
    )
    print(f"Spearman correlation of confidence and Dice: {stats.spearmanr(confidence, dice).statistic:.2f}")
    scores, errors = np.array([(row["quality_score"], row["ef_error"]) for row in rows], float).T
    for name, chosen in (("at least", scores >= MIN_QUALITY_SCORE), ("under", scores < MIN_QUALITY_SCORE)):
        if chosen.any():
            within = np.count_nonzero(errors[chosen] <= EF_TOLERANCE)
            print(
                f"Quality score {name} {MIN_QUALITY_SCORE}: mean {scores[chosen].mean():.2f};",
                f"EF within {EF_TOLERANCE:.0f} points in {within} of {chosen.sum()}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=("confidence", "ablation", "published"))
    parser.add_argument("paths", type=Path, nargs="+")
    options = parser.parse_args()
    cases = [replace(case, open=cache(case.open)) for case in find_cases(options.paths)]
    if options.table == "confidence":
        print_confidence(cases)
    else:
        print_variants(
            cases, *(("default", ABLATIONS) if options.table == "ablation" else ("paper", PUBLISHED))
        )


if __name__ == "__main__":
    main()
