"""The per-frame fields that the PLUS toolkit writes into MetaImage and NRRD headers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stream_lv.core.frame import IDENTITY_DIRECTION
from stream_lv.files.limits import (
    PLACEHOLDER_SPACING_MESSAGE,
    NotVolumetricError,
    describe_spacing_conflict,
    has_unit_spacing,
)
from stream_lv.files.recording import RawRecording

_FRAME_FIELD = re.compile(r"Seq_Frame([0-9]{1,12})_(.+)")
_IMAGE_TRANSFORM = re.compile(r"ImageTo\w+Transform")

FrameFields = dict[str, str]


def apply_frame_fields(recording: RawRecording, header: Mapping[str, str]) -> RawRecording:
    """`recording` with the times and geometry of the `Seq_Frame` fields, and without its invalid frames."""
    by_index: defaultdict[int, FrameFields] = defaultdict(dict)
    for key, value in header.items():
        if match := _FRAME_FIELD.fullmatch(key):
            by_index[int(match[1])][match[2]] = value
    if not by_index:
        return recording
    if recording.count == 1 and len(by_index) > 1:  # the third axis is time
        raise NotVolumetricError
    valid = [index for index in range(recording.count) if by_index[index].get("ImageStatus", "OK") == "OK"]
    if 0 < len(valid) < recording.count:
        recording = _select_frames(recording, valid)
    frames = [by_index[index] for index in valid or range(recording.count)]
    for key in ("Timestamp", "UnfilteredTimestamp"):
        if all(frame.get(key) for frame in frames):
            times_s = np.array([frame[key] for frame in frames], float)
            recording = replace(recording, times_s=times_s - times_s[0])
            break
    return _apply_frame_geometry(recording, frames)


def _select_frames(recording: RawRecording, indices: list[int]) -> RawRecording:
    note = f"{recording.count - len(indices)} frames whose ImageStatus is not OK were omitted."
    return replace(
        recording.add_note(note),
        count=len(indices),
        load=lambda index: recording.load(indices[index]),
        times_s=None if recording.times_s is None else recording.times_s[indices],
        frame_numbers=np.array(indices),
    )


def _apply_frame_geometry(recording: RawRecording, frames: list[FrameFields]) -> RawRecording:
    """PLUS leaves the header's spacing at 1 mm, and states the true one for each frame."""
    header_steps = recording.steps_mm
    is_placeholder = (
        header_steps is None or not np.isfinite(header_steps).all() or has_unit_spacing(header_steps)
    )
    keys = sorted({key for frame in frames for key in frame}, key=lambda key: ("ToProbe" not in key, key))
    for key in [key for key in keys if key == "ElementSpacing" or _IMAGE_TRANSFORM.fullmatch(key)]:
        geometries = [
            _parse_geometry(frame, key)
            for frame in frames
            if key in frame and frame.get(f"{key}Status", "OK") == "OK"
        ]
        if not geometries or has_unit_spacing(geometries[0][0]):
            continue
        steps_mm, origin_mm = geometries[0]
        spacings = np.linalg.norm([steps for steps, _ in geometries], axis=2)
        if not np.allclose(spacings, spacings[0], rtol=0.01):
            return replace(recording, spacing_error=f"the spacing in {key} changes between frames.")
        if header_steps is not None and not is_placeholder:
            stated = {"the header": np.linalg.norm(header_steps, axis=1), key: spacings[0]}
            return replace(recording, spacing_error=describe_spacing_conflict(stated))
        recording = recording.add_note(
            f"The spacing was taken from the frames' {key}, as the header has none."
        )
        return replace(
            recording, steps_mm=steps_mm, origin_mm=origin_mm, spacing_error=None, has_default_geometry=False
        )
    return replace(recording, spacing_error=PLACEHOLDER_SPACING_MESSAGE) if is_placeholder else recording


def _parse_geometry(frame: FrameFields, key: str) -> tuple[np.ndarray, np.ndarray]:
    """The (3, 3) voxel steps in array order, and the origin, in mm."""
    values = np.array(frame[key].split(), float)
    if key == "ElementSpacing":
        origin_mm = np.array(frame.get("Offset", "0 0 0").split(), float)[[0, 1, 2]]
        return np.array(IDENTITY_DIRECTION) * values[[2, 1, 0], None], origin_mm
    matrix = values.reshape(4, 4)
    return matrix[:3, 2::-1].T, matrix[:3, 3]
