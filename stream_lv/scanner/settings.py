"""The listener's settings that apply to every input."""

from dataclasses import dataclass

from stream_lv.core.frame import Triple

MAX_LIVE_STREAMS = 8
"""Streams and growing files that are tracked at the same time."""
MAX_RETRY_DELAY_S = 900.0


@dataclass(frozen=True)
class ListenSettings:
    """
    Attributes
    ----------
    idle_s
        The timeout that ends a stream, and after which an unreadable watched file is reported.
    roll_over_s
        The length of a stream that goes into one result.
    record
        Keep an OpenIGTLink stream's images in its result directory.
    min_free_bytes
        With less free disk than this, images and live meshes are not stored.
    keep_days
        How long received files are kept if they have a result. None keeps them forever.
    spacing_mm, frame_rate
        As for `stream_lv.read`.
    retry_delay_s
        The delay before the first retry of an analysis or a delivery.
    """

    idle_s: float = 5.0
    roll_over_s: float = 300.0
    record: bool = False
    min_free_bytes: int = 2 * 10**9
    keep_days: float | None = None
    spacing_mm: Triple | None = None
    frame_rate: float | None = None
    retry_delay_s: float = 5.0

    def compute_backoff_s(self, failure_count: int) -> float:
        """The delay doubles with each failure, up to `MAX_RETRY_DELAY_S`."""
        return min(self.retry_delay_s * 2.0 ** min(failure_count - 1, 30), MAX_RETRY_DELAY_S)
