"""Assigns times to the frames of one OpenIGTLink device."""

from collections import deque
from statistics import median

_MIN_INTERVAL_S = 1e-4
_MIN_GAP_INTERVALS = 1.75
_RECOVERY_FRAMES = 8
"""After a timestamp that does not increase, this many must increase before timestamps are used again."""


class FrameClock:
    """Increasing times from the sender's timestamps, or from arrival where those are missing or too coarse.

    `frame_rate` replaces the intervals. A lost frame still leaves a gap, so that the measures can detect it.

    Attributes
    ----------
    used_arrival
        Whether any interval has come from the times of arrival.
    """

    def __init__(self, frame_rate: float | None) -> None:
        self.used_arrival = False
        self._frame_rate, self._time_s = frame_rate, 0.0
        self._previous: tuple[float | None, float] | None = None
        self._recent_intervals_s: deque[float] = deque(maxlen=15)
        self._has_fractions, self._recovery_count = False, 0

    def advance(self, timestamp_s: float | None, arrival_s: float, lost_count: int = 0) -> float:
        """The next frame's time. `lost_count` frames are known to have been lost since the previous one."""
        self._has_fractions |= bool(timestamp_s and timestamp_s % 1)
        if self._previous:
            interval_s = self._get_timestamp_interval_s(timestamp_s, self._previous[0])
            if self._frame_rate:
                self._time_s += max(self._count_intervals(interval_s), lost_count + 1) / self._frame_rate
            else:
                self.used_arrival |= interval_s is None
                self._time_s += interval_s or max(arrival_s - self._previous[1], _MIN_INTERVAL_S)
        self._previous = timestamp_s, arrival_s
        return self._time_s

    def _get_timestamp_interval_s(self, timestamp_s: float | None, previous_s: float | None) -> float | None:
        if not (timestamp_s and previous_s):
            return None
        is_increasing = timestamp_s - previous_s > _MIN_INTERVAL_S
        self._recovery_count = max(self._recovery_count - 1, 0) if is_increasing else _RECOVERY_FRAMES
        return timestamp_s - previous_s if self._has_fractions and not self._recovery_count else None

    def _count_intervals(self, interval_s: float | None) -> int:
        if interval_s is None:
            return 1
        ratio = interval_s / median(self._recent_intervals_s or [interval_s])
        self._recent_intervals_s.append(interval_s)
        return round(ratio) if ratio >= _MIN_GAP_INTERVALS else 1
