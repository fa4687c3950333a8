"""Checks that withhold the measures which a beat's images do not support."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stream_lv.measures.beat import MEASURES, Beat
from stream_lv.measures.beat_measurement import measure_beat
from stream_lv.measures.continuity import describe_jump, find_jumps
from stream_lv.measures.cycle import Cycle
from stream_lv.measures.frame_sample import FrameSample
from stream_lv.measures.sampling import check_sampling
from stream_lv.measures.stitching import STITCHING, has_stitching_artifact
from stream_lv.tracking.quality import BASE_OUTSIDE

IRREGULAR = "its cycle length differs from the median by more than 20%"

COMMON_FRACTION = 0.25
"""A reason that applies to this fraction of the frames applies to their result."""

_GEOMETRIC = tuple(key for key in MEASURES if key != "heart_rate_bpm")
_PHASE_DEPENDENT = tuple(key for key in MEASURES if key != "mass_g")
SCALE_DEPENDENT = tuple(key for key in MEASURES if not key.endswith("ef_percent"))

_EDV_RANGE_ML = (0.02, 1000)
_MAX_LENGTH_MM = 160
_MIN_HEART_RATES = {4: 95, 10: 70, 25: 45, 50: 30, 100: 20}
"""For an EDV in ml, a rate in /min well below the slowest normal one: from the fetus to the adult."""


def measure_and_validate_beat(cycle: Cycle, is_stitched: bool = False) -> Beat:
    """A cycle's measures, less those that a defect of the images invalidates. Any defect sets it apart."""
    beat = measure_beat(cycle)
    ed, es = cycle.samples[0], cycle.samples[cycle.es]
    if is_stitched:
        beat = beat.invalidate(MEASURES, STITCHING)
    if reason := check_sampling(cycle):
        beat = beat.invalidate(_PHASE_DEPENDENT, reason)  # the myocardium's volume is the same in any phase
    if (frame_index := _find_jump(cycle)) is not None:
        beat = beat.invalidate(MEASURES, describe_jump(frame_index))
    if _is_base_outside(cycle.samples) or _is_base_outside([ed, es]):
        beat = beat.invalidate(_GEOMETRIC, BASE_OUTSIDE)
    if reason := check_size(ed, beat.heart_rate_bpm):
        beat = beat.invalidate(SCALE_DEPENDENT, reason)
    return beat


def is_cycle_stitched(cycle: Cycle, previous: Cycle | None) -> bool:
    """Whether a cycle has a stitching artifact.

    A subvolume that is half a beat late makes each beat look like two, so the preceding cycle is included.
    """
    if previous is not None and previous.next_ed is cycle.samples[0]:
        return has_stitching_artifact([*previous.samples, *cycle.samples], 2)
    return has_stitching_artifact(cycle.samples, 1)


def _is_base_outside(samples: Sequence[FrameSample]) -> bool:
    return sum(BASE_OUTSIDE in sample.reasons for sample in samples) >= COMMON_FRACTION * len(samples)


def check_frame(sample: FrameSample) -> str | None:
    """The reason that one frame's volumes are invalid, or None."""
    return BASE_OUTSIDE if BASE_OUTSIDE in sample.reasons else check_size(sample, None)


def check_size(ed: FrameSample, heart_rate_bpm: float | None) -> str | None:
    """The reason that no heart has this size, or this size at this rate. None if one does."""
    if not _EDV_RANGE_ML[0] <= ed.endo_ml <= _EDV_RANGE_ML[1] or ed.length_mm > _MAX_LENGTH_MM:
        return (
            f"no heart has a ventricle of {ed.endo_ml:.4g} ml and {ed.length_mm:.3g} mm: "
            "check the voxel spacing (--spacing)"
        )
    log_volumes, rates = np.log(list(_MIN_HEART_RATES)), list(_MIN_HEART_RATES.values())
    if heart_rate_bpm is not None and heart_rate_bpm < np.interp(np.log(ed.endo_ml), log_volumes, rates):
        return (
            f"a ventricle of {ed.endo_ml:.3g} ml is implausible at {heart_rate_bpm:.0f} beats/min: "
            "check the voxel spacing (--spacing) and the frame times (--frame-rate)"
        )
    return None


def _find_jump(cycle: Cycle) -> int | None:
    """The index of a frame of a whole cycle at which the image jumps, or None."""
    if cycle.next_ed is None:
        return None
    samples, intervals = [*cycle.samples, cycle.next_ed], cycle.intervals
    after_gap = np.r_[True, intervals > 1.5 * np.median(intervals)]
    jumps = find_jumps(np.array([sample.dissimilarity for sample in samples]), after_gap)
    return samples[jumps[0]].index if len(jumps) else None


def get_cycle_length(beat: Beat) -> float:
    """A whole beat's length: in seconds where frames have times, else in frames."""
    return beat.period_s or beat.period_frames or 0.0


def flag_irregular_beat(beat: Beat, cycle_lengths: Sequence[float]) -> Beat:
    """The beat, set apart if its length is an outlier among `cycle_lengths`."""
    if beat.set_apart is None and len(cycle_lengths) >= 3:
        median = statistics.median_low(cycle_lengths)
        if abs(get_cycle_length(beat) - median) > 0.2 * median:
            return replace(beat, set_apart=IRREGULAR)
    return beat
