"""The segment of a live stream that goes into one result."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.summary import SummaryDocument
from stream_lv.files import Recording
from stream_lv.pipeline.session import LiveSession
from stream_lv.scanner.logger import log
from stream_lv.scanner.output_directory import format_time_label
from stream_lv.scanner.scheduler import AnalysisScheduler, format_error

PROBE_LIFT_TIMEOUT_S = 2.0
"""A ventricle that was tracked and has been lost for this long means that the probe has lifted."""

MAX_FRAMES = 50_000
_CHECK_DISK_BYTES = 64 * 2**20
_RETRY_DELAY_S = 5.0


class StreamSegment:
    """Tracks frames as they come, with times counted from the first.

    Attributes
    ----------
    failure
        Why tracking ended early or never began.
    has_room
        Whether images may still be stored.
    """

    def __init__(
        self, scheduler: AnalysisScheduler, first: Frame, source_name: str, *, repeatable: bool
    ) -> None:
        self._scheduler, self._source_name = scheduler, source_name
        self.label = format_time_label()
        self.staging_directory: Path = scheduler.output.allocate_staging_path(repeatable=repeatable)
        self.failure: str | None = None
        self.has_free_space = True
        self.frame_count = 0
        self._grid = _get_grid(first)
        self._first_time_s: float | None = None
        self._created_s = self._disk_checked_s = time.monotonic()
        self._unchecked_bytes = _CHECK_DISK_BYTES
        self._last_tracked_s: float | None = None
        self._is_probe_lifted = False
        self._session: LiveSession | None = None
        self._has_slot = scheduler.live_slots.acquire(blocking=False)
        if not self._has_slot:
            self.failure = "too many streams at once"
        elif not scheduler.output.has_free_space_for_measures():
            self.failure = "the disk is full"
        else:
            try:
                self._session = LiveSession(
                    self.staging_directory,
                    scheduler.graph,
                    broadcast=scheduler.broadcast,
                    on_result=self._on_result,
                    on_mesh=scheduler.on_mesh,
                    source_name=source_name,
                )
            except Exception as error:
                self.failure = format_error(error)

    def accepts(self, frame: Frame) -> bool:
        """False when it is time to roll over into a new result."""
        limit_s = self._scheduler.settings.roll_over_s
        elapsed_s = time.monotonic() - self._created_s
        if frame.time_s is not None and self._first_time_s is not None:
            elapsed_s = max(elapsed_s, frame.time_s - self._first_time_s)
        same_grid = self._grid == _get_grid(frame)
        return (
            same_grid and not self._is_probe_lifted and elapsed_s < limit_s and self.frame_count < MAX_FRAMES
        )

    @property
    def should_retry(self) -> bool:
        return self.failure is not None and time.monotonic() - self._created_s > _RETRY_DELAY_S

    def put(self, frame: Frame, received_s: float) -> Frame:
        """Never blocks or raises. Returns the frame as it is tracked."""
        if frame.time_s is not None:
            self._first_time_s = frame.time_s if self._first_time_s is None else self._first_time_s
            frame = replace(frame, time_s=round(frame.time_s - self._first_time_s, 6))
        self.frame_count += 1
        if self._session and not self.failure:
            try:
                self._check_disk_space(self._session, frame.voxels.nbytes)
                self._session.put(frame, received_s)
            except Exception as error:
                self.failure = format_error(error)
        return frame

    def add_remarks(self, reasons: Sequence[str], notes: Sequence[str]) -> None:
        if self._session:
            self._session.feed.add_remarks(reasons, notes)

    def close(self, recording: Recording | None = None, extra: dict | None = None) -> SummaryDocument | None:
        """Finish the result in `staging_directory`. `recording` holds the frames, if they were stored."""
        try:
            if self._session is None:
                return None
            reasons = [f"tracking stopped early: {self.failure}"] if self.failure else []
            self._session.close(recording, reasons=reasons, extra=extra)
            return self._session.wait().summary
        except Exception as error:
            self.failure = format_error(error)
            return None
        finally:
            if self._has_slot:
                self._scheduler.live_slots.release()

    def _check_disk_space(self, session: LiveSession, size_bytes: int) -> None:
        self._unchecked_bytes += size_bytes
        if self._unchecked_bytes < _CHECK_DISK_BYTES and time.monotonic() - self._disk_checked_s < 0.5:
            return
        self._unchecked_bytes, self._disk_checked_s = 0, time.monotonic()
        output = self._scheduler.output
        if self.has_free_space and not output.has_free_space():
            self.has_free_space = False
            session.stop_meshes(output.disk_full_message)
            log.warning("%s: %s, so only measures are kept", self._source_name, output.disk_full_message)
        if not self.has_free_space and not output.has_free_space_for_measures():
            self.failure = "the disk is full"

    def _on_result(self, result: Result) -> None:
        now_s = result.received_s if result.time_s is None else result.time_s
        if result.status == "tracking" or (result.status == "doubtful" and self._last_tracked_s is not None):
            self._last_tracked_s = now_s
        elif (
            result.status == "lost"
            and self._last_tracked_s is not None
            and now_s - self._last_tracked_s >= PROBE_LIFT_TIMEOUT_S
        ):
            self._is_probe_lifted = True


def _get_grid(frame: Frame) -> tuple:
    """What changes with the depth or mode. The pose is excluded, as a tracked probe's always changes."""
    return frame.voxels.shape, frame.voxels.dtype, tuple(round(step, 3) for step in frame.spacing_mm)
