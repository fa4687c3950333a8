"""The kinds of edit, and the file that stores them. Points are in LPS millimeters."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from stream_lv.core.contours import MAX_CONTOURS, Contour, Point
from stream_lv.core.settings import Settings
from stream_lv.errors import InputError
from stream_lv.results.edit_binding import EDITS_FILE, EditBinding, write_edits_text

__all__ = ["EDITS_FILE"]

MAX_EDITS = 1000
MAX_BYTES = 16 << 20
DEFAULT_RADIUS_MM = 35.0
RADIUS_LIMITS_MM = (10.0, 80.0)

Wall = Literal["endo", "epi", "base"]
_FrameIndex = Annotated[int, Field(ge=0)]
# Fields that format 1 lacks are omitted at their defaults, so that its `edits_sha256` stays valid.
_OMITTED_IF_UNSET = Field(exclude_if=lambda value: not value)


class ShapeEdit(Settings):
    """An edit that makes `frame` a keyframe. With `whole_beat`, every unlocked frame follows it."""

    kind: str
    frame: _FrameIndex
    whole_beat: Annotated[bool, _OMITTED_IF_UNSET] = False


class Landmarks(ShapeEdit):
    """The endocardial apex and points of the mitral annulus, from which the loop is tracked again."""

    kind: Literal["landmarks"] = "landmarks"
    apex: Point
    ring: Annotated[tuple[Point, ...], Field(min_length=2, max_length=24)]


class Outlines(ShapeEdit):
    """Closed outlines of the cavity in two or more planes, from which the loop is tracked again."""

    kind: Literal["outlines"] = "outlines"
    outlines: Annotated[tuple[Contour, ...], Field(min_length=2, max_length=MAX_CONTOURS)]


class Trace(ShapeEdit):
    """The endocardium in one plane: from hinge to hinge in a long axis, or closed in a short axis."""

    kind: Literal["trace"] = "trace"
    points: Contour


class Pin(ShapeEdit):
    """A point that one wall, or the mitral plane, passes through.

    Attributes
    ----------
    radius_mm
        The distance within which the wall is deformed. None means `DEFAULT_RADIUS_MM`.
    pivot
        For the base: the opposite hinge, about which the plane tilts. `point` is then a hinge too.
    """

    kind: Literal["pin"] = "pin"
    wall: Wall = "endo"
    point: Point
    radius_mm: Annotated[
        Annotated[float, Field(ge=RADIUS_LIMITS_MM[0], le=RADIUS_LIMITS_MM[1])] | None, _OMITTED_IF_UNSET
    ] = None
    pivot: Annotated[Point | None, _OMITTED_IF_UNSET] = None


class Offset(Settings):
    """Moves the endocardium of every unlocked frame along its normals. Positive is outward."""

    kind: Literal["offset"] = "offset"
    offset_mm: Annotated[float, Field(ge=-10, le=10)]


class Lock(Settings):
    """Protects a frame's surfaces from later edits, or ends that protection."""

    kind: Literal["lock"] = "lock"
    frame: _FrameIndex
    locked: bool = True


class Phases(Settings):
    """Names end diastole and end systole. None selects the frame automatically."""

    kind: Literal["phases"] = "phases"
    ed_frame: _FrameIndex | None = None
    es_frame: _FrameIndex | None = None


class Rotation(Settings):
    """Rotates the standard views and the segments about the long axis.

    Attributes
    ----------
    angle_deg
        Counterclockwise in the bull's-eye.
    mirror
        After rotating, exchange the anterior and inferior walls. The 4-chamber view stays as it is.
    """

    kind: Literal["rotation"] = "rotation"
    angle_deg: Annotated[float, Field(ge=-360, le=360)] = 0.0
    mirror: bool = False


type InitializationEdit = Landmarks | Outlines
type Edit = Landmarks | Outlines | Trace | Pin | Offset | Lock | Phases | Rotation
TaggedEdit = Annotated[
    Landmarks | Outlines | Trace | Pin | Offset | Lock | Phases | Rotation, Field(discriminator="kind")
]


class EditsDocument(Settings):
    """The contents of `edits.json`. A file without `recording` may be applied to any result."""

    format: Literal[1, 2]
    recording: EditBinding | None = None
    edits: Annotated[tuple[TaggedEdit, ...], Field(max_length=MAX_EDITS)]


def read_edits_document(path: Path) -> EditsDocument:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES >> 20} MB for an edits file")
    try:
        return EditsDocument.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise InputError(f"{path} is not a valid edits file: {location}: {first_error['msg']}") from None


def read_edits(path: Path) -> tuple[Edit, ...]:
    """The edits in a file, oldest first."""
    return read_edits_document(path).edits


def write_edits(path: Path, edits: Sequence[Edit], recording: EditBinding | None = None) -> None:
    text = EditsDocument(format=2, recording=recording, edits=tuple(edits)).model_dump_json(indent=1)
    if len(text) > MAX_BYTES:
        raise InputError(f"the edits exceed the limit of {MAX_BYTES >> 20} MB for an edits file")
    write_edits_text(path, text)


def archive_edits(path: Path, *, copy: bool = False) -> Path:
    """Rename or copy an edits file to `edits-1.json`, or the next unused name."""
    candidates = (path.with_stem(f"edits-{number}") for number in itertools.count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    return path.copy(target) if copy else path.rename(target)


def hash_edits(edits: Sequence[Edit]) -> str:
    """The `edits_sha256` of a corrected result."""
    return hashlib.sha256("".join(edit.model_dump_json() for edit in edits).encode()).hexdigest()


def get_locked_frames(edits: Sequence[Edit]) -> set[int]:
    latest = {edit.frame: edit.locked for edit in edits if isinstance(edit, Lock)}
    return {frame for frame, locked in latest.items() if locked}


def get_active_shape_edits(edits: Sequence[Edit]) -> list[ShapeEdit]:
    """The shape edits that no later initialization has replaced, oldest first."""
    active: list[ShapeEdit] = []
    for index, edit in enumerate(edits):
        if isinstance(edit, Landmarks | Outlines):
            locked = get_locked_frames(edits[:index])
            active = [
                earlier
                for earlier in active
                if earlier.frame in locked or not (edit.whole_beat or earlier.frame == edit.frame)
            ]
        if isinstance(edit, ShapeEdit):
            active.append(edit)
    return active


def count_realignments(edits: Sequence[Edit]) -> int:
    """The number of edits that move the standard views. The views stay still during all others."""
    return sum(isinstance(edit, Landmarks | Outlines | Rotation) for edit in edits)
