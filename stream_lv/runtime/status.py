"""Per-node statistics of a running graph."""

import time
from collections import deque
from dataclasses import dataclass
from statistics import median

_RATE_WINDOW_S = 2.0


@dataclass(frozen=True)
class NodeStatus:
    """
    Attributes
    ----------
    rate_hz, latency_ms
        Steps a second, and the median time of one, over the most recent steps.
    busy_s
        The time spent in all steps so far.
    queued, dropped
        Messages waiting at its inputs now, and discarded there so far.
    received_bytes
        The bytes received from other processes.
    """

    node: str
    group: str
    processed: int
    rate_hz: float
    latency_ms: float
    busy_s: float
    queued: int
    dropped: int
    received_bytes: int


@dataclass(frozen=True)
class GraphStatus:
    """`waiting` names the groups that are not running, and `restarts` counts the recoveries from faults."""

    nodes: tuple[NodeStatus, ...]
    waiting: tuple[str, ...] = ()
    restarts: int = 0


class NodeMetrics:
    """Counts one node's work. Another thread may read it."""

    def __init__(self) -> None:
        self.processed = self.dropped = self.received_bytes = 0
        self.busy_s = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=256)

    def add(self, start_s: float) -> None:
        """Count a step that began at this `time.perf_counter()` and has just ended."""
        duration_s = time.perf_counter() - start_s
        self.processed += 1
        self.busy_s += duration_s
        self._recent.append((start_s, duration_s))

    def get_status(self, node: str, group: str, queued: int, dropped: int) -> NodeStatus:
        recent, now = self._recent.copy(), time.perf_counter()
        starts = [start_s for start_s, _ in recent if now - start_s < _RATE_WINDOW_S]
        rate_hz = (len(starts) - 0.5) / (now - starts[0]) if len(starts) > 1 else 0.0
        latency_ms = 1000 * median(duration_s for _, duration_s in recent) if recent else 0.0
        counts = queued, dropped + self.dropped, self.received_bytes
        return NodeStatus(node, group, self.processed, rate_hz, latency_ms, self.busy_s, *counts)
