"""Validate a recording's frame times, and repair those with a wrong unit or a coarse clock."""

from dataclasses import replace
from statistics import median_low

import numpy as np

from stream_lv.files.recording import RawRecording

_FRAME_RATE_REMEDY = "Give --frame-rate to get rates."
_PLAUSIBLE_INTERVAL_S = (0.005, 0.25)
_MIN_INTERVAL_S = 1e-5
_MIN_CLOCK_TICKS = 3


def resolve_times(recording: RawRecording, frame_rate: float | None) -> RawRecording:
    """`recording` with valid `times_s` or with None, and a note on every change."""
    positions = _compute_frame_positions(recording)
    if frame_rate is not None:
        start_s = 0.0 if recording.times_s is None or not len(recording.times_s) else recording.times_s[0]
        return replace(_shift_ecg(recording, -np.nan_to_num(start_s)), times_s=positions / frame_rate)
    if recording.times_s is not None:
        recording = _validate_times(recording, recording.times_s)
    if recording.times_s is not None:
        return recording
    recording = replace(recording, context=replace(recording.context, r_wave_times_s=(), ecg=None))
    if missing_count := int(positions[-1]) + 1 - recording.count:
        return recording.add_review_reason(
            f"the numbering of the volumes skips {missing_count}, and without frame times the gap may hide "
            "ED or ES; give --frame-rate"
        )
    return recording


def _compute_frame_positions(recording: RawRecording) -> np.ndarray:
    """(frames,) the number of frame intervals since the first frame, counting the missing frames."""
    if recording.frame_numbers is None or recording.count < 2:
        return np.arange(recording.count)
    increments = np.diff(recording.frame_numbers)
    typical_increment = max(median_low(increments.tolist()), 1)
    return np.append(0, np.cumsum(np.maximum(np.rint(increments / typical_increment), 1)))


def _shift_ecg(recording: RawRecording, offset_s: float) -> RawRecording:
    context = recording.context
    ecg = context.ecg and replace(context.ecg, times_s=context.ecg.times_s + offset_s)
    r_wave_times_s = tuple(float(time_s + offset_s) for time_s in context.r_wave_times_s)
    return replace(recording, context=replace(context, ecg=ecg, r_wave_times_s=r_wave_times_s))


def _validate_times(recording: RawRecording, times_s: np.ndarray) -> RawRecording:
    def discard_times(cause: str) -> RawRecording:
        return replace(recording.add_note(f"{cause} {_FRAME_RATE_REMEDY}"), times_s=None)

    not_increasing = "The file's times do not increase from frame to frame, so they are not used."
    if len(times_s) != recording.count or not np.isfinite(times_s).all():
        return discard_times(not_increasing)
    if recording.count == 1:
        return recording
    if (np.diff(times_s) <= 0).any():
        if (interval_s := _estimate_interval_from_ticks(times_s)) is None:
            return discard_times(not_increasing)
        times_s = times_s[0] + np.arange(recording.count) * interval_s
        recording = recording.add_note(
            "The file's clock is coarser than its frame interval, so the frames were spaced evenly."
        )
    interval_s = float(np.median(np.diff(times_s)))
    low_s, high_s = _PLAUSIBLE_INTERVAL_S
    # ITK labels every NIfTI time step as seconds. Separate files may really be seconds apart.
    is_itk_step = recording.format == "NIfTI" and 2 <= interval_s < 1000
    if is_itk_step or (low_s <= interval_s / 1000 <= high_s and recording.frame_numbers is None):
        note = f"The file's {interval_s:g} s between volumes was read as {interval_s:g} ms."
        recording, times_s = recording.add_note(note), times_s / 1000
    elif low_s <= interval_s * 1000 <= high_s:  # SlicerHeart labels Image3dAPI's seconds as ms
        note = f"The file's {interval_s * 1000:g} ms between volumes was read as {interval_s * 1000:g} s."
        recording, times_s = recording.add_note(note), times_s * 1000
    elif interval_s >= 1 or np.isclose(interval_s, 1e-3):  # a step of 1, in any unit, is a placeholder
        return discard_times(f"The file's {interval_s:g} s between volumes is not a real interval.")
    if np.diff(times_s).min() < _MIN_INTERVAL_S:
        return discard_times(not_increasing)
    return replace(recording, times_s=times_s)


def _estimate_interval_from_ticks(times_s: np.ndarray) -> float | None:
    """The frame interval from times that repeat, or None unless the clock ticks often and regularly."""
    increments = np.diff(times_s)
    tick_indices = np.flatnonzero(increments) + 1
    if (increments < 0).any() or len(tick_indices) < _MIN_CLOCK_TICKS:
        return None
    ticks_s, frames_per_tick = increments[tick_indices - 1], np.diff(tick_indices)
    if np.ptp(frames_per_tick) > 1 or not np.allclose(ticks_s, ticks_s[0], rtol=0.01):
        return None
    if max(tick_indices[0], len(times_s) - tick_indices[-1]) > frames_per_tick.max() + 1:
        return None
    return float(np.polyfit(tick_indices, times_s[tick_indices], 1)[0])
