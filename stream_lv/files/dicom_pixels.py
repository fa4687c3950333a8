"""The Pixel Data of a DICOM object: its type, length, polarity and compression."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import IO

import numpy as np
from pydicom import encaps, uid

from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files.dicom import UNDEFINED_LENGTH, DicomFile, get_text
from stream_lv.files.limits import COLOR_MESSAGE
from stream_lv.files.recording import RawRecording, TruncatedFileError
from stream_lv.files.voxel_blocks import check_length, read_array

SliceReader = Callable[[IO[bytes], int], np.ndarray]

_ITEM_TAG, _SEQUENCE_END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_JPEG_END_MARKER = b"\xff\xd9"
_MAX_FRAGMENTS = 2_000_000


def get_pixel_dtype(dicom: DicomFile) -> np.dtype:
    header = dicom.header
    if int(header.get("SamplesPerPixel") or 1) != 1 or "PALETTE" in get_text(
        header, "PhotometricInterpretation"
    ):
        raise InputError(COLOR_MESSAGE)
    kind = "i" if header.get("PixelRepresentation") else "u"
    return np.dtype(f"{dicom.byte_order}{kind}{int(header.get('BitsAllocated') or 8) // 8}")


def apply_polarity(recording: RawRecording, dicom: DicomFile) -> RawRecording:
    """`recording`, inverted if it is MONOCHROME1, in which the lowest value is white."""
    if get_text(dicom.header, "PhotometricInterpretation").upper() != "MONOCHROME1":
        return recording
    dtype = recording.dtype
    bit_count = min(int(dicom.header.get("BitsStored") or 64), 8 * dtype.itemsize)
    mask = dtype.type(-1 if dtype.kind == "i" else 2**bit_count - 1)
    inverted = replace(recording, load=lambda index: ~recording.load(index) & mask)
    return inverted.add_note("The images are MONOCHROME1, so their gray values were inverted.")


def check_pixel_length(dicom: DicomFile, declared: int, expected: int, *, is_growing: bool = False) -> None:
    """Compare the uncompressed pixel data at `dicom.position` with the `expected` length in bytes."""
    if declared not in (expected, expected + expected % 2):
        try:
            if not dicom.is_deflated:
                check_length(min(declared, dicom.get_size() - dicom.position), expected)
            check_length(declared, expected)
        except TruncatedFileError as error:  # more bytes would not make it valid
            raise InputError(str(error)) from None
    dicom.expect_pixel_bytes(declared)
    actual = dicom.get_size() - dicom.position
    if actual < expected and not is_growing:
        check_length(actual, expected)
    if actual > declared + 1:
        (group,) = struct.unpack(f"{dicom.byte_order}H", dicom.read_bytes(dicom.position + declared, 2))
        # Only private groups, signatures and padding may follow the pixel data.
        if not (group in (0xFFFA, 0xFFFC) or (0x7FE0 < group < 0xFFFF and group % 2)):
            check_length(actual, expected, is_lower_bound=dicom.is_deflated)


def create_slice_reader(
    dicom: DicomFile, frame_count: int, shape: tuple[int, int], dtype: np.dtype
) -> SliceReader:
    """Advance to the pixel data, and return a function that reads one stored (rows, columns) frame."""
    declared = dicom.seek_pixel_data()
    if declared == UNDEFINED_LENGTH:
        return _create_decoder(dicom, frame_count, shape, dtype)
    frame_bytes, start = shape[0] * shape[1] * dtype.itemsize, dicom.position
    check_pixel_length(dicom, declared, frame_count * frame_bytes)
    return lambda file, index: read_array(file, start + index * frame_bytes, shape, dtype)


def _create_decoder(
    dicom: DicomFile, frame_count: int, shape: tuple[int, int], dtype: np.dtype
) -> SliceReader:
    from pydicom.pixels import get_decoder

    syntax, header = dicom.syntax, dicom.header
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise InputError(
            f"its compression, {syntax.name}, is not supported. Export it uncompressed."
        ) from None
    # Pillow decodes JPEG Extended only at 8 bits.
    is_12_bit_jpeg = syntax == uid.JPEGExtended12Bit and header.BitsStored > 8
    if not set(decoder.available_plugins) - ({"pillow"} if is_12_bit_jpeg else set()):
        raise LocalFaultError(
            f"{syntax.name} needs a codec that is not installed. "
            "Run pip install '.[codecs]' in the stream-lv clone, or export the loop uncompressed."
        )
    fragments = _index_fragments(
        dicom, frame_count, max_frame_bytes=4 * shape[0] * shape[1] * dtype.itemsize + 2**20
    )
    options = {
        "rows": shape[0],
        "columns": shape[1],
        "number_of_frames": 1,
        "samples_per_pixel": 1,
        "bits_allocated": header.BitsAllocated,
        "bits_stored": header.BitsStored,
        "pixel_representation": header.PixelRepresentation,
        "photometric_interpretation": "MONOCHROME2",
    }

    def decode_slice(file: IO[bytes], index: int) -> np.ndarray:
        parts = (
            read_array(file, offset, (length,), np.dtype("u1")).data for offset, length in fragments[index]
        )
        try:
            pixels, _ = decoder.as_array(encaps.encapsulate([b"".join(parts)]), **options)
        except RuntimeError as error:
            raise InputError(
                f"the {syntax.name} data of frame {index + 1} is damaged. Copy or export it again."
            ) from error
        return pixels.astype(dtype, copy=False).reshape(shape)

    return decode_slice


def _index_fragments(dicom: DicomFile, frame_count: int, max_frame_bytes: int) -> list[list[tuple[int, int]]]:
    """The offset and the length of each fragment of each frame."""
    damaged = InputError("its compressed pixel data is damaged. Copy or export it again.")
    fragments: list[tuple[int, int]] = []
    has_end_marker = []
    with dicom.open_stream() as file:
        offset = file.seek(dicom.position)
        while (prefix := file.read(8))[:4] != _SEQUENCE_END_TAG:
            if len(prefix) < 8:
                raise TruncatedFileError("its compressed pixel data is truncated. Copy or export it again.")
            tag, length = struct.unpack("<4sI", prefix)
            if tag != _ITEM_TAG or len(fragments) > _MAX_FRAGMENTS:
                raise damaged
            fragments.append((offset + 8, length))
            offset += 8 + length
            file.seek(offset - 3)
            has_end_marker.append(_JPEG_END_MARKER in file.read(3))
    frames: list[list[tuple[int, int]]] = [[]]
    # The first item is the offset table.
    for fragment, is_last in zip(fragments[1:], has_end_marker[1:], strict=True):
        frames[-1].append(fragment)
        if is_last or len(fragments) == frame_count + 1:
            frames.append([])
    if len(frames) - 1 != frame_count:
        raise InputError(f"it claims {frame_count} frames, but holds {len(frames) - 1}. Export it again.")
    if any(sum(length for _, length in frame) > max_frame_bytes for frame in frames):
        raise damaged
    return frames[:-1]
