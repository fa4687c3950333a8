"""The times and image continuity of a recording of any length."""

import math
from array import array
from collections.abc import Iterator

import numpy as np

from stream_lv.measures.continuity import find_jumps
from stream_lv.measures.frame_sample import FrameSample
from stream_lv.measures.sampling import compute_frame_intervals, count_missing_frames


class Timeline:
    """Keeps 24 bytes for each tracked frame."""

    def __init__(self) -> None:
        self._rows = array("d")

    def add(self, sample: FrameSample) -> None:
        time_s = math.nan if sample.time_s is None else sample.time_s
        self._rows.extend((sample.index, time_s, sample.dissimilarity))

    def _get_columns(self) -> np.ndarray:
        """(3, n) frame indices, times in seconds and dissimilarities."""
        return np.array(self._rows).reshape(-1, 3).T

    def compute_median_interval_s(self) -> float | None:
        """The median time between tracked frames. None without times."""
        intervals = np.diff(self._get_columns()[1])
        return float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else None

    def count_missing_frames(self) -> int:
        indices, times_s, _ = self._get_columns()
        return count_missing_frames(indices, times_s)

    def find_jumps(self) -> Iterator[tuple[int, float]]:
        """Each frame index at which the image jumps, and the seconds (or NaN) since the previous sample."""
        indices, times_s, dissimilarities = self._get_columns()
        if len(indices) < 2:
            return
        elapsed_s = np.diff(times_s)
        after_gap = (np.diff(indices) > 1) | (elapsed_s > 1.5 * compute_frame_intervals(indices, times_s))
        for n in find_jumps(dissimilarities[1:], after_gap).tolist():
            yield int(indices[n + 1]), float(elapsed_s[n])
