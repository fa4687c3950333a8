"""Per-beat measures of a running stream."""

from collections import deque
from dataclasses import dataclass

from stream_lv.core.messages import Result
from stream_lv.core.settings import Settings
from stream_lv.measures.beat import Beat
from stream_lv.measures.cycle import Cycle
from stream_lv.measures.cycle_detection import CycleDetector
from stream_lv.measures.frame_sample import FrameSample, sample_result
from stream_lv.measures.validation import (
    flag_irregular_beat,
    get_cycle_length,
    is_cycle_stitched,
    measure_and_validate_beat,
)

_EXPIRY_BEATS = 2.5


class MeasureSettings(Settings):
    """The measures have fixed definitions, so there are no settings."""


@dataclass(frozen=True, eq=False)
class Measured:
    """A frame's result and the latest whole beat: None before the first, when lost, or once it expires."""

    result: Result
    beat: Beat | None


class BeatDetector:
    """Measures each beat of a stream once it is complete, in constant memory."""

    def __init__(self) -> None:
        self._cycles = CycleDetector()
        self._sample: FrameSample | None = None
        self._cycle: Cycle | None = None

    def add(self, result: Result) -> tuple[FrameSample | None, Beat | None]:
        """The frame's sample, and the beat that it completes. Either may be None."""
        if result.status == "lost":
            self._cycles.clear()
        if (sample := sample_result(result, self._sample)) is None:
            return None, None
        self._sample = sample
        if (cycle := self._cycles.add(sample)) is None:
            return sample, None
        previous, self._cycle = self._cycle, cycle
        return sample, measure_and_validate_beat(cycle, is_cycle_stitched(cycle, previous))


class MeasureStage:
    """Attaches the latest beat to each result."""

    def __init__(self, settings: MeasureSettings | None = None) -> None:
        self._detector = BeatDetector()
        self._cycle_lengths: deque[float] = deque(maxlen=9)
        self._beat: Beat | None = None
        self._expiry_index = 0.0

    def process(self, result: Result) -> Measured:
        if beat := self._detector.add(result)[1]:
            if beat.set_apart is None:
                self._cycle_lengths.append(get_cycle_length(beat))
            self._beat = flag_irregular_beat(beat, self._cycle_lengths)
            self._expiry_index = result.index + _EXPIRY_BEATS * (beat.period_frames or 0)
        elif result.status == "lost" or result.index > self._expiry_index:
            self._beat = None
        return Measured(result, self._beat)
