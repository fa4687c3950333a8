"""Load single volumes from a block of voxels, in any encoding and with time along any axis.

Nothing is memory-mapped: mapped pages count as resident memory, and truncating a mapped file raises SIGBUS.
"""

import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np

from stream_lv.errors import InputError
from stream_lv.files import decoding
from stream_lv.files.limits import check_size
from stream_lv.files.recording import Shape, TruncatedFileError
from stream_lv.files.scratch import open_scratch_file

Encoding = Literal["raw", "deflate", "bzip2", "text", "hex"]

AT_END_OF_FILE = -1
MAX_DATA_FILES = 500_000
_MAX_COUNTED_SURPLUS_BYTES = 2**24
_TILE_ROWS = 4096


class DataFile(NamedTuple):
    """A file whose data starts at `offset`, or that ends with it if `offset` is `AT_END_OF_FILE`."""

    path: Path
    offset: int


@dataclass(frozen=True)
class VoxelBlock:
    """The storage of a loop's voxels.

    Attributes
    ----------
    files
        Each holds an equal part of the block, up to its end.
    skip_bytes
        The length of a prefix of each file's decoded data that is not voxels.
    run_length
        The number of consecutive values of one frame. None if time is the slowest axis.
    component_count
        The number of values for each voxel.
    """

    files: Sequence[DataFile]
    count: int
    shape: Shape
    dtype: np.dtype
    encoding: Encoding = "raw"
    skip_bytes: int = 0
    run_length: int | None = None
    component_count: int = 1

    def __post_init__(self) -> None:
        check_size(self.count, self.shape, self.dtype)
        if self.component_count != 1:
            check_size(self.count, (*self.shape, self.component_count), self.dtype)
        if not self.files or self.total_bytes % len(self.files):
            raise InputError(
                f"{len(self.files)} data files cannot hold equal parts of {self.total_bytes} bytes."
            )

    @property
    def value_count(self) -> int:
        return math.prod(self.shape) * self.component_count

    @property
    def volume_bytes(self) -> int:
        return self.value_count * self.dtype.itemsize

    @property
    def total_bytes(self) -> int:
        return self.count * self.volume_bytes

    @property
    def file_bytes(self) -> int:
        return self.total_bytes // len(self.files)

    @property
    def is_interleaved(self) -> bool:
        return self.count > 1 and self.run_length not in (None, self.value_count)


def check_length(actual: int, expected: int, *, is_lower_bound: bool = False) -> None:
    """Reject pixel data whose `actual` length in bytes is not `expected`."""
    if actual != expected:
        raise (TruncatedFileError if actual < expected else InputError)(
            f"the header promises {expected} bytes of pixel data, but the file holds "
            f"{'over ' if is_lower_bound else ''}{actual} bytes. Copy or export it again."
        )


def read_array(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    values = np.empty(shape, dtype)
    _read_into(file, offset, values.reshape(-1).view(np.uint8))
    return values


def _read_into(file: IO[bytes], offset: int, buffer: np.ndarray) -> None:
    file.seek(offset)
    if file.readinto(buffer) != buffer.nbytes:  # type: ignore[attr-defined]
        raise TruncatedFileError("the file was truncated after it was opened.")


class VolumeLoader:
    """Returns the (z, y, x) volume of a frame index, or its flat values if voxels have several components.

    An encoded or interleaved block has no random access. It is decoded into a scratch file, once and only up
    to the highest index requested.
    """

    def __init__(self, block: VoxelBlock) -> None:
        self._block = block
        self._shape = block.shape if block.component_count == 1 else (block.value_count,)
        self._lock = threading.Lock()
        self._scratch: IO[bytes] | None = None
        self._decoded_bytes = 0
        self._error: Exception | None = None
        self._files = [_resolve_offset(file, block) for file in block.files]
        self._chunks = (chunk for file in self._files for chunk in _decode_file(file, block))
        for file in self._files:
            if block.encoding == "raw":
                check_length(max(file.path.stat().st_size - file.offset, 0), block.file_bytes)
            elif block.encoding == "deflate" and not _matches_gzip_trailer(file, block):
                for _ in _decode_file(file, block):  # raises unless the stream has several members
                    pass

    def __call__(self, index: int) -> np.ndarray:
        block = self._block
        start = index * block.volume_bytes
        if block.encoding == "raw" and not block.is_interleaved:
            return self._read_raw_volume(start)
        with self._lock:
            if self._scratch is None:
                self._scratch = open_scratch_file(self)
            if self._error is not None:
                raise self._error
            try:
                self._decode_until(self._scratch, start + block.volume_bytes)
            except Exception as error:
                self._error = error
                raise
            return read_array(self._scratch, start, self._shape, block.dtype)

    def _read_raw_volume(self, start: int) -> np.ndarray:
        volume = np.empty(self._shape, self._block.dtype)
        remaining = volume.reshape(-1).view(np.uint8)
        file_index, offset = divmod(start, self._block.file_bytes)
        while remaining.size:
            data_file, length = self._files[file_index], self._block.file_bytes - offset
            with data_file.path.open("rb") as file:
                _read_into(file, data_file.offset + offset, remaining[:length])
            remaining, file_index, offset = remaining[length:], file_index + 1, 0
        return volume

    def _decode_until(self, scratch: IO[bytes], end: int) -> None:
        if self._block.is_interleaved:
            _deinterleave(self._chunks, self._block, scratch)
            return
        scratch.seek(self._decoded_bytes)
        # The last volume is returned only after the end of the stream, where the checksum is.
        while self._decoded_bytes < end or end == self._block.total_bytes:
            if (chunk := next(self._chunks, None)) is None:
                return
            self._decoded_bytes += scratch.write(chunk)


def _resolve_offset(file: DataFile, block: VoxelBlock) -> DataFile:
    if file.offset != AT_END_OF_FILE:
        return file
    if block.encoding != "raw":
        raise InputError("its header locates compressed data from the end of the file. Export it again.")
    return DataFile(file.path, max(file.path.stat().st_size - block.file_bytes, 0))


def _decode_file(file: DataFile, block: VoxelBlock) -> Iterator[bytes]:
    """The voxel bytes of one file. Nothing past the promised length is returned."""
    chunks = decoding.read_chunks(*file)
    match block.encoding:
        case "deflate":
            chunks = decoding.inflate_chunks(chunks)
        case "bzip2":
            chunks = decoding.read_bzip2_chunks(*file)
        case "text":
            chunks = decoding.decode_text_chunks(chunks, block.dtype)
        case "hex":
            chunks = decoding.decode_hex_chunks(chunks)
    position, expected = -block.skip_bytes, block.file_bytes
    try:
        for chunk in chunks:
            yield chunk[max(-position, 0) : max(expected - position, 0)]
            position += len(chunk)
            if position > expected + _MAX_COUNTED_SURPLUS_BYTES:
                check_length(position, expected, is_lower_bound=True)
    except EOFError:
        check_length(max(position, 0), expected)
        raise TruncatedFileError("the compressed data is truncated. Copy or export it again.") from None
    check_length(max(position, 0), expected)


def _matches_gzip_trailer(data_file: DataFile, block: VoxelBlock) -> bool:
    """Whether a gzip stream's trailer states the expected length. True for zlib, which states none."""
    with data_file.path.open("rb") as file:
        file.seek(data_file.offset)
        if file.read(2) != decoding.GZIP_MAGIC:
            return True
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(4), "little") == (block.skip_bytes + block.file_bytes) % 2**32


def _deinterleave(chunks: Iterator[bytes], block: VoxelBlock, scratch: IO[bytes]) -> None:
    """Write a (row, frame, run) array to `scratch` in (frame, row, run) order."""
    run_length = block.run_length or 1
    run_bytes = run_length * block.dtype.itemsize
    row_bytes = block.count * run_bytes
    pending, row_index = bytearray(), 0
    for chunk in chunks:
        pending += chunk
        threshold = min(8 * decoding.CHUNK_BYTES, block.total_bytes - row_index * row_bytes)
        if len(pending) < max(threshold, row_bytes):
            continue
        row_count = len(pending) // row_bytes
        pending_values = np.frombuffer(pending, block.dtype, row_count * block.count * run_length)
        rows = pending_values.reshape(row_count, block.count, run_length)
        frames = np.empty((block.count, row_count, run_length), block.dtype)
        for first in range(0, row_count, _TILE_ROWS):  # tiles fit in the CPU cache
            frames[:, first : first + _TILE_ROWS] = rows[first : first + _TILE_ROWS].swapaxes(0, 1)
        for frame_index, values in enumerate(frames):
            scratch.seek(frame_index * block.volume_bytes + row_index * run_bytes)
            scratch.write(values.data)
        pending, row_index = pending[row_count * row_bytes :], row_index + row_count


def resolve_data_files(header_path: Path, specification: str, listed_names: Sequence[str]) -> list[Path]:
    """The data files of a detached NRRD or MetaImage header.

    `specification` is a file name, `LIST` for `listed_names`, or a printf pattern with its first number, last
    number and step.
    """
    names: Sequence[str] = [specification]
    if re.fullmatch(r"LIST(\s+\dD?)?", specification):
        names = [name for name in map(str.strip, listed_names) if name]
    elif match := re.fullmatch(
        r"([^%]*%0?\d?[di][^%]*?)\s+(-?\d+)\s+(-?\d+)(?:\s+(-?\d+))?(\s+\d)?", specification
    ):
        first, last, step = int(match[2]), int(match[3]), int(match[4] or 1)
        numbers = range(first, last + (1 if step > 0 else -1), step)
        names = [match[1] % number for number in numbers[: MAX_DATA_FILES + 1]]
    if len(names) > MAX_DATA_FILES:
        raise InputError(f"it names more than {MAX_DATA_FILES:,} data files. Save it as one file.")
    return [resolve_data_file(header_path, name) for name in names]


def resolve_data_file(header_path: Path, name: str) -> Path:
    """The path of the data file `name`, which must be in or below the header's directory."""
    directory = os.path.normpath(header_path.absolute().parent)
    path = Path(os.path.normpath(os.path.join(directory, name.replace("\\", "/"))))
    if not path.is_relative_to(directory):
        raise InputError(f"its data file, {name}, is outside its directory. Put it beside the header.")
    if not path.is_file():
        raise TruncatedFileError(f"its data file, {name}, is missing. Put it beside the header.")
    return path
