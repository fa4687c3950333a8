"""Loading a finished result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stream_lv.core.acquisition import AcquisitionContext, EcgTrace
from stream_lv.core.summary import FORMAT, SummaryDocument
from stream_lv.errors import InputError
from stream_lv.files import Recording, read
from stream_lv.files.fingerprint import compute_fingerprint
from stream_lv.results import layout
from stream_lv.results.curves import read_curves
from stream_lv.results.records import StoredFrames
from stream_lv.results.source import SourceReference, find_source, save_location
from stream_lv.results.staging import recover_result


@dataclass(frozen=True, eq=False)
class StoredResult:
    """A result directory.

    Attributes
    ----------
    summary, document
        `summary.json` exactly as stored, and as a typed model.
    results
        Every frame's result, read lazily.
    """

    directory: Path
    summary: dict[str, Any]
    document: SummaryDocument
    results: StoredFrames
    _images_path: Path | None = None

    @cached_property
    def source(self) -> SourceReference | None:
        """The recording's location. None if the images were not recorded."""
        if (record := self.document.source) is None:
            return None
        if self._images_path:
            return SourceReference(
                self._images_path, record.spacing_mm, record.frame_rate, record.fingerprint
            )
        return find_source(record, self.directory)

    @cached_property
    def context(self) -> AcquisitionContext:
        """The patient data, ECG and reader's notes that the result was measured with."""
        with _wrap_load_errors(self.directory):
            ecg = read_curves(self.directory / layout.ECG)
        record = self.document.acquisition
        return AcquisitionContext(
            patient=self.document.patient,
            r_wave_times_s=record.r_wave_times_s,
            ecg=EcgTrace(ecg["time_s"], ecg["ecg"]) if ecg else None,
            notes=record.notes,
            review_reasons=record.review_reasons,
            handedness_known=record.handedness_known,
        )

    def images(self) -> Recording:
        """The recording, read as it was for tracking."""
        if (source := self.source) is None:
            raise InputError(f"The images of {self.directory} were not recorded.")
        remedy = "Give the location of the tracked images with --images PATH."
        if not source.path.exists():
            raise InputError(f"The images of {self.directory} are no longer at {source.path}. {remedy}")
        if source.fingerprint not in (None, compute_fingerprint(source.path)):
            raise InputError(f"{source.path} has changed since {self.directory} was made. {remedy}")
        return read(
            source.path, spacing_mm=source.spacing_mm, frame_rate=source.frame_rate, trust_header=True
        )


@contextmanager
def _wrap_load_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{layout.SUMMARY}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(
            f"Cannot read the result in {directory}: {cause}. Track the recording again."
        ) from error


def has_result(directory: Path) -> bool:
    """Whether `directory` holds a complete result. An interrupted replacement is completed first."""
    recover_result(directory)
    recover_result(directory / layout.CORRECTED)
    return (directory / layout.SUMMARY).is_file()


def _read_summary(directory: Path) -> tuple[dict[str, Any], SummaryDocument]:
    if not has_result(directory):
        state = "an unfinished result" if (directory / layout.FRAMES).exists() else "not a result directory"
        raise InputError(f"{directory} is {state}: it has no {layout.SUMMARY}. `stream-lv track` makes one.")
    with _wrap_load_errors(directory):
        summary = json.loads((directory / layout.SUMMARY).read_bytes())
        if summary["format"] not in range(1, FORMAT + 1):
            raise ValueError(f"its format is {summary['format']!r}, and this version reads 1 to {FORMAT}")
        return summary, SummaryDocument.model_validate(summary)


def read_document(directory: Path) -> SummaryDocument:
    """Only the summary of a result, which is faster than `load`."""
    return _read_summary(directory)[1]


def load(directory: Path | str, images: Path | str | None = None) -> StoredResult:
    """Open a result directory. `images` gives the recording's location, which is verified and stored."""
    directory = Path(directory)
    summary, document = _read_summary(directory)
    with _wrap_load_errors(directory):
        results = StoredFrames(directory)
        if len(results) != document.frames:
            raise ValueError(f"{layout.FRAMES} has {len(results)} rows for {document.frames} frames")
    path = None if images is None else Path(images)
    if path:
        if document.source is None:
            raise InputError(f"The images of {directory} were not recorded, so --images does not apply.")
        if not path.exists():
            raise InputError(f"--images: {path} does not exist.")
        if document.source.fingerprint not in (None, compute_fingerprint(path)):
            raise InputError(f"--images: {path} is not the recording that {directory} was tracked from.")
        save_location(document.source, directory, path)
    return StoredResult(directory, summary, document, results, path)
