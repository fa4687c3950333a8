"""Applying one edit to the results of all frames. Nothing here reads or writes files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stream_lv.core.messages import Result
from stream_lv.core.summary import NamedFrames, SummaryDocument
from stream_lv.core.surface import Surface, Ventricle
from stream_lv.corrections import keyframes
from stream_lv.corrections.deformation import interpolate_ventricles, propagate_edit, reframe_ventricle
from stream_lv.corrections.edits import (
    Edit,
    Landmarks,
    Lock,
    Offset,
    Outlines,
    Phases,
    Rotation,
    ShapeEdit,
    get_active_shape_edits,
    get_locked_frames,
)
from stream_lv.corrections.frame_edits import apply_frame_edit, is_same_chamber
from stream_lv.corrections.initialization import build_initial_ventricle
from stream_lv.corrections.wall_fitting import offset_wall
from stream_lv.errors import InputError
from stream_lv.measures.segments import estimate_orientation
from stream_lv.measures.summary import Summary
from stream_lv.tracking.shape_model import enforce_wall_thickness

type ResultsByFrame = dict[int, Result]
type Retracker = Callable[[int, Ventricle], Sequence[Result]]
"""Tracks the recording again from a ventricle in one frame."""


@dataclass(frozen=True, eq=False)
class CorrectedResult:
    """A result after zero or more edits. `results` has one entry for each frame, in order.

    `measured` holds the curves behind `summary`. It is None for a result that was read from disk.
    """

    edits: tuple[Edit, ...]
    results: Sequence[Result]
    summary: SummaryDocument
    measured: Summary | None = None


def apply_edit(version: CorrectedResult, edit: Edit, retrack: Retracker) -> tuple[list[Result], NamedFrames]:
    """The results and the named frames after one more edit."""
    results = {result.index: result for result in version.results}
    named_frames, locked_frames = version.summary.named_frames, get_locked_frames(version.edits)
    match edit:
        case Phases():
            for frame in {edit.ed_frame, edit.es_frame} - {None}:
                _get_ventricle(results, frame)
            named_frames = NamedFrames(ed_frame=edit.ed_frame, es_frame=edit.es_frame)
        case Lock():
            _get_ventricle(results, edit.frame)
        case Offset():
            for frame, result in results.items():
                if result.endo and result.epi and frame not in locked_frames:
                    ventricle = enforce_wall_thickness(offset_wall(result.endo, edit.offset_mm), result.epi)
                    results[frame] = _replace_walls(result, ventricle)
        case Rotation():
            results = _rotate_orientation(results, edit)
        case Landmarks() | Outlines():
            results = _reinitialize(version, results, edit, retrack)
        case _:
            before = _get_ventricle(results, edit.frame)
            results = _propagate(version, results, edit, before, preview_edit(version, before, edit))
    return list(results.values()), named_frames


def preview_edit(version: CorrectedResult, ventricle: Ventricle, edit: ShapeEdit) -> Ventricle:
    """The effect of a pin or a trace on `ventricle`, which is that of its frame in `version`."""
    _check_unlocked(version, edit.frame)
    earlier = [each for each in get_active_shape_edits(version.edits) if each.frame == edit.frame]
    return apply_frame_edit(ventricle, edit, earlier)


def _check_unlocked(version: CorrectedResult, frame: int) -> None:
    if frame in get_locked_frames(version.edits):
        raise InputError(f"frame {frame} is locked. Unlock it to edit it.")


def _get_result(results: ResultsByFrame, frame: int | None) -> Result:
    if frame not in results or results[frame].status == "dropped":
        raise InputError(f"an edit names frame {frame}, which this result does not have")
    return results[frame]


def _get_ventricle(results: ResultsByFrame, frame: int | None) -> Ventricle:
    if (ventricle := _get_result(results, frame).ventricle) is None:
        raise InputError(f"frame {frame} has no surface. Click its apex and annulus first.")
    return ventricle


def _replace_walls(result: Result, ventricle: Ventricle) -> Result:
    return replace(result, endo=ventricle.endo, epi=ventricle.epi)


def _compute_weights(
    version: CorrectedResult, results: ResultsByFrame, edit: ShapeEdit, *, whole_beat: bool
) -> dict[int, float]:
    volumes_ml = {frame: result.endo.volume_ml for frame, result in results.items() if result.endo}
    key_weights = keyframes.assign_keyframe_weights(
        edit.frame,
        keyframes.get_phase_frames(version.summary, volumes_ml),
        {each.frame for each in get_active_shape_edits(version.edits)},
        get_locked_frames(version.edits),
        whole_beat=whole_beat,
    )
    return keyframes.interpolate_weights(volumes_ml, key_weights)


def _propagate(
    version: CorrectedResult, results: ResultsByFrame, edit: ShapeEdit, before: Ventricle, after: Ventricle
) -> ResultsByFrame:
    """Give `after` to the edited frame, and a weighted part of the change to the others."""
    changed = {edit.frame: _replace_walls(results[edit.frame], after)}
    if _shares_chamber(before, after):
        weights = _compute_weights(version, results, edit, whole_beat=edit.whole_beat)
    else:  # surfaces in different chambers cannot be interpolated, so each frame moves fully or not at all
        weights = {frame: 1.0 for frame in _find_misplaced_frames(version, after) if results[frame].endo}
    for frame, weight in weights.items():
        if weight > 0 and frame != edit.frame:
            current = _get_ventricle(results, frame)
            ventricle = interpolate_ventricles(current, propagate_edit(before, after, current), weight)
            changed[frame] = _replace_walls(results[frame], ventricle)
    return results | changed


def _shares_chamber(ventricle: Ventricle | None, other: Ventricle) -> bool:
    return ventricle is not None and is_same_chamber(ventricle.endo, other.endo.base, other.endo.apex)


def _find_misplaced_frames(version: CorrectedResult, ventricle: Ventricle) -> list[int]:
    """The unlocked frames that have no surface, or one in another chamber than `ventricle`."""
    locked_frames = get_locked_frames(version.edits)
    return [
        result.index
        for result in version.results
        if result.index not in locked_frames and not _shares_chamber(result.ventricle, ventricle)
    ]


def _reinitialize(
    version: CorrectedResult, results: ResultsByFrame, edit: Landmarks | Outlines, retrack: Retracker
) -> ResultsByFrame:
    """Track again from the edit, and blend the new track into the results between the keyframes."""
    _check_unlocked(version, edit.frame)
    current = _get_result(results, edit.frame).ventricle
    reference = current or next((result.ventricle for result in results.values() if result.endo), None)
    initial = build_initial_ventricle(edit, reference)
    tracked = {result.index: result for result in retrack(edit.frame, initial)}
    before = _get_ventricle(tracked, edit.frame)
    after = apply_frame_edit(before if _shares_chamber(initial, before) else initial, edit)
    for frame, result in tracked.items():
        if ventricle := result.ventricle:
            ventricle = after if frame == edit.frame else propagate_edit(before, after, ventricle)
            tracked[frame] = _replace_walls(result, enforce_wall_thickness(ventricle.endo, ventricle.epi))

    misplaced = {
        frame: tracked[frame] for frame in _find_misplaced_frames(version, after) if frame in tracked
    }
    kept = next((result for result in results.values() if _shares_chamber(result.ventricle, after)), None)
    if kept is None or kept.endo is None:
        return results | misplaced
    # The kept frames define the azimuth and the septum, and only they belong to the same speckle track.
    results = results | {
        frame: replace(_align_azimuth(new, kept.endo), septum=(0.0, 0.0), outflow=(0.0, 0.0), motion=None)
        for frame, new in misplaced.items()
        if new.endo
    }
    for frame, weight in _compute_weights(version, results, edit, whole_beat=edit.whole_beat).items():
        old, new = results[frame], tracked.get(frame)
        if weight > 0 and new and new.endo:
            start = _get_ventricle(results, frame)
            end = _align_azimuth(new, start.endo).ventricle or start
            if weight > 0.5:
                old = replace(
                    old,
                    status=new.status,
                    reasons=new.reasons,
                    confidence=new.confidence,
                    quality=new.quality,
                )
            results[frame] = _replace_walls(old, interpolate_ventricles(start, end, weight))
    return results


def _align_azimuth(result: Result, reference: Surface) -> Result:
    """The same walls with the azimuth 0 of `reference`, so that the views and the segments do not rotate."""
    ventricle = result.ventricle
    assert ventricle is not None
    endo = ventricle.endo
    return _replace_walls(
        result, reframe_ventricle(ventricle, endo.base, endo.normal, endo.apex, reference=reference.axes[0])
    )


def _rotate_orientation(results: ResultsByFrame, edit: Rotation) -> ResultsByFrame:
    """Replace the tracker's septum and outflow directions with the reader's, at full certainty."""
    orientation = estimate_orientation(results.values())
    # The 4-chamber view cuts the bull's-eye at 210°, so a mirror image about it moves the septum to 240°.
    septum_rad = orientation.to_azimuth((240 if edit.mirror else 180) + edit.angle_deg)
    outflow_rad = septum_rad + math.radians(60 if orientation.mirrored != edit.mirror else -60)
    septum, outflow = ((math.cos(angle), math.sin(angle)) for angle in (septum_rad, outflow_rad))
    return {
        frame: replace(result, septum=septum, outflow=outflow) if result.endo else result
        for frame, result in results.items()
    }
