"""Fine-tuning the segmenter on labelled recordings, with simulated images mixed in."""

import math
import random
import re
import time
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import nn

from stream_lv.evaluate.cases import EvaluationCase
from stream_lv.pipeline.tracker import Tracker
from stream_lv.runtime.graph import Graph
from stream_lv.tracking.published.space_carving import fit_closed_meshes
from stream_lv.training.examples import Batch, build_ventricle_examples, concatenate_batches
from stream_lv.training.hearts import generate_heart
from stream_lv.training.labelled_frames import sample_labelled_frame
from stream_lv.training.losses import augment_rays, compute_ray_loss
from stream_lv.training.optimization import NetworkOptimizer
from stream_lv.training.scenes import VolumeScenes

_LABELLED_ROWS = 600
"""Frames are repeated with new poses up to about this many rows, each of `POSES_PER_IMAGE` examples."""

_LABELLED_PER_STEP, _SIMULATED_PER_STEP = 7, 2
_SECONDS_PER_SIMULATED_IMAGE = 9.0
_PEAK_RATE = 4e-4
_REPEAT_SUFFIX = re.compile(r"[_-]?scan\d+$| \(\d+\)$", re.IGNORECASE)


def split_cases(
    cases: Sequence[EvaluationCase], holdout: float
) -> tuple[list[EvaluationCase], list[EvaluationCase]]:
    """The cases to train on and those held out. A patient's `_scan1` and `_scan2` stay together."""
    patients = sorted({_REPEAT_SUFFIX.sub("", case.name) for case in cases})
    held_out = set(
        random.Random(0).sample(patients, min(math.ceil(holdout * len(patients)), len(patients) - 1))
    )
    is_held_out = {case.name: _REPEAT_SUFFIX.sub("", case.name) in held_out for case in cases}
    return [case for case in cases if not is_held_out[case.name]], [
        case for case in cases if is_held_out[case.name]
    ]


def build_labelled_examples(cases: Iterable[EvaluationCase], case_count: int, graph: Graph) -> Batch:
    """Examples from each case's largest and smallest labelled cavity, as this graph's stages present them."""
    torch.manual_seed(0)
    repeats, rows = min(max(_LABELLED_ROWS // (2 * case_count), 1), 24), []
    with Tracker(graph) as tracker:
        for case in cases:
            recording = case.open()
            for index, walls in recording.truth.walls.items():
                truth = fit_closed_meshes(*walls.endo, walls.epi.vertices if walls.epi else None)
                tracker.update(recording.frames[index], truth)
                assert tracker.evidence is not None
                rows.append(sample_labelled_frame(tracker.evidence, walls, truth.pose, repeats))
    return concatenate_batches(rows)


def choose_seeds(duration_s: float) -> range:
    """The simulated hearts for a run of this length. Rendering them adds about a fifth to it."""
    return range(min(math.ceil(duration_s / _SECONDS_PER_SIMULATED_IMAGE), _LABELLED_ROWS))


def build_simulated_examples(seeds: Iterable[int]) -> Batch:
    """Examples that keep the network general, and keep it able to reject other chambers."""
    torch.manual_seed(1)
    scenes = (
        VolumeScenes(*(torch.as_tensor(array)[None] for array in generate_heart(seed))) for seed in seeds
    )
    return concatenate_batches([build_ventricle_examples(scene) for scene in scenes])


def fine_tune(network: nn.Module, labelled: Batch, simulated: Batch, duration_s: float) -> Iterator[float]:
    """Train the network in place for `duration_s`, and yield the progress from 0 to 1 after each step."""
    # Batch normalization keeps its statistics, which come from far more varied images than these.
    network = network.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    optimizer, start_s = NetworkOptimizer(network, compute_ray_loss, _PEAK_RATE), time.monotonic()
    while (progress := (time.monotonic() - start_s) / duration_s) < 1:
        parts = [_draw_rows(labelled, _LABELLED_PER_STEP), _draw_rows(simulated, _SIMULATED_PER_STEP)]
        optimizer.run_step(augment_rays(concatenate_batches(parts)), progress)
        yield progress


def _draw_rows(examples: Batch, count: int) -> Batch:
    rows = torch.randint(len(examples["gray"]), (count,))
    return {key: value[rows] for key, value in examples.items()}
