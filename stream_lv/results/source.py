"""Locating a result's images.

Directory names often identify patients, so a result stores only the recording's file name and fingerprint.
The full path is kept in the user's state directory.
"""

import glob
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_lv.core.summary import SourceRecord
from stream_lv.files.fingerprint import compute_fingerprint

_MAX_WILDCARDS = 3


@dataclass(frozen=True)
class SourceReference:
    """A recording, with the overrides that it was read with.

    Attributes
    ----------
    spacing_mm
        In array order (z, y, x).
    fingerprint
        That of the images which were tracked. With None, it is computed from the file's current content.
    """

    path: Path
    spacing_mm: tuple[float, float, float] | None = None
    frame_rate: float | None = None
    fingerprint: str | None = None

    def to_record(self, result_directory: Path) -> SourceRecord:
        path = Path(self.path).resolve()
        name = None if path.is_dir() else path.name
        pattern = None
        if relative := _get_relative_path(path, result_directory):
            parts = [part if part == ".." else "*" for part in relative.parts]
            pattern = "/".join([*parts[:-1], glob.escape(name)] if name else parts) or "."
        return SourceRecord(
            name=name,
            relative=pattern,
            spacing_mm=self.spacing_mm,
            frame_rate=self.frame_rate,
            fingerprint=self.fingerprint or compute_fingerprint(path),
        )

    def redact_directories(self, text: str) -> str:
        """`text`, such as an error message, without the recording's directory before a file name."""
        for path in (Path(self.path).resolve(), Path(self.path)):
            directory = path if path.is_dir() else path.parent
            if directory.name:
                text = re.sub(rf"(?<![\w./\\]){re.escape(str(directory))}([/\\]|: )", "", text)
        return text


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A graph's tables without `source.path` and `recorder.out`, which do not affect the measures."""
    path_keys = {"source": "path", "recorder": "out"}
    redacted = dict(settings)
    for node, table in settings.items():
        if isinstance(table, Mapping) and (key := path_keys.get(table.get("type", node))) in table:
            redacted[node] = {**table, key: None}
    return redacted


def _get_relative_path(path: Path, result_directory: Path) -> Path | None:
    start = result_directory.resolve()
    return path.relative_to(start, walk_up=True) if path.anchor == start.anchor else None


def _get_location_file(fingerprint: str, result_directory: Path) -> Path:
    from platformdirs import user_state_path

    key = hashlib.sha256(os.fsencode(result_directory.resolve())).hexdigest()[:16]
    return user_state_path("stream-lv", appauthor=False) / "locations" / fingerprint / f"{key}.json"


def save_location(record: SourceRecord, result_directory: Path, path: Path) -> None:
    """Store the absolute and the relative path, so that the result can move alone or with its images."""
    path = Path(path).resolve()
    if record.fingerprint is None or path.parent == result_directory.resolve():
        return
    file = _get_location_file(record.fingerprint, result_directory)
    try:
        file.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(exist_ok=True)
        temporary_path = file.with_suffix(f".{os.getpid()}")
        paths = filter(None, [path, _get_relative_path(path, result_directory)])
        temporary_path.write_text(json.dumps(list(map(str, paths))), encoding="utf-8")
        temporary_path.replace(file)
    except OSError as error:
        logging.getLogger(__name__).warning(
            "Cannot store the images' location (%s). Commands may need --images for this result.", error
        )


def _list_known_paths(record: SourceRecord, result_directory: Path) -> Iterator[Path]:
    """The locations stored for this result or, if it has moved, for any result of the same images."""
    locations: list[str] = []
    if record.path:  # format 1
        locations += filter(None, [record.relative, record.path])
    if record.fingerprint:
        own_file = _get_location_file(record.fingerprint, result_directory)
        for file in [own_file] if os.path.exists(own_file) else sorted(own_file.parent.glob("*.json")):
            with suppress(OSError, ValueError):
                locations += json.loads(file.read_bytes())
    return ((result_directory.resolve() / location).resolve() for location in locations)


def _list_pattern_matches(record: SourceRecord, result_directory: Path) -> Iterator[Path]:
    if record.relative and not record.path and record.relative.split("/").count("*") <= _MAX_WILDCARDS:
        start = result_directory.resolve()
        for match in glob.iglob(record.relative, root_dir=start):
            yield (start / match).resolve()


def find_source(record: SourceRecord, result_directory: Path) -> SourceReference:
    """The recording with the record's fingerprint. If none is found, `path` is its last known location."""

    def is_match(path: Path) -> bool:
        return path.exists() and record.fingerprint in (None, compute_fingerprint(path))

    known_paths = list(dict.fromkeys(_list_known_paths(record, result_directory)))
    path = (
        next(filter(is_match, known_paths), None)
        or next(filter(is_match, _list_pattern_matches(record, result_directory)), None)
        or next(filter(Path.exists, known_paths), None)
        or next(iter(known_paths), result_directory / (record.name or "images"))
    )
    return SourceReference(path, record.spacing_mm, record.frame_rate, record.fingerprint)
