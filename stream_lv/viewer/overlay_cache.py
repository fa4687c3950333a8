"""The overlays of a stored result, computed on demand by running its stages again."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Patches
from stream_lv.corrections.engine import CorrectedResult
from stream_lv.errors import InputError
from stream_lv.pipeline.viewer_message import Overlays
from stream_lv.runtime.errors import NodeError

BLOCK_FRAMES = 96

FrameOverlays = tuple[Overlays, Patches | None]


class OverlayCache:
    """Keeps the overlays of one block of frames.

    An automatic result's first block repeats the causal pass. Other blocks start from the stored surface.
    """

    def __init__(
        self, settings: dict[str, Any], image: Callable[[int], Frame | None], executor: Executor
    ) -> None:
        self._settings, self._get_image, self._executor = settings, image, executor
        self._requested: tuple[CorrectedResult, int] | None = None
        self._overlays: dict[int, FrameOverlays] = {}
        self._future: Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._future is not None

    def get_overlays(self, version: CorrectedResult, rows: np.ndarray, position: int) -> FrameOverlays:
        """The overlays of `version.results[rows[position]]`, which are empty until they are computed."""
        first = position // BLOCK_FRAMES * BLOCK_FRAMES
        if self._requested != (version, first):
            self._requested, self._overlays = (version, first), {}
            run = rows[first : first + BLOCK_FRAMES].tolist()
            self._future = self._executor.submit(self._compute_block, version, run, self._overlays)
        return self._overlays.get(int(rows[position]), (Overlays(), None))

    def collect(self, notices: list[str]) -> bool:
        """True once, when a block is complete."""
        if self._future is None or not self._future.done():
            return False
        future, self._future = self._future, None
        try:
            future.result()
        except (InputError, NodeError) as error:
            notices.append(f"No overlays: {error}")
        return True

    def cancel(self) -> None:
        self._requested, self._overlays = None, {}

    def _compute_block(
        self, version: CorrectedResult, rows: list[int], overlays: dict[int, FrameOverlays]
    ) -> None:
        from stream_lv.pipeline.tracker import Tracker

        start = version.results[rows[0]].ventricle if version.edits or rows[0] else None
        with Tracker(self._settings) as tracker:
            for row in rows:
                if overlays is not self._overlays:
                    return
                if image := self._get_image(version.results[row].index):
                    result, start = tracker.update(image, start), None
                    if result.endo is None and (recovered := version.results[row].ventricle):
                        result = tracker.update(
                            image, recovered
                        )  # only the refining pass overlays this frame
                    overlays[row] = (
                        Overlays.from_evidence(tracker.evidence) if tracker.evidence else Overlays(),
                        result.patches,
                    )
