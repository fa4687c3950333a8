"""The one address at which `view` and `status` subscribe to every session of a process."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stream_lv.runtime.status import GraphStatus
from stream_lv.runtime.topics import TopicPublisher

STATUS_TOPIC = "status"


@dataclass(frozen=True)
class BroadcastStatus:
    """The running streams by name, which carries no patient identity, and the number of ended streams."""

    streams: dict[str, GraphStatus]
    ended: int


class Broadcast(TopicPublisher):
    """A publisher that also reports the status of the sessions that use it. It outlives them."""

    def __init__(self, address: str = "127.0.0.1:0", keys: Path | str | None = None) -> None:
        super().__init__(address, keys)
        self._stream_numbers = itertools.count(1)
        self._running: dict[str, Callable[[], GraphStatus]] = {}
        self._ended_count = 0
        self.publish(STATUS_TOPIC, self._get_status, every_s=0.5)

    def allocate_stream_name(self) -> str:
        return f"stream {next(self._stream_numbers)}"

    @contextmanager
    def register_stream(self, name: str, get_status: Callable[[], GraphStatus]) -> Iterator[None]:
        """Publish a session's status under `name` for the duration of the block."""
        self._running[name] = get_status
        try:
            yield
        finally:
            del self._running[name]
            self._ended_count += 1

    def _get_status(self) -> BroadcastStatus:
        streams = {name: get_status() for name, get_status in self._running.copy().items()}
        return BroadcastStatus(streams, self._ended_count)
