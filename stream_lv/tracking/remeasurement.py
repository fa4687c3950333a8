"""Measuring each frame of a finished recording again: the numerical part of the refining pass."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from stream_lv.core.frame import compute_elapsed_s
from stream_lv.core.messages import Result
from stream_lv.core.signature import get_block_means
from stream_lv.core.surface import Pose, Ventricle
from stream_lv.tracking.initialization import is_same_chamber
from stream_lv.tracking.prediction import move_to_axis
from stream_lv.tracking.quality import UNCERTAIN_CHAMBER, make_lost_result
from stream_lv.tracking.temporal_smoothing import average_over_beat, smooth_track

type MeasureFrame = Callable[[int, Ventricle | None], Result]
"""Runs the configured stages on the frame with this index alone, from a start or, with None, by detection."""

_MAX_GAP_FRAMES = 8
_VERIFIED_FRAMES = 6


def refine_track(measure: MeasureFrame, results: Sequence[Result], trusted: bool = False) -> list[Result]:
    """Measure every frame again on its own, and smooth the track in both directions.

    Each frame starts from its causal result, or if that is lost from the nearest tracked one, so frames
    before the first detection are recovered too. A few frames are detected anew, and can overrule the
    first detection. With `trusted`, the user chose the chamber, and it is not verified.
    """
    guides: dict[int, Ventricle] = {}
    uncertain: set[int] = set()
    for run in _split_runs(results):
        tracked = {result.index: ventricle for result in run if (ventricle := result.ventricle)}
        detected: dict[int, Ventricle] = {}
        is_certain = True
        if tracked and not trusted:
            tracked, detected, is_certain = _verify_with_detector(measure, tracked, _choose_frames(run))
        guides |= _align_axes(tracked, detected, run)
        uncertain |= set() if is_certain else {result.index for result in run}
    indices = list(guides)

    def remeasure_result(result: Result) -> Result:
        index, position = result.index, bisect_left(indices, result.index)
        nearest = min(
            indices[max(position - 1, 0) : position + 1], key=lambda each: abs(each - index), default=None
        )
        if nearest is None or abs(nearest - index) > _MAX_GAP_FRAMES:
            return (
                result if result.endo is None else make_lost_result(index, result.time_s, result.received_s)
            )
        refined = replace(measure(index, guides[nearest]), received_s=result.received_s, patches=None)
        if nearest in uncertain and refined.endo is not None and UNCERTAIN_CHAMBER not in refined.reasons:
            return replace(refined, status="doubtful", reasons=(UNCERTAIN_CHAMBER, *refined.reasons))
        return refined

    runs = _split_runs([remeasure_result(result) for result in results])
    return [result for run in runs for result in (run if run[0].endo is None else _smooth_run(run))]


def _split_runs(results: Sequence[Result]) -> list[list[Result]]:
    """The consecutive runs of frames with surfaces, and without."""
    return [list(run) for _, run in groupby(results, key=lambda result: result.endo is None)]


def _choose_frames(run: list[Result]) -> list[int]:
    """The indices of a few differing frames. They are chosen by their images, not by their order."""
    signatures = np.array([result.signature for result in run if result.signature is not None])
    order = np.arange(len(run))
    if len(signatures) == len(run):
        means = get_block_means(signatures)
        order = np.argsort(np.linalg.norm(means - means.mean(axis=0, dtype=float), axis=1), kind="stable")
    ranks = np.unique(np.linspace(0, len(run) - 1, _VERIFIED_FRAMES).astype(int))
    return [run[n].index for n in order[ranks]]


def _verify_with_detector(
    measure: MeasureFrame, tracked: dict[int, Ventricle], tested: list[int]
) -> tuple[dict[int, Ventricle], dict[int, Ventricle], bool]:
    """Detect `tested` anew. Returns the guides, the detections that support them, and whether all do."""
    detected = {index: start for index in tested if (start := measure(index, None).ventricle) is not None}
    if not detected:
        return {}, {}, False
    agreeing = {
        index: each for index, each in detected.items() if is_same_chamber(each.pose, tracked[index].pose)
    }
    others = {index: each for index, each in detected.items() if index not in agreeing}
    if 2 * len(others) > len(tested) and all(
        is_same_chamber(a.pose, b.pose) for a, b in pairwise(others.values())
    ):
        starts = {index: others[min(others, key=lambda each: abs(each - index))] for index in tracked}
        return starts, others, len(others) == len(tested) > 2
    return tracked, agreeing, not others and 2 * len(detected) > len(tested)


def _compute_times_s(run: Sequence[Result]) -> np.ndarray:
    return np.cumsum(
        [0, *(compute_elapsed_s((a.index, a.time_s), (b.index, b.time_s)) for a, b in pairwise(run))]
    )


def _align_axes(
    guides: dict[int, Ventricle], detected: dict[int, Ventricle], run: list[Result]
) -> dict[int, Ventricle]:
    """The guides of a run on one long axis, so that all frames share its error.

    The axis is averaged over about a beat. It is then shifted to the `detected` ventricles, which unlike the
    causal track do not depend on the frame that tracking started with.
    """
    if not guides:
        return {}

    def describe_axis(ventricle: Ventricle) -> np.ndarray:
        return np.array([ventricle.pose.apex, ventricle.pose.axes[2] / ventricle.pose.length_mm])

    smoothed = average_over_beat(
        np.array([describe_axis(each) for each in guides.values()]), _compute_times_s(run)
    )
    axes = dict(zip(guides, smoothed, strict=True))
    shift = np.mean([describe_axis(each) - axes[index] for index, each in detected.items()] or [0], axis=0)
    aligned = {}
    for index, guide in guides.items():
        apex, direction = axes[index] + shift
        base = apex - direction * ((apex - guide.endo.base) @ direction / (direction @ direction))
        reference = next(iter(detected.values()), guide).pose.reference
        aligned[index] = move_to_axis(guide, Pose(base, apex, reference))
    return aligned


def _smooth_run(run: list[Result]) -> list[Result]:
    ventricles = smooth_track(
        [ventricle for each in run if (ventricle := each.ventricle)], _compute_times_s(run)
    )
    return [
        replace(result, endo=each.endo, epi=each.epi) for result, each in zip(run, ventricles, strict=True)
    ]
