"""Detects the frames that were dropped before they reached a node."""

from stream_lv.core.messages import Result


class GapDetector:
    """Finds dropped frames from the gaps in a stream's frame indices."""

    def __init__(self) -> None:
        self._next_index = 0

    def find_dropped_before(self, result: Result) -> list[Result]:
        missing = range(self._next_index, result.index)
        self._next_index = max(self._next_index, result.index + 1)
        return [Result(index, None, "dropped") for index in missing]
