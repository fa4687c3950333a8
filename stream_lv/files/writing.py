"""Write frames as a loop, in one pass and constant memory."""

import gzip
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.files import nrrd, voxel_blocks


class VoxelSpool:
    """Little-endian voxels appended to a file, with the metadata that a header needs."""

    def __init__(self, file: IO[bytes], first: Frame) -> None:
        self.file = file
        self.shape: Any = first.voxels.shape
        self.geometry = first.geometry
        self.dtype = _get_storage_dtype(first.voxels.dtype)
        self._times_s: list[float | None] = []

    def add(self, frame: Frame) -> None:
        if not self.is_compatible(frame):
            raise InputError("the frames of one loop must share their size, type and geometry")
        self.file.write(np.ascontiguousarray(frame.voxels, self.dtype).data)
        self._times_s.append(frame.time_s)

    def is_compatible(self, frame: Frame) -> bool:
        layout = (frame.voxels.shape, _get_storage_dtype(frame.voxels.dtype), frame.geometry)
        return layout == (self.shape, self.dtype, self.geometry)

    def __len__(self) -> int:
        return len(self._times_s)

    @property
    def times_s(self) -> list[float] | None:
        times_s = [time_s for time_s in self._times_s if time_s is not None]
        return times_s if len(times_s) == len(self) else None

    def read_volumes(self) -> Iterator[np.ndarray]:
        size = int(np.prod(self.shape)) * self.dtype.itemsize
        return (
            voxel_blocks.read_array(self.file, k * size, self.shape, self.dtype) for k in range(len(self))
        )


def write(
    path: str | os.PathLike[str],
    frames: Iterable[Frame],
    *,
    attributes: dict[str, str] | None = None,
    fields: Mapping[str, str] | None = None,
) -> None:
    """Write a loop in the format that the suffix names. The file is replaced atomically.

    `.seq.nrrd` keeps everything, and stores `fields` as key/value pairs. `.nii` and `.nii.gz` keep only the
    mean interval of the times. `.dcm` is a QLAB export with the DICOM `attributes`: it has no orientation,
    and other types are scaled to 8 bits.
    """
    path = Path(path)
    name = path.name.lower()
    if not name.endswith((".nrrd", ".dcm", ".nii", ".nii.gz")):
        raise InputError(f"{path}: the name must end in .seq.nrrd, .dcm, .nii or .nii.gz")
    partial_path = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent) as voxels, partial_path.open("wb") as file:
            spool = None
            for frame in frames:
                spool = VoxelSpool(voxels, frame) if spool is None else spool
                spool.add(frame)
            if spool is None:
                raise InputError(f"{path}: there are no frames to write")
            if name.endswith(".dcm"):
                _write_qlab(file, spool, attributes or {})
            elif name.endswith(".nrrd"):
                file.write(
                    nrrd.build_header(
                        len(spool),
                        spool.shape,
                        spool.dtype,
                        spool.geometry,
                        spool.times_s,
                        "encoding: gzip",
                        fields,
                    )
                )
                _write_voxels(file, b"", spool, compress=True)
            else:
                _write_voxels(file, _build_nifti_header(spool), spool, compress=name.endswith(".gz"))
        partial_path.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        if partial_path.exists():
            partial_path.unlink()


def _get_storage_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype("<f4") if dtype == np.float16 else dtype.newbyteorder("<")


def _build_nifti_header(spool: VoxelSpool) -> bytes:
    from stream_lv.files import nifti

    times = spool.times_s
    interval_s = (times[-1] - times[0]) / (len(times) - 1) if times and len(times) > 1 else None
    return nifti.build_header(len(spool), spool.shape, spool.dtype, spool.geometry, interval_s)


def _write_voxels(file: IO[bytes], header: bytes, spool: VoxelSpool, *, compress: bool) -> None:
    stream: AbstractContextManager[Any] = nullcontext(file)
    if compress:
        stream = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
    with stream as target:
        target.write(header)
        for volume in spool.read_volumes():
            target.write(volume.data)


def _write_qlab(file: IO[bytes], spool: VoxelSpool, attributes: dict[str, str]) -> None:
    from stream_lv.files import qlab

    window = compute_intensity_window(spool.read_volumes()) if spool.dtype != np.uint8 else None
    shape = qlab.pad_shape_to_even(len(spool), spool.shape)
    file.write(
        qlab.build_header(
            qlab.build_dataset(len(spool), shape, spool.geometry.spacing_mm, spool.times_s, attributes)
        )
    )
    for volume in spool.read_volumes():
        file.write(convert_to_uint8(volume, window).ljust(int(np.prod(shape)), b"\0"))


def compute_intensity_window(volumes: Iterable[np.ndarray]) -> tuple[float, float]:
    """The gray values that become 0 and 255. Values that fit a byte already are kept."""
    extremes = np.array([(values.min(), values.max()) for values in map(_replace_non_finite, volumes)], float)
    low, high = min(extremes.min(), 0.0), extremes.max()
    return (0.0, 255.0) if low == 0 and (high == 0 or 32 < high <= 255) else (low, high)


def convert_to_uint8(voxels: np.ndarray, window: tuple[float, float] | None) -> bytes:
    if window is not None:
        low, high = window
        voxels = np.rint((_replace_non_finite(voxels).astype(np.float32) - low) * (255 / (high - low))).clip(
            0, 255
        )
    return voxels.astype(np.uint8, copy=False).tobytes()


def _replace_non_finite(voxels: np.ndarray) -> np.ndarray:
    return np.nan_to_num(voxels, posinf=0, neginf=0)
