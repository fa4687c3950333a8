"""Open a recording, and validate its spacing and times."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_lv.core.frame import Triple
from stream_lv.errors import InputError
from stream_lv.files.directories import open_directory
from stream_lv.files.formats import open_file
from stream_lv.files.frame_times import resolve_times
from stream_lv.files.limits import (
    PLACEHOLDER_SPACING_MESSAGE,
    SPACING_REMEDY,
    build_validated_geometry,
    check_overrides,
)
from stream_lv.files.recording import RawRecording, Recording, wrap_read_errors


def read(
    path: str | os.PathLike[str],
    *,
    spacing_mm: Triple | None = None,
    frame_rate: float | None = None,
    tiny_spacing_is_meters: bool = False,
    trust_header: bool = False,
    wait: Callable[[], bool] | None = None,
) -> Recording:
    """Open a loop lazily. A single volume is a loop of one frame.

    Parameters
    ----------
    path
        A file or store in a supported format, or a directory with one volume per file.
    spacing_mm
        The voxel size in array order (z, y, x). It replaces the file's.
    frame_rate
        Volumes per second. It replaces the file's times.
    tiny_spacing_is_meters
        Read a spacing under 0.01 as meters, as the CETUS data set requires.
    trust_header
        Accept a placeholder or conflicting spacing, and a directory whose images are discontinuous. This is
        for labels, and for reopening the images of a stored result.
    wait
        Opens a QLAB file that is still being written. It is called while a frame's bytes are missing, and
        returns False to stop waiting.

    Raises
    ------
    InputError
        With the cause and the remedy. It is a `LocalFaultError` if the input may be valid.
    """
    check_overrides(spacing_mm, frame_rate)
    path = Path(path)
    with wrap_read_errors(path):
        raw = (
            open_directory(path, check_continuity=not trust_header)
            if path.is_dir()
            else open_file(path, wait)
        )
        steps_mm, origin_mm = raw.steps_mm, raw.origin_mm
        if spacing_mm is None and not trust_header:
            raw = _validate_spacing(raw)
        if (
            tiny_spacing_is_meters
            and spacing_mm is None
            and steps_mm is not None
            and abs(steps_mm).max() < 0.01
        ):
            steps_mm, origin_mm = steps_mm * 1000, origin_mm * 1000
            raw = raw.add_note("The spacing was read as meters.")
        geometry = build_validated_geometry(raw.shape, steps_mm, origin_mm, spacing_mm)
        raw = resolve_times(raw, frame_rate)
    context = raw.context if spacing_mm is None else replace(raw.context, probe_position_mm=None)
    times_s = None if raw.times_s is None else tuple(np.round(raw.times_s, 6).tolist())
    return Recording(path, geometry, times_s, context, (spacing_mm, frame_rate), raw)


def _validate_spacing(raw: RawRecording) -> RawRecording:
    """Reject a default geometry too, unless real times show that the writer was given physical units."""
    if raw.spacing_error:
        raise InputError(f"{raw.spacing_error} {SPACING_REMEDY}")
    if not raw.has_default_geometry:
        return raw
    if raw.count == 1 or resolve_times(raw, None).times_s is None:
        raise InputError(f"{PLACEHOLDER_SPACING_MESSAGE} {SPACING_REMEDY}")
    return raw.add_note(
        "The file's spacing of 1 × 1 × 1 mm is also the default of ITK and 3D Slicer. "
        "If it is not the true one, give --spacing."
    )
