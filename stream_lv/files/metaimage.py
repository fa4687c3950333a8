"""MetaImage (.mha and .mhd), with time along any axis or in the channels."""

import codecs
import math
from pathlib import Path

import numpy as np

from stream_lv.errors import InputError
from stream_lv.files.limits import (
    COLOR_MESSAGE,
    MAX_HEADER_BYTES,
    NotVolumetricError,
    is_default_geometry,
)
from stream_lv.files.plus import apply_frame_fields
from stream_lv.files.recording import RawRecording, TruncatedFileError
from stream_lv.files.voxel_blocks import (
    AT_END_OF_FILE,
    DataFile,
    Encoding,
    VolumeLoader,
    VoxelBlock,
    resolve_data_files,
)

_DTYPE_CODES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_MAX_COLOR_CHANNELS = 4


def open_metaimage(path: Path) -> RawRecording:
    fields, header_bytes = _read_header(path)
    sizes = [int(size) for size in fields["DimSize"].split()]
    kinds = dict(enumerate(fields.get("Kinds", "").lower().split()))
    spatial_axes = [axis for axis in range(len(sizes)) if kinds.get(axis, "domain") in ("domain", "space")][
        :3
    ]
    if len(spatial_axes) < 3:
        raise NotVolumetricError
    # (size, number of consecutive values) of each axis that could be time
    other_axes = [
        (size, math.prod(sizes[:axis]))
        for axis, size in enumerate(sizes)
        if axis not in spatial_axes and size != 1
    ]
    channel_count = int(fields.get("ElementNumberOfChannels", 1))
    if channel_count != 1:
        other_axes.append((channel_count, 1))
    if len(other_axes) > 1 or 1 < channel_count <= _MAX_COLOR_CHANNELS:
        raise InputError(COLOR_MESSAGE)
    count, run_length = other_axes[0] if other_axes else (1, None)
    x, y, z = (sizes[axis] for axis in spatial_axes)
    byte_order = ">" if _parse_flag(fields, "BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(byte_order + _DTYPE_CODES[fields["ElementType"].removesuffix("_ARRAY")])
    files = _locate_data(path, fields, header_bytes)
    block = VoxelBlock(files, count, (z, y, x), dtype, _get_encoding(fields), run_length=run_length)
    load = VolumeLoader(block)
    stored_bytes = sum(file.path.stat().st_size - file.offset for file in files)
    if block.encoding == "deflate" and stored_bytes < int(fields.get("CompressedDataSize", 0)):
        load(count - 1)  # raises, with both lengths

    steps_mm, origin_mm = _parse_geometry(fields, len(sizes), spatial_axes)
    data_files = tuple(file.path for file in files if file.path != path)
    recording = RawRecording(
        "MetaImage",
        count,
        block.shape,
        dtype,
        load,
        steps_mm,
        origin_mm,
        has_default_geometry=steps_mm is not None and is_default_geometry(steps_mm, origin_mm),
        data_files=data_files,
    )
    if channel_count != 1:
        recording = recording.add_note(f"The {channel_count} channels were read as frames.")
    return apply_frame_fields(recording, fields)


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The fields, and the offset at which they end."""
    fields = {}
    with path.open("rb") as file:
        while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)):
            key, _, value = line.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape").partition("=")
            fields[key.strip()] = value.strip()
            if key.strip() == "ElementDataFile":
                return fields, file.tell()
    raise TruncatedFileError("its header has no ElementDataFile line. Copy or export it again.")


def _parse_numbers(fields: dict[str, str], *synonyms: str) -> np.ndarray | None:
    return next((np.array(fields[key].split(), float) for key in synonyms if key in fields), None)


def _parse_flag(fields: dict[str, str], *synonyms: str) -> bool:
    return any(fields.get(key, "").lower() in ("true", "1") for key in synonyms)


def _get_encoding(fields: dict[str, str]) -> Encoding:
    if "BinaryData" in fields and not _parse_flag(fields, "BinaryData"):
        return "text"
    return "deflate" if _parse_flag(fields, "CompressedData") else "raw"


def _locate_data(path: Path, fields: dict[str, str], header_bytes: int) -> list[DataFile]:
    specification = fields["ElementDataFile"]
    offset = max(int(fields.get("HeaderSize", 0)), AT_END_OF_FILE)
    if specification.upper() == "LOCAL":
        is_at_end = offset == AT_END_OF_FILE and _get_encoding(fields) == "raw"
        return [DataFile(path, AT_END_OF_FILE if is_at_end else max(offset, header_bytes))]
    with path.open("rb") as file:
        file.seek(header_bytes)
        listed_names = file.read(MAX_HEADER_BYTES).decode(errors="surrogateescape").splitlines()
    return [DataFile(each, offset) for each in resolve_data_files(path, specification, listed_names)]


def _parse_geometry(
    fields: dict[str, str], axis_count: int, spatial_axes: list[int]
) -> tuple[np.ndarray | None, np.ndarray]:
    """The (3, 3) voxel steps in array order, and the origin, in mm. Fields may omit the time axis."""

    def select_axes(length: int) -> list[int]:
        return spatial_axes if length == axis_count else [0, 1, 2]

    spacing = _parse_numbers(fields, "ElementSpacing", "ElementSize")
    origin = _parse_numbers(fields, "Offset", "Origin", "Position")
    matrix = _parse_numbers(fields, "TransformMatrix", "Rotation", "Orientation")
    direction = np.eye(3)
    if matrix is not None:
        side = math.isqrt(len(matrix))
        direction = matrix.reshape(side, side)[np.ix_(select_axes(side), select_axes(side))]
    steps_mm = None if spacing is None else (direction * spacing[select_axes(len(spacing)), None])[::-1]
    return steps_mm, np.zeros(3) if origin is None else origin[select_axes(len(origin))]
