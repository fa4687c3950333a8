"""The measures as a DICOM Comprehensive SR, structured as TID 5200 (adult echocardiography)."""

from collections.abc import Iterable, Mapping
from typing import Any

from highdicom import sr
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from stream_lv.core.summary import SummaryDocument
from stream_lv.core.text import escape_control_characters
from stream_lv.measures.beat import MEASURES
from stream_lv.results.export.dicom_objects import (
    build_dataset,
    build_instance,
    generate_uid,
    load_automatic_result,
)
from stream_lv.results.stored import StoredResult

PRIVATE_SCHEME = "99STREAMLV"
_STANDARD_CODES = {
    "edv_ml": Code("18026-5", "LN", "Left Ventricular End Diastolic Volume"),
    "esv_ml": Code("18148-7", "LN", "Left Ventricular End Systolic Volume"),
    "sv_ml": Code("90096001", "SCT", "Stroke Volume"),
    "ef_percent": Code("18043-0", "LN", "Left Ventricular Ejection Fraction by US"),
    "mass_g": Code("18087-7", "LN", "Left Ventricle Mass"),
    "heart_rate_bpm": Code("8867-4", "LN", "Heart rate"),
    "cardiac_output_l_min": Code("82799009", "SCT", "Cardiac Output"),
    "length_mm": Code("18077-8", "LN", "Left Ventricle diastolic major axis"),
    "speckle_gls_percent": Code("130670", "DCM", "Longitudinal Lagrangian Strain"),
    "speckle_gcs_percent": Code("130677", "DCM", "Circumferential Lagrangian Strain"),
    "speckle_grs_percent": Code("130675", "DCM", "Radial Lagrangian Strain"),
    "la_max_ml": Code("399235004", "SCT", "Left Atrium Systolic Volume"),
    "bsa_m2": Code("8277-6", "LN", "Body Surface Area"),
}
_PRIVATE_CODES = {
    "gls_percent": "GLS",
    "gcs_percent": "GCS",
    "area_strain_percent": "GAS",
    "sphericity": "SPHERICITY",
    "peak_ejection_ml_s": "PER",
    "peak_filling_ml_s": "PFR",
    "dyssynchrony_percent": "SDI16",
    "mitral_diameter_mm": "MAD",
    "mitral_excursion_mm": "MAE",
    "speckle_area_strain_percent": "SPECKLE_GAS",
    "twist_deg": "TWIST",
    "torsion_deg_cm": "TORSION",
    "la_min_ml": "LAVMIN",
    "la_ef_percent": "LAEF",
    "edv_index_ml_m2": "EDVI",
    "esv_index_ml_m2": "ESVI",
    "mass_index_g_m2": "LVMI",
    "la_index_ml_m2": "LAVI",
    "quality_score": "QUALITY",
}
CODES = _STANDARD_CODES | {
    key: Code(value, PRIVATE_SCHEME, MEASURES[key].label) for key, value in _PRIVATE_CODES.items()
}
_SITES = {"lv": Code("87878005", "SCT", "Left Ventricle"), "la": Code("82471001", "SCT", "Left Atrium")}
_IMAGE_MODE = Code("399264008", "SCT", "Image Mode")
_3D_MODE, _SPECKLE_MODE = Code("426865009", "SCT", "3D mode"), Code("130680", "DCM", "3D Speckle Tracking")
_MID_WALL_KEYS = ("speckle_gls_percent", "speckle_gcs_percent", "speckle_area_strain_percent")
_UNITS = {"/min": Code("{H.B.}/min", "UCUM", "BPM"), "": Code("1", "UCUM", "no units")}
_CONTAINS, _MODIFIES, _CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"
_REFERENCE_KEYS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


def build_structured_report(stored: StoredResult, attributes: Mapping[str, str]) -> Dataset:
    """The SR for the source's `attributes`. A correction's names the automatic one as its predecessor."""
    report = build_instance(stored, attributes)
    report.SOPClassUID, report.Modality = uid.ComprehensiveSRStorage, "SR"
    report.SeriesNumber, report.SeriesDescription = 900, "stream-lv measures (research use only)"
    report.CompletionFlag, report.VerificationFlag = "COMPLETE", "UNVERIFIED"
    report.ReferencedPerformedProcedureStepSequence = []
    report.PerformedProcedureCodeSequence = []
    report.CodingSchemeIdentificationSequence = [
        build_dataset(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName="stream-lv")
    ]
    if all(key in attributes for key in _REFERENCE_KEYS):
        report.CurrentRequestedProcedureEvidenceSequence = [_build_reference(attributes)]
    if automatic := load_automatic_result(stored):
        predecessor = build_instance(automatic, attributes)
        predecessor.SOPClassUID = report.SOPClassUID
        report.PredecessorDocumentsSequence = [_build_reference(predecessor)]
    report.update(_build_content(stored.document))
    return report


def _build_reference(target: Mapping[str, str] | Dataset) -> Dataset:
    study_uid, series_uid, class_uid, instance_uid = (target.get(key) for key in _REFERENCE_KEYS)
    instance = build_dataset(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)
    series = build_dataset(SeriesInstanceUID=series_uid, ReferencedSOPSequence=[instance])
    return build_dataset(StudyInstanceUID=study_uid, ReferencedSeriesSequence=[series])


def _build_container(name: Code, items: Iterable[sr.ContentItem], **options: Any) -> sr.ContentItem:
    options = options or {"relationship_type": _CONTAINS}
    container = sr.ContainerContentItem(name, is_content_continuous=False, **options)
    container.ContentSequence = sr.ContentSequence(list(items))
    return container


def _build_numeric_item(key: str, value: float) -> sr.ContentItem:
    measure = MEASURES[key]
    ucum = measure.unit.replace("°", "deg").replace("²", "2")
    unit = _UNITS.get(measure.unit) or Code(ucum, "UCUM", ucum)
    item = sr.NumContentItem(CODES[key], round(value, measure.decimals), unit, relationship_type=_CONTAINS)
    if key in _MID_WALL_KEYS:
        method = sr.CodeContentItem(
            codes.SCT.MeasurementMethod, codes.DCM.MyocardialMidlayerMethod, _MODIFIES
        )
        item.ContentSequence = sr.ContentSequence([method])
    return item


def _build_content(document: SummaryDocument) -> Dataset:
    items = {
        key: _build_numeric_item(key, value)
        for key in MEASURES
        if key in CODES and (value := document.get_measure(key)) is not None
    }
    sections = []
    if "bsa_m2" in items:
        sections.append(_build_container(codes.DCM.PatientCharacteristics, [items.pop("bsa_m2")]))
    groups: dict[str, dict[Code, list[sr.ContentItem]]] = {"lv": {}}
    for key, item in items.items():
        mode = _SPECKLE_MODE if MEASURES[key].group == "speckle strain" else _3D_MODE
        group = groups.setdefault(MEASURES[key].chamber or "lv", {})
        group.setdefault(mode, [sr.CodeContentItem(_IMAGE_MODE, mode, _MODIFIES)]).append(item)
    for chamber, modes in groups.items():
        site = sr.CodeContentItem(codes.SCT.FindingSite, _SITES[chamber], _MODIFIES)
        containers = (_build_container(codes.DCM.MeasurementGroup, group) for group in modes.values())
        sections.append(_build_container(codes.DCM.Findings, [site, *containers]))
    sentences = [
        "For research use only",
        "Corrected by the user" if document.edits else "Automatic",
        f"Status: {'; '.join([document.status, *document.reasons])}",
        *([f"Measured on: {document.caption}"] if document.caption else []),
        *(f"Note: {note.removesuffix('.')}" for note in document.notes),
    ]
    header = [
        sr.CodeContentItem(codes.DCM.ObserverType, codes.DCM.Device, _CONTEXT),
        sr.UIDRefContentItem(codes.DCM.DeviceObserverUID, generate_uid(document.version), _CONTEXT),
        sr.TextContentItem(codes.DCM.DeviceObserverName, "stream-lv", _CONTEXT),
        sr.TextContentItem(
            codes.DCM.Comment, escape_control_characters(". ".join(sentences) + "."), _CONTAINS
        ),
    ]
    return _build_container(
        codes.DCM.AdultEchocardiographyProcedureReport, [*header, *sections], template_id="5200"
    )
