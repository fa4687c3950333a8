"""The results under a directory, as rows that are reread only when their files change."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_lv.core.text import escape_control_characters
from stream_lv.corrections.corrector import has_unapplied_edits
from stream_lv.errors import InputError
from stream_lv.results import layout
from stream_lv.results.audit_log import AUDIT_LOG, get_current_directory, read_review
from stream_lv.results.edit_binding import EDITS_FILE
from stream_lv.results.stored import has_result, read_document

WORKLIST_MEASURES = ("edv_ml", "esv_ml", "ef_percent", "speckle_gls_percent", "gls_percent", "quality_score")
_MAX_DEPTH = 4
_WATCHED_FILES = (layout.SUMMARY, f"{layout.CORRECTED}/{layout.SUMMARY}", EDITS_FILE, AUDIT_LOG)


@dataclass(frozen=True)
class _IndexEntry:
    directory: Path
    file_versions: tuple[tuple[int, int] | None, ...]
    row_json: str


class Worklist:
    """Requests name a case by its ID, which this index maps to a directory. They never supply a path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._entries: dict[str, _IndexEntry] = {}
        self._lock = threading.Lock()

    def read_json(self) -> bytes:
        """Scan the directory, and return the JSON array of rows in the order of their directories' names."""
        with self._lock:
            entries = {}
            for path in sorted(_find_result_directories(str(self.directory), _MAX_DEPTH)):
                name = path[len(str(self.directory)) :].lstrip(os.sep) or self.directory.name
                case_id = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
                versions = tuple(_get_file_version(f"{path}/{file_name}") for file_name in _WATCHED_FILES)
                entry = self._entries.get(case_id)
                if entry is None or entry.file_versions != versions:
                    row = {"id": case_id, "result": escape_control_characters(name)} | self._read_row(
                        Path(path)
                    )
                    row["version"] = hashlib.sha256(repr(versions[:2]).encode()).hexdigest()[:12]
                    entry = _IndexEntry(Path(path), versions, json.dumps(row))
                entries[case_id] = entry
            self._entries = entries
            return f"[{','.join(entry.row_json for entry in entries.values())}]".encode()

    def find_directory(self, case_id: str) -> Path | None:
        """None for an unknown ID. Raises `InputError` for a result that links to a file elsewhere."""
        if case_id not in self._entries:
            self.read_json()
        if entry := self._entries.get(case_id):
            self._check_contained(entry.directory)
        return entry.directory if entry else None

    def _check_contained(self, directory: Path) -> None:
        parents = [directory, *filter(Path.is_dir, [directory / layout.CORRECTED])]
        links = [Path(child) for parent in parents for child in os.scandir(parent) if child.is_symlink()]
        if not all(path.resolve().is_relative_to(self.directory) for path in [directory, *links]):
            raise InputError("this result holds a symbolic link to a file outside the served directory")

    def _read_row(self, directory: Path) -> dict[str, Any]:
        try:
            self._check_contained(directory)
            has_result(directory)
            current_directory = get_current_directory(directory)
            summary, review = read_document(current_directory), read_review(directory)
            modified_s = (directory / layout.SUMMARY).stat().st_mtime
        except (InputError, OSError) as error:
            return {
                "name": "",
                "status": "failed",
                "reasons": [str(error)],
                "review": "unreviewed",
                "reader": "",
            }
        reasons = [*summary.reasons, *[f"{EDITS_FILE} is not applied"] * has_unapplied_edits(directory)]
        return {
            "name": escape_control_characters(summary.heading),
            "status": summary.status,
            "reasons": reasons,
            **{key: summary.get_measure(key) for key in WORKLIST_MEASURES},
            "corrected": current_directory != directory,
            "review": review.state,
            "reader": review.reader,
            "modified_s": round(modified_s),
        }


def _get_file_version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _find_result_directories(path: str, depth: int) -> Iterator[str]:
    """Hidden directories, which hold unfinished results, and symbolic links are skipped."""
    if os.path.isfile(f"{path}/{layout.SUMMARY}"):
        yield path
    elif depth and not os.path.exists(f"{path}/{layout.FRAMES}"):
        try:
            children = [child for child in os.scandir(path) if child.is_dir(follow_symlinks=False)]
        except OSError:
            return
        for child in children:
            if not child.name.startswith("."):
                yield from _find_result_directories(child.path, depth - 1)
