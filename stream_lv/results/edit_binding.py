"""The binding of `edits.json` to the images and the spacing that its points refer to."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from stream_lv.core.settings import Settings
from stream_lv.results import layout

EDITS_FILE = "edits.json"


class EditBinding(Settings):
    """The `recording` key of `edits.json`.

    Attributes
    ----------
    fingerprint
        That of the images, or the hash of `surfaces.bin` where no images were recorded.
    spacing_mm
        The spacing override that the images were read with, in array order.
    """

    fingerprint: str
    spacing_mm: tuple[float, float, float] | None = None


def compute_edit_binding(result_directory: Path) -> EditBinding:
    """The binding of edits that are made on this result."""
    source = json.loads((result_directory / layout.SUMMARY).read_bytes())["source"]
    if source and source["fingerprint"]:
        return EditBinding(fingerprint=source["fingerprint"], spacing_mm=source["spacing_mm"])
    with open(result_directory / layout.SURFACES, "rb") as file:
        return EditBinding(fingerprint=hashlib.file_digest(file, "sha256").hexdigest())


def write_edits_text(path: Path, text: str) -> None:
    """Replace an edits file atomically, so that a crash cannot lose earlier edits."""
    temporary_path = path.with_name(path.name + ".part")
    with open(temporary_path, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def bind_edits(result_directory: Path) -> None:
    """Bind an unbound `edits.json` to the result beside it. Call this before that result is replaced.

    Nothing happens where the edits or the summary are missing or invalid.
    """
    path = result_directory / EDITS_FILE
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        if "recording" not in content:
            content["recording"] = compute_edit_binding(result_directory).model_dump()
            write_edits_text(path, json.dumps(content, indent=1))
