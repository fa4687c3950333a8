"""The measures and the status of a whole recording."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stream_lv.core.acquisition import AcquisitionContext
from stream_lv.core.messages import Result
from stream_lv.core.summary import ReferenceRange, ResultStatus, SummaryDocument
from stream_lv.measures import aggregation
from stream_lv.measures.beat import CHAMBER_NAMES, MEASURES, Beat, Findings, select_measures
from stream_lv.measures.beat_measurement import compute_mass_g
from stream_lv.measures.beat_selection import (
    ERRATIC,
    BeatSelection,
    BeatSource,
    select_clip_beats,
    select_named_beat,
)
from stream_lv.measures.body_size import compute_indices, get_reference_limits
from stream_lv.measures.frame_sample import FrameSample
from stream_lv.measures.quality_score import EF_TOLERANCE, MIN_QUALITY_SCORE
from stream_lv.measures.recording_checks import check_named_beat, check_recording
from stream_lv.measures.sampling import check_volume_rate
from stream_lv.measures.segments import SEGMENTS, Orientation, estimate_orientation, find_weakest_segment
from stream_lv.measures.stage import BeatDetector
from stream_lv.measures.stitching import STITCHING
from stream_lv.measures.timeline import Timeline
from stream_lv.measures.validation import (
    COMMON_FRACTION,
    check_frame,
)

_MAX_CLIP_FRAMES = 512
"""A longer recording is a stream, whose last frame does not lead into its first."""

_MIN_TRACKED_FRACTION = 1 / 3

NO_LV = "no left ventricle was found"
_UNCERTAIN_SEPTUM = "the septum and outflow tract were not seen clearly, so segment names may be wrong"
_UNKNOWN_HANDEDNESS = "the volume may be mirrored, so the sense of twist and the segment names are unknown"


@dataclass(frozen=True, eq=False)
class Summary:
    """A recording's measures.

    Attributes
    ----------
    reasons
        Why the status is not "ok".
    values, unavailable
        Each of `MEASURES` as the median over the regular beats, and the reason for each that is None.
    typical
        The beat whose ejection fraction is nearest to the median.
    regional
        The (17,) medians of each of `Beat.regional`. Empty without a typical beat.
    frames_missing
        The number of frames that the times imply and the input lacks.
    caption
        What `values` were measured on, such as "median of 3 beats".
    """

    status: ResultStatus
    reasons: tuple[str, ...]
    frames: int
    frames_dropped: int
    frames_lost: int
    values: dict[str, float | None]
    unavailable: dict[str, str]
    beats: list[Beat] = field(default_factory=list)
    typical: Beat | None = None
    regional: dict[str, np.ndarray] = field(default_factory=dict)
    orientation: Orientation = field(default_factory=Orientation)
    notes: tuple[str, ...] = ()
    weakest_segment: int | None = None
    frames_missing: int = 0
    beat_source: BeatSource | None = None
    caption: str | None = None
    reference_limits: dict[str, ReferenceRange] = field(default_factory=dict)

    def with_reasons(self, reasons: Sequence[str]) -> Summary:
        """A copy with further reasons to review it."""
        status = "review" if reasons and self.status == "ok" else self.status
        return replace(self, status=status, reasons=(*self.reasons, *reasons))

    def to_document(self) -> SummaryDocument:
        return SummaryDocument.model_validate(self.to_json())

    def to_json(self) -> dict[str, Any]:
        typical, values = self.typical, {key: _to_json_number(value) for key, value in self.values.items()}
        return {
            "status": self.status,
            "reasons": list(self.reasons),
            "notes": list(self.notes),
            "caption": self.caption,
            "frames": self.frames,
            "frames_dropped": self.frames_dropped,
            "frames_lost": self.frames_lost,
            "frames_missing": self.frames_missing,
            "beat_source": self.beat_source,
            "ed_frame": typical and typical.ed_frame,
            "es_frame": typical and typical.es_frame,
            **values,
            "unavailable": self.unavailable,
            "reference_limits": {key: limits.to_json() for key, limits in self.reference_limits.items()},
            "chambers": {
                chamber: {key: values[key] for key, measure in MEASURES.items() if measure.chamber == chamber}
                for chamber in CHAMBER_NAMES
            },
            "beats": [
                {
                    "ed_frame": beat.ed_frame,
                    "es_frame": beat.es_frame,
                    "set_apart": beat.set_apart,
                    **{key: _to_json_number(getattr(beat, key)) for key in MEASURES},
                }
                for beat in self.beats
            ],
            "segments_oriented": self.orientation.certain,
            "weakest_segment": self.weakest_segment,
            "segment_frames": typical.frames.tolist() if typical else [],
            "segments": [
                {
                    "number": segment.number,
                    "name": segment.name,
                    "territory": segment.territory,
                    **{
                        key.removeprefix("segment_"): _to_json_number(column[n])
                        for key, column in self.regional.items()
                    },
                    "volume_ml": [_to_json_number(volume) for volume in typical.segment_ml[:, n]],
                }
                for n, segment in enumerate(SEGMENTS)
                if typical
            ],
        }


def _to_json_number(value: float | None) -> float | None:
    return None if value is None or not np.isfinite(value) else float(f"{value:.6g}")


def summarise(
    results: Iterable[Result],
    ed_frame: int | None = None,
    es_frame: int | None = None,
    *,
    context: AcquisitionContext | None = None,
) -> Summary:
    """Measure a whole recording.

    `ed_frame` and `es_frame` override the automatic choice. `context` is the recording's own, and supplies
    the R waves and the patient's body size.
    """
    accumulator = SummaryAccumulator(ed_frame, es_frame)
    for result in results:
        accumulator.add(result)
    return accumulator.build_summary(context)


class SummaryAccumulator:
    """Collects a recording frame by frame. Past `_MAX_CLIP_FRAMES` it keeps beats and no samples."""

    def __init__(self, ed_frame: int | None = None, es_frame: int | None = None) -> None:
        self._named = (ed_frame, es_frame)
        self._detector = BeatDetector()
        self._timeline = Timeline()
        self._samples: dict[int, FrameSample] = {}
        self._beats: list[Beat] = []
        self._statuses: Counter[str] = Counter()
        self._doubtful_reasons: Counter[str] = Counter()
        self._lost_reasons: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        self._statuses[result.status] += 1
        if result.status == "lost":
            self._lost_reasons.update(result.reasons)
        sample, beat = self._detector.add(result)
        if sample is None:
            return
        self._timeline.add(sample)
        self._doubtful_reasons.update(sample.reasons)
        if self._statuses.total() <= _MAX_CLIP_FRAMES or result.index in self._named:
            self._samples[result.index] = sample
        if beat:
            self._beats.append(beat)

    def build_summary(self, context: AcquisitionContext | None = None) -> Summary:
        context = context or AcquisitionContext()
        counts = frames, dropped, lost = (
            self._statuses.total(),
            self._statuses["dropped"],
            self._statuses["lost"],
        )
        tracked = frames - dropped - lost
        # A long stream may show a heart only briefly, which whole beats prove.
        if not tracked or (tracked < _MIN_TRACKED_FRACTION * (tracked + lost) and len(self._beats) < 2):
            reason = f"a left ventricle was found in only {tracked} of {frames} frames" if tracked else NO_LV
            causes = [cause for cause, _ in self._lost_reasons.most_common(2) if cause != reason]
            reasons = (reason, *causes) if frames else ("no frames were received",)
            return Summary("no-lv", reasons, *counts, *_split_findings(dict.fromkeys(MEASURES, NO_LV)))

        jumps, missing_count = dict(self._timeline.find_jumps()), self._timeline.count_missing_frames()
        automatic = check_recording(self._select_beats(context, missing_count, bool(jumps)), jumps)
        selection = automatic
        if self._named != (None, None):
            named = select_named_beat(self._samples, automatic.beats, *self._named)
            selection = check_named_beat(named, automatic, self._samples, jumps)
        counted = [_apply_context(beat, context) for beat in selection.counted]
        if counted:
            findings = aggregation.compute_median_findings(counted)
        else:
            findings = self._measure_without_beat(
                selection.reasons[0], not jumps and STITCHING not in automatic.reasons
            )
        if selection is not automatic:
            findings |= _get_timing(automatic)
        if counted:
            findings = aggregation.derive_consistent_findings(findings)
        values, unavailable = _split_findings(findings | compute_indices(findings, context.patient))

        measured = [beat for beat in counted if beat.edv_ml is not None]
        ef_percent = values["ef_percent"] or 0
        typical = min(measured, key=lambda beat: abs((beat.ef_percent or 0) - ef_percent), default=None)
        regional = aggregation.compute_median_regional(measured)
        orientation = typical.orientation if typical else estimate_orientation(self._samples.values())
        review_reasons = self._list_review_reasons(
            selection.reasons, counted, typical, values["quality_score"]
        )
        return Summary(
            "review" if review_reasons else "ok",
            review_reasons,
            *counts,
            values,
            unavailable,
            beats=[_apply_context(beat, context) for beat in automatic.beats] or counted,
            typical=typical,
            regional=regional,
            orientation=replace(orientation, certain=orientation.certain and context.handedness_known),
            notes=_list_notes(context, automatic, orientation, missing_count),
            weakest_segment=find_weakest_segment(regional) if typical and context.handedness_known else None,
            frames_missing=missing_count,
            beat_source=selection.source if counted else None,
            caption=_build_caption(counted, self._named) if values["ef_percent"] is not None else None,
            reference_limits=get_reference_limits(context.patient, values["edv_ml"]),
        )

    def _select_beats(self, context: AcquisitionContext, missing_count: int, has_jump: bool) -> BeatSelection:
        frame_count, samples = self._statuses.total(), list(self._samples.values())
        interval_s = self._timeline.compute_median_interval_s()
        largest_ml = max((sample.endo_ml for sample in samples), default=np.inf)
        # A long stream may be slow only in parts, so there each beat is checked alone.
        is_checked = frame_count > 2 and (frame_count <= _MAX_CLIP_FRAMES or not self._beats)
        if is_checked and interval_s and (reason := check_volume_rate(interval_s, largest_ml)):
            return BeatSelection([], (reason,))
        if frame_count > _MAX_CLIP_FRAMES:
            return BeatSelection(self._beats, () if self._beats else ("no heartbeat was found",))
        return select_clip_beats(
            samples,
            self._beats,
            context.r_wave_times_s,
            frame_count=frame_count,
            missing_count=missing_count,
            has_jump=has_jump,
        )

    def _measure_without_beat(self, reason: str, are_frames_valid: bool) -> Findings:
        """Myocardial volume is constant, so any frame gives the mass. A named frame gives its volume."""
        findings: Findings = dict.fromkeys(MEASURES, reason)
        if not are_frames_valid:
            return findings
        if largest := max(self._samples.values(), key=lambda sample: sample.endo_ml, default=None):
            findings["mass_g"] = check_frame(largest) or compute_mass_g(largest)
        for key, index in zip(("edv_ml", "esv_ml"), self._named, strict=True):
            if index is not None and (sample := self._samples.get(index)):
                findings[key] = check_frame(sample) or sample.endo_ml
        return findings

    def _list_review_reasons(
        self, found: Sequence[str], counted: Sequence[Beat], typical: Beat | None, quality_score: float | None
    ) -> tuple[str, ...]:
        """`found`, and the further reasons that the frames and the counted beats give."""
        frame_count, lost_count = self._statuses.total(), self._statuses["lost"]
        common_count = COMMON_FRACTION * (frame_count - lost_count - self._statuses["dropped"])
        by_frequency = self._doubtful_reasons.most_common()
        reasons = [*found, *(reason for reason, count in by_frequency if count >= common_count)]
        if typical and len(counted) == 1:
            for index in self._samples.keys() & {typical.ed_frame, typical.es_frame}:
                reasons += self._samples[index].reasons
        if typical and aggregation.is_erratic(typical):
            reasons.append(ERRATIC)
        if disagreement := aggregation.check_beat_agreement(counted):
            reasons.append(disagreement)
        if not reasons and self._statuses["doubtful"] >= common_count:
            reasons += [reason for reason, _ in by_frequency[:2]]
        if lost_count > 0.1 * frame_count and len(counted) < 3:
            reasons.append(f"the ventricle was lost in {lost_count} of {frame_count} frames")
        if quality_score is not None and quality_score < MIN_QUALITY_SCORE:
            reasons.append(
                f"the quality score is {quality_score:.2f}, below {MIN_QUALITY_SCORE}: "
                f"EF may be wrong by over {EF_TOLERANCE:.0f} points"
            )
        return tuple(dict.fromkeys(reasons))


def _get_timing(automatic: BeatSelection) -> Findings:
    """The measures that only whole beats give."""
    if beats := automatic.counted:
        findings = aggregation.compute_median_findings(beats)
        return {key: findings[key] for key in select_measures("timing")}
    return dict.fromkeys(select_measures("timing"), automatic.reasons[0])


def _apply_context(beat: Beat, context: AcquisitionContext) -> Beat:
    beat = beat.with_findings(compute_indices(beat.findings, context.patient))
    if context.handedness_known or beat.speckle is None:
        return beat
    unknown = np.nan * beat.speckle.twist_deg
    speckle = replace(
        beat.speckle,
        twist_deg=unknown,
        torsion_deg_cm=unknown,
        basal_rotation_deg=unknown,
        apical_rotation_deg=unknown,
    )
    beat = replace(beat, speckle=speckle)
    return beat.with_findings(dict.fromkeys(("twist_deg", "torsion_deg_cm"), _UNKNOWN_HANDEDNESS))


def _split_findings(findings: Findings) -> tuple[dict[str, float | None], dict[str, str]]:
    """`Summary.values` and `Summary.unavailable`."""
    values = {key: None if isinstance(finding, str) else finding for key, finding in findings.items()}
    return values, {key: finding for key, finding in findings.items() if isinstance(finding, str)}


def _list_notes(
    context: AcquisitionContext, automatic: BeatSelection, orientation: Orientation, missing_count: int
) -> tuple[str, ...]:
    notes = []
    if not context.handedness_known:
        notes.append(_UNKNOWN_HANDEDNESS)
    elif not orientation.certain:
        notes.append(_UNCERTAIN_SEPTUM)
    if missing_count:
        notes.append(f"the frame times show that the input lacks {missing_count} of its frames")
    if len(context.r_wave_times_s) > 1 and automatic.beats and automatic.source != "ecg":
        notes.append("the R-wave times were not used: beats and heart rate come from the volume curve")
    return tuple(notes)


def _build_caption(counted: Sequence[Beat], named: tuple[int | None, int | None]) -> str:
    beat = counted[0]
    ed, es = f"frame {beat.ed_frame} (ED)", f"frame {beat.es_frame} (ES)"
    if named != (None, None):
        ed_kind, es_kind = ("automatic" if index is None else "named" for index in named)
        return f"{ed_kind} {ed} and {es_kind} {es}"
    if beat.period_frames is None:
        return f"{ed} and {es}, with no whole beat"
    return "one beat" if len(counted) == 1 else f"median of {len(counted)} beats"
