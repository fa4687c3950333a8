"""A listener's `--out`: results are published atomically and once, and every input's outcome is recorded."""

import hashlib
import itertools
import json
import logging
import re
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from stream_lv.core.summary import SummaryDocument
from stream_lv.core.text import escape_control_characters
from stream_lv.errors import InputError
from stream_lv.files.fingerprint import LoopFingerprint
from stream_lv.results.stored import load
from stream_lv.scanner.database import InputState, ListenerDatabase
from stream_lv.scanner.ingest_log import IngestEvent, IngestOutcome
from stream_lv.scanner.logger import log
from stream_lv.scanner.nrrd_stream_writer import finalize_recording

HAS_RESULT = ("analysed", "duplicate")

_FINGERPRINT_FILE = ".fingerprint.json"
_IDENTITY_ATTRIBUTES = ("PatientID", "PatientName", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_IDENTITY_CONFLICT = "the patient identity conflicts with that of {}, which has the same images"


def format_time_label() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}"


def compute_patient_digest(attributes: Mapping[str, str]) -> str:
    """Changes with any part of the patient's identity. Empty without a patient ID or name."""
    values = [attributes.get(key, "").strip("^= ") for key in _IDENTITY_ATTRIBUTES]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest() if any(values[:2]) else ""


class OutputDirectory:
    """The directory `path`, locked by one listener at a time.

    A result is built in a hidden staging directory and renamed when it is complete. Its name ends in the
    loop's fingerprint. With `deliver_reports`, each result that has a DICOM study is queued for the PACS.
    """

    def __init__(self, path: Path, min_free_bytes: int, deliver_reports: bool = False) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._min_free_bytes = path.resolve(), min_free_bytes
        self._deliver_reports, self._lock = deliver_reports, threading.RLock()
        self._file_lock = FileLock(self.path / ".lock", thread_local=False)
        try:
            self._file_lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another listener is using {path}. Give this one its own --out.") from None
        self.database = ListenerDatabase(self.path)
        self._resolve_staged_results()
        for directory in self.path.glob(".working-*"):
            shutil.rmtree(directory)
        for directory in self.path.glob(".live-*"):
            self._archive_unfinished(directory)

    def close(self) -> None:
        self.database.close()
        self._file_lock.release()

    def has_free_space(self) -> bool:
        """For images and live meshes."""
        return shutil.disk_usage(self.path).free >= self._min_free_bytes

    def has_free_space_for_measures(self) -> bool:
        return shutil.disk_usage(self.path).free >= min(self._min_free_bytes // 10, 200 * 10**6)

    @property
    def disk_full_message(self) -> str:
        return f"less than {self._min_free_bytes / 1e9:g} GB of disk is free (--min-free-gb)"

    def allocate_staging_path(self, *, repeatable: bool = True) -> Path:
        """Where to build a result. After a kill, the directory is deleted if the work is `repeatable`."""
        return (
            self.path / f".{'working' if repeatable else 'live'}-{format_time_label()}-{secrets.token_hex(4)}"
        )

    def resolve_duplicate(
        self,
        source: Path | str,
        fingerprint: LoopFingerprint,
        attributes: Mapping[str, str],
        version: str = "",
    ) -> bool:
        """If this loop has a result under the same patient, or names no patient, record it as a duplicate."""
        with self._lock:
            self._resolve_staged_results()
            if self.get_input_state(source, version).outcome in HAS_RESULT:
                return True
            patient_digest = compute_patient_digest(attributes)
            for name, known_digest in self._find_results(fingerprint).items():
                if patient_digest in ("", known_digest):
                    self.log_outcome(source, "duplicate", result=name, version=version)
                    return True
            return False

    def publish(
        self,
        staging_directory: Path,
        source: Path | str,
        label: str,
        summary: SummaryDocument,
        fingerprint: LoopFingerprint | None = None,
        attributes: dict[str, str] | None = None,
        version: str = "",
    ) -> None:
        """Rename a finished result. Without `fingerprint`, it is never a duplicate."""
        label = re.sub(r"[^0-9A-Za-z_À-ɏ]+", "-", label).strip("-")[:60] or "loop"
        suffix, attributes = fingerprint or secrets.token_hex(6), attributes or {}
        names = (f"{label}-{n}-{suffix}" if n > 1 else f"{label}-{suffix}" for n in itertools.count(1))
        details = [_format_headline(summary), *summary.notes]
        with self._lock:
            if fingerprint:
                if self.resolve_duplicate(source, fingerprint, attributes, version):
                    shutil.rmtree(staging_directory)
                    return
                if conflicts := [name for name, digest in self._find_results(fingerprint).items() if digest]:
                    details.insert(0, _IDENTITY_CONFLICT.format(", ".join(conflicts)))
                (staging_directory / _FINGERPRINT_FILE).write_text(json.dumps(fingerprint.to_json()))
            name = next(name for name in names if not (self.path / name).exists())
            event = self.create_event(source, "analysed", "; ".join(details), name, summary.status, version)
            deliver = self._deliver_reports and summary.status != "no-lv" and "StudyInstanceUID" in attributes
            self.database.stage_result(
                event, compute_patient_digest(attributes), attributes if deliver else None
            )
            staging_directory.rename(self.path / name)
            self._resolve_staged_results()

    def get_input_state(self, source: Path | str, version: str = "") -> InputState:
        return self.database.get_input_state(self._get_input_name(source), version)

    def create_event(
        self,
        source: Path | str,
        outcome: IngestOutcome,
        detail: str = "",
        result: str = "",
        status: str = "",
        version: str = "",
    ) -> IngestEvent:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        detail = escape_control_characters(detail.removeprefix(f"{source}: "))
        return IngestEvent(now, self._get_input_name(source), version, outcome, result, status, detail)

    def log_outcome(
        self, source: Path | str, outcome: IngestOutcome, detail: str = "", **columns: str
    ) -> None:
        """Record an event, and log it. `columns` are further arguments of `create_event`."""
        log_event(event := self.create_event(source, outcome, detail, **columns))
        try:
            self.database.record_event(event)
        except (
            sqlite3.Error
        ) as error:  # the input stays pending, and its fingerprint prevents a second result
            log.warning("cannot record the outcome: %s", error)

    def _resolve_staged_results(self) -> None:
        """Commit those that were renamed. A kill or a full disk may have interrupted `publish`."""
        for name in self.database.list_staged_results():
            if (self.path / name).exists():
                log_event(self.database.commit_result(name))
            else:
                self.database.discard_result(name)

    def _find_results(self, fingerprint: LoopFingerprint) -> dict[str, str]:
        """The patient digest of each result of this loop, by the result's name."""
        digests = {}
        for directory in sorted(self.path.glob(f"*-{fingerprint}")):
            try:
                stored = json.loads((directory / _FINGERPRINT_FILE).read_bytes())
            except OSError, ValueError:
                continue
            if fingerprint.matches({"voxels": str(fingerprint), **stored}):
                digest = self.database.get_patient_digest(directory.name)
                digests[directory.name] = _read_patient_digest(directory) if digest is None else digest
        return digests

    def _archive_unfinished(self, directory: Path) -> None:
        """A live stream cannot be received again, so its partial result is kept."""
        detail = "the listener was killed during this stream; what it had written is kept"
        try:
            if images := finalize_recording(directory):
                detail += f", and {images.name} can be tracked or replayed"
        except (OSError, ValueError) as error:
            detail += f", but its recording cannot be finalized: {error}"
        (self.path / ".unfinished").mkdir(exist_ok=True)
        self.log_outcome(directory.rename(self.path / ".unfinished" / directory.name[1:]), "failed", detail)

    def _get_input_name(self, source: Path | str) -> str:
        if isinstance(source, Path) and source.is_relative_to(self.path):
            source = source.relative_to(self.path).as_posix()
        return escape_control_characters(str(source))


def log_event(event: IngestEvent) -> None:
    is_problem = (
        event.outcome in ("failed", "turned away", "not sent") or "identity conflicts" in event.detail
    )
    details = "; ".join(filter(None, [event.result, event.status, event.detail]))
    message = ": ".join(filter(None, [event.input, event.outcome, details]))
    log.log(logging.WARNING if is_problem else logging.INFO, "%s", message)


def _read_patient_digest(result_directory: Path) -> str:
    try:
        return compute_patient_digest(load(result_directory).images().attributes)
    except InputError:
        return ""


def _format_headline(summary: SummaryDocument) -> str:
    parts = [f"{summary.frames} frames"]
    for count, label in (summary.frames_dropped, "dropped"), (summary.frames_missing, "missing"):
        if count:
            parts.append(f"{count} {label}")
    for label, key, unit in ("EDV", "edv_ml", " ml"), ("ESV", "esv_ml", " ml"), ("EF", "ef_percent", "%"):
        if (value := summary.get_measure(key)) is not None:
            parts.append(f"{label} {value:.1f}{unit}")
    return ", ".join(parts)
