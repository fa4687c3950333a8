"""Received DICOM objects: stored before they are acknowledged, and processed once, across restarts.

.received/incoming/*        partial transfers; deleted at the next start
.received/TIME-N-SENDER.dcm an acknowledged object
.received/TIME-N-SERIES/    the volumes of one stream

An entry is pending until the database records it as analyzed, duplicate or refused.
"""

import hashlib
import itertools
import os
import secrets
import shutil
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from stream_lv.errors import InputError
from stream_lv.files import Recording
from stream_lv.files.dicom import DicomFile
from stream_lv.files.limits import MAX_SIDE
from stream_lv.files.recording import wrap_read_errors
from stream_lv.scanner.dicom.series import DicomSeries, SeriesVolume
from stream_lv.scanner.output_directory import HAS_RESULT, compute_patient_digest, format_time_label
from stream_lv.scanner.scheduler import AnalysisScheduler, is_bad_input

_EXPIRY_INTERVAL_S = 60.0


class IngestQueue:
    def __init__(self, scheduler: AnalysisScheduler) -> None:
        self._scheduler, self.output = scheduler, scheduler.output
        self._directory = self.output.path / ".received"
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self.incoming = self._directory / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(mode=0o700)
        _sync_directory(self.output.path)
        self._entry_numbers, self._run_id = itertools.count(), secrets.token_hex(2)
        self._series: dict[str, DicomSeries] = {}
        self._unreadable: dict[str, list[Path]] = {}
        self._lock = threading.RLock()
        self._next_expiry_s = 0.0
        finished = (*HAS_RESULT, "refused")
        pending = [path for path in self._list_entries() if self._get_outcome(path) not in finished]
        scheduler.submit_serial(partial(self._process_entries, pending))

    def accept(self, incoming_path: Path, sender: str, received_s: float) -> None:
        """Move a complete file out of `incoming`. Once this returns, the object survives a power failure."""
        with incoming_path.open("r+b") as file:
            os.fsync(file.fileno())
        path = incoming_path.rename(self._directory / f"{self._create_entry_name(_hash_text(sender))}.dcm")
        _sync_directory(self._directory)
        source_name = sender.removeprefix("dicom://").rpartition("@")[0]
        if _is_long_loop(path):
            self._scheduler.submit_serial(partial(self._analyze, path, source_name))
        elif recording := self._read_object(path):
            if len(recording) > 1:
                self._scheduler.submit_serial(partial(self._analyze, recording, source_name))
            else:
                self._add_volume(recording, source_name, received_s)

    def poll(self) -> None:
        with self._lock:
            for key, series in list(self._series.items()):
                series.release_volumes()
                if time.monotonic() - series.last_arrival_s >= self._scheduler.settings.idle_s:
                    self._end_series(key)
        if time.monotonic() >= self._next_expiry_s:
            self._next_expiry_s = time.monotonic() + _EXPIRY_INTERVAL_S
            self._delete_expired()

    def close(self) -> None:
        with self._lock:
            for key in list(self._series):
                self._end_series(key)

    def _read_object(self, path: Path) -> Recording | None:
        """None if it is refused, or has failed and is to be retried."""
        try:
            return self._scheduler.read(path)
        except Exception as error:
            self._record_error(path, error)
            return None

    def _record_error(self, path: Path, error: Exception) -> None:
        if is_bad_input(error):
            self.output.log_outcome(path, "refused", str(error))
            return
        # One retry serves all of a sender's unreadable objects, as they may be the volumes of a series.
        with self._lock:
            paths = self._unreadable.setdefault(sender_key := _get_entry_key(path), [])
            paths.append(path)
            retry = partial(self._retry_sender, sender_key) if len(paths) == 1 else None
        self._scheduler.record_failure(path, error, retry)

    def _retry_sender(self, sender_key: str) -> None:
        with self._lock:
            paths = self._unreadable.pop(sender_key)
        self._process_entries(paths)

    def _add_volume(self, recording: Recording, source_name: str, received_s: float) -> None:
        key = _compute_series_key(recording)
        try:
            volume = SeriesVolume(recording.attributes, recording[0], received_s)
        except Exception as error:
            return self._record_error(recording.path, error)
        with self._lock:
            series = self._series.get(key)
            if series and series.contains(volume):
                recording.path.unlink()
                return
            if series and not series.accepts(volume):
                self._end_series(key)
            if key not in self._series:
                directory = self._directory / self._create_entry_name(key)
                self._series[key] = DicomSeries(self._scheduler, directory, volume, source_name)
            self._series[key].add(volume, recording.path)

    def _end_series(self, key: str) -> None:
        self._scheduler.submit_concurrent(self._series.pop(key).finish)

    def _analyze(self, source: Path | Recording, source_name: str = "DICOM") -> None:
        path = source if isinstance(source, Path) else source.path
        self._scheduler.analyze(source, "-".join(path.name.split("-")[:2]), source_name)

    def _create_entry_name(self, key: str) -> str:
        return f"{format_time_label()}-{next(self._entry_numbers):06d}{self._run_id}-{key}"

    def _list_entries(self) -> list[Path]:
        return sorted(path for path in self._directory.iterdir() if path != self.incoming)

    def _get_outcome(self, path: Path) -> str | None:
        return self.output.get_input_state(path).outcome

    def _process_entries(self, paths: list[Path]) -> None:
        """Analyze stored entries. After a kill or a local fault, single volumes first join their series."""
        directories = [path for path in paths if path.is_dir()]
        series_directories = {_get_entry_key(path): path for path in directories}
        for path in filter(Path.is_file, paths):
            if (recording := self._read_object(path)) and len(recording) > 1:
                self._analyze(recording)
            elif recording:
                if (key := _compute_series_key(recording)) not in series_directories:
                    directories.append(self._directory / self._create_entry_name(key))
                    series_directories[key] = directories[-1]
                    directories[-1].mkdir(mode=0o700)
                path.rename(series_directories[key] / path.name)
        for directory in directories:
            self._analyze(directory) if any(directory.iterdir()) else directory.rmdir()

    def _delete_expired(self) -> None:
        """Only entries that have a result: a refused or failed object may be the only copy."""
        if (days := self._scheduler.settings.keep_days) is None:
            return
        for path in self._list_entries():
            with suppress(OSError):  # in use on Windows; retried at the next interval
                if (
                    time.time() - path.stat().st_mtime > days * 86_400
                    and self._get_outcome(path) in HAS_RESULT
                ):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_long_loop(path: Path) -> bool:
    """Whether it has more slices than one volume can, which take too long to sort while the sender waits."""
    with suppress(InputError), wrap_read_errors(path):
        return path.stat().st_size > 2**24 and int(DicomFile(path).header.NumberOfFrames) > MAX_SIDE
    return False


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def _get_entry_key(path: Path) -> str:
    """The hash of a file's sender, or of a directory's series."""
    return path.stem.rpartition("-")[2]


def _compute_series_key(recording: Recording) -> str:
    """Includes the patient, since Series Instance UIDs may be empty, or reused after a correction."""
    attributes = recording.attributes
    parts = (
        _get_entry_key(recording.path),
        attributes.get("SeriesInstanceUID"),
        compute_patient_digest(attributes),
    )
    return _hash_text(repr(parts))


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":  # Windows cannot open a directory, and journals the rename itself
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
