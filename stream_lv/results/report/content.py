"""The text and the bull's-eyes that the HTML and PDF reports share."""

from dataclasses import dataclass

import numpy as np

from stream_lv.core.summary import SummaryDocument
from stream_lv.core.text import escape_control_characters
from stream_lv.measures.beat import MEASURES
from stream_lv.results.bulls_eye import SEGMENT_SCALES, SegmentScale
from stream_lv.results.text import format_measure

_STATUS_TITLES = {
    "ok": "Tracking quality: no problem detected",
    "review": "Tracking quality: review this result",
    "no-lv": "No left ventricle found",
}
_GROUP_TITLES = {
    "volume": "Volumes",
    "index": "Indexed to body surface area",
    "speckle strain": "Speckle tracking",
    "surface strain": "Surface strain",
    "size": "Size",
    "timing": "Timing",
}
DISCLAIMER = "For research use only, not for diagnosis."


@dataclass(frozen=True)
class MeasureRow:
    key: str
    label: str
    value: str
    unit: str
    normal_range: str


class ReportContent:
    """A summary as display text.

    Attributes
    ----------
    groups
        The measures that have values, by the title of their group.
    footnotes
        The reasons for null measures, and the sources of the normal ranges.
    bulls_eyes
        (17,) values for each scale that has any.
    """

    def __init__(self, document: SummaryDocument) -> None:
        self.heading = escape_control_characters(document.heading)
        self.subheading = " · ".join(_list_details(document))
        self.status_title = _STATUS_TITLES[document.status]
        self.status_text = " ".join(_list_status_sentences(document))
        self.reasons = [_capitalize(reason) for reason in document.reasons]
        self.notes = [f"Note: {note.removesuffix('.')}." for note in document.notes]
        self.rows = {key: _build_measure_row(document, key) for key in MEASURES}
        self.groups: dict[str, list[MeasureRow]] = {}
        for group, title in _GROUP_TITLES.items():
            keys = [key for key, measure in MEASURES.items() if measure.group == group]
            if rows := [self.rows[key] for key in keys if document.get_measure(key) is not None]:
                self.groups[title] = rows
        self.footnotes = [] if document.status == "no-lv" else _list_footnotes(document)
        self.bulls_eyes: dict[SegmentScale, np.ndarray] = {}
        for scale in SEGMENT_SCALES:
            values = np.array([getattr(segment, scale.key) for segment in document.segments], float)
            if np.isfinite(values).any():
                self.bulls_eyes[scale] = values


def _capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def _list_details(document: SummaryDocument) -> list[str]:
    patient, frame_count = document.patient, document.frames
    details = [
        f"{frame_count} frame{'s' * (frame_count != 1)}",
        document.frames_dropped and f"{document.frames_dropped} dropped",
        document.frames_missing and f"{document.frames_missing} missing",
        document.caption,
        patient.sex and {"F": "female", "M": "male"}[patient.sex],
        patient.age_years is not None and f"{patient.age_years:.3g} years",
        patient.height_m and f"{100 * patient.height_m:.0f} cm",
        patient.weight_kg and f"{patient.weight_kg:.4g} kg",
    ]
    return [str(detail) for detail in details if detail]


def _list_status_sentences(document: SummaryDocument) -> list[str]:
    sentences = ["This rates the tracking, not the heart."] * (document.status == "ok")
    if document.quality_score is not None:
        sentences.append(
            f"Quality score {document.quality_score:.2f}: the chance that EF is within 8 points."
        )
    if document.edits:
        sentences.append(f"Corrected by the user ({document.edits} edit{'s' * (document.edits != 1)}).")
    return sentences


def _build_measure_row(document: SummaryDocument, key: str) -> MeasureRow:
    normal_range = ""
    if limits := document.reference_limits.get(key):
        bounds = [f"{sign} {bound:g}" for sign, bound in (("≥", limits.lower), ("≤", limits.upper)) if bound]
        normal_range = f"normal {' and '.join(bounds)}"
    value = format_measure(key, document.get_measure(key))
    return MeasureRow(key, MEASURES[key].label, value, MEASURES[key].unit, normal_range)


def _list_footnotes(document: SummaryDocument) -> list[str]:
    labels_by_reason: dict[str, list[str]] = {}
    for key, reason in document.unavailable.items():
        labels_by_reason.setdefault(reason, []).append(
            MEASURES[key].label.lower() if key in MEASURES else key
        )
    footnotes = []
    for reason, labels in labels_by_reason.items():
        subject = f"{len(labels)} measures are omitted" if len(labels) > 7 else f"No {', '.join(labels)}"
        footnotes.append(f"{subject}: {reason}.")
    sources = dict.fromkeys(limits.source for limits in document.reference_limits.values())
    return footnotes + [f"Normal ranges: {source.removesuffix('.')}." for source in sources]
