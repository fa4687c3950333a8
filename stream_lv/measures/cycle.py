"""The frames of one cardiac cycle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_lv.measures.frame_sample import FrameSample

_ADULT_EDV_ML = 100
_FETAL_EDV_ML = 1.5  # smaller fetal hearts beat no faster


@dataclass(frozen=True, eq=False)
class Cycle:
    """The n frames of one beat, ED first.

    Attributes
    ----------
    es
        The index into `samples` of end systole.
    clock
        (n,) time since ED: in seconds where the frames have times, else in frames.
    period, period_frames
        The cycle length on that clock, and in frames. None where the frames cover only part of a beat.
    next_ed, next_ed_clock
        The frame that closes a whole beat, and its time. In a one-beat loop it is `samples[0]`.
    """

    samples: Sequence[FrameSample]
    es: int
    clock: np.ndarray
    period: float | None = None
    period_frames: float | None = None
    next_ed: FrameSample | None = None
    next_ed_clock: float | None = None

    @property
    def is_timed(self) -> bool:
        return self.period is not None and self.samples[0].time_s is not None

    @property
    def volumes_ml(self) -> np.ndarray:
        return np.array([sample.endo_ml for sample in self.samples])

    @property
    def intervals(self) -> np.ndarray:
        """The time from each frame to the next: (n,) for a whole beat, else (n − 1,)."""
        return np.diff(self.clock, append=[] if self.next_ed_clock is None else self.next_ed_clock)

    @property
    def adult_period_s(self) -> float:
        """The cycle length that an adult's heart would have. Infinite where the length is unknown."""
        if self.period is None or not self.is_timed:
            return np.inf
        return self.period / compute_time_scale(self.samples[0].endo_ml)


def compute_time_scale(edv_ml: float) -> float:
    """A heart's durations relative to an adult's. They scale with about the fourth root of its volume."""
    return (min(max(edv_ml, _FETAL_EDV_ML), _ADULT_EDV_ML) / _ADULT_EDV_ML) ** 0.25


def build_partial_cycle(samples: Sequence[FrameSample], es: int) -> Cycle:
    """A cycle of unknown length, whose frames need not be consecutive."""
    return Cycle(samples, es, np.arange(len(samples), dtype=float))


def get_time_axes(samples: Sequence[FrameSample]) -> np.ndarray:
    """(2, n): each frame's time in seconds, or its index if it has none; and its index."""
    times = [sample.index if sample.time_s is None else sample.time_s for sample in samples]
    return np.array([times, [sample.index for sample in samples]], float)


def is_time_increasing(earlier: FrameSample, later: FrameSample) -> bool:
    if earlier.time_s is None or later.time_s is None:
        return earlier.time_s is later.time_s and later.index > earlier.index
    return later.time_s > earlier.time_s
