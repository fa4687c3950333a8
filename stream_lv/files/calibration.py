"""Whether the user has confirmed the scale and handedness of a format that rests on one source."""

import hashlib
from dataclasses import replace
from pathlib import Path

from platformdirs import user_state_path

from stream_lv.files.recording import RawRecording

_SCALE, _SCALE_AND_HANDEDNESS = "scale", "scale and handedness"


def _get_confirmation_path(scanner: str) -> Path:
    return (
        user_state_path("stream-lv") / "confirmed-formats" / hashlib.sha256(scanner.encode()).hexdigest()[:16]
    )


def describe_scanner(format_name: str, attributes: dict[str, str]) -> str:
    """What a confirmation applies to: a format, and the scanner model if the file states one."""
    model = attributes.get("ManufacturerModelName")
    return f"{format_name} ({ascii(model)[1:-1]})" if model else format_name


def save_confirmation(scanner: str, *, includes_handedness: bool) -> Path:
    path = _get_confirmation_path(scanner)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"{scanner}\n{_SCALE_AND_HANDEDNESS if includes_handedness else _SCALE}\n", encoding="utf-8"
    )
    return path


def apply_confirmation(recording: RawRecording) -> RawRecording:
    """`recording` with a reason for review and unknown handedness, unless the user has confirmed those."""
    scanner = describe_scanner(recording.format, recording.attributes)
    path = _get_confirmation_path(scanner)
    confirmed = path.read_text(encoding="utf-8").strip().rpartition("\n")[2] if path.is_file() else ""
    context = replace(recording.context, handedness_known=confirmed == _SCALE_AND_HANDEDNESS)
    recording = replace(recording, context=context)
    if confirmed in (_SCALE, _SCALE_AND_HANDEDNESS):
        return recording.add_note(
            f"A comparison with a Cartesian export confirmed this format's {confirmed}."
        )
    return recording.add_review_reason(
        f"the scale and handedness of {recording.format} files are unconfirmed; "
        "check them against a Cartesian export with `stream-lv compare`"
    )
