"""File objects that bound the time, memory and scratch space of parsing a DICOM file."""

import os
import zlib
from pathlib import Path
from typing import IO, Any

from stream_lv.errors import InputError
from stream_lv.files.decoding import inflate_chunks, read_chunks
from stream_lv.files.recording import TruncatedFileError
from stream_lv.files.scratch import open_scratch_file

MAX_VALUE_BYTES = 2**18
MAX_DICOM_HEADER_BYTES = 2**27
_BULK_PREFIX_BYTES = 4096
_MAX_READ_COUNT = 400_000
_HEADER_TOO_LARGE = "its DICOM header is larger than that of any loop. Export it again."


class BulkSkippingReader:
    """A file for pydicom's parser that truncates values over `MAX_VALUE_BYTES`, at any depth of nesting."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self._read_count = self._byte_count = 0

    def read(self, size: int) -> bytes:
        value = self._file.read(size if size <= MAX_VALUE_BYTES else _BULK_PREFIX_BYTES)
        if size > MAX_VALUE_BYTES:
            self._file.seek(size - len(value), os.SEEK_CUR)
        self._read_count += 1
        self._byte_count += len(value)
        if self._read_count > _MAX_READ_COUNT or self._byte_count > MAX_DICOM_HEADER_BYTES:
            raise InputError(_HEADER_TOO_LARGE)
        return value


class InflatingReader:
    """Random access to a raw deflate stream, which is decompressed into a scratch file only as far as read.

    Attributes
    ----------
    limit
        The highest position that may be read. The stream appears to end there.
    """

    def __init__(self, path: Path, offset: int) -> None:
        self.limit = MAX_DICOM_HEADER_BYTES
        self._chunks = inflate_chunks(read_chunks(path, offset), -zlib.MAX_WBITS)
        self._scratch = open_scratch_file(self)
        self._size = self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._inflate_until(self.limit)
            offset += min(self._size, self.limit)
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        return bytes(buffer[: self.readinto(buffer)])

    def readinto(self, buffer: Any) -> int:
        if self._position > self.limit:
            raise InputError(_HEADER_TOO_LARGE)
        self._inflate_until(self._position + len(buffer))
        self._scratch.seek(self._position)
        byte_count: int = self._scratch.readinto(buffer)  # type: ignore[attr-defined]
        self._position += byte_count
        return byte_count

    def _inflate_until(self, end: int) -> None:
        try:
            while self._size < end and (chunk := next(self._chunks, None)) is not None:
                self._scratch.seek(self._size)
                self._size += self._scratch.write(chunk)
        except EOFError:
            raise TruncatedFileError("the compressed data is truncated. Copy or export it again.") from None
