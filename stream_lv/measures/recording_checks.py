"""Checks of a recording's beats against each other, and against the jumps between its images.

`jumps` maps each frame index at which the image jumps to the seconds since the previous tracked frame.
"""

import statistics
from collections import Counter
from collections.abc import Mapping

from stream_lv.measures import aggregation
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.beat_selection import BeatSelection
from stream_lv.measures.continuity import describe_jump
from stream_lv.measures.frame_sample import FrameSample
from stream_lv.measures.stitching import STITCHING
from stream_lv.measures.validation import (
    IRREGULAR,
    SCALE_DEPENDENT,
    check_size,
    flag_irregular_beat,
    get_cycle_length,
)

_MIN_PAUSE_S = 1.0
"""After this long without a ventricle, a different image is a new view and no defect in itself."""


def check_recording(selection: BeatSelection, jumps: Mapping[int, float]) -> BeatSelection:
    """Set apart the beats that are invalid or irregular given the whole recording, and state why."""
    beats, reasons = list(selection.beats), [*_describe_abrupt_jumps(jumps), *selection.reasons]
    for n, beat in enumerate(beats):
        if inside := [index for index in jumps if beat.frames.min() <= index <= beat.frames.max()]:
            beats[n] = beat.invalidate(MEASURES, describe_jump(inside[0]))
    if aggregation.differ_across_jumps(beats, list(jumps)):
        reason = f"{describe_jump(min(jumps))}, and the beats before and after it differ"
        return BeatSelection(beats, (reason,), selection.source, is_one_heart=False)
    # A slight artifact is detected in only some of the beats that it affects.
    if beats and sum(beat.set_apart == STITCHING for beat in beats) >= len(beats) / 3:
        beats = [beat.invalidate(MEASURES, STITCHING) for beat in beats]
        reasons.insert(0, STITCHING)

    lengths = [get_cycle_length(beat) for beat in beats if beat.set_apart is None]
    median = [statistics.median_low(lengths)] * 3 if len(lengths) >= 3 else []
    beats = [flag_irregular_beat(beat, median) for beat in beats]
    causes = Counter(beat.set_apart for beat in beats if beat.set_apart)
    defects = [cause for cause, _ in causes.most_common() if cause != IRREGULAR]
    if beats and causes.total() == len(beats):
        reasons = [*defects[:1], *reasons]
    elif causes.total() > 0.3 * len(beats):
        reasons += [f"{causes.total()} of {len(beats)} beats are irregular or incomplete", *defects[:1]]
    return BeatSelection(beats, tuple(reasons), selection.source)


def _describe_abrupt_jumps(jumps: Mapping[int, float]) -> list[str]:
    """The first jump that no pause precedes, if any."""
    return [describe_jump(index) for index, elapsed_s in jumps.items() if not elapsed_s >= _MIN_PAUSE_S][:1]


def check_named_beat(
    named: BeatSelection,
    automatic: BeatSelection,
    samples: Mapping[int, FrameSample],
    jumps: Mapping[int, float],
) -> BeatSelection:
    """Naming the frames settles which are ED and ES. The defects of their images still apply."""
    if not named.beats:
        return named
    beat = named.beats[0]
    first, last = sorted((beat.ed_frame, beat.es_frame))
    periods_s = [each.period_s for each in automatic.counted if each.period_s]
    if STITCHING in automatic.reasons:
        beat = beat.invalidate(MEASURES, STITCHING)
    if between := [index for index in jumps if first < index <= last]:
        beat = beat.invalidate(MEASURES, describe_jump(between[0]))
    if periods_s and (reason := check_size(samples[beat.ed_frame], 60 / statistics.median(periods_s))):
        beat = beat.invalidate(SCALE_DEPENDENT, reason)
    return BeatSelection([beat], (*filter(None, [beat.set_apart]), *_describe_abrupt_jumps(jumps)), "named")
