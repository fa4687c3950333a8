"""The choice of the beats that a recording's summary is computed from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stream_lv.measures import clips
from stream_lv.measures.beat import Beat
from stream_lv.measures.cycle import Cycle, build_partial_cycle
from stream_lv.measures.ecg import find_ecg_cycles, get_rr_interval_s
from stream_lv.measures.frame_sample import FrameSample
from stream_lv.measures.sampling import GAP
from stream_lv.measures.stitching import STITCHING, has_stitching_artifact
from stream_lv.measures.validation import is_cycle_stitched, measure_and_validate_beat

ERRATIC = "the volume curve is erratic"

type BeatSource = Literal["volume", "ecg", "named"]


@dataclass(frozen=True)
class BeatSelection:
    """Beats in the order of their ED frames.

    Attributes
    ----------
    reasons
        Reasons to review the result. Where no beat is counted, the first is the cause.
    is_one_heart
        False if the beats may be of different patients, so that their median means nothing.
    """

    beats: Sequence[Beat]
    reasons: tuple[str, ...] = ()
    source: BeatSource = "volume"
    is_one_heart: bool = True

    @property
    def counted(self) -> Sequence[Beat]:
        """The regular beats, or if there are none, all beats, for the measures that they still have."""
        if not self.is_one_heart:
            return []
        return [beat for beat in self.beats if beat.set_apart is None] or self.beats


def select_clip_beats(
    samples: Sequence[FrameSample],
    stream_beats: Sequence[Beat],
    r_wave_times_s: Sequence[float],
    *,
    frame_count: int,
    missing_count: int,
    has_jump: bool,
) -> BeatSelection:
    """The beats of a short recording.

    Parameters
    ----------
    samples, stream_beats
        Its tracked frames, and the beats that `BeatDetector` found in them.
    frame_count, missing_count
        The frames received, including lost and dropped ones, and the further frames that the times imply.
    has_jump
        The image jumps between two frames, so the recording is no loop.
    """
    if frame_count == 1:
        return BeatSelection([], ("a single volume has no beat",))
    if frame_count == len(samples) == 2 and (pair := clips.find_two_frame_cycle(samples)):
        reason = "the two frames were taken to be end diastole and end systole"
        return BeatSelection([measure_and_validate_beat(pair)], (reason,))
    if cycles := find_ecg_cycles(samples, r_wave_times_s):
        return BeatSelection(_measure_cycles(cycles), source="ecg")

    loop = clips.PARTIAL if has_jump else clips.find_loop_cycles(samples, frame_count)
    if not isinstance(loop, str):
        rr_s = get_rr_interval_s(samples, r_wave_times_s)
        if len(loop) > 1 or rr_s is None or (loop[0].period or 0) > 0.9 * rr_s:
            reasons = (doubt,) if len(loop) == 1 and (doubt := clips.check_single_loop(loop[0])) else ()
            return BeatSelection(sorted(_measure_cycles(loop), key=lambda beat: beat.ed_frame), reasons)
        loop = clips.PARTIAL
    if len(stream_beats) > 1:
        return BeatSelection(stream_beats)
    if not has_jump and has_stitching_artifact(samples, 1 + len(stream_beats)):
        return BeatSelection([], (STITCHING,))
    if stream_beats:
        return BeatSelection(stream_beats, () if _is_repeated(stream_beats[0], samples) else (ERRATIC,))
    tracked_fraction = len(samples) / (frame_count + missing_count)
    if loop == clips.PARTIAL and tracked_fraction == 1 and (cycle := clips.find_open_cycle(samples)):
        reason = "the clip holds end diastole and end systole, but no whole beat"
        return BeatSelection([measure_and_validate_beat(cycle)], (reason,))
    return BeatSelection([], (GAP if loop == clips.PARTIAL and tracked_fraction < 0.9 else loop,))


def _measure_cycles(cycles: Sequence[Cycle]) -> list[Beat]:
    """The first cycle of a loop follows its last."""
    return [
        measure_and_validate_beat(cycle, is_cycle_stitched(cycle, cycles[n - 1] if len(cycles) > 1 else None))
        for n, cycle in enumerate(cycles)
    ]


def _is_repeated(beat: Beat, samples: Sequence[FrameSample]) -> bool:
    """Whether the frames around a single beat repeat its curve. If not, noise may have been taken for it."""
    indices, volumes = np.array([(sample.index, sample.endo_ml) for sample in samples]).T
    expected = np.interp(indices, beat.frames, beat.endo_ml, period=beat.period_frames)
    return bool(np.abs(volumes - expected).max() < 0.4 * np.ptp(beat.endo_ml))


def select_named_beat(
    samples: Mapping[int, FrameSample], automatic: Sequence[Beat], ed: int | None, es: int | None
) -> BeatSelection:
    """The beat from frame `ed` to frame `es`. Either may be None for that of the nearest automatic beat."""

    def reject(reason: str) -> BeatSelection:
        return BeatSelection([], (reason,), "named")

    for label, index in (("ED", ed), ("ES", es)):
        if index is not None and index not in samples:
            return reject(f"frame {index}, named as {label}, has no tracked ventricle")
    usable = [
        beat
        for beat in automatic
        if beat.ef_percent is not None and beat.ed_frame in samples and beat.es_frame in samples
    ]
    if ed is None or es is None:
        if not usable:
            return reject("only one of end diastole and end systole is known")
        named = ed if es is None else es
        nearest = min(usable, key=lambda beat: np.abs(beat.frames - named).min())
        ed, es = nearest.ed_frame if ed is None else ed, nearest.es_frame if es is None else es
    if samples[ed].endo_ml < 1.01 * samples[es].endo_ml:
        return reject(f"the cavity is no larger in frame {ed} (ED) than in frame {es} (ES)")
    indices = next((beat.frames.tolist() for beat in usable if {ed, es} <= set(beat.frames)), None)
    if indices and all(index in samples for index in indices):
        order = indices[indices.index(ed) :] + indices[: indices.index(ed)]
    else:
        order = [ed, *(index for index in samples if min(ed, es) < index < max(ed, es)), es]
    cycle = build_partial_cycle([samples[index] for index in order], order.index(es))
    return BeatSelection([measure_and_validate_beat(cycle)], source="named")
