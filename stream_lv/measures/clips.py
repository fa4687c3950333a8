"""The cycles of a short recording, which may be a loop or only part of a beat."""

import statistics
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stream_lv.measures import seam
from stream_lv.measures.cycle import (
    Cycle,
    build_partial_cycle,
    compute_time_scale,
    get_time_axes,
    is_time_increasing,
)
from stream_lv.measures.cycle_detection import (
    MIN_AMPLITUDE,
    build_cycle_between_peaks,
    compute_extremum_threshold,
    find_extrema,
    is_too_short,
)
from stream_lv.measures.frame_sample import FrameSample

NO_MOTION = (
    f"LV volume varies by less than {MIN_AMPLITUDE:.0%}: the image is frozen, or the clip misses systole"
)
PARTIAL = "less than one beat: the clip misses end diastole or end systole"

# Durations in an adult's heart. The first is assumed where frames have no times.
_TYPICAL_PERIOD_S = 0.8
_MIN_RESTING_PERIOD_S = 0.75
_SHORT_STEEP_PERIOD_S = 0.62
_SHORT_PERIOD_S = 0.5
_MIN_LOOP_PERIODS_S = (0.32, 0.44)  # with both extrema inside the clip, and with one at the seam
_MIN_SYSTOLE_S = 0.15


def find_loop_cycles(samples: Sequence[FrameSample], frame_count: int) -> list[Cycle] | str:
    """The cycles of a recording whose last frame leads into its first, or the reason that it has none.

    `frame_count` includes lost and dropped frames.
    """
    volumes = np.array([sample.endo_ml for sample in samples])
    if np.ptp(volumes) < MIN_AMPLITUDE * volumes.max():
        return NO_MOTION
    if len(samples) < 4 or not all(is_time_increasing(*pair) for pair in pairwise(samples)):
        return PARTIAL
    threshold = compute_extremum_threshold(volumes.tolist())
    clocks = get_time_axes(samples)
    step = np.median(np.diff(clocks[0]) / np.diff(clocks[1]))
    spans = clocks[:, -1] - clocks[:, 0]
    seam_frames = max(frame_count - spans[1], 1)
    lap = spans + np.array([step, 1]) * seam_frames

    # Two laps from the largest cavity, so that every beat has its closing peak.
    count = len(samples)
    order = volumes.argmax() + np.arange(2 * count)
    repeated = [samples[n % count] for n in order.tolist()]
    clocks = clocks[:, order % count] + lap[:, None] * (order // count)
    for reversal in (threshold, max(threshold, 0.65 * np.ptp(volumes))):
        peaks = [peak for peak in find_extrema(volumes[order % count].tolist(), reversal)[0] if peak <= count]
        cycles = [build_cycle_between_peaks(repeated, clocks, ends, reversal) for ends in pairwise(peaks)]
        if not any(map(is_too_short, cycles)):  # otherwise noise was taken for a beat
            break
    if not cycles:
        return NO_MOTION

    periods = [(cycle.period or 0) / step for cycle in cycles]
    median = statistics.median(periods)
    if any(map(is_too_short, cycles)) or np.ptp(periods) > max(1.2, 0.08 * median):
        return PARTIAL
    period_s = cycles[0].adult_period_s if cycles[0].is_timed else _TYPICAL_PERIOD_S
    if not seam.is_volume_continuous(volumes, seam_frames / median, period_s):
        return PARTIAL
    if seam_frames == 1 and not seam.is_image_continuous(samples):
        return PARTIAL
    if len(cycles) == 1:
        misses_ed = seam.may_miss_ed(volumes) and period_s < _MIN_RESTING_PERIOD_S
        misses_ed |= seam.starts_in_full_ejection(volumes) and period_s < _SHORT_PERIOD_S
        min_period_s = _MIN_LOOP_PERIODS_S[_has_extremum_at_seam(volumes)]
        if period_s < min_period_s or misses_ed or seam.misses_es(volumes, period_s):
            return PARTIAL
    return cycles


def _has_extremum_at_seam(volumes: np.ndarray) -> bool:
    return bool({int(volumes.argmax()), int(volumes.argmin())} & {0, len(volumes) - 1})


def check_single_loop(cycle: Cycle) -> str | None:
    """The reason to review a loop of one beat that could also be part of a longer beat, or None."""
    volumes = np.array([sample.endo_ml for sample in sorted(cycle.samples, key=lambda sample: sample.index)])
    if seam.may_miss_ed(volumes):
        return "the loop starts during ejection and shows no atrial contraction, so it may miss end diastole"
    min_period_s = _SHORT_STEEP_PERIOD_S if seam.starts_in_full_ejection(volumes) else _SHORT_PERIOD_S
    if _has_extremum_at_seam(volumes) and cycle.adult_period_s < min_period_s:
        return "the loop is very short, and may be less than one beat"
    return None


def find_open_cycle(samples: Sequence[FrameSample]) -> Cycle | None:
    """The partial cycle of a clip that is no loop, if the clip contains an ED and an ES.

    An extremum counts if the curve reverses there. At an end of the clip, ED counts if ejection is still
    accelerating, and ES if ejection has almost stopped.
    """
    volumes = [sample.endo_ml for sample in samples]
    threshold = compute_extremum_threshold(volumes)
    peaks, troughs = find_extrema(volumes, threshold)
    clock, tolerance = get_time_axes(samples)[0], 0.1 * threshold
    is_timed = samples[0].time_s is not None
    step_s = np.ptp(clock) / (len(clock) - 1) / compute_time_scale(max(volumes)) if is_timed else np.inf
    falls = -np.diff(seam.smooth_interior(np.array(volumes), step_s))
    for peak in peaks:
        es = peak + int(np.argmin(volumes[peak:]))
        steepest = falls[peak:es].max()
        starts_in_ejection = (
            min(volumes[: peak + 1]) > volumes[peak] - tolerance and falls[0] > 0.65 * steepest
        )
        if starts_in_ejection or volumes[peak] < max(volumes) - 0.15 * np.ptp(volumes):
            continue
        has_es = max(volumes[es:]) > volumes[es] + tolerance or falls[-1] < 0.35 * steepest
        if has_es and (es - peak) * step_s >= _MIN_SYSTOLE_S:
            end = min([*(other for other in peaks if other > es), len(samples)])
            return Cycle(samples[peak:end], es - peak, clock[peak:end] - clock[peak])
        # An ES before the ED needs visible ejection, or it could be diastasis.
        trough = max((each for each in troughs if each < peak), default=0)
        if max(volumes[: trough + 1]) > volumes[trough] + 0.15 * np.ptp(volumes):
            return build_partial_cycle([*samples[peak:], *samples[trough:peak]], len(samples) - peak)
    return None


def find_two_frame_cycle(samples: Sequence[FrameSample]) -> Cycle | None:
    """Two frames as ED and ES, unless their times or volumes are too close for that."""
    ed, es = sorted(samples, key=lambda sample: -sample.endo_ml)
    are_adjacent = ed.time_s is not None and es.time_s is not None and abs(ed.time_s - es.time_s) < 0.15
    return None if are_adjacent or es.endo_ml > 0.9 * ed.endo_ml else build_partial_cycle([ed, es], 1)
