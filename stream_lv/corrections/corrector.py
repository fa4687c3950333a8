"""Applying edits to a stored result, and saving the outcome beside the automatic one.

DIR/edits.json     the edits, oldest first
DIR/corrected/     a complete result directory
DIR/audit.jsonl    every edit, undo and decision
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from filelock import FileLock

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.summary import NamedFrames, SummaryDocument
from stream_lv.core.surface import Ventricle
from stream_lv.corrections.edits import (
    MAX_EDITS,
    Edit,
    Landmarks,
    Outlines,
    archive_edits,
    hash_edits,
    read_edits,
    read_edits_document,
    write_edits,
)
from stream_lv.corrections.engine import CorrectedResult, apply_edit
from stream_lv.corrections.speckle import has_misplaced_points
from stream_lv.errors import InputError
from stream_lv.measures.beat import MEASURES
from stream_lv.measures.summary import Summary, summarise
from stream_lv.pipeline.scene import Scene, build_result_scene, build_strain_charts
from stream_lv.results import audit_log, layout
from stream_lv.results.audit_log import AuditAction, AuditEntry
from stream_lv.results.edit_binding import EDITS_FILE, compute_edit_binding
from stream_lv.results.stored import has_result, load
from stream_lv.results.writer import ResultWriter

MAX_FRAMES = 2000
LARGE_CHANGE = 0.25
"""A correction that changes a volume by more than this fraction of the automatic one gets a note."""
LOCK_FILE = ".review.lock"
_CACHED_FRAMES = 600
"""Earlier versions are cached for undo, up to this many frames in total."""


class EditConflictError(InputError):
    """The result changed on disk after it was opened."""


def compute_revision(result_directory: Path) -> str:
    """A token that changes with the automatic result, its edits and its audit log."""
    digest = hashlib.sha256()
    for name in (layout.SUMMARY, EDITS_FILE, audit_log.AUDIT_LOG):
        with suppress(FileNotFoundError):
            status = (result_directory / name).stat()
            digest.update(f"{name} {status.st_ino} {status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


def has_unapplied_edits(result_directory: Path) -> bool:
    """Whether `edits.json` differs from the edits of the current result, as after `track --force`."""
    try:
        edits = read_edits(result_directory / EDITS_FILE)
        summary_path = audit_log.get_current_directory(result_directory) / layout.SUMMARY
        applied = SummaryDocument.model_validate_json(summary_path.read_bytes()).edits_sha256
    except FileNotFoundError:
        return False
    except InputError, ValueError:
        return True
    return applied != (hash_edits(edits) if edits else None)


class Corrector:
    """The corrections and the sign-off of one result directory.

    Attributes
    ----------
    path
        That of `edits.json`.
    saved
        The version that was last recorded: the corrected one, or else `automatic`.
    unapplied
        `edits.json` held other edits than `saved` when the result was opened.
    revision
        The `compute_revision` that this object is based on. Writing fails once the directory's differs.
    """

    def __init__(self, directory: Path | str, images: Path | None = None) -> None:
        directory = Path(directory)
        parent = directory.resolve().parent
        if directory.resolve().name == layout.CORRECTED and (parent / EDITS_FILE).exists():
            directory = parent
        self.directory, self.path = directory, directory / EDITS_FILE
        has_result(directory)  # completes an interrupted replacement, which changes the revision
        self.revision = compute_revision(directory)
        self.stored = load(directory, images)
        self.automatic = self.saved = CorrectedResult((), self.stored.results, self.stored.document)
        self.unapplied = has_unapplied_edits(directory)
        self._cached_versions: list[CorrectedResult] = []
        if not self.unapplied and audit_log.get_current_directory(directory) != directory:
            self._load_corrected()
        self._published: CorrectedResult | None = self.saved

    def _load_corrected(self) -> None:
        try:
            corrected, document = load(self.directory / layout.CORRECTED), read_edits_document(self.path)
        except InputError, FileNotFoundError:
            self.unapplied = True
            return
        # The results are held in memory, because the next edit replaces their files.
        self.saved = CorrectedResult(document.edits, list(corrected.results), corrected.document)
        if document.format > 1:  # format 1 was applied under other rules, so new edits start from a replay
            self._cached_versions.append(self.saved)

    @cached_property
    def images(self) -> Sequence[Frame]:
        """The recording, by frame index."""
        return self.stored.images()

    def apply(self, edits: Sequence[Edit]) -> CorrectedResult:
        """The automatic result with these edits. Nothing is written."""
        edits = tuple(edits)
        if not edits:
            return self.automatic
        self._check_limits(edits)
        prefixes = [each for each in self._cached_versions if each.edits == edits[: len(each.edits)]]
        version = max(prefixes, key=lambda each: len(each.edits), default=self.automatic)
        for edit in edits[len(version.edits) :]:
            results, named_frames = apply_edit(version, edit, self._retrack)
            if isinstance(edit, Landmarks | Outlines) or has_misplaced_points(results):
                results = self._recompute_derived(results)
            version = self._build_version((*version.edits, edit), results, named_frames)
            self._cached_versions = [
                *self._cached_versions[-max(2, _CACHED_FRAMES // len(results)) :],
                version,
            ]
        return version

    def build_scene(self, version: CorrectedResult) -> Scene:
        """What the window and the browser show of `version`, except for what differs between frames."""
        title, measured = self.automatic.summary.heading, version.measured
        if measured is None and len(version.results) <= MAX_FRAMES:
            measured = (
                self._measure(version.results, version.summary.named_frames)
                if version.edits
                else self._automatic_measures
            )
        scene = build_result_scene(title, version.results, version.summary, corrected=bool(version.edits))
        return replace(scene, strain_charts=build_strain_charts(measured.typical if measured else None))

    def replay(self, path: Path | None = None, *, undo: bool = False, reader: str | None = None) -> None:
        """Apply and save the edits of `edits.json`, or of the file `path`. `undo` omits the last edit."""
        document = read_edits_document(path or self.path)
        expected = compute_edit_binding(self.directory)
        if document.recording not in (None, expected):
            same_images = document.recording and document.recording.fingerprint == expected.fingerprint
            cause = "with another spacing" if same_images else "on other images"
            raise InputError(
                f"{path or self.path} was made {cause} than {self.directory}, so its points do not apply. "
                'For a converted copy of the same images, remove the key "recording" from the edits file.'
            )
        self._cached_versions = []
        version = self.apply(document.edits[:-1] if undo else document.edits)
        foreign = path is not None and self.path.exists() and not path.samefile(self.path)
        self.record(version, "undo" if undo else "replay", reader, archive=foreign)
        self.publish()

    def save(self, version: CorrectedResult, reader: str | None = None) -> None:
        """Make `version` the directory's corrected result. With no edits, only the automatic one remains."""
        self.record(
            version, "edit", reader, archive=self.unapplied and not self._matches_saved_edits(version.edits)
        )
        self.publish()

    def record(
        self,
        version: CorrectedResult,
        action: AuditAction,
        reader: str | None = None,
        *,
        archive: bool | None = None,
    ) -> None:
        """Store the edits and their log entry durably. This is fast; `publish` then writes `corrected/`.

        With `archive`, which defaults to `unapplied`, the present edits file is kept as `edits-N.json`.
        """
        changed_edits = (self.saved if action == "undo" else version).edits[-1:] if action != "replay" else ()
        entry = AuditEntry(
            reader=reader or audit_log.get_default_reader(),
            action=action,
            edit=changed_edits[0].model_dump(mode="json") if changed_edits else None,
            edit_count=len(version.edits),
            before=_get_measures(self.saved.summary),
            after=_get_measures(version.summary),
        )
        with self._lock_directory():
            audit_log.append_audit_entry(self.directory, entry)
            if (self.unapplied if archive is None else archive) and self.path.exists():
                archive_edits(self.path, copy=True)
            layout.remove_exports(self.directory)
            write_edits(self.path, version.edits, compute_edit_binding(self.directory))
            self.saved, self.unapplied, self._published = version, False, None

    def publish(self) -> None:
        """Bring `corrected/` up to date with the version that was last recorded."""
        if self._published is self.saved:
            return
        with self._lock_directory():
            version, directory = self.saved, self.directory / layout.CORRECTED
            if self._published is version:
                return
            if version.edits:
                self._write_result(directory, version)
            else:
                layout.remove_result(directory)
                self.path.unlink(missing_ok=True)
            self._published = version

    def record_decision(self, decision: Literal["accept", "reject"], reader: str, comment: str = "") -> None:
        """Sign off the saved version. Any later edit withdraws the decision."""
        if self.unapplied:
            raise InputError(f"{EDITS_FILE} holds edits that are not applied. Apply or discard them first.")
        self.publish()
        measures = _get_measures(self.saved.summary)
        with self._lock_directory():
            entry = AuditEntry(
                reader=reader,
                action=decision,
                comment=comment,
                edit_count=len(self.saved.edits),
                before=measures,
                after=measures,
                summary_sha256=audit_log.hash_current_summary(self.directory),
            )
            audit_log.append_audit_entry(self.directory, entry)

    def _matches_saved_edits(self, edits: tuple[Edit, ...]) -> bool:
        with suppress(InputError, FileNotFoundError):
            return read_edits(self.path) == edits
        return False

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Exclude other writers, and refuse to write over a change that this object has not read."""
        with FileLock(self.directory / LOCK_FILE):
            if compute_revision(self.directory) != self.revision:
                raise EditConflictError(
                    f"{self.directory} was changed by another reader or command. Open it again."
                )
            try:
                yield
            finally:
                self.revision = compute_revision(self.directory)

    def _write_result(self, directory: Path, version: CorrectedResult) -> None:
        try:
            images: Sequence[Frame] | None = self.images
        except InputError:
            images = None
        automatic, named_frames = self.automatic.summary, version.summary.named_frames
        with ResultWriter(
            directory,
            force=True,
            source=self.stored.source,
            settings=automatic.settings,
            ed_frame=named_frames.ed_frame,
            es_frame=named_frames.es_frame,
            parent=self.stored,
        ) as writer:
            for result in version.results:
                writer.add(result)
            writer.finish(
                images,
                reasons=self._external_reasons,
                notes=_describe_large_changes(automatic, version.summary),
                extra={"edits": len(version.edits), "edits_sha256": hash_edits(version.edits)},
            )

    def _measure(self, results: Sequence[Result], named_frames: NamedFrames) -> Summary:
        return summarise(results, named_frames.ed_frame, named_frames.es_frame, context=self.stored.context)

    def _build_version(
        self, edits: tuple[Edit, ...], results: Sequence[Result], named_frames: NamedFrames
    ) -> CorrectedResult:
        automatic = self.automatic.summary
        measured = self._measure(results, named_frames).with_reasons(self._external_reasons)
        summary = SummaryDocument.model_validate(
            automatic.to_json() | measured.to_json() | {"named_frames": named_frames}
        )
        notes = (*summary.notes, *self.stored.context.notes, *_describe_large_changes(automatic, summary))
        return CorrectedResult(
            edits, results, summary.model_copy(update={"notes": tuple(dict.fromkeys(notes))}), measured
        )

    @cached_property
    def _automatic_measures(self) -> Summary:
        return self._measure(self.stored.results, self.automatic.summary.named_frames)

    def _check_limits(self, edits: Sequence[Edit]) -> None:
        rows = self.stored.results.rows
        if len(rows) > MAX_FRAMES or len(edits) > MAX_EDITS:
            raise InputError(f"corrections are limited to {MAX_FRAMES} frames and {MAX_EDITS} edits")
        if any(row["endo_ml"] and not self.stored.results.has_surfaces(int(row["frame"])) for row in rows):
            raise InputError("this result did not store all its surfaces. Track its recording again first.")

    @cached_property
    def _external_reasons(self) -> list[str]:
        """Reasons for review that no edit removes, because they do not come from the surfaces."""
        summary = self._automatic_measures
        if summary.status == "no-lv":  # its surfaces were not stored, so its own reasons cannot be recomputed
            return []
        return [reason for reason in self.automatic.summary.reasons if reason not in summary.reasons]

    def _recompute_derived(self, results: list[Result]) -> list[Result]:
        """Track the speckle and the atrium again from the edited surfaces, or withhold them."""
        from stream_lv.pipeline.refinement import add_derived_results

        with suppress(InputError):
            if len(self.images) > results[-1].index:
                return add_derived_results(self.automatic.summary.settings, self.images, results)
        reason = "the edits moved the wall, and the images are not available to track its speckle again"
        return [replace(result, motion=None, motion_reason=reason, chambers={}) for result in results]

    def _retrack(self, start_index: int, initial: Ventricle) -> list[Result]:
        from stream_lv.corrections.retrack import retrack_frames

        indices = [int(row["frame"]) for row in self.stored.results.rows if row["status"] != "dropped"]
        indices = [index for index in indices if index < len(self.images)]
        return retrack_frames(self.images, indices, start_index, initial, self.automatic.summary.settings)


def _get_measures(summary: SummaryDocument) -> dict[str, float | None]:
    return {key: summary.get_measure(key) for key in MEASURES}


def _describe_large_changes(automatic: SummaryDocument, corrected: SummaryDocument) -> list[str]:
    changes = []
    for label, key in ("EDV", "edv_ml"), ("ESV", "esv_ml"):
        before, after = automatic.get_measure(key), corrected.get_measure(key)
        if before and after and abs(after / before - 1) > LARGE_CHANGE:
            changes.append(f"{label} from {before:.0f} to {after:.0f} ml ({after / before - 1:+.0%})")
    return [f"the edits change the automatic {', and '.join(changes)}"] if changes else []
