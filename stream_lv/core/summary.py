"""The typed model of `summary.json`. docs/results.md and docs/measures.md define the keys."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

import stream_lv
from stream_lv.core.acquisition import PatientData

FORMAT = 2
"""The result format that is written. Every earlier one is read."""

ResultStatus = Literal["ok", "review", "no-lv"]
_OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)


class _JsonObject(BaseModel):
    """Keys without a field are kept, so that nothing that a later version stored is lost."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class MeasureValues(_JsonObject):
    """The measures that each beat has. None means that the data do not support the measure."""

    edv_ml: float | None = None
    esv_ml: float | None = None
    sv_ml: float | None = None
    ef_percent: float | None = None
    mass_g: float | None = None
    gls_percent: float | None = None
    gcs_percent: float | None = None
    area_strain_percent: float | None = None
    heart_rate_bpm: float | None = None
    cardiac_output_l_min: float | None = None
    sphericity: float | None = None
    peak_ejection_ml_s: float | None = None
    peak_filling_ml_s: float | None = None
    dyssynchrony_percent: float | None = None
    speckle_gls_percent: float | None = None
    speckle_gcs_percent: float | None = None
    speckle_grs_percent: float | None = None
    speckle_area_strain_percent: float | None = None
    twist_deg: float | None = None
    torsion_deg_cm: float | None = None
    length_mm: float | None = None
    mitral_diameter_mm: float | None = None
    mitral_excursion_mm: float | None = None
    la_max_ml: float | None = None
    la_min_ml: float | None = None
    la_ef_percent: float | None = None

    def get_measure(self, key: str) -> float | None:
        """The value of a measure by its key. None also where the result predates the measure."""
        return getattr(self, key, None)


class BeatSummary(MeasureValues):
    """`set_apart` is the reason for which the beat is excluded from the medians."""

    ed_frame: int
    es_frame: int
    set_apart: str | None = None


class SegmentSummary(_JsonObject):
    """One AHA segment. `volume_ml` has a value for each of the summary's `segment_frames`."""

    number: int
    name: str
    territory: str | None = None
    motion_mm: float | None = None
    thickening_percent: float | None = None
    ef_percent: float | None = None
    confidence: float | None = None
    thickness_mm: float | None = None
    speckle_quality: float | None = None
    longitudinal_strain_percent: float | None = None
    longitudinal_peak_percent: float | None = None
    longitudinal_peak_time_percent: float | None = None
    circumferential_strain_percent: float | None = None
    circumferential_peak_percent: float | None = None
    circumferential_peak_time_percent: float | None = None
    radial_strain_percent: float | None = None
    radial_peak_percent: float | None = None
    radial_peak_time_percent: float | None = None
    area_strain_percent: float | None = None
    area_peak_percent: float | None = None
    area_peak_time_percent: float | None = None
    volume_ml: tuple[float | None, ...] = ()


class ReferenceRange(_JsonObject):
    """The normal range of a measure, and the publication that it comes from."""

    lower: float | None = None
    upper: float | None = None
    source: str


class NamedFrames(_JsonObject):
    """The frames that the user named as end diastole and end systole."""

    ed_frame: int | None = None
    es_frame: int | None = None


class SourceRecord(_JsonObject):
    """The recording's identity, and the overrides that it was read with.

    Attributes
    ----------
    name
        The file name. None for a directory of volumes.
    relative
        A glob pattern from the result to the recording, with `*` for each directory name.
        Format 1 has the literal path.
    spacing_mm
        In array order (z, y, x).
    path
        The absolute path. Only format 1 has it.
    """

    name: str | None = None
    relative: str | None = None
    spacing_mm: tuple[float, float, float] | None = None
    frame_rate: float | None = None
    fingerprint: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    path: Annotated[str | None, _OMITTED_IF_NONE] = None


class AcquisitionRecord(_JsonObject):
    """The fields of the recording's `AcquisitionContext` that are needed to measure it again."""

    r_wave_times_s: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    review_reasons: tuple[str, ...] = ()
    handedness_known: bool = True


class BatchRecord(_JsonObject):
    """`input` is the path within the study. `own` marks options that came from `track`, not the batch."""

    input: str
    fingerprint: str | None = None
    own: bool = False


class SkippedMessages(_JsonObject):
    """Counts of OpenIGTLink messages that were invalid (`bad`) or of a type other than IMAGE."""

    bad: int = 0
    other: int = 0


class SummaryDocument(MeasureValues):
    """The contents of `summary.json`. Its measures are the medians over the regular beats."""

    format: int = FORMAT
    version: str = stream_lv.__version__
    label: str | None = None
    status: ResultStatus
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    caption: str | None = None
    quality_score: float | None = None
    frames: int
    frames_dropped: int = 0
    frames_lost: int = 0
    frames_missing: int = 0
    beat_source: Literal["volume", "ecg", "named"] | None = None
    ed_frame: int | None = None
    es_frame: int | None = None
    bsa_m2: float | None = None
    edv_index_ml_m2: float | None = None
    esv_index_ml_m2: float | None = None
    mass_index_g_m2: float | None = None
    la_index_ml_m2: float | None = None
    unavailable: dict[str, str] = {}
    reference_limits: dict[str, ReferenceRange] = {}
    chambers: dict[str, dict[str, float | None]] = {}
    beats: tuple[BeatSummary, ...] = ()
    segments_oriented: bool = False
    weakest_segment: int | None = None
    segment_frames: tuple[int, ...] = ()
    segments: tuple[SegmentSummary, ...] = ()
    named_frames: NamedFrames = Field(default_factory=NamedFrames)
    patient: PatientData = PatientData()
    patient_overrides: PatientData = PatientData()
    acquisition: AcquisitionRecord = Field(default_factory=AcquisitionRecord)
    source: SourceRecord | None = None
    settings: dict[str, Any] = {}
    edits: Annotated[int | None, _OMITTED_IF_NONE] = None
    edits_sha256: Annotated[str | None, _OMITTED_IF_NONE] = None
    batch: Annotated[BatchRecord | None, _OMITTED_IF_NONE] = None
    messages_skipped: Annotated[SkippedMessages | None, _OMITTED_IF_NONE] = None

    @property
    def heading(self) -> str:
        """The case's label, or else the name of its input."""
        if name := self.label or (self.batch and self.batch.input):
            return name
        if self.source is None:
            return "Live stream"
        return self.source.name or PureWindowsPath(self.source.path or "").name or "Series of volumes"

    def to_json(self) -> dict[str, Any]:
        """The JSON object, with the keys that a reader looks for first at its start."""
        values = super().to_json()
        return {key: values[key] for key in ("format", "version", "label", "status", "reasons")} | values
