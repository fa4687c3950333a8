"""Writing a result directory, frame by frame."""

import csv
import dataclasses
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from stream_lv.core.acquisition import AcquisitionContext, PatientData
from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.summary import AcquisitionRecord, SummaryDocument
from stream_lv.errors import InputError
from stream_lv.files.recording import get_context
from stream_lv.measures.summary import Summary, SummaryAccumulator
from stream_lv.results import curves, layout, meshes, records
from stream_lv.results.source import SourceReference, redact_settings, save_location
from stream_lv.results.staging import StagingDirectory, recover_result
from stream_lv.results.stored import StoredResult
from stream_lv.results.tables import replace_atomically, wrap_write_errors

MAX_REWRITTEN_FRAMES = 512
"""A longer live stream keeps its meshes as they were first written, without segment numbers or strain."""


class ResultWriter:
    """Builds one result in a staging directory. `finish` commits it, and `close` alone discards it.

    Frames without a `source` cannot be tracked again. Unless they replace a result, they are written
    directly to `directory`, so that they survive a kill.

    Parameters
    ----------
    force
        Replace an existing result. Files that are not part of it stay.
    source
        The images' location. The attribute may also be set later.
    settings
        The graph's tables, as JSON values.
    ed_frame, es_frame
        The frames that the user named as end diastole and end systole.
    parent
        The result that this one corrects. It supplies the label, the patient data and the reader's notes.

    Attributes
    ----------
    document
        The summary, set by `finish`.
    """

    document: SummaryDocument

    def __init__(
        self,
        directory: Path | str,
        *,
        force: bool = False,
        source: SourceReference | None = None,
        settings: Mapping[str, Any] | None = None,
        ed_frame: int | None = None,
        es_frame: int | None = None,
        parent: StoredResult | None = None,
    ) -> None:
        self.directory, self.source, self._parent = Path(directory), source, parent
        self._settings = redact_settings(settings or {})
        self._named_frames = {"ed_frame": ed_frame, "es_frame": es_frame}
        self._stop_meshes_reason: str | None = None
        self._staging: StagingDirectory | None = None
        self._files = ExitStack()
        if source and Path(source.path).resolve().is_relative_to(self.directory.resolve() / layout.EXPORTS):
            raise InputError(
                f"{source.path} is an export of {directory}. Choose another directory for --out."
            )
        with wrap_write_errors(self.directory), ExitStack() as on_failure:
            on_failure.callback(self.close)
            recover_result(self.directory)
            layout.check_output_directory(self.directory, force)
            is_corrected = layout.is_corrected_directory(self.directory)
            if source or is_corrected or layout.list_result_files(self.directory):
                self._staging = StagingDirectory(self.directory)
                layout.check_output_directory(self.directory, force)  # another writer may have finished
            self._work_directory = self._staging.path if self._staging else self.directory
            (self._work_directory / layout.MESHES).mkdir(parents=True, exist_ok=True)
            self._open_files("x")
            on_failure.pop_all()

    def _open_files(self, mode: str) -> None:
        directory = self._work_directory
        table = (directory / layout.FRAMES).open(mode, newline="", encoding="utf-8", buffering=1)
        self._rows = csv.writer(self._files.enter_context(table))
        self._surfaces = self._files.enter_context((directory / layout.SURFACES).open(f"{mode}b"))
        self._arrays = self._files.enter_context((directory / layout.ARRAYS).open(f"{mode}b"))
        self._rows.writerow(records.COLUMNS)
        self._accumulator = SummaryAccumulator(**self._named_frames)

    def add(self, result: Result) -> None:
        """Store the next frame's result, whatever its status."""
        has_latency = result.received_s and result.status != "dropped"
        self._store_result(result, 1000 * (time.time() - result.received_s) if has_latency else None)

    def _store_result(self, result: Result, latency_ms: float | None) -> None:
        self._accumulator.add(result)
        with wrap_write_errors(self.directory):
            self._rows.writerow(records.encode_row(result, latency_ms))
            if self._stop_meshes_reason is not None:
                return
            self._arrays.write(records.encode_arrays(result))
            if result.ventricle:
                self._surfaces.write(records.encode_surfaces(result))
                if self._staging is None:
                    meshes.write_frame_meshes(self.directory, result, {})

    def replace(self, results: Iterable[Result]) -> None:
        """Replace all stored results, as after refinement. Each frame keeps its latency."""
        with wrap_write_errors(self.directory):
            self._files.close()
            rows = records.read_rows(self._work_directory)
            latencies_ms = {int(row["frame"]): float(row["latency_ms"]) for row in rows if row["latency_ms"]}
            for path in layout.list_mesh_files(self._work_directory / layout.MESHES):
                path.unlink()
            self._open_files("w")
        for result in results:
            self._store_result(result, latencies_ms.get(result.index))

    def stop_meshes(self, reason: str) -> None:
        """Store only measures from now on. `reason` becomes a note in the summary."""
        self._stop_meshes_reason = self._stop_meshes_reason or reason

    def finish(
        self,
        images: Sequence[Frame] | None = None,
        *,
        reasons: Sequence[str] = (),
        notes: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        temporary: bool = False,
        incomplete: bool = False,
    ) -> Summary:
        """Write the meshes, the curves, the report and the summary, and commit the result.

        Parameters
        ----------
        images
            The source's frames. A `Recording` also supplies the patient data, the ECG and the reader's notes.
        reasons, notes
            Further reasons for review, and remarks that do not affect the status.
        extra
            Further fields of `SummaryDocument`, such as `label` and `patient_overrides`.
        temporary
            The caller deletes the directory, so only the summary is written.
        incomplete
            Tracking stopped before the recording's end. Such a result never replaces an existing one.
        """
        with self, wrap_write_errors(self.directory):
            self._files.close()
            fields = self._get_inherited_fields() | dict(extra or {})
            context = self._build_context(images, fields.get("patient_overrides", PatientData()))
            summary = self._accumulator.build_summary(context)
            if summary.status == "no-lv":
                # Surfaces that were fitted in a few frames are false detections.
                self.replace([_discard_surfaces(each) for each in records.StoredFrames(self._work_directory)])
                self._files.close()
            keep_existing = incomplete and (self.directory / layout.SUMMARY).exists()
            if keep_existing:
                notes = [*notes, "this incomplete result was not stored, and the earlier one is unchanged"]
            summary = self._add_remarks(
                summary, [*context.review_reasons, *reasons], [*context.notes, *notes]
            )
            self.document = self._build_document(summary, context, fields)
            if not keep_existing:
                if not temporary:
                    self._write_derived_files(summary, context, images)
                    if self.source and self.document.source:
                        save_location(self.document.source, self.directory, self.source.path)
                self._commit()
        return summary

    def _get_inherited_fields(self) -> dict[str, Any]:
        if self._parent is None:
            return {}
        parent = self._parent.document
        label = parent.label or (parent.batch.input if parent.batch else None)
        return {"label": label, "patient_overrides": parent.patient_overrides}

    def _build_context(self, images: Sequence[Frame] | None, overrides: PatientData) -> AcquisitionContext:
        context = self._parent.context if self._parent else get_context(() if images is None else images)
        given = {key: value for key, value in vars(overrides).items() if value is not None}
        return dataclasses.replace(context, patient=dataclasses.replace(context.patient, **given))

    def _add_remarks(self, summary: Summary, reasons: Sequence[str], notes: Sequence[str]) -> Summary:
        summary = summary.with_reasons(reasons)
        return dataclasses.replace(
            summary,
            reasons=self._clean_remarks(summary.reasons),
            notes=self._clean_remarks([*summary.notes, *notes, *filter(None, [self._stop_meshes_reason])]),
        )

    def _clean_remarks(self, remarks: Sequence[str]) -> tuple[str, ...]:
        """`remarks` without duplicates and without the input's directories."""
        return tuple(dict.fromkeys(map(self.source.redact_directories, remarks) if self.source else remarks))

    def _build_document(
        self, summary: Summary, context: AcquisitionContext, fields: Mapping[str, Any]
    ) -> SummaryDocument:
        acquisition = AcquisitionRecord(
            r_wave_times_s=context.r_wave_times_s,
            notes=self._clean_remarks(context.notes),
            review_reasons=self._clean_remarks(context.review_reasons),
            handedness_known=context.handedness_known,
        )
        return SummaryDocument.model_validate(
            {
                **summary.to_json(),
                "named_frames": self._named_frames,
                "patient": context.patient,
                "acquisition": acquisition,
                "source": self.source and self.source.to_record(self.directory),
                "settings": self._settings,
                **fields,
            }
        )

    def _write_derived_files(
        self, summary: Summary, context: AcquisitionContext, images: Sequence[Frame] | None
    ) -> None:
        from stream_lv.results.report.html import render_report

        directory = self._work_directory
        frames = records.StoredFrames(directory)
        if self._staging or (len(frames) <= MAX_REWRITTEN_FRAMES and self._stop_meshes_reason is None):
            meshes.write_annotated_meshes(directory, frames, summary)
        meshes.write_series(directory, frames)
        if summary.typical:
            curves.write_curves(directory / layout.CURVES, curves.get_beat_curves(summary.typical, frames))
        if context.ecg:
            columns = {"time_s": context.ecg.times_s, "ecg": context.ecg.values}
            curves.write_curves(directory / layout.ECG, columns)
        page = render_report(StoredResult(directory, self.document.to_json(), self.document, frames), images)
        (directory / layout.REPORT).write_text(page, encoding="utf-8", errors="replace")

    def _commit(self) -> None:
        with (
            replace_atomically(self._work_directory / layout.SUMMARY) as path,
            path.open("w", encoding="utf-8") as file,
        ):
            file.write(json.dumps(self.document.to_json(), indent=2, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())
        if self._staging:
            self._staging.commit()

    def close(self) -> None:
        """Close the files, and discard a staged result that `finish` has not committed."""
        with suppress(OSError):  # flushing to a full disk must not hide the first error
            self._files.close()
        if self._staging:
            self._staging.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _discard_surfaces(result: Result) -> Result:
    if result.status in ("lost", "dropped"):
        return result
    return Result(result.index, result.time_s, "lost", reasons=("too few frames show a left ventricle",))
