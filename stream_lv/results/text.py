"""A result as plain text."""

from typing import Any

from stream_lv.core.summary import SummaryDocument
from stream_lv.core.text import escape_control_characters
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.segments import SEGMENTS

_LABEL_WIDTH = max(len(measure.label) for measure in MEASURES.values()) + 1


def format_measure(key: str, value: float | None) -> str:
    """One of `MEASURES`, without its unit."""
    return "–" if value is None else f"{value:z.{MEASURES[key].decimals}f}"


def format_summary(summary: SummaryDocument | dict[str, Any]) -> str:
    """The status, its reasons, the measures and the notes, as lines for a terminal."""
    document = SummaryDocument.model_validate(summary)
    lines = [f"Status: {document.status}", *(f"  - {reason}" for reason in document.reasons)]
    for key, measure in MEASURES.items():
        if (value := document.get_measure(key)) is not None:
            line = f"{measure.label:<{_LABEL_WIDTH}}{format_measure(key, value):>7} {measure.unit}"
            lines.append(line.rstrip())
    if document.weakest_segment:
        qualifier = "" if document.segments_oriented else " (orientation uncertain)"
        lines.append(
            f"{'Weakest segment':<{_LABEL_WIDTH}}{SEGMENTS[document.weakest_segment - 1].name}{qualifier}"
        )
    counts = [f"{document.frames} frames", f"{document.frames_dropped} dropped"]
    counts += [f"{document.frames_missing} missing"] * bool(document.frames_missing)
    lines.append("; ".join(filter(None, [", ".join(counts), document.caption])))
    lines += [f"Note: {note}" for note in document.notes]
    return "\n".join(map(escape_control_characters, lines))
