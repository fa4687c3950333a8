"""Detection of cardiac cycles in a volume curve."""

from collections.abc import Sequence

import numpy as np

from stream_lv.measures.cycle import Cycle, get_time_axes, is_time_increasing
from stream_lv.measures.frame_sample import FrameSample

MAX_BEAT_S = 3.0
MAX_BEAT_FRAMES = 300

MIN_AMPLITUDE = 0.04
"""A volume change below this fraction of the largest volume is noise."""

_MIN_REVERSAL = 0.35
"""A reversal below this fraction of the curve's range is diastasis or noise, and no extremum."""


def compute_extremum_threshold(volumes: Sequence[float]) -> float:
    largest = max(volumes)
    return max(_MIN_REVERSAL * (largest - min(volumes)), MIN_AMPLITUDE * largest)


def find_extrema(volumes: Sequence[float], threshold: float) -> tuple[list[int], list[int]]:
    """The indices of the peaks and troughs that the curve leaves by over `threshold`. The first may be 0."""
    peaks: list[int] = []
    troughs: list[int] = []
    high = low = direction = 0
    for n, volume in enumerate(volumes):
        if volume > volumes[high]:
            high = n
        if volume < volumes[low]:
            low = n
        if direction >= 0 and volume < volumes[high] - threshold:
            peaks.append(high)
            direction, low = -1, n
        elif direction <= 0 and volume > volumes[low] + threshold:
            troughs.append(low)
            direction, high = 1, n
    return peaks, troughs


def _find_ejection_crossing(volumes: Sequence[float], peak: int, threshold: float) -> float:
    """The fractional index at which the curve has fallen by `threshold` from `peak`.

    The curve is steep there, so it times a beat more precisely than the flat peak does.
    """
    level = volumes[peak] - threshold
    n = next(n for n in range(peak + 1, len(volumes)) if volumes[n] < level)
    return n - (level - volumes[n]) / (volumes[n - 1] - volumes[n])


def build_cycle_between_peaks(
    samples: Sequence[FrameSample], clocks: np.ndarray, peaks: tuple[int, int], threshold: float
) -> Cycle:
    """The beat between two indices into `samples`. `clocks` is (2, n), as from `get_time_axes`."""
    start, end = peaks
    volumes = [sample.endo_ml for sample in samples]
    crossings = [_find_ejection_crossing(volumes, peak, threshold) for peak in peaks]
    period, frames = (np.diff(np.interp(crossings, np.arange(len(clock)), clock)).item() for clock in clocks)
    clock = clocks[0, start : end + 1] - clocks[0, start]
    es = int(np.argmin(volumes[start:end]))
    return Cycle(samples[start:end], es, clock[:-1], period, frames, samples[end], float(clock[-1]))


def is_too_short(cycle: Cycle) -> bool:
    """Whether the cycle is shorter than any heartbeat, or has too few frames to tell it from noise."""
    return cycle.adult_period_s < 0.27 or len(cycle.samples) < 4


class CycleDetector:
    """Splits a stream into cycles from ED to ED. Each is detected a third into the next ejection."""

    def __init__(self) -> None:
        self._samples: list[FrameSample] = []
        self._volumes: list[float] = []
        self._starts_at_ed = False

    def clear(self) -> None:
        self._discard_oldest(len(self._samples))

    def _discard_oldest(self, count: int) -> None:
        del self._samples[:count], self._volumes[:count]
        self._starts_at_ed = False

    def add(self, sample: FrameSample) -> Cycle | None:
        samples, volumes = self._samples, self._volumes
        if samples and not is_time_increasing(samples[-1], sample):
            self.clear()
        while samples and (
            len(samples) >= MAX_BEAT_FRAMES or (sample.time_s or 0) - (samples[0].time_s or 0) > MAX_BEAT_S
        ):
            self._discard_oldest(1)
        samples.append(sample)
        volumes.append(sample.endo_ml)
        threshold = compute_extremum_threshold(volumes)
        peaks, _ = find_extrema(volumes, threshold)
        if len(peaks) < 2:
            return None
        start, end = peaks[-2:]
        # A stream that starts during ejection does not contain that beat's ED.
        has_ed = start > 0 or self._starts_at_ed or volumes[0] > volumes[end] - 0.2 * threshold
        cycle = build_cycle_between_peaks(samples, get_time_axes(samples), (start, end), threshold)
        self._discard_oldest(end)
        self._starts_at_ed = True
        return cycle if has_ed and not is_too_short(cycle) else None
