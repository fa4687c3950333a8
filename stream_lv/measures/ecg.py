"""Cardiac cycles from the R waves of an ECG."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stream_lv.measures.cycle import Cycle, get_time_axes, is_time_increasing
from stream_lv.measures.cycle_detection import MAX_BEAT_S, MIN_AMPLITUDE, find_extrema, is_too_short
from stream_lv.measures.frame_sample import FrameSample

_ED_WINDOW = 0.15
"""ED is the largest cavity within this fraction of the R-R interval from the R wave."""


def get_rr_interval_s(samples: Sequence[FrameSample], r_wave_times_s: Sequence[float]) -> float | None:
    """The R-R interval that contains the middle of the frames, or else the nearest. None without one."""
    if len(r_wave_times_s) < 2 or samples[0].time_s is None or samples[-1].time_s is None:
        return None
    after = np.searchsorted(r_wave_times_s, (samples[0].time_s + samples[-1].time_s) / 2)
    interval_s = float(np.diff(r_wave_times_s)[np.clip(after - 1, 0, len(r_wave_times_s) - 2)])
    return interval_s if 0.2 <= interval_s <= MAX_BEAT_S else None


def find_ecg_cycles(samples: Sequence[FrameSample], r_wave_times_s: Sequence[float]) -> list[Cycle]:
    """A cycle for each R-R interval that the frames cover.

    Empty also if any such interval contradicts the volume curve, as when T waves triggered the ECG.
    """
    rr_s = get_rr_interval_s(samples, r_wave_times_s)
    if rr_s is None or len(samples) < 4 or not all(is_time_increasing(*pair) for pair in pairwise(samples)):
        return []
    times_s, indices = get_time_axes(samples)
    step_s = float(np.median(np.diff(times_s) / np.diff(indices)))
    volumes = np.array([sample.endo_ml for sample in samples])
    if abs(np.ptp(times_s) + step_s - rr_s) <= max(1.2 * step_s, 0.05 * rr_s):
        cycles = [_build_loop_cycle(samples, rr_s, step_s)]
    else:
        cycles = [
            cycle
            for interval_s in pairwise(r_wave_times_s)
            if times_s[0] - step_s < interval_s[0] and interval_s[1] < times_s[-1] + 1.5 * step_s
            if (cycle := _build_rr_cycle(samples, times_s, volumes, interval_s, step_s))
        ]
    min_amplitude = max(0.5 * np.ptp(volumes), MIN_AMPLITUDE * volumes.max())
    return cycles if all(_is_heartbeat(cycle, min_amplitude) for cycle in cycles) else []


def _build_loop_cycle(samples: Sequence[FrameSample], rr_s: float, step_s: float) -> Cycle:
    """The frames of one R-R interval that starts at any phase, rotated so that ED is first."""
    volumes, times_s = np.array([sample.endo_ml for sample in samples]), get_time_axes(samples)[0]
    order = np.roll(np.arange(len(samples)), -volumes.argmax())
    lap_s = max(rr_s, float(np.ptp(times_s)) + step_s / 2)
    rotated = [samples[n] for n in order.tolist()]
    clock = (times_s[order] - times_s[order[0]]) % lap_s
    return Cycle(rotated, int(volumes[order].argmin()), clock, rr_s, rr_s / step_s, rotated[0], lap_s)


def _build_rr_cycle(
    samples: Sequence[FrameSample],
    times_s: np.ndarray,
    volumes: np.ndarray,
    interval_s: tuple[float, float],
    step_s: float,
) -> Cycle | None:
    """The frames from the ED at one R wave to that at the next. None if either has no frame nearby."""
    rr_s = interval_s[1] - interval_s[0]
    is_near = np.abs(times_s - np.array(interval_s)[:, None]) <= max(_ED_WINDOW * rr_s, 1.5 * step_s)
    start, end = np.where(is_near, volumes, 0).argmax(axis=1).tolist()
    if not is_near.any(axis=1).all() or end <= start:
        return None
    clock = times_s[start : end + 1] - times_s[start]
    es = int(volumes[start:end].argmin())
    return Cycle(samples[start:end], es, clock[:-1], rr_s, rr_s / step_s, samples[end], float(clock[-1]))


def _is_heartbeat(cycle: Cycle, min_amplitude_ml: float) -> bool:
    """Whether the cycle starts at its largest volume, ejects, and refills once."""
    volumes = cycle.volumes_ml
    amplitude, closing = volumes[0] - volumes[cycle.es], (cycle.next_ed or cycle.samples[0]).endo_ml
    peaks = find_extrema([*volumes, closing], 0.65 * amplitude)[0]
    return bool(
        not is_too_short(cycle)
        and min(amplitude, closing - volumes[cycle.es]) >= min_amplitude_ml
        and volumes[: cycle.es].max() <= volumes[0] + 0.1 * amplitude
        and len(peaks) == 1
    )
