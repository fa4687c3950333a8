"""NRRD: 3D Slicer's sequences and segmentations, ITK's 4D images, PLUS's recordings and single volumes."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.errors import InputError
from stream_lv.files.limits import (
    COLOR_MESSAGE,
    MAX_HEADER_BYTES,
    NotVolumetricError,
    describe_spacing_conflict,
    is_default_geometry,
)
from stream_lv.files.nrrd_header import NrrdHeader, read_nrrd_header
from stream_lv.files.plus import apply_frame_fields
from stream_lv.files.recording import RawRecording, Shape
from stream_lv.files.voxel_blocks import (
    AT_END_OF_FILE,
    DataFile,
    Encoding,
    VolumeLoader,
    VoxelBlock,
    resolve_data_files,
)

_TYPE_NAMES = {
    "i1": ("int8", "int8_t", "signed char"),
    "u1": ("uint8", "uint8_t", "uchar", "unsigned char"),
    "i2": ("int16", "int16_t", "short", "short int", "signed short", "signed short int"),
    "u2": ("uint16", "uint16_t", "ushort", "unsigned short", "unsigned short int"),
    "i4": ("int32", "int32_t", "int", "signed int"),
    "u4": ("uint32", "uint32_t", "uint", "unsigned int"),
    "i8": (
        "int64",
        "int64_t",
        "longlong",
        "long long",
        "long long int",
        "signed long long",
        "signed long long int",
    ),
    "u8": ("uint64", "uint64_t", "ulonglong", "unsigned long long", "unsigned long long int"),
    "f4": ("float",),
    "f8": ("double",),
}
_DTYPE_CODES = {name: code for code, names in _TYPE_NAMES.items() for name in names}
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "hex": "hex",
    **dict.fromkeys(["gzip", "gz"], "deflate"),
    **dict.fromkeys(["bzip2", "bz2"], "bzip2"),
    **dict.fromkeys(["ascii", "text", "txt"], "text"),
}
_MM_PER_UNIT = {"": 1.0, "mm": 1.0, "millimeters": 1.0, "cm": 10.0, "m": 1e3} | dict.fromkeys(
    ["um", "µm", "microns"], 1e-3
)
_SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "µs", "usec"], 1e-6),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_TIME_KINDS = ("list", "time", "vector", "point")


def open_nrrd(path: Path) -> RawRecording:
    header = read_nrrd_header(path)
    sizes = [int(size) for size in header.fields["sizes"].split()]
    directions = header.parse_vectors("spacedirections")
    spatial_axes, time_axis, layer_axis = _classify_axes(header, sizes, directions)
    count = 1 if time_axis is None else sizes[time_axis]
    x, y, z = (sizes[axis] for axis in spatial_axes)
    files, encoding, skip_bytes = _locate_data(path, header)
    run_length = None if time_axis is None else math.prod(sizes[:time_axis])
    layer_count = 1 if layer_axis is None else sizes[layer_axis]
    dtype = _parse_dtype(header, encoding)
    block = VoxelBlock(files, count, (z, y, x), dtype, encoding, skip_bytes, run_length, layer_count)
    load: Callable[[int], np.ndarray] = VolumeLoader(block)
    if layer_axis is not None:
        load, dtype = _create_layer_merger(load, header, block), np.dtype(np.uint16)
    steps_mm, origin_mm, spacing_error = _parse_geometry(header, spatial_axes, directions)
    recording = RawRecording(
        "NRRD",
        count,
        block.shape,
        dtype,
        load,
        steps_mm,
        origin_mm,
        None if time_axis is None else _parse_times(header, directions, time_axis, count),
        spacing_error=spacing_error,
        # The libraries whose default is 1 mm write no unit of length.
        has_default_geometry=is_default_geometry(steps_mm, origin_mm) and not _has_length_unit(header),
        data_files=tuple(file.path for file in files if file.path != path),
    )
    if layer_axis is not None:
        recording = recording.add_note(f"The {layer_count} layers of the segmentation were merged.")
    return apply_frame_fields(recording, header.pairs)


def _classify_axes(
    header: NrrdHeader, sizes: list[int], directions: np.ndarray | None
) -> tuple[list[int], int | None, int | None]:
    """The three spatial axes, the time axis, and the axis of a segmentation's layers. Axis 0 is fastest."""
    kinds, units, labels = (header.parse_strings(name) for name in ("kinds", "units", "labels"))
    spatial_axes = [
        axis
        for axis in range(len(sizes))
        if kinds.get(axis, "domain") in _SPATIAL_KINDS
        and units.get(axis) not in _SECONDS_PER_UNIT
        and labels.get(axis) not in ("t", "time")
        and (directions is None or np.nan_to_num(directions[axis, :3]).any() or not directions[axis].any())
    ][:3]
    other_axes = [axis for axis, size in enumerate(sizes) if axis not in spatial_axes and size != 1]
    if len(spatial_axes) < 3:
        raise NotVolumetricError
    if any(kinds.get(axis, "list") not in _SPATIAL_KINDS + _TIME_KINDS for axis in other_axes):
        raise InputError(COLOR_MESSAGE)
    has_layers = any(re.fullmatch(r"Segment\d+_Layer", key) for key in header.pairs)
    is_sequence_axis = "axis 0 index values" in header.pairs
    layer_axis = other_axes.pop(0) if has_layers and other_axes[:1] == [0] and not is_sequence_axis else None
    if len(other_axes) > 1:
        raise InputError(f"it has {len(sizes)} axes. Save only the gray-scale tissue loop, with 4.")
    # A sequence of one frame still states that frame's time.
    candidates = other_axes or [axis for axis in range(len(sizes)) if axis not in (*spatial_axes, layer_axis)]
    return spatial_axes, candidates[-1] if candidates else None, layer_axis


def _parse_dtype(header: NrrdHeader, encoding: Encoding) -> np.dtype:
    dtype = np.dtype(_DTYPE_CODES[header.fields["type"].lower()])
    if dtype.itemsize == 1 or encoding == "text":
        return dtype
    return dtype.newbyteorder(">" if header.fields["endian"].lower() == "big" else "<")


def _locate_data(path: Path, header: NrrdHeader) -> tuple[list[DataFile], Encoding, int]:
    """The data files, their encoding, and the number of bytes to skip after decompression."""
    name = header.fields["encoding"].lower()
    if name not in _ENCODINGS:
        raise InputError(f"its encoding, {name[:40]}, is not supported. Save it as raw or gzip.")
    encoding, files = _ENCODINGS[name], [DataFile(path, header.byte_count)]
    if specification := header.fields.get("datafile"):
        files = [DataFile(each, 0) for each in resolve_data_files(path, specification, header.listed_names)]
    if line_count := int(header.fields.get("lineskip", 0)):
        files = [_skip_lines(file, line_count) for file in files]
    skip_bytes = int(header.fields.get("byteskip", 0))
    if skip_bytes < 0:
        return [DataFile(file.path, AT_END_OF_FILE) for file in files], encoding, 0
    if encoding not in ("deflate", "bzip2"):
        return [DataFile(file.path, file.offset + skip_bytes) for file in files], encoding, 0
    if skip_bytes > MAX_HEADER_BYTES:
        raise InputError(f"its byte skip of {skip_bytes} exceeds the limit of {MAX_HEADER_BYTES} bytes.")
    return files, encoding, skip_bytes


def _skip_lines(data_file: DataFile, line_count: int) -> DataFile:
    with data_file.path.open("rb") as file:
        file.seek(data_file.offset)
        for _ in range(line_count):
            if file.tell() - data_file.offset > MAX_HEADER_BYTES or not file.readline(MAX_HEADER_BYTES):
                raise InputError(f"its line skip of {line_count} exceeds its data. Export it again.")
        return DataFile(data_file.path, file.tell())


def _create_layer_merger(
    load: Callable[[int], np.ndarray], header: NrrdHeader, block: VoxelBlock
) -> Callable[[int], np.ndarray]:
    """Merge 3D Slicer's overlapping segments into one label volume, with smaller segments on top.

    Segments keep their label values if those are unique, and are otherwise numbered from 1.
    """
    prefixes = [key.removesuffix("Layer") for key in header.pairs if re.fullmatch(r"Segment\d+_Layer", key)]
    layers = [int(header.pairs[f"{prefix}Layer"]) for prefix in prefixes]
    values = [int(header.pairs.get(f"{prefix}LabelValue", 1)) for prefix in prefixes]
    merged_values = values if len(set(values)) == len(values) else range(1, len(values) + 1)

    def load_merged(index: int) -> np.ndarray:
        stack = load(index).reshape(*block.shape, block.component_count)
        segments = zip(layers, values, merged_values, strict=True)
        merged = np.zeros(block.shape, np.uint16)
        for layer, value, merged_value in sorted(
            segments, key=lambda segment: -np.count_nonzero(stack[..., segment[0]] == segment[1])
        ):
            merged[stack[..., layer] == value] = merged_value
        return merged

    return load_merged


def _parse_geometry(
    header: NrrdHeader, spatial_axes: list[int], directions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """The (3, 3) LPS voxel steps in array order and the origin, in mm, and any error in the spacing."""
    space = header.fields.get("space", "").lower()
    signs = np.array(
        [
            -1 if space.startswith(("right-", "ras", "3d-left-handed")) else 1,
            -1 if "-anterior-" in space or space.startswith(("ras", "las")) else 1,
            1,
        ]
    )
    space_units, axis_units = header.parse_strings("spaceunits"), header.parse_strings("units")
    space_unit_names = [space_units.get(axis, "") for axis in range(3)]
    axis_unit_names = [
        axis_units.get(axis) or unit for axis, unit in zip(spatial_axes, space_unit_names, strict=True)
    ]
    space_scale, axis_scale = (
        np.array([_MM_PER_UNIT.get(name, np.nan) for name in names])
        for names in (space_unit_names, axis_unit_names)
    )
    origin = header.parse_vectors("spaceorigin")
    origin_mm = np.zeros(3) if origin is None else np.nan_to_num(origin[0, :3] * signs * space_scale)
    spacing_mm = _parse_axis_spacings(header)[spatial_axes] * axis_scale
    if directions is None:
        steps_mm = np.diag(spacing_mm * signs)[::-1]
    else:
        steps_mm = directions[spatial_axes[::-1], :3] * signs * space_scale
    error = describe_spacing_conflict(
        {"space directions": np.linalg.norm(steps_mm, axis=1), "spacings": np.abs(spacing_mm[::-1])}
    )
    return steps_mm, origin_mm, error


def _has_length_unit(header: NrrdHeader) -> bool:
    units = [*header.parse_strings("spaceunits").values(), *header.parse_strings("units").values()]
    return any(unit in _MM_PER_UNIT for unit in units if unit)


def _parse_axis_spacings(header: NrrdHeader) -> np.ndarray:
    """(axes,) from `spacings`, or else from `axis mins` and `axis maxs`. NaN where neither states one."""
    sizes = np.array(header.fields["sizes"].split(), float)
    spacings, starts, ends = map(header.parse_numbers, ("spacings", "axismins", "axismaxs"))
    spacings = np.full(len(sizes), np.nan) if spacings is None else spacings
    if starts is None or ends is None:
        return spacings
    centers = header.parse_strings("centers") or header.parse_strings("centerings")
    interval_counts = sizes - [centers.get(axis) == "node" for axis in range(len(sizes))]
    return np.where(np.isnan(spacings), (ends - starts) / interval_counts, spacings)


def _parse_times(
    header: NrrdHeader, directions: np.ndarray | None, axis: int, count: int
) -> np.ndarray | None:
    unit, step = header.parse_strings("units").get(axis, ""), _parse_axis_spacings(header)[axis]
    if directions is not None and directions.shape[1] == 4:
        unit, step = unit or header.parse_strings("spaceunits").get(3, ""), directions[axis, 3]
    if (seconds_per_unit := _SECONDS_PER_UNIT.get(unit)) is None:
        return None
    if (values := header.pairs.get(f"axis {axis} index values")) is None:
        return np.arange(count) * step * seconds_per_unit
    if header.pairs.get(f"axis {axis} index type", "numeric") != "numeric":
        return None
    return np.array([float(unquote(value)) for value in values.split()]) * seconds_per_unit


def build_header(
    count: int,
    shape: Shape,
    dtype: np.dtype,
    geometry: Geometry,
    times_s: list[float] | None,
    storage: str,
    pairs: Mapping[str, str] | None = None,
) -> bytes:
    """A 3D Slicer sequence header for little-endian voxels.

    `storage` is the `encoding` line and any `data file` line. `pairs` become `key:=value` lines.
    """

    def format_vector(values: Iterable[float]) -> str:
        return "(" + ",".join(repr(float(value)) for value in values) + ")"

    values = range(count) if times_s is None else (f"{time_s:.6f}" for time_s in times_s)
    label, unit = ("frame", "") if times_s is None else ("time", "s")
    lines = [
        "NRRD0005",
        f"type: {_TYPE_NAMES[dtype.str[1:]][0]}",
        "dimension: 4",
        "space: left-posterior-superior",
        f"sizes: {shape[2]} {shape[1]} {shape[0]} {count}",
        f"space directions: {' '.join(map(format_vector, geometry.steps[::-1]))} none",
        "kinds: domain domain domain list",
        f'labels: "" "" "" "{label}"',
        f'units: "" "" "" "{unit}"',
        'space units: "mm" "mm" "mm"',
        f"space origin: {format_vector(geometry.origin_mm)}",
        "endian: little",
        storage,
        "axis 3 index type:=numeric",
        f"axis 3 index values:={' '.join(map(str, values))}",
        *(
            f"{key}:={value}".replace("\\", "\\\\").replace("\n", "\\n")
            for key, value in (pairs or {}).items()
        ),
    ]
    return "\n".join([*lines, "", ""]).encode()
