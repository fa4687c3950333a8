"""The input of the source node: a recording, which is lossless, or a live stream, which may drop frames."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Arrival, Result
from stream_lv.core.settings import Settings
from stream_lv.runtime.errors import EndOfStream


class SourceSettings(Settings):
    """Only `queue` applies to commands that name their own input. The rest are for `stream-lv run`."""

    queue: int = Field(4, ge=1, le=1024, description="Live frames that may wait before the oldest is dropped")
    path: Path | None = Field(None, description="A recording")
    igtl: str | None = Field(None, description="An OpenIGTLink server, as HOST:PORT")
    speed: float | None = Field(
        None, gt=0, description="Play the recording live, at this multiple of its rate"
    )
    loop: bool = Field(False, description="Play the recording live, repeatedly")


@dataclass(frozen=True)
class StreamTrailer:
    """What a producer knows only when its live stream ends.

    Attributes
    ----------
    recording
        The stored copy of exactly the frames that were put. It becomes the result's source, and enables
        refinement if the stream is short enough to be one loop.
    reasons, notes, extra
        Reasons for review, notes that leave the status unchanged, and additional keys for summary.json.
    """

    recording: Sequence[Frame] | None = None
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)


class RecordingFeed:
    """Every frame in order, as fast as the graph consumes them."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self._next_index, self._stopped = 0, False

    async def get_arrival(self) -> Arrival:
        if self._stopped or self._next_index == len(self.frames):
            raise EndOfStream
        frame = await asyncio.to_thread(self.frames.__getitem__, self._next_index)
        self._next_index += 1
        return Arrival(self._next_index - 1, frame, time.time())

    def restart(self) -> None:
        """Stages are stateful, so only a restart from frame 0 reproduces the same surfaces."""
        self._next_index = 0

    def get_backlog(self) -> tuple[int, int]:
        return 0, 0

    def stop(self) -> None:
        self._stopped = True


class LiveFeed:
    """A thread-safe bounded queue of frames that drops the oldest when it is full.

    Attributes
    ----------
    stopped
        Set once no more frames are accepted.
    trailer
        What `stop` and `add_remarks` were given before the feed stopped.
    stop_meshes_reason
        Set by the producer to make the recorder store only measures.
    """

    def __init__(self, capacity: int, has_recorder: bool = True) -> None:
        self.stopped, self.trailer = threading.Event(), StreamTrailer()
        self.stop_meshes_reason: str | None = None
        self._queue: deque[Arrival] = deque(maxlen=capacity)
        self._unrecorded: deque[Result] = deque(maxlen=None if has_recorder else 0)
        self._put_count = self._get_count = self._dropped_count = 0
        self._lock = threading.Lock()
        self._wake_consumer: Callable[[], object] = lambda: None

    def put(self, frame: Frame, received_s: float | None = None) -> None:
        """Never blocks. The caller must not modify the frame's array afterwards."""
        received_s = time.time() if received_s is None else received_s
        with self._lock:
            if self.stopped.is_set():
                return
            self._queue.append(Arrival(self._put_count, frame, received_s))
            self._unrecorded.append(Result(self._put_count, frame.time_s, "dropped", received_s=received_s))
            self._put_count += 1
        self._notify_consumer()

    async def get_arrival(self) -> Arrival:
        while True:
            with self._lock:
                if self._queue:
                    self._get_count += 1
                    return self._queue.popleft()
                if self.stopped.is_set():
                    raise EndOfStream
                loop, changed = asyncio.get_running_loop(), asyncio.Event()
                self._wake_consumer = partial(loop.call_soon_threadsafe, changed.set)
            await changed.wait()

    def pop_dropped(self, index: int | None = None) -> Iterator[Result]:
        """Acknowledge frame `index`, and yield the unacknowledged frames before it. None yields them all."""
        while self._unrecorded and (index is None or self._unrecorded[0].index <= index):
            placeholder = self._unrecorded.popleft()
            if placeholder.index != index:
                self._dropped_count += 1
                yield placeholder

    def restart(self) -> None:
        """A live stream continues. `pop_dropped` reports the frames that were in flight."""

    def get_backlog(self) -> tuple[int, int]:
        overflow_count = self._put_count - self._get_count - len(self._queue)
        return len(self._queue), max(overflow_count, self._dropped_count)

    def add_remarks(self, reasons: Sequence[str] = (), notes: Sequence[str] = ()) -> None:
        """Add reasons for review and notes to the trailer, once each."""
        with self._lock:
            if not self.stopped.is_set():
                self.trailer = replace(
                    self.trailer,
                    reasons=tuple(dict.fromkeys([*self.trailer.reasons, *reasons])),
                    notes=tuple(dict.fromkeys([*self.trailer.notes, *notes])),
                )

    def stop(self, recording: Sequence[Frame] | None = None, extra: Mapping[str, Any] | None = None) -> None:
        """End the stream. The first call completes the trailer."""
        with self._lock:
            if not self.stopped.is_set():
                self.trailer = replace(self.trailer, recording=recording, extra=extra or {})
            self.stopped.set()
        self._notify_consumer()

    def _notify_consumer(self) -> None:
        with suppress(RuntimeError):  # the event loop is closed
            self._wake_consumer()


Feed = RecordingFeed | LiveFeed
