"""Splits one OpenIGTLink device's frames, up to its idle timeout, into results."""

import secrets
import shutil
from collections import Counter
from collections.abc import Sequence
from functools import partial

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.files import read
from stream_lv.files.limits import MAX_LOOP_BYTES
from stream_lv.scanner.logger import log
from stream_lv.scanner.nrrd_stream_writer import NrrdStreamWriter, finalize_recording
from stream_lv.scanner.scheduler import AnalysisScheduler
from stream_lv.scanner.stream_segment import StreamSegment


class DeviceStream:
    """Tracks and records frames, and rolls over to new results.

    `skipped_counts` holds the messages skipped since the last result, by kind. The next result reports them.
    """

    def __init__(self, scheduler: AnalysisScheduler, name: str, skipped_counts: Counter[str]) -> None:
        self._scheduler, self._name, self._skipped_counts = scheduler, name, skipped_counts
        self._segment: StreamSegment | None = None
        self._writer: NrrdStreamWriter | None = None

    def put(self, frame: Frame, received_s: float) -> None:
        is_full = self._writer is not None and self._writer.size_bytes + frame.voxels.nbytes > MAX_LOOP_BYTES
        if self._segment and (is_full or self._segment.should_retry or not self._segment.accepts(frame)):
            self.stop()
        if self._segment is None:
            device_name = self._name.split("/", 3)[-1]
            self._segment = StreamSegment(self._scheduler, frame, device_name, repeatable=False)
            size = " x ".join(map(str, frame.voxels.shape[::-1]))
            log.info("%s: tracking volumes of %s voxels", self._name, size)
        segment = self._segment
        frame = segment.put(frame, received_s)
        if self._scheduler.settings.record and segment.has_free_space and not segment.failure:
            try:
                self._writer = self._writer or NrrdStreamWriter(segment.staging_directory, frame)
                self._writer.add(frame)
            except (OSError, InputError) as error:
                log.warning("recording stops: %s", error)

    def add_remarks(self, reasons: Sequence[str], notes: Sequence[str]) -> None:
        if self._segment:
            self._segment.add_remarks(reasons, notes)

    def stop(self) -> None:
        """Finish the current result in the background."""
        if self._segment:
            finish = partial(self._finish, self._segment, self._writer, dict(self._skipped_counts))
            self._scheduler.submit_concurrent(finish)
            self._skipped_counts.clear()
        self._segment = self._writer = None

    def _finish(
        self, segment: StreamSegment, writer: NrrdStreamWriter | None, skipped: dict[str, int]
    ) -> None:
        output, directory, images, recording = self._scheduler.output, segment.staging_directory, None, None
        try:
            if writer:
                writer.close()
                if images := finalize_recording(directory):
                    recording = read(images, spacing_mm=self._scheduler.settings.spacing_mm)
        except (OSError, ValueError) as error:
            log.warning("%s: the recording cannot be read: %s", self._name, error)
        is_complete = recording is not None and len(recording) == segment.frame_count
        if summary := segment.close(recording if is_complete else None, {"messages_skipped": skipped}):
            return output.publish(directory, self._name, segment.label, summary)
        output.log_outcome(self._name, "failed", f"{segment.frame_count} frames: {segment.failure}")
        if (directory / "summary.json").exists():  # the measures up to the failure
            directory.rename(output.path / f"{segment.label}-{secrets.token_hex(6)}")
        elif images is None:
            shutil.rmtree(directory, ignore_errors=True)
