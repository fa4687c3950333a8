"""The refining pass of a finished recording."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Arrival, Result
from stream_lv.core.surface import Ventricle
from stream_lv.pipeline.config import Configuration, load_config
from stream_lv.pipeline.tracker import Tracker

MAX_LOOP_FRAMES = 600
"""A live stream of more frames is never refined."""

MAX_PIECE_FRAMES = 128
"""A longer recording is refined in pieces, so that memory does not grow with it."""


def refine_results(
    config: Configuration, frames: Sequence[Frame], results: Sequence[Result], trusted: bool = False
) -> Iterator[Result]:
    """The results after the refining pass, which runs the stages of `config`. Dropped frames remain."""
    from stream_lv.tracking.remeasurement import refine_track

    with Tracker(config) as tracker:

        def measure(index: int, start: Ventricle | None) -> Result:
            return tracker.process(Arrival(index, frames[index], 0.0, start, trusted, refining=True))

        piece_count = math.ceil(len(results) / MAX_PIECE_FRAMES)
        for n in range(piece_count):
            piece = results[len(results) * n // piece_count : len(results) * (n + 1) // piece_count]
            tracked = [strip_result(result) for result in piece if result.status != "dropped"]
            refined = {result.index: result for result in refine_track(measure, tracked, trusted)}
            yield from add_derived_results(
                tracker.graph, frames, [refined.get(each.index, each) for each in piece]
            )


def add_derived_results(
    config: Configuration, frames: Sequence[Frame], results: list[Result]
) -> list[Result]:
    """`results` with what the configuration's nodes behind the mesh add, given the final surfaces."""
    for spec in load_config(config).nodes.values():
        if spec.wiring.type == "motion":
            from stream_lv.motion.refinement import add_material_points

            results = add_material_points(frames, results, spec.settings)
        elif spec.wiring.type == "atrium":
            from stream_lv.motion.atrium import AtriumStage

            stage = AtriumStage(spec.settings)
            results = [stage.process(frames[each.index], each) if each.endo else each for each in results]
    return results


def strip_result(result: Result) -> Result:
    """A copy with only what the refining pass reads: a fifth of the memory, as no vertices are cached."""
    endo, epi = (wall and replace(wall) for wall in (result.endo, result.epi))
    return replace(result, endo=endo, epi=epi, quality=None, patches=None, motion=None, chambers={})
