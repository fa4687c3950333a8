"""One open case: its edits, its images and the JSON of its page."""

import logging
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from stream_lv.core.messages import Result
from stream_lv.corrections.corrector import Corrector, EditConflictError, compute_revision
from stream_lv.corrections.edits import (
    Edit,
    Offset,
    count_realignments,
    get_active_shape_edits,
    get_locked_frames,
)
from stream_lv.corrections.engine import CorrectedResult, preview_edit
from stream_lv.corrections.frame_edits import get_pinned_points
from stream_lv.errors import InputError
from stream_lv.pipeline.batch_table import refresh_batch_row
from stream_lv.pipeline.scene import build_volume_planes
from stream_lv.results.audit_log import read_audit_log, read_review
from stream_lv.web import payloads
from stream_lv.web.case_images import CaseImages
from stream_lv.web.payloads import Json
from stream_lv.web.requests import ChangeRequest, GeometryRequest, ImageRequest, PreviewRequest

PUBLISH_DELAY_S = 1.5
"""`corrected/` is written after this long without an edit, so that writing it does not delay a drag."""
_SHOWN_LOG_ENTRIES = 200

log = logging.getLogger("stream_lv.web")


class CaseSession:
    """Shared by every tab that shows the case. All methods are thread-safe."""

    def __init__(self, directory: Path, images: Path | None = None) -> None:
        self._corrector = corrector = Corrector(directory, images)
        self.lock, self._timer_lock = threading.RLock(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._publish_pending, self._publish_error = False, ""
        self._undone_edits: list[Edit] = []
        self._images = CaseImages(corrector.stored)
        self._positions = corrector.stored.results.positions
        self._automatic_scene = corrector.build_scene(corrector.automatic)
        scene = corrector.build_scene(corrector.saved) if corrector.saved.edits else self._automatic_scene
        self._current = corrector.saved, scene

    @property
    def is_outdated(self) -> bool:
        """Whether another process has changed the result."""
        with self.lock:
            return compute_revision(self._corrector.directory) != self._corrector.revision

    def describe(self, *, show_patient_name: bool = False) -> Json:
        """The case page's data, except for what differs between frames."""
        with self.lock:
            corrector, (version, scene) = self._corrector, self._current
            first_image = self._images.get_frame(0)
            entries = read_audit_log(corrector.directory)[-_SHOWN_LOG_ENTRIES:]
            volume_views = payloads.build_views(build_volume_planes(first_image)) if first_image else []
            ecg = corrector.stored.context.ecg
            return payloads.encode_measures(scene) | {
                "revision": corrector.revision,
                "patient_name": self._images.patient_name if show_patient_name else None,
                "image_error": self._images.error,
                "save_error": self._publish_error,
                "views": [view.model_dump() for view in payloads.build_default_views(scene)],
                "volume_views": [view.model_dump() for view in volume_views],
                "automatic_values": self._automatic_scene.values,
                "automatic_volumes": payloads.encode_numbers(self._automatic_scene.curve[:, 2], 2),
                "ecg": ecg
                and payloads.encode_numbers(
                    np.column_stack([ecg.times_s, ecg.values])[:: len(ecg.values) // 2000 + 1], 4
                ),
                "named_frames": version.summary.named_frames.to_json(),
                "edit_count": len(version.edits),
                "realignment_count": count_realignments(version.edits),
                "can_redo": bool(self._undone_edits),
                "unapplied": corrector.unapplied,
                "keyframes": sorted({edit.frame for edit in get_active_shape_edits(version.edits)}),
                "locked_frames": sorted(get_locked_frames(version.edits)),
                "offset_mm": sum(edit.offset_mm for edit in version.edits if isinstance(edit, Offset)),
                "review": asdict(read_review(corrector.directory)),
                "log": [
                    entry.model_dump(mode="json", exclude={"edit"})
                    | {"kind": (entry.edit or {}).get("kind"), "frame": (entry.edit or {}).get("frame")}
                    for entry in entries
                ],
            }

    def render_image(self, request: ImageRequest) -> Json:
        image = self._images.get_frame(request.frame)
        return {
            "image": image
            and payloads.encode_image(image, request.views, request.pixels, self._images.window)
        }

    def compute_geometry(self, request: GeometryRequest) -> Json:
        version, scene = self._current
        edits = [edit for edit in get_active_shape_edits(version.edits) if edit.frame == request.frame]
        scene = replace(
            scene, result=self._get_result(version, request.frame), edited_points=get_pinned_points(edits)
        )
        geometry = payloads.encode_geometry(scene, request.views, scene.select_scale(request.scale))
        if version.edits:
            automatic = self._get_result(self._corrector.automatic, request.frame)
            geometry["automatic_contours"] = payloads.encode_contours(automatic, request.views)
        return geometry

    def preview(self, request: PreviewRequest) -> Json:
        """The contours that an edit would give in its own frame. Nothing is changed."""
        if self._publish_pending:
            self._schedule_publish()
        version = self._current[0]
        result = self._get_result(version, request.edit.frame)
        if result.ventricle is None:
            raise InputError(f"frame {result.index} has no surface. Click its apex and annulus first.")
        walls = preview_edit(version, result.ventricle, request.edit)
        return {
            "contours": payloads.encode_contours(
                replace(result, endo=walls.endo, epi=walls.epi), request.views
            )
        }

    def change(self, request: ChangeRequest) -> None:
        """Apply an edit or a decision. It is on disk when this returns."""
        with self.lock:
            corrector, reader = self._corrector, request.reader
            if request.revision != corrector.revision:
                entries = read_audit_log(corrector.directory)
                author = f"{entries[-1].reader} or a command" if entries else "a command"
                raise EditConflictError(f"{author} changed this case meanwhile, so your change was not made")
            edits, undone = corrector.saved.edits, self._undone_edits
            match request.action:
                case "edit" if request.edit:
                    corrector.record(corrector.apply((*edits, request.edit)), "edit", reader)
                    undone.clear()
                case "undo" if edits:
                    corrector.record(corrector.apply(edits[:-1]), "undo", reader)
                    undone.append(edits[-1])
                case "redo" if undone:
                    corrector.record(corrector.apply((*edits, undone[-1])), "redo", reader)
                    undone.pop()
                case "replay" if corrector.unapplied:
                    corrector.replay(reader=reader)
                case "discard" if corrector.unapplied:
                    corrector.record(corrector.automatic, "undo", reader)
                case "accept" | "reject":
                    corrector.record_decision(request.action, reader, request.comment)
                case _:
                    raise InputError(f"there is nothing to {request.action}")
            if corrector.saved is not self._current[0]:
                self._current = corrector.saved, corrector.build_scene(corrector.saved)
            self._publish_pending = True
            # Publishing a result with no edits removes edits.json, which changes the revision.
            if request.action in ("edit", "undo", "redo") and corrector.saved.edits:
                self._schedule_publish()
            else:
                self.flush()

    def flush(self) -> None:
        """Write `corrected/` and the batch table now, if they are out of date."""
        with self.lock:
            if not self._publish_pending:
                return
            self._publish_pending, self._publish_error = False, ""
            try:
                with suppress(EditConflictError):  # the other writer has published its own version
                    self._corrector.publish()
                refresh_batch_row(self._corrector.directory)
            except (InputError, OSError) as error:
                self._publish_pending = True
                self._publish_error = f"The edits are stored, but the results could not be written: {error}"
                log.warning("%s", self._publish_error)

    def _schedule_publish(self) -> None:
        with self._timer_lock:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(PUBLISH_DELAY_S, self.flush)
            self._timer.start()

    def _get_result(self, version: CorrectedResult, frame: int) -> Result:
        if frame not in self._positions:
            raise InputError(f"this result has no frame {frame}")
        return version.results[self._positions[frame]]
