"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair, plain or gzipped."""

import gzip
import re
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from stream_lv.core.frame import Geometry
from stream_lv.errors import InputError
from stream_lv.files.decoding import GZIP_MAGIC
from stream_lv.files.limits import (
    MAX_HEADER_BYTES,
    PLACEHOLDER_SPACING_MESSAGE,
    NotVolumetricError,
    describe_spacing_conflict,
    has_unit_spacing,
    is_default_geometry,
)
from stream_lv.files.recording import RawRecording, Shape
from stream_lv.files.voxel_blocks import DataFile, VolumeLoader, VoxelBlock, resolve_data_file

_RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_MM_PER_UNIT = {1: 1e3, 2: 1.0, 3: 1e-3}
_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
_DESCRIPTION = b"stream-lv"
"""Marks files from `write`, whose spacing is always the caller's, even if it is 1 mm."""


def open_nifti(path: Path) -> RawRecording:
    with gzip.open(path) if _is_gzipped(path) else path.open("rb") as source:
        start = source.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti2Header if start[4:7] in (b"n+2", b"ni2") else Nifti1Header
    # nibabel's check would replace a missing spacing with 1 mm.
    header = header_class(start[: header_class.sizeof_hdr], check=False)
    sizes = [int(size) for size in header.get_data_shape()]
    if len(sizes) < 3:
        raise NotVolumetricError
    other_sizes = [size for size in sizes[3:] if size != 1]
    if len(other_sizes) > 1:
        raise InputError(f"it has {len(sizes)} axes. Save only the gray-scale tissue loop, with 4.")
    count = other_sizes[0] if other_sizes else 1
    block = _build_block(path, header, count, (sizes[2], sizes[1], sizes[0]))
    load_stored = VolumeLoader(block)
    slope, intercept = header.get_slope_inter()
    is_scaled = slope is not None and (slope, intercept) != (1, 0)

    def load_scaled(index: int) -> np.ndarray:
        return load_stored(index) * np.float32(slope) + np.float32(intercept)

    units = int(header["xyzt_units"])
    affine = _get_affine(header)[:3] * _RAS_TO_LPS[:, None] * _MM_PER_UNIT.get(units & 7, 1.0)
    steps_mm, origin_mm = affine[:, 2::-1].T, affine[:, 3]
    seconds_per_unit = _SECONDS_PER_UNIT.get(units & 56)
    interval = float(str(header["pixdim"][4]))  # the shortest decimal that rounds to this float32
    return RawRecording(
        "NIfTI",
        count,
        block.shape,
        np.dtype(np.float32) if is_scaled else block.dtype,
        load_scaled if is_scaled else load_stored,
        steps_mm,
        origin_mm,
        None if seconds_per_unit is None or count == 1 else np.arange(count) * interval * seconds_per_unit,
        spacing_error=_find_spacing_error(header, steps_mm),
        has_default_geometry=is_default_geometry(steps_mm, origin_mm)
        and header["descrip"].item() != _DESCRIPTION,
        data_files=tuple(file.path for file in block.files if file.path != path),
    )


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def _build_block(path: Path, header: Nifti1Header, count: int, shape: Shape) -> VoxelBlock:
    offset, min_offset = int(header["vox_offset"]), 0
    if header["magic"].item() == header.pair_magic:
        name = re.sub(r"(\.hdr)?(\.gz)?$", "", path.name, count=1, flags=re.IGNORECASE)
        names = [name + suffix for suffix in (".img", ".img.gz", ".IMG")]
        path = resolve_data_file(
            path, next((each for each in names if path.with_name(each).exists()), names[0])
        )
        is_gzipped = path.suffix == ".gz"
    else:
        offset, min_offset = offset or header.single_vox_offset, header.sizeof_hdr
        is_gzipped = _is_gzipped(path)
    if not min_offset <= offset <= MAX_HEADER_BYTES:
        raise InputError(f"its vox_offset of {offset} bytes is invalid. Export it again.")
    if is_gzipped:
        return VoxelBlock([DataFile(path, 0)], count, shape, header.get_data_dtype(), "deflate", offset)
    return VoxelBlock([DataFile(path, offset)], count, shape, header.get_data_dtype())


def _get_affine(header: Nifti1Header) -> np.ndarray:
    if header["sform_code"] > 0:
        return header.get_sform()
    spacing = np.abs(header["pixdim"][1:4])
    if header["qform_code"] > 0:
        header = header.copy()
        header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
        return header.get_qform()
    return np.diag([*(spacing * _RAS_TO_LPS), 1.0])


def _find_spacing_error(header: Nifti1Header, steps_mm: np.ndarray) -> str | None:
    mm_per_unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7)
    pixdim_mm = np.abs(header["pixdim"][3:0:-1]) * (mm_per_unit or 1.0)
    if conflict := describe_spacing_conflict(
        {"the sform": np.linalg.norm(steps_mm, axis=1), "pixdim": pixdim_mm}
    ):
        return conflict
    return PLACEHOLDER_SPACING_MESSAGE if mm_per_unit is None and has_unit_spacing(steps_mm) else None


def build_header(
    count: int, shape: Shape, dtype: np.dtype, geometry: Geometry, interval_s: float | None
) -> bytes:
    """The bytes that precede the little-endian voxels."""
    header = (Nifti1Header if count < 2**15 else Nifti2Header)(endianness="<")
    header.set_data_shape((*shape[::-1], count) if count > 1 else shape[::-1])
    header.set_data_dtype(dtype)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*geometry.steps[::-1], geometry.origin_mm]) * _RAS_TO_LPS[:, None]
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm", None if interval_s is None else "sec")
    header["pixdim"][4] = interval_s or 1.0
    header["descrip"] = _DESCRIPTION
    header["vox_offset"] = header.single_vox_offset
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")
