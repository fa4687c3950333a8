"""A watched directory. It is polled, which also works on network shares, and its files are only ever read."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from stream_lv.errors import InputError
from stream_lv.files import Recording
from stream_lv.files.dicom import DicomFile
from stream_lv.files.directories import is_input, is_single_input, walk_directories
from stream_lv.files.limits import MAX_HEADER_BYTES
from stream_lv.files.qlab import is_qlab
from stream_lv.files.recording import TruncatedFileError, wrap_read_errors
from stream_lv.scanner.logger import log
from stream_lv.scanner.output_directory import HAS_RESULT
from stream_lv.scanner.scheduler import AnalysisScheduler, is_bad_input

_MIN_SCAN_INTERVAL_S = 0.1
_MAX_SCAN_CPU_FRACTION = 0.01
"""Scans are spaced to use at most this fraction of a core, up to `_MAX_SCAN_INTERVAL_S`."""
_MAX_SCAN_INTERVAL_S = 30.0
_GROWTH_POLL_S = 0.005
_SOURCE_NAME = "watched directory"
_MIN_UNWRITTEN_VOXELS = 16
_DETACHED_SUFFIXES = (".mhd", ".nhdr")
_DATA_FILE = re.compile(rb"^(?:data ?file:|ElementDataFile *=)(.+)$", re.MULTILINE)


@dataclass
class _WatchedFile:
    """An `incomplete` file is read again after the idle timeout. A `single volume` may be part of a loop."""

    version: str | None
    changed_s: float
    state: Literal["new", "incomplete", "single volume", "growing", "done"] = "new"


class DirectoryWatcher:
    def __init__(self, directory: Path, scheduler: AnalysisScheduler) -> None:
        if not directory.is_dir():
            raise InputError(f"--watch {directory}: there is no such directory")
        self.address = self._directory = directory.resolve()
        if self._directory.is_relative_to(scheduler.output.path):
            raise InputError("the watched directory must not be --out, or lie inside it")
        self._scheduler, self._output = scheduler, scheduler.output
        self._files: dict[str, _WatchedFile] = {}
        self._next_scan_s = 0.0
        self._exists = True

    def poll(self) -> None:
        if time.monotonic() < self._next_scan_s:
            return
        if self._exists != self._directory.is_dir():
            self._exists = not self._exists
            log.warning(
                "%s %s",
                self._directory,
                "is available again" if self._exists else "is missing; waiting for it",
            )
        start_s = time.thread_time()
        directories = self._scan()
        interval_s = min((time.thread_time() - start_s) / _MAX_SCAN_CPU_FRACTION, _MAX_SCAN_INTERVAL_S)
        for directory, names in directories.items():
            for name in names:
                self._process_file(Path(name), self._files[name])
            self._process_directory(Path(directory), names)
        self._next_scan_s = time.monotonic() + max(
            _MIN_SCAN_INTERVAL_S, interval_s / (10 if directories else 1)
        )

    def close(self) -> None:
        """Unprocessed files are found again at the next start."""

    def _scan(self) -> dict[str, list[str]]:
        """Update the files' versions. Returns the files of each directory that has unprocessed ones."""
        files, directories, now = {}, {}, time.monotonic()
        for directory, names in walk_directories(self._directory, skip=self._output.path):
            paths = [os.path.join(directory, name) for name in names]
            for path in paths:
                file, version = self._files.get(path), _get_file_version(path)
                changed = file is None or (file.version != version and file.state != "growing")
                files[path] = _WatchedFile(version, now) if file is None or changed else file
            if any(files[path].state != "done" for path in paths):
                directories[directory] = paths
        self._files = files
        return directories

    def _process_file(self, path: Path, file: _WatchedFile) -> None:
        unchanged_s = time.monotonic() - file.changed_s
        timed_out = unchanged_s >= self._scheduler.settings.idle_s
        if not (file.state == "new" or (file.state == "incomplete" and timed_out)):
            return
        outcome = self._output.get_input_state(path, file.version or "").outcome
        if outcome in HAS_RESULT or not is_input(path):
            file.state = "done"
            return
        if unchanged_s < _MIN_SCAN_INTERVAL_S and not _is_qlab(
            path
        ):  # other formats can be slow to open repeatedly
            return
        try:
            recording = self._scheduler.read(path)
            _check_not_preallocated(recording)
            if len(recording) == 1 and path.parent != self._directory:
                file.state = "single volume"
            else:
                file.state = "done"
                self._submit(recording, partial(_get_file_version, str(path)), file.version)
        except InputError as error:
            file.state = "done" if timed_out else "incomplete"
            if timed_out and not is_bad_input(error):
                retry = partial(setattr, file, "state", "new")
                self._scheduler.record_failure(path, error, retry, file.version or "")
            elif timed_out and outcome != "refused":
                self._output.log_outcome(path, "refused", str(error), version=file.version or "")
            elif isinstance(error, TruncatedFileError) and not timed_out and _is_qlab(path):
                self._track_growing_file(path, file)

    def _process_directory(self, directory: Path, names: list[str]) -> None:
        """After the idle timeout, a directory's single volumes are one loop, or else separate inputs."""
        files = {name: self._files[name] for name in names}
        single_volumes = [name for name, file in files.items() if file.state == "single volume"]
        unchanged_s = time.monotonic() - max(file.changed_s for file in files.values())
        if not single_volumes or unchanged_s < self._scheduler.settings.idle_s:
            return
        for name in single_volumes:
            files[name].state = "done"
        version = _get_directory_version(directory)
        if not is_single_input(directory):
            for name in single_volumes:
                self._submit(Path(name), partial(_get_file_version, name), files[name].version)
        elif self._output.get_input_state(directory, version or "").outcome not in (*HAS_RESULT, "refused"):
            self._submit(directory, partial(_get_directory_version, directory), version)

    def _submit(
        self, source: Path | Recording, get_version: partial[str | None], version: str | None
    ) -> None:
        label = _get_label(source if isinstance(source, Path) else source.path)

        def analyze() -> None:
            if not self._scheduler.stopping.is_set():
                self._scheduler.analyze(source, label, _SOURCE_NAME, get_version=get_version, version=version)

        self._scheduler.submit_serial(analyze)

    def _track_growing_file(self, path: Path, file: _WatchedFile) -> None:
        """Track a QLAB file's volumes as their bytes arrive."""
        scheduler, version = self._scheduler, partial(_get_file_version, str(path))

        def wait() -> bool:
            if version() != file.version:
                file.version, file.changed_s = version(), time.monotonic()
            growing = time.monotonic() - file.changed_s < scheduler.settings.idle_s
            return growing and not scheduler.stopping.wait(_GROWTH_POLL_S)

        def analyze_recording(recording: Recording) -> None:
            try:
                scheduler.analyze(
                    recording, _get_label(path), _SOURCE_NAME, get_version=version, growing=True
                )
            finally:
                scheduler.live_slots.release()
                file.state = "incomplete"  # after the timeout, it is found analyzed or the cause is recorded

        with suppress(InputError):
            recording = scheduler.read(path, wait)
            if scheduler.live_slots.acquire(blocking=False):
                file.state = "growing"
                scheduler.submit_concurrent(partial(analyze_recording, recording))


def _get_file_version(path: str) -> str | None:
    """The size and modification time of a file and of its detached data file. None if it is missing."""
    try:
        stats = [os.stat(path)]
        if path.lower().endswith(_DETACHED_SUFFIXES):
            stats += map(os.stat, filter(os.path.exists, _list_data_files(path, stats[0].st_mtime_ns)))
    except OSError:
        return None
    return " ".join(f"{stat.st_size}@{stat.st_mtime_ns}" for stat in stats)


@lru_cache(maxsize=4096)
def _list_data_files(header: str, _changed_ns: int) -> list[str]:
    """The data file of a detached header. The readers reject the header until that file is complete."""
    with open(header, "rb") as file:
        names = _DATA_FILE.findall(file.read(MAX_HEADER_BYTES))
    return [
        os.path.join(os.path.dirname(header), name.decode(errors="replace").strip()) for name in names[:1]
    ]


def _get_directory_version(directory: Path) -> str | None:
    try:
        stats = [entry.stat() for entry in directory.iterdir() if entry.is_file()]
        return f"{sum(stat.st_size for stat in stats)}@{max(stat.st_mtime_ns for stat in stats)}"
    except OSError, ValueError:
        return None


def _is_qlab(path: Path) -> bool:
    with suppress(InputError), wrap_read_errors(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" and is_qlab(DicomFile(path))
    return False


def _check_not_preallocated(recording: Recording) -> None:
    """Raise if the file ends in zeros where image data belongs, as when a copy sets its length first.

    Valid loops also end in zeros, outside the sector. Those voxels are zero in the preceding frames too.
    """
    with wrap_read_errors(recording.path), recording.path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MIN_UNWRITTEN_VOXELS, 0))
        if any(file.read()):
            return
    last = recording[-1].voxels.ravel() != 0
    if last.any():
        tail_start = len(last) - int(last[::-1].argmax())
        tails = [frame.voxels.ravel()[tail_start:] != 0 for frame in recording[-4:-1]]
        if not tails or np.all(tails, axis=0).sum() < _MIN_UNWRITTEN_VOXELS:
            return
    raise InputError("it ends in zeros in place of image data, as an unfinished copy does. Copy it again.")


def _get_label(path: Path) -> str:
    return path.name.removesuffix(".gz").rpartition(".")[0].removesuffix(".seq") or path.name
