"""The append-only log of a result's edits and decisions, and the review state that follows from it."""

import getpass
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

import stream_lv
from stream_lv.results import layout

AUDIT_LOG = "audit.jsonl"

AuditAction = Literal["edit", "undo", "redo", "replay", "accept", "reject"]
ReviewState = Literal["unreviewed", "edited", "accepted", "rejected"]


class AuditEntry(BaseModel, frozen=True):
    """One line of the log.

    Attributes
    ----------
    edit
        The edit that was added or removed, as in `edits.json`.
    before, after
        The measures, by their keys in `summary.json`.
    summary_sha256
        For a decision, the hash of the `summary.json` that it applies to.
    """

    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    reader: str
    action: AuditAction
    version: str = stream_lv.__version__
    comment: str = ""
    edit: dict[str, Any] | None = None
    edit_count: int
    before: dict[str, float | None]
    after: dict[str, float | None]
    summary_sha256: str | None = None


@dataclass(frozen=True)
class Review:
    """A result's review state, with the reader and the comment of the entry that set it."""

    state: ReviewState = "unreviewed"
    reader: str = ""
    comment: str = ""


def get_default_reader() -> str:
    """The account name, for interfaces that do not ask for the reader's name."""
    try:
        return getpass.getuser()
    except OSError:
        return "unknown"


def get_current_directory(result_directory: Path) -> Path:
    """The directory of the corrected result if there is one, or else `result_directory`."""
    corrected = result_directory / layout.CORRECTED
    return corrected if (corrected / layout.SUMMARY).is_file() else result_directory


def hash_current_summary(result_directory: Path) -> str:
    return hashlib.sha256((get_current_directory(result_directory) / layout.SUMMARY).read_bytes()).hexdigest()


def append_audit_entry(result_directory: Path, entry: AuditEntry) -> None:
    """Append one line and flush it to disk. A line that a crash truncated is terminated first."""
    with open(result_directory / AUDIT_LOG, "a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(separator + entry.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_audit_log(result_directory: Path) -> list[AuditEntry]:
    """The entries, oldest first. Lines that a crash truncated are skipped."""
    entries = []
    with suppress(FileNotFoundError), open(result_directory / AUDIT_LOG, "rb") as file:
        for line in file:
            with suppress(ValidationError):
                entries.append(AuditEntry.model_validate_json(line))
    return entries


def read_review(result_directory: Path) -> Review:
    """The review state. A decision holds only while it is the last entry and its summary is unchanged."""
    entries = read_audit_log(result_directory)
    last = entries[-1] if entries else None
    if last and last.summary_sha256 and last.summary_sha256 == hash_current_summary(result_directory):
        return Review("accepted" if last.action == "accept" else "rejected", last.reader, last.comment)
    if get_current_directory(result_directory) != result_directory or (
        last and last.edit_count and not last.summary_sha256
    ):
        editors = [entry.reader for entry in entries if not entry.summary_sha256]
        return Review("edited", editors[-1] if editors else "")
    return Review()
