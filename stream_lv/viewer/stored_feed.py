"""The feed of a result directory, which can be corrected."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.surface import Ventricle
from stream_lv.corrections.corrector import Corrector
from stream_lv.corrections.edits import EDITS_FILE, Edit, count_realignments, get_active_shape_edits
from stream_lv.corrections.engine import CorrectedResult
from stream_lv.corrections.frame_edits import get_pinned_points
from stream_lv.errors import InputError
from stream_lv.pipeline.batch_table import refresh_batch_row
from stream_lv.pipeline.scene import MAX_STEP_S, Scene, SceneFeed, compute_axis_shift_mm
from stream_lv.pipeline.viewer_message import CURVE_FRAMES, Overlays
from stream_lv.results.audit_log import AuditAction
from stream_lv.runtime.errors import NodeError
from stream_lv.viewer.overlay_cache import OverlayCache

LOOP_FRAMES = 128
PROBE_MOTION_MM = 22.0
"""An axis shift that exceeds the base's descent in systole."""


class StoredSceneFeed(SceneFeed):
    """Plays a result in a loop at its recorded rate. Slow work runs on other threads.

    Attributes
    ----------
    version
        The result with the user's edits so far.
    comparing
        Show the automatic result instead.
    realigned
        Set when an edit has moved the views. The window clears it.
    """

    def __init__(self, directory: Path, images: Path | None = None) -> None:
        super().__init__()
        self._corrector = corrector = Corrector(directory, images)
        self.directory = corrector.directory
        rows = corrector.stored.results.rows
        self._rows = np.flatnonzero([row["status"] != "dropped" for row in rows])
        self.frames = np.array([int(rows[n]["frame"]) for n in self._rows], int)
        self.version = corrector.saved
        self.comparing = self.realigned = False
        self._editor, self._saver = ThreadPoolExecutor(1, "editor"), ThreadPoolExecutor(1, "saver")
        self._edits: list[Future[CorrectedResult]] = []
        self._saves: list[Future[None]] = []
        self._overlay_cache = OverlayCache(
            corrector.automatic.summary.settings, self._get_image, self._editor
        )
        self._preload: Future[None] | None = None
        self._due_s: float | None = None
        self._static_scenes = {
            each: self._corrector.build_scene(each) for each in {corrector.automatic, self.version}
        }
        self.times_s = self._static_scenes[self.version].curve[:, 1]
        self._cached_image: tuple[int, Frame | None] = (-1, None)
        self._image_error = ""
        try:
            len(corrector.images)
        except InputError as error:
            self._image_error = str(error)
        if corrector.unapplied:
            self.notices.append(
                f"{EDITS_FILE} holds edits that are not applied. `stream-lv correct` replays them."
            )

    @property
    def busy_message(self) -> str:
        """The operation in progress, or an empty string."""
        if self._edits:
            return "Applying the edit…"
        return "Computing the overlays…" if self._overlay_cache.busy else ""

    @property
    def saving(self) -> bool:
        return bool(self._saves)

    def add_edit(self, edit: Edit) -> None:
        self._submit_change("edit", lambda edits: (*edits, edit))

    def undo_edit(self) -> None:
        self._submit_change("undo", lambda edits: edits[:-1])

    def preload_tracker(self) -> None:
        """Load the tracker while the user is still clicking."""

        def load_tracker() -> None:
            from stream_lv.pipeline.config import load_config
            from stream_lv.pipeline.warmup import warm_up

            warm_up(load_config(self._corrector.automatic.summary.settings))

        # An error here recurs with the edit, and is reported then.
        self._preload = self._preload or self._editor.submit(load_tracker)

    def advance(self, now_s: float) -> bool:
        changed = self._collect_futures() | self._overlay_cache.collect(self.notices)
        if not self.playing or len(self.frames) < 2:
            self._due_s = None
            return changed
        if self._due_s is None or now_s - self._due_s > MAX_STEP_S:
            self._due_s = now_s + self.get_frame_duration_s()
        while now_s >= self._due_s:
            self.position, changed = (self.position + 1) % len(self.frames), True
            self._due_s += self.get_frame_duration_s()
        return changed

    def build_scene(self, *, with_overlays: bool = False) -> Scene:
        version = self._corrector.automatic if self.comparing else self.version
        static = self._static_scenes[version]
        if not len(self.frames):
            return static
        result = version.results[int(self._rows[self.position])]
        if self._cached_image[0] != result.index:
            self._cached_image = result.index, self._try_get_image(result.index)
        overlays, patches = Overlays(), None
        if with_overlays and self._cached_image[1]:
            overlays, patches = self._overlay_cache.get_overlays(version, self._rows, self.position)
        first = self.position // CURVE_FRAMES * CURVE_FRAMES
        return replace(
            static,
            image=self._cached_image[1],
            result=result,
            overlays=overlays,
            patches=patches,
            edited_points=get_pinned_points(
                [edit for edit in get_active_shape_edits(version.edits) if edit.frame == result.index]
            ),
            curve=static.curve[first : first + CURVE_FRAMES],
            reasons=(*static.reasons, *filter(None, [self._image_error])),
            reference=self._select_reference(result) or static.reference,
        )

    def close(self) -> None:
        """Finish and save every edit that the user has made."""
        self._overlay_cache.cancel()
        self._editor.shutdown()
        self._saver.shutdown()
        for save in self._saves:
            save.result()

    def _select_reference(self, result: Result) -> Ventricle | None:
        """The typical beat's ED, until a is_stream recording shows that the probe has moved away from it."""
        static, ventricle = self._static_scenes[self.version], result.ventricle
        is_stream = len(self.frames) > LOOP_FRAMES
        if (
            is_stream
            and static.reference
            and ventricle
            and compute_axis_shift_mm(static.reference, ventricle) > PROBE_MOTION_MM
        ):
            self._static_scenes[self.version] = static = replace(static, reference=ventricle)
        return static.reference

    def _get_image(self, frame: int) -> Frame | None:
        images = self._corrector.images
        return images[frame] if frame < len(images) else None

    def _try_get_image(self, frame: int) -> Frame | None:
        try:
            return None if self._image_error else self._get_image(frame)
        except InputError as error:
            self._image_error = str(error)
            return None

    def _submit_change(
        self, action: AuditAction, change: Callable[[tuple[Edit, ...]], tuple[Edit, ...]]
    ) -> None:
        def apply_change() -> CorrectedResult:
            corrector = self._corrector
            if (edits := change(corrector.saved.edits)) != corrector.saved.edits:
                corrector.record(corrector.apply(edits), action)
                self._saves.append(self._saver.submit(self._publish))
            return corrector.saved

        self.comparing = False
        self._edits.append(self._editor.submit(apply_change))

    def _publish(self) -> None:
        self._corrector.publish()
        refresh_batch_row(self.directory)

    def _collect_futures(self) -> bool:
        changed = False
        while self._edits and self._edits[0].done():
            changed = True
            try:
                self._show_version(self._edits.pop(0).result())
            except (InputError, NodeError, OSError) as error:
                self.notices.append(f"Not applied: {error}")
        while self._saves and self._saves[0].done():
            changed = True
            try:
                self._saves.pop(0).result()
            except (InputError, OSError) as error:
                self.notices.append(f"The corrected result is not written: {error}")
        return changed

    def _show_version(self, version: CorrectedResult) -> None:
        """Most edits leave the views still, so that a dragged wall stays under the pointer."""
        before, static = self._static_scenes[self.version], self._corrector.build_scene(version)
        if count_realignments(version.edits) == count_realignments(self.version.edits):
            static = replace(static, reference=before.reference, orientation=before.orientation)
        else:
            self.realigned = True
        automatic = self._corrector.automatic
        self._static_scenes = {automatic: self._static_scenes[automatic], version: static}
        self.version = version
