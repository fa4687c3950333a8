"""A loop on disk, as its header states it and after validation, and the errors of reading one."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import overload

import numpy as np

from stream_lv.core.acquisition import AcquisitionContext
from stream_lv.core.frame import Frame, Geometry, Triple
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files.scratch import get_scratch_directory

Shape = tuple[int, int, int]

_NO_SPACE_ERRORS = ("ENOSPC", "EDQUOT", "EFBIG")
_LOCAL_ERRORS = ("EACCES", "EPERM", "EROFS", "EIO", "ESTALE", "ETIMEDOUT", "EMFILE", "ENFILE", "ENOMEM")


@dataclass(frozen=True, eq=False)
class RawRecording:
    """A reader's output, before its spacing and times are validated.

    Attributes
    ----------
    load
        Returns the (z, y, x) volume of a frame index.
    steps_mm
        (3, 3): row k is the LPS step of one voxel along array axis k. None if the file has no spacing.
    spacing_error
        Why the lengths of `steps_mm` cannot be used. Their directions still can.
    has_default_geometry
        The geometry is what libraries write if they are given none, so it may be a placeholder.
    frame_numbers
        (frames,) increasing sequence numbers, in which missing frames leave holes.
    data_files
        The files in which a detached header stores its voxels.
    """

    format: str
    count: int
    shape: Shape
    dtype: np.dtype
    load: Callable[[int], np.ndarray]
    steps_mm: np.ndarray | None
    origin_mm: np.ndarray = field(default_factory=lambda: np.zeros(3))
    times_s: np.ndarray | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    context: AcquisitionContext = field(default_factory=AcquisitionContext)
    spacing_error: str | None = None
    has_default_geometry: bool = False
    frame_numbers: np.ndarray | None = None
    data_files: tuple[Path, ...] = ()

    def add_note(self, note: str) -> RawRecording:
        """A copy with one more note."""
        return replace(self, context=replace(self.context, notes=(*self.context.notes, note)))

    def add_review_reason(self, reason: str) -> RawRecording:
        """A copy with one more reason for review."""
        reasons = (*self.context.review_reasons, reason)
        return replace(self, context=replace(self.context, review_reasons=reasons))


@dataclass(frozen=True, eq=False)
class Recording(Sequence[Frame]):
    """A loop whose frames are read from disk on demand, from any thread.

    Attributes
    ----------
    shape
        One volume's, (z, y, x).
    times_s
        One for each frame, or None if the file has no usable times.
    context
        The patient's body data, the ECG, and the reader's notes and reasons for review.
    overrides
        The `spacing_mm` and `frame_rate` that were passed to `read`.
    attributes
        The study, patient and instance attributes of a DICOM source, by keyword.
    """

    path: Path
    geometry: Geometry
    times_s: tuple[float, ...] | None = field(repr=False)
    context: AcquisitionContext = field(repr=False)
    overrides: tuple[Triple | None, float | None]
    _raw: RawRecording = field(repr=False)

    @property
    def format(self) -> str:
        return self._raw.format

    @property
    def shape(self) -> Shape:
        return self._raw.shape

    @property
    def dtype(self) -> np.dtype:
        return self._raw.dtype.newbyteorder("=")

    @property
    def attributes(self) -> dict[str, str]:
        return self._raw.attributes

    @property
    def notes(self) -> tuple[str, ...]:
        return self.context.notes

    @property
    def frame_rate(self) -> float | None:
        """Volumes per second, from the median interval."""
        if self.times_s is None or len(self) < 2:
            return None
        return 1 / median(np.diff(self.times_s).tolist())

    def __len__(self) -> int:
        return self._raw.count

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        selected = range(len(self))[index]
        if isinstance(selected, range):
            return [self[frame_index] for frame_index in selected]
        with wrap_read_errors(self.path):
            voxels = np.ascontiguousarray(self._raw.load(selected), self.dtype)
        return Frame(voxels, None if self.times_s is None else self.times_s[selected], self.geometry)


def get_context(frames: Sequence[Frame]) -> AcquisitionContext:
    """The context of `frames` if they were read from a file, or else an empty one."""
    return frames.context if isinstance(frames, Recording) else AcquisitionContext()


class TruncatedFileError(InputError):
    """The file ends early. It may be truncated, or still being written."""


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any failure to read `path` into an `InputError` that names it.

    The format libraries raise dozens of unrelated exception types on a damaged file.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except MemoryError:
        raise
    except ImportError as error:
        raise LocalFaultError(
            f"{path}: its reader cannot be loaded: {error}. Reinstall stream-lv."
        ) from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise _convert_os_error(path, error) from error
        cause = f"{type(error).__name__}: {error}"[:200]
        raise InputError(f"{path}: the file is damaged ({cause}). Copy or export it again.") from error


def _convert_os_error(path: Path, error: OSError) -> InputError:
    code = errno.errorcode.get(error.errno or 0)
    if code in _NO_SPACE_ERRORS:  # readers write only to scratch files
        return LocalFaultError(
            f"{path}: cannot be decompressed into {get_scratch_directory()}: {error.strerror}. "
            "Free space there, or set TMPDIR to another directory."
        )
    error_class = LocalFaultError if code in _LOCAL_ERRORS else InputError
    return error_class(f"{error.filename or path}: cannot be read: {error.strerror}")
