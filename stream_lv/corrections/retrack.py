"""Tracking a recording again from a reader's initialization."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.surface import Ventricle
from stream_lv.errors import InputError
from stream_lv.pipeline.config import Configuration, find_node_by_type, load_config
from stream_lv.pipeline.refinement import refine_results
from stream_lv.pipeline.tracker import Tracker
from stream_lv.runtime.graph import Graph

NO_WALLS = "the image shows no walls there"
_MIN_CONFIDENCE = 0.3
_MIN_WALL_CONTRAST = 0.3
_MIN_POINT_COUNT = 200


def retrack_frames(
    images: Sequence[Frame],
    indices: Sequence[int],
    start_index: int,
    initial: Ventricle,
    config: Configuration,
) -> list[Result]:
    """The results of the frames with the ascending `indices`, tracked both ways from `start_index`."""
    if start_index not in indices:
        raise InputError(f"the image of frame {start_index} was not recorded")
    graph, position = load_config(config), indices.index(start_index)
    results = _track_sequence(images, indices[position:], initial, graph, 1)
    if position:
        results = _track_sequence(images, indices[position::-1], initial, graph, -1)[:0:-1] + results
    if graph.nodes[find_node_by_type(graph, "recorder")].settings.refine:
        results = list(refine_results(graph, images, results, trusted=True))
    results = [_reject_unsupported(result, images) for result in results]
    if results[position].endo is None:
        raise InputError(f"cannot initialize in frame {start_index}: {NO_WALLS}")
    return results


def _track_sequence(
    images: Sequence[Frame], indices: Sequence[int], initial: Ventricle, graph: Graph, time_sign: int
) -> list[Result]:
    results: list[Result] = []
    with Tracker(graph) as tracker:
        for index in indices:
            frame = images[index]
            time_s = frame.time_s and time_sign * frame.time_s
            result = tracker.update(replace(frame, time_s=time_s), None if results else initial)
            results.append(replace(result, index=index, time_s=frame.time_s, received_s=0.0))
    return results


def compute_wall_contrast(frame: Frame, result: Result) -> float:
    """From 0 to 1: how consistently the visible myocardium is brighter (or darker) than the cavity."""
    if result.endo is None or result.epi is None:
        return 0.0
    visible = result.quality.visible if result.quality else slice(None)
    endo, epi = result.endo.rings[visible].reshape(-1, 3), result.epi.rings[visible].reshape(-1, 3)
    if len(endo) < _MIN_POINT_COUNT:
        return 0.0
    points = np.array([(endo + epi) / 2, (endo + result.endo.vertices.mean(axis=0)) / 2])
    indices = np.clip(frame.geometry.to_index(points).round(), 0, np.array(frame.voxels.shape) - 1)
    myocardium, cavity = frame.voxels[tuple(np.moveaxis(indices.astype(int), -1, 0))]
    return float(abs(np.mean(myocardium > cavity) - np.mean(myocardium < cavity)))


def _reject_unsupported(result: Result, images: Sequence[Frame]) -> Result:
    """The tracker never reports a reader's initialization as lost, so frames with no wall are marked here."""
    if (
        result.endo is None
        or result.confidence > _MIN_CONFIDENCE
        or compute_wall_contrast(images[result.index], result) > _MIN_WALL_CONTRAST
    ):
        return result
    return Result(result.index, result.time_s, "lost", reasons=(NO_WALLS,))
