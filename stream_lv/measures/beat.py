"""The table of measures, and the record that holds them for one beat."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_lv.measures.segments import Orientation
from stream_lv.motion.strain import SpeckleCurves

MUSCLE_G_PER_ML = 1.05

type Findings = dict[str, float | str]
"""For each key of `MEASURES`, its value or the reason that it has none."""


class MeasureDefinition(NamedTuple):
    """`chamber` is "lv", a key of `Result.chambers`, or None for a measure of the patient or recording."""

    label: str
    unit: str
    decimals: int
    group: Literal["volume", "size", "timing", "surface strain", "speckle strain", "index", "quality"]
    chamber: str | None = "lv"


MEASURES = {
    "edv_ml": MeasureDefinition("End-diastolic volume", "ml", 1, "volume"),
    "esv_ml": MeasureDefinition("End-systolic volume", "ml", 1, "volume"),
    "sv_ml": MeasureDefinition("Stroke volume", "ml", 1, "volume"),
    "ef_percent": MeasureDefinition("Ejection fraction", "%", 1, "volume"),
    "mass_g": MeasureDefinition("Mass", "g", 1, "size"),
    "gls_percent": MeasureDefinition("Surface longitudinal strain", "%", 1, "surface strain"),
    "gcs_percent": MeasureDefinition("Surface circumferential strain", "%", 1, "surface strain"),
    "area_strain_percent": MeasureDefinition("Surface area strain", "%", 1, "surface strain"),
    "heart_rate_bpm": MeasureDefinition("Heart rate", "/min", 0, "timing", None),
    "cardiac_output_l_min": MeasureDefinition("Cardiac output", "l/min", 2, "timing"),
    "sphericity": MeasureDefinition("Sphericity", "", 2, "size"),
    "peak_ejection_ml_s": MeasureDefinition("Peak ejection rate", "ml/s", 0, "timing"),
    "peak_filling_ml_s": MeasureDefinition("Peak filling rate", "ml/s", 0, "timing"),
    "dyssynchrony_percent": MeasureDefinition("Dyssynchrony index", "%", 1, "timing"),
    "length_mm": MeasureDefinition("Length", "mm", 1, "size"),
    "mitral_diameter_mm": MeasureDefinition("Mitral annular diameter", "mm", 1, "size"),
    "mitral_excursion_mm": MeasureDefinition("Mitral annular excursion", "mm", 1, "size"),
    "speckle_gls_percent": MeasureDefinition("Speckle longitudinal strain", "%", 1, "speckle strain"),
    "speckle_gcs_percent": MeasureDefinition("Speckle circumferential strain", "%", 1, "speckle strain"),
    "speckle_grs_percent": MeasureDefinition("Speckle radial strain", "%", 1, "speckle strain"),
    "speckle_area_strain_percent": MeasureDefinition("Speckle area strain", "%", 1, "speckle strain"),
    "twist_deg": MeasureDefinition("Twist", "°", 1, "speckle strain"),
    "torsion_deg_cm": MeasureDefinition("Torsion", "°/cm", 2, "speckle strain"),
    "la_max_ml": MeasureDefinition("Left atrial maximum volume", "ml", 1, "volume", "la"),
    "la_min_ml": MeasureDefinition("Left atrial minimum volume", "ml", 1, "volume", "la"),
    "la_ef_percent": MeasureDefinition("Left atrial emptying fraction", "%", 1, "volume", "la"),
    "bsa_m2": MeasureDefinition("Body surface area", "m²", 2, "index", None),
    "edv_index_ml_m2": MeasureDefinition("End-diastolic volume index", "ml/m²", 1, "index"),
    "esv_index_ml_m2": MeasureDefinition("End-systolic volume index", "ml/m²", 1, "index"),
    "mass_index_g_m2": MeasureDefinition("Mass index", "g/m²", 1, "index"),
    "la_index_ml_m2": MeasureDefinition("Left atrial volume index", "ml/m²", 1, "index", "la"),
    "quality_score": MeasureDefinition("Quality score", "", 2, "quality", None),
}

CHAMBER_NAMES = {"lv": "left ventricle", "la": "left atrium"}


def select_measures(group: str) -> tuple[str, ...]:
    """The keys of one group of `MEASURES`, in order."""
    return tuple(key for key, measure in MEASURES.items() if measure.group == group)


STRAINS = select_measures("surface strain")
"""The last axis of `Beat.strain_percent`."""

REGIONAL = ("motion_mm", "thickening_percent", "segment_ef_percent", "segment_confidence")
"""The segmental measures of wall motion, which every stored result has."""

STRAIN_COMPONENTS = ("longitudinal", "circumferential", "radial", "area")
"""The last axis of the strain arrays of `SpeckleCurves`."""

_PEAK_SIGNS = np.array([-1, -1, 1, -1])  # the wall thickens radially, and shortens otherwise


@dataclass(frozen=True, eq=False)
class Beat:
    """One beat of n frames, ED first. A measure is None where `unavailable` gives the reason.

    Attributes
    ----------
    frames, phase, endo_ml
        (n,) each frame's index, its time since ED as a fraction of the beat, and the cavity's volume.
    segment_ml, strain_percent
        (n, 17) regional volumes, and (n, 3) longitudinal, circumferential and area surface strain.
    motion_mm, thickening_percent, segment_ef_percent, segment_confidence
        (17,) from ED to ES. Motion is positive inward. NaN for a segment outside the sector.
    thickness_mm
        (17,) at ED. NaN also wherever mass is unavailable.
    speckle, chamber_ml
        Speckle-tracked curves, and the (n,) volumes of each further chamber that is in view.
    period_frames, period_s
        The cycle length. None for a partial beat; `period_s` also where frames have no times.
    set_apart
        The reason that this beat is excluded from the medians.
    """

    ed_frame: int
    es_frame: int
    frames: np.ndarray
    phase: np.ndarray
    endo_ml: np.ndarray
    segment_ml: np.ndarray
    strain_percent: np.ndarray
    motion_mm: np.ndarray
    thickening_percent: np.ndarray
    segment_ef_percent: np.ndarray
    segment_confidence: np.ndarray
    thickness_mm: np.ndarray
    orientation: Orientation
    speckle: SpeckleCurves | None
    chamber_ml: dict[str, np.ndarray]
    period_frames: float | None
    period_s: float | None
    set_apart: str | None = None
    unavailable: tuple[tuple[str, str], ...] = ()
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
    length_mm: float | None = None
    mitral_diameter_mm: float | None = None
    mitral_excursion_mm: float | None = None
    speckle_gls_percent: float | None = None
    speckle_gcs_percent: float | None = None
    speckle_grs_percent: float | None = None
    speckle_area_strain_percent: float | None = None
    twist_deg: float | None = None
    torsion_deg_cm: float | None = None
    la_max_ml: float | None = None
    la_min_ml: float | None = None
    la_ef_percent: float | None = None
    bsa_m2: float | None = None
    edv_index_ml_m2: float | None = None
    esv_index_ml_m2: float | None = None
    mass_index_g_m2: float | None = None
    la_index_ml_m2: float | None = None
    quality_score: float | None = None

    @property
    def findings(self) -> Findings:
        reasons = dict(self.unavailable)
        return {key: reasons[key] if key in reasons else getattr(self, key) for key in MEASURES}

    @property
    def regional(self) -> dict[str, np.ndarray]:
        """Every segmental measure as (17,) values, NaN where there is none."""
        regional = {key: getattr(self, key) for key in (*REGIONAL, "thickness_mm")}
        missing = np.full(len(self.motion_mm), np.nan)
        regional["speckle_quality"] = self.speckle.segment_quality if self.speckle else missing
        for n, component in enumerate(STRAIN_COMPONENTS):
            at_es = peak = peak_time = missing
            if self.speckle:
                curves = self.speckle.segment_percent[:, :, n]
                at_es = curves[self.frames.tolist().index(self.es_frame)]
                peak_index = np.nan_to_num(_PEAK_SIGNS[n] * curves).argmax(axis=0)
                peak = curves[peak_index, np.arange(len(missing))]
                if self.period_frames is not None:
                    peak_time = np.where(np.isnan(peak), np.nan, 100 * self.phase[peak_index])
            regional[f"{component}_strain_percent"] = at_es
            regional[f"{component}_peak_percent"] = peak
            regional[f"{component}_peak_time_percent"] = peak_time
        return regional

    def with_findings(self, findings: Mapping[str, float | str]) -> Beat:
        """A copy in which these values or reasons replace those of the same keys."""
        reasons = {key: reason for key, reason in self.unavailable if key not in findings}
        reasons |= {key: finding for key, finding in findings.items() if isinstance(finding, str)}
        values: dict[str, Any] = {key: None if key in reasons else float(findings[key]) for key in findings}
        return replace(self, unavailable=tuple(reasons.items()), **values)

    def invalidate(self, keys: Iterable[str], reason: str) -> Beat:
        """A copy that is set apart for `reason`, without the measures in `keys` or any segmental ones."""
        findings = self.findings
        beat = self.with_findings({key: reason for key in keys if not isinstance(findings[key], str)})
        missing: dict[str, Any] = dict.fromkeys((*REGIONAL, "thickness_mm"), np.nan * self.motion_mm)
        return replace(beat, set_apart=self.set_apart or reason, speckle=None, **missing)
