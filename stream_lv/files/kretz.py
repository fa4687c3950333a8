"""GE Voluson's uncompressed Kretz format, 3D and 4D, as a .vol file or inside a DICOM object."""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from stream_lv.errors import InputError
from stream_lv.files.calibration import apply_confirmation
from stream_lv.files.frustum import Frustum, build_beam_space_recording
from stream_lv.files.limits import check_size
from stream_lv.files.recording import RawRecording, TruncatedFileError
from stream_lv.files.voxel_blocks import read_array

if TYPE_CHECKING:
    from stream_lv.files.dicom import DicomFile

FORMAT = "GE Kretz"
MAGIC = b"KRETZFILE 1.0   "
EXPORT_ADVICE = (
    "Save it without wavelet compression in 4D View. If that file is refused too, load it in 3D Slicer with "
    "SlicerHeart, and save it as .seq.nrrd."
)

_ITEM_HEADER = struct.Struct("<HHI")
_MAX_ITEMS = 100_000
_SAMPLE_COUNT, _BEAM_COUNT, _PLANE_COUNT = 0xC0000001, 0xC0000002, 0xC0000003
_RANGE_STEP_M, _RANGE_OFFSET, _PIVOT_OFFSET = 0xC1000001, 0xC2000001, 0xC2000002
_PLANE_ANGLES, _BEAM_ANGLES = 0xC3000001, 0xC3000002
_VOLUME, _VOLUME_SEQUENCE = 0xD0000001, 0xD6000001

StreamOpener = Callable[[], AbstractContextManager[IO[bytes]]]


def open_kretz_file(path: Path) -> RawRecording:
    return apply_confirmation(_open_items(lambda: path.open("rb"), 0, path.stat().st_size))


def open_embedded_kretz(dicom: DicomFile) -> RawRecording | None:
    """None unless the object has a Kretz element. Its header must be parsed past the pixel data."""
    from stream_lv.files.dicom import find_private_tag, locate_value
    from stream_lv.files.dicom_context import read_context

    if (tag := find_private_tag(dicom.header, 0x7FE1, "KRETZ_US", 0x01)) is None:
        return None
    offset, length = locate_value(dicom.header, tag)
    recording = _open_items(dicom.open_stream, offset, min(length, dicom.get_size() - offset))
    attributes = dicom.attributes()
    attributes.pop("FrameTime", None)  # that of the 2D preview
    context = replace(read_context(dicom, attributes), probe_position_mm=recording.context.probe_position_mm)
    return apply_confirmation(replace(recording, attributes=attributes, context=context))


def _open_items(open_stream: StreamOpener, start: int, length: int) -> RawRecording:
    """Open the `length` bytes of Kretz data at the offset `start` of a stream."""
    try:
        with open_stream() as file:
            return _parse_recording(file, _index_items(file, start, start + length), open_stream)
    except InputError as error:
        raise type(error)(
            f"this is GE Voluson's Kretz format, in a layout that cannot be read: {str(error).rstrip('.')}. "
            f"{EXPORT_ADVICE}"
        ) from None


def _index_items(file: IO[bytes], start: int, end: int) -> dict[int, tuple[int, int]]:
    """The offset and the length of each item's value, by tag."""
    file.seek(start)
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError(f"it does not start with {MAGIC.decode().strip()}")
    items: dict[int, tuple[int, int]] = {}
    offset = start + len(MAGIC)
    for _ in range(_MAX_ITEMS):
        if offset + _ITEM_HEADER.size > end:
            return items
        file.seek(offset)
        if len(item_header := file.read(_ITEM_HEADER.size)) < _ITEM_HEADER.size:
            raise TruncatedFileError("the file is truncated")
        group, element, length = _ITEM_HEADER.unpack(item_header)
        offset += _ITEM_HEADER.size
        if offset + length > end:
            raise TruncatedFileError(
                f"item ({group:04X},{element:04X}) has {end - offset} of its {length} bytes"
            )
        items.setdefault(group << 16 | element, (offset, length))
        offset += length
    raise InputError(f"it has more than {_MAX_ITEMS:,} items")


def _parse_recording(
    file: IO[bytes], items: dict[int, tuple[int, int]], open_stream: StreamOpener
) -> RawRecording:
    def read_values(tag: int, code: str, count: int = 1) -> np.ndarray:
        offset, length = items.get(tag, (0, 0))
        if length != count * np.dtype(code).itemsize:
            raise InputError(f"item ({tag >> 16:04X},{tag & 0xFFFF:04X}) does not hold {count} value(s)")
        return read_array(file, offset, (count,), np.dtype(code))

    plane_count, beam_count, sample_count = (
        int(read_values(tag, "<u2")[0]) for tag in (_PLANE_COUNT, _BEAM_COUNT, _SAMPLE_COUNT)
    )
    shape, dtype = (plane_count, beam_count, sample_count), np.dtype(np.uint8)
    check_size(1, shape, dtype)
    volume_bytes = plane_count * beam_count * sample_count
    offset, length = items.get(_VOLUME_SEQUENCE) or items.get(_VOLUME) or (0, 0)
    count, remainder = divmod(length, volume_bytes)
    if remainder or not count or items.get(_VOLUME, (0, volume_bytes))[1] != volume_bytes:
        raise InputError(
            f"its voxel data is not whole volumes of {volume_bytes} bytes, so it may be compressed"
        )
    check_size(count, shape, dtype)

    def load_stored(index: int) -> np.ndarray:
        with open_stream() as stream:
            return read_array(stream, offset + index * volume_bytes, shape, dtype)

    if not any(items.get(tag, (0, 0))[1] for tag in (_PLANE_ANGLES, _BEAM_ANGLES)):
        # The file is Cartesian, and no source confirms where its spacing is stored.
        return RawRecording(FORMAT, count, shape, dtype, load_stored, steps_mm=None)
    step_mm = 1000 * read_values(_RANGE_STEP_M, "<f8")[0]
    frustum = Frustum(
        np.pi / 2 - read_values(_PLANE_ANGLES, "<f8", plane_count),  # y decreases as the stored angle grows
        read_values(_BEAM_ANGLES, "<f8", beam_count) - np.pi / 2,
        (read_values(_RANGE_OFFSET, "<f8")[0] + np.arange(sample_count)) * step_mm,
        -read_values(_PIVOT_OFFSET, "<f8")[0] * step_mm,
    )
    return build_beam_space_recording(FORMAT, count, frustum, load_stored)
