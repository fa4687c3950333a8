"""How much of an edit each frame receives."""

from collections.abc import Collection, Mapping

import numpy as np

from stream_lv.core.summary import SummaryDocument
from stream_lv.corrections.wall_fitting import compute_smoothstep

_TIME_WEIGHT = 0.1
"""The mean contribution of time to a frame's position between keyframes, relative to that of volume."""


def get_phase_frames(summary: SummaryDocument, volumes_ml: Mapping[int, float]) -> tuple[set[int], set[int]]:
    """The ED frames and the ES frames of all beats. With no beat, the largest and the smallest cavity."""
    if summary.ed_frame is None or summary.es_frame is None:
        return {max(volumes_ml, key=volumes_ml.__getitem__)}, {min(volumes_ml, key=volumes_ml.__getitem__)}
    if summary.named_frames.ed_frame is not None or summary.named_frames.es_frame is not None:
        return {summary.ed_frame}, {summary.es_frame}
    return (
        {summary.ed_frame, *(beat.ed_frame for beat in summary.beats)},
        {summary.es_frame, *(beat.es_frame for beat in summary.beats)},
    )


def assign_keyframe_weights(
    frame: int,
    phase_frames: Collection[set[int]],
    edited_frames: Collection[int],
    locked_frames: Collection[int],
    *,
    whole_beat: bool,
) -> dict[int, float]:
    """The weight, 0 or 1, of an edit of `frame` at each keyframe.

    The measures are medians over the beats, so an edit of one beat's ED or ES also applies to that phase
    of the other beats, unless they have edits of their own.
    """
    weights = {index: float(whole_beat or frame in phase) for phase in phase_frames for index in phase}
    weights |= dict.fromkeys(edited_frames, float(whole_beat))
    return weights | dict.fromkeys(locked_frames, 0.0) | {frame: 1.0}


def interpolate_weights(volumes_ml: Mapping[int, float], keyframes: Mapping[int, float]) -> dict[int, float]:
    """The weight of each frame of `volumes_ml`, whose keys ascend. The last frame leads into the first.

    A frame's position between two keyframes is the fraction of the volume change that it has completed,
    so a frame in diastasis follows ED, and no neighbor overtakes an edited ED or ES.
    """
    frames, volumes = np.array(list(volumes_ml)), np.array(list(volumes_ml.values()))
    steps = np.abs(volumes - np.roll(volumes, 1))
    positions = np.cumsum(steps + _TIME_WEIGHT * steps.mean() + 1e-9)
    is_keyframe = np.isin(frames, list(keyframes))
    key_weights = [keyframes[frame] for frame in frames[is_keyframe].tolist()]
    weights = compute_smoothstep(
        np.interp(positions, positions[is_keyframe], key_weights, period=positions[-1])
    )
    weights[is_keyframe] = key_weights
    return dict(zip(volumes_ml, weights.tolist(), strict=True))
