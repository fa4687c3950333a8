"""Measures indexed to body surface area, and reference limits."""

import math

from stream_lv.core.acquisition import PatientData
from stream_lv.core.summary import ReferenceRange
from stream_lv.measures.beat import Findings, select_measures

_INDEXED = {
    "edv_index_ml_m2": "edv_ml",
    "esv_index_ml_m2": "esv_ml",
    "mass_index_g_m2": "mass_g",
    "la_index_ml_m2": "la_max_ml",
}

_MIN_EDV_INDEX_ML_M2 = 10
"""A smaller ventricle is not this body's. A fetal study records the mother's height and weight."""

_NORRE = (
    "Bernard et al., 3D echocardiographic reference ranges for normal left ventricular volumes and strain: "
    "results from the EACVI NORRE study"
)
_ADULT_LIMITS = {
    "M": {"edv_index_ml_m2": (None, 97), "esv_index_ml_m2": (None, 42), "ef_percent": (50, None)},
    "F": {"edv_index_ml_m2": (None, 82), "esv_index_ml_m2": (None, 35), "ef_percent": (51, None)},
}
_MIN_ADULT_EDV_ML = 30


def compute_indices(findings: Findings, patient: PatientData) -> Findings:
    """The "index" group of measures. Body surface area is Mosteller's."""
    if patient.height_m is None or patient.weight_kg is None:
        return dict.fromkeys(select_measures("index"), "the patient's height and weight are unknown")
    bsa_m2 = math.sqrt(patient.height_m * patient.weight_kg / 36)
    # Where there is no ED, the mass in grams stands in for the ventricle's size.
    sizes = [size for key in ("edv_ml", "mass_g") if not isinstance(size := findings[key], str)]
    if sizes and sizes[0] < _MIN_EDV_INDEX_ML_M2 * bsa_m2:
        reason = f"the ventricle is too small for a body surface area of {bsa_m2:.2f} m², as in a fetal study"
        return {"bsa_m2": bsa_m2, **dict.fromkeys(_INDEXED, reason)}
    indices: Findings = {"bsa_m2": bsa_m2}
    for key, absolute_key in _INDEXED.items():
        finding = findings[absolute_key]
        indices[key] = finding if isinstance(finding, str) else finding / bsa_m2
    return indices


def get_reference_limits(patient: PatientData, edv_ml: float | None) -> dict[str, ReferenceRange]:
    """The limits by measure key. There are none without the sex, or for a child's or a fetus's heart."""
    is_adult = patient.age_years is None or patient.age_years >= 18
    if patient.sex is None or not is_adult or edv_ml is None or edv_ml < _MIN_ADULT_EDV_ML:
        return {}
    return {
        key: ReferenceRange(lower=lower, upper=upper, source=_NORRE)
        for key, (lower, upper) in _ADULT_LIMITS[patient.sex].items()
    }
