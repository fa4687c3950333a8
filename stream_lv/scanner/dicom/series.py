"""DICOM instances that hold one volume each, tracked as they arrive."""

import shutil
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.files.dicom import get_instance_number, get_instance_time_s
from stream_lv.files.fingerprint import LoopFingerprint
from stream_lv.scanner.logger import log
from stream_lv.scanner.scheduler import AnalysisScheduler
from stream_lv.scanner.stream_segment import StreamSegment

REORDER_TIMEOUT_S = 0.25
REORDER_BUFFER_SIZE = 4
"""An early volume is buffered for this long, or until this many others arrive."""


@dataclass(frozen=True)
class SeriesVolume:
    attributes: dict[str, str]
    frame: Frame
    received_s: float

    @property
    def instance_number(self) -> int | None:
        return get_instance_number(self.attributes)

    @cached_property
    def fingerprint(self) -> str:
        return str(LoopFingerprint([self.frame]))

    @property
    def key(self) -> tuple[int | None, float | str | None]:
        """Equal for a volume and its retransmission."""
        is_untimed = self.instance_number is None and self.frame.time_s is None
        return self.instance_number, self.fingerprint if is_untimed else self.frame.time_s

    @property
    def sort_key(self) -> tuple[int, float]:
        return self.instance_number or 0, self.received_s if self.frame.time_s is None else self.frame.time_s


class DicomSeries:
    """The part of a series that goes into one result. Its files are moved to `directory`, a recording.

    If the live pass differs from that recording, through a late volume or overload, it is analyzed again.
    """

    def __init__(
        self, scheduler: AnalysisScheduler, directory: Path, first: SeriesVolume, source_name: str
    ) -> None:
        self._scheduler, self._directory, self._source_name = scheduler, directory, source_name
        directory.mkdir(mode=0o700)
        self.last_arrival_s = time.monotonic()
        self._segment = StreamSegment(scheduler, first.frame, source_name, repeatable=True)
        self._geometry, self._first_attributes = first.frame.geometry, first.attributes
        self._fingerprints: dict[tuple, str] = {}
        self._reorder_buffer: list[tuple[SeriesVolume, float]] = []
        self._last_tracked: SeriesVolume | None = None
        self._loop_fingerprint = LoopFingerprint()
        self._is_complete = True
        log.info("%s: a stream of volumes has begun", directory.name)

    def contains(self, volume: SeriesVolume) -> bool:
        volume = self._assign_time(volume)
        is_known = volume.frame.geometry == self._geometry and volume.key in self._fingerprints
        return is_known and self._fingerprints[volume.key] == volume.fingerprint

    def accepts(self, volume: SeriesVolume) -> bool:
        """Different voxels under a known number and time are a new acquisition."""
        volume = self._assign_time(volume)
        is_new = volume.frame.geometry == self._geometry and volume.key not in self._fingerprints
        return is_new and self._segment.accepts(volume.frame)

    def add(self, volume: SeriesVolume, path: Path) -> None:
        volume = self._assign_time(volume)
        path.rename(self._directory / path.name)
        self.last_arrival_s = time.monotonic()
        self._reorder_buffer.append((volume, self.last_arrival_s))
        self._reorder_buffer.sort(key=lambda entry: entry[0].sort_key)
        self.release_volumes()
        self._fingerprints[volume.key] = volume.fingerprint

    def release_volumes(self, *, flush: bool = False) -> None:
        """Track the buffered volumes that are next in order or have timed out, or with `flush` all."""
        while buffer := self._reorder_buffer:
            volume, last = buffer[0][0], self._last_tracked
            timed_out = time.monotonic() - min(arrival_s for _, arrival_s in buffer) >= REORDER_TIMEOUT_S
            is_next = volume.sort_key[0] <= (last.sort_key[0] if last else 0) + 1
            if not (flush or is_next or timed_out or len(buffer) > REORDER_BUFFER_SIZE):
                return
            del buffer[0]
            if last is None or _is_after(volume, last):
                self._last_tracked = volume
                self._loop_fingerprint.add(self._segment.put(volume.frame, volume.received_s))
            else:
                self._is_complete = False

    def finish(self) -> None:
        scheduler, segment, directory, recording = self._scheduler, self._segment, self._directory, None
        self.release_volumes(flush=True)
        with suppress(InputError):  # `analyze` reports it
            recording = scheduler.read(directory) if self._is_complete else None
        summary = segment.close(recording)
        if recording and summary and not segment.failure and not summary.frames_dropped:
            with suppress(OSError, sqlite3.Error):  # `analyze` retries it
                return scheduler.output.publish(
                    segment.staging_directory,
                    directory,
                    segment.label,
                    summary,
                    self._loop_fingerprint,
                    recording.attributes,
                )
        shutil.rmtree(segment.staging_directory, ignore_errors=True)
        scheduler.submit_serial(partial(scheduler.analyze, directory, segment.label, self._source_name))

    def _assign_time(self, volume: SeriesVolume) -> SeriesVolume:
        time_s = get_instance_time_s(volume.attributes, self._first_attributes)
        if (frame_rate := self._scheduler.settings.frame_rate) and volume.instance_number is not None:
            time_s = volume.instance_number / frame_rate
        return replace(volume, frame=replace(volume.frame, time_s=time_s))


def _is_after(volume: SeriesVolume, last: SeriesVolume) -> bool:
    if volume.frame.time_s is None or last.frame.time_s is None:
        return volume.sort_key > last.sort_key and volume.frame.time_s == last.frame.time_s
    return volume.sort_key > last.sort_key and volume.frame.time_s > last.frame.time_s
