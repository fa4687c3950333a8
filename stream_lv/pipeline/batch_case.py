"""One recording of a batch: tracking it on a worker, and its row of `batch.csv`."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from stream_lv import files
from stream_lv.core.frame import Triple
from stream_lv.core.summary import BatchRecord, SummaryDocument
from stream_lv.errors import InputError
from stream_lv.files.fingerprint import compute_fingerprint
from stream_lv.measures.beat import MEASURES
from stream_lv.pipeline.case_metadata import CaseMetadata
from stream_lv.results import audit_log
from stream_lv.results.edit_binding import EDITS_FILE
from stream_lv.results.stored import has_result, read_document
from stream_lv.runtime.distributed.compatibility import check_version, rebuild_graph
from stream_lv.runtime.errors import NodeError, format_exception

NUMERIC_COLUMNS = tuple(dict.fromkeys([*MEASURES, "quality_score", "ed_frame", "es_frame", "frames"]))

Row = dict[str, Any]


@dataclass(frozen=True)
class CaseOptions:
    """The options of `track` in which a case may differ from its batch. `spacing_mm` is (z, y, x)."""

    ed_frame: int | None = None
    es_frame: int | None = None
    spacing_mm: Triple | None = None
    frame_rate: float | None = None

    @classmethod
    def from_document(cls, document: SummaryDocument) -> CaseOptions:
        named, source = document.named_frames, document.source
        overrides = (source.spacing_mm, source.frame_rate) if source else (None, None)
        return cls(named.ed_frame, named.es_frame, *overrides)

    def list_differences(self, other: CaseOptions) -> list[str]:
        return [key for key, value in vars(self).items() if value != getattr(other, key)]


@dataclass(frozen=True)
class BatchCase:
    """One input and its result directory.

    Attributes
    ----------
    name
        The input's path within the study.
    has_own_options
        `options` come from the user's `track` on this case, and not from the batch.
    """

    name: str
    path: Path
    directory: Path
    options: CaseOptions
    has_own_options: bool = False
    metadata: CaseMetadata = field(default_factory=CaseMetadata)


def has_input_changed(path: Path, document: SummaryDocument) -> bool:
    if document.batch:
        return document.batch.fingerprint != compute_fingerprint(path, every_volume=True)
    return document.source is None or document.source.fingerprint != compute_fingerprint(path)


def track_case(version: str, tables: str, case: BatchCase, notice_token: Path) -> Row:
    """Run on a worker. A bad recording gives a failure row, and only an incompatible worker raises.

    Among the workers that compile kernels, the one that unlinks `notice_token` prints the notice.
    """
    from stream_lv.pipeline.session import Session, create_recording_job
    from stream_lv.pipeline.warmup import notify_on_compile

    check_version(version, "a worker")
    graph = rebuild_graph(tables, "a worker")
    try:
        recording = files.read(
            case.path, spacing_mm=case.options.spacing_mm, frame_rate=case.options.frame_rate
        )
        fingerprint = compute_fingerprint(case.path, every_volume=True)
        record = BatchRecord(input=case.name, fingerprint=fingerprint, own=case.has_own_options)
        stale_reasons = _check_edits_are_current(case)
        extra = {"batch": record, **case.metadata.to_summary_fields()}
        job = create_recording_job(
            recording, graph, case.directory, force=True, reasons=stale_reasons, extra=extra
        )
        with notify_on_compile(partial(_take_token, notice_token)):
            Session(graph, job).wait()
            return make_result_row(case.directory, _replay_edits(case.directory, bool(stale_reasons)))
    except (InputError, NodeError) as error:
        return make_failure_row(str(error).replace(f"{case.path}: ", ""))
    except Exception as error:
        return make_failure_row(format_exception(error))


def make_result_row(directory: Path, replay_error: str | None = None) -> Row:
    """A result's columns. The measures are the corrected ones, if there are any."""
    current_directory = audit_log.get_current_directory(directory)
    document, review = read_document(current_directory), audit_log.read_review(directory)
    is_corrected, status, reasons = current_directory != directory, document.status, list(document.reasons)
    if _has_unapplied_edits(directory):
        reasons.append(
            f"{EDITS_FILE} is not applied: {replay_error or 'run `stream-lv correct` on the result'}"
        )
        status = "review" if status == "ok" else status
    return {
        "label": (read_document(directory) if is_corrected else document).label,
        "status": status,
        **{key: document.get_measure(key) for key in NUMERIC_COLUMNS},
        "corrected": "yes" if is_corrected else "no",
        "review": review.state,
        "reader": review.reader,
        "reasons": "; ".join(reasons),
        "notes": "; ".join(document.notes),
    }


def make_failure_row(cause: str) -> Row:
    return {"status": "failed", "reasons": cause}


def _has_unapplied_edits(directory: Path) -> bool:
    if not (directory / EDITS_FILE).exists():  # avoids the import for most results
        return False
    from stream_lv.corrections.corrector import has_unapplied_edits

    return has_unapplied_edits(directory)


def _take_token(token: Path) -> bool:
    try:
        token.unlink()
    except OSError:
        return False
    return True


def _check_edits_are_current(case: BatchCase) -> list[str]:
    """The reason for which the case's edits will not apply to its new result, if there is one."""
    if not ((case.directory / EDITS_FILE).exists() and has_result(case.directory)):
        return []
    previous = read_document(case.directory)
    if has_input_changed(case.path, previous):
        changed = "input"
    elif CaseOptions.from_document(previous).spacing_mm != case.options.spacing_mm:
        changed = "spacing"
    else:
        return []
    return [f"the edits no longer apply, as the {changed} has changed; they are archived as edits-N.json"]


def _replay_edits(directory: Path, are_stale: bool) -> str | None:
    """Apply the edits to a new result, or archive stale ones. Returns the error, if applying them failed."""
    if not (directory / EDITS_FILE).exists():
        return None
    from stream_lv.corrections.corrector import Corrector
    from stream_lv.corrections.edits import archive_edits

    if are_stale:
        archive_edits(directory / EDITS_FILE)
        return None
    try:
        Corrector(directory).replay()
    except (InputError, NodeError) as error:
        return str(error)
    return None
