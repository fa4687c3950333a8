"""Read the arrays of a Zarr store (version 2 or 3, a directory or a ZIP file), one frame at a time.

The zarr package is not used, because it neither bounds decompression nor excludes the pickle codec.
"""

import itertools
import json
import math
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_lv.errors import InputError
from stream_lv.files.decoding import GZIP_OR_ZLIB
from stream_lv.files.limits import MAX_HEADER_BYTES, MAX_VOLUME_BYTES
from stream_lv.files.scratch import open_scratch_file
from stream_lv.files.voxel_blocks import read_array

ROOT_FILES = (".zgroup", "zarr.json")
_MAX_CHUNKS = 1_000_000
_MAX_WHOLE_ARRAY_BYTES = 2**27


class ZarrStore:
    """A read-only store.

    Attributes
    ----------
    attributes
        Those of the root group.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive = None if path.is_dir() else zipfile.ZipFile(path)
        self._prefix = ""
        if self._archive is not None:  # zipping a directory adds its name to every key
            roots = [name for name in self._archive.namelist() if name.rpartition("/")[2] in ROOT_FILES]
            self._prefix = "".join(min(roots, key=len, default="").rpartition("/")[:2])
        self.attributes = self.read_json(".zattrs") or self.read_json("zarr.json").get("attributes", {})

    def has_key(self, key: str) -> bool:
        if ".." in key.replace("\\", "/").split("/") or Path(key).anchor:
            raise InputError(f"it refers to {key[:80]!r}, which is outside the store")
        if self._archive is None:
            return (self.path / key).is_file()
        return self._prefix + key in self._archive.NameToInfo

    def read_value(self, key: str, max_bytes: int) -> bytes | None:
        if not self.has_key(key):
            return None
        if self._archive is None:
            file: IO[bytes] = (self.path / key).open("rb")
            size = (self.path / key).stat().st_size
        else:
            member = self._archive.getinfo(self._prefix + key)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError("its ZIP compression is not supported. Extract the store.")
            file, size = self._archive.open(member), member.file_size
        with file:
            if size > max_bytes:
                raise InputError(f"{key} has {size} bytes, and its header allows {max_bytes}.")
            return file.read(size)

    def read_json(self, key: str) -> dict[str, Any]:
        return dict(json.loads(self.read_value(key, MAX_HEADER_BYTES) or "{}"))

    def has_array(self, name: str) -> bool:
        return self.has_key(f"{name}/.zarray") or self.has_key(f"{name}/zarr.json")


class ZarrArray:
    """One array of a store. Its first axis can be read one index at a time, from any thread."""

    def __init__(self, store: ZarrStore, name: str) -> None:
        self._store, self._name = store, name
        if metadata := store.read_json(f"{name}/.zarray"):
            self.dtype, chunk_shape, self._order = (
                np.dtype(metadata["dtype"]),
                metadata["chunks"],
                metadata["order"],
            )
            self._separator, self._key_prefix = metadata.get("dimension_separator", "."), []
            codecs = [*(metadata.get("filters") or []), metadata["compressor"]]
            self._codecs = [codec["id"] for codec in codecs if codec]
        elif metadata := store.read_json(f"{name}/zarr.json"):
            chunk_shape, self._order = metadata["chunk_grid"]["configuration"]["chunk_shape"], "C"
            serializer, *codecs = metadata["codecs"]
            is_big_endian = serializer.get("configuration", {}).get("endian") == "big"
            self.dtype = np.dtype(metadata["data_type"]).newbyteorder(">" if is_big_endian else "<")
            self._codecs = [codec["name"] for codec in [serializer, *codecs] if codec["name"] != "bytes"]
            encoding = metadata["chunk_key_encoding"]
            self._key_prefix = ["c"] if encoding["name"] == "default" else []
            self._separator = encoding.get("configuration", {}).get(
                "separator", "/" if self._key_prefix else "."
            )
        else:
            raise InputError(f"its array {name[:80]} is missing. Download the store again.")
        self.shape, self._chunk_shape = (tuple(map(int, sizes)) for sizes in (metadata["shape"], chunk_shape))
        if len(self._codecs) > 1 or self.dtype.kind not in "uifSU":
            raise InputError(f"{name} is stored as {self.dtype} with {self._codecs}, which is not supported.")
        self._chunk_bytes = math.prod(self._chunk_shape) * self.dtype.itemsize
        if not (
            self.shape
            and min(self.shape) >= 0 < min(self._chunk_shape)
            and self._chunk_bytes <= MAX_VOLUME_BYTES
        ):
            raise InputError(f"{name} has the invalid shape {self.shape} or chunk shape {self._chunk_shape}.")
        self._grid = [-(-size // chunk) for size, chunk in zip(self.shape, self._chunk_shape, strict=True)]
        if math.prod(max(count, 1) for count in self._grid) > _MAX_CHUNKS:
            raise InputError(f"{name} has more than {_MAX_CHUNKS:,} chunks.")
        self._lock = threading.Lock()
        self._scratch: IO[bytes] | None = None
        self._scratch_offsets: dict[tuple[int, ...], int] = {}

    def iterate_chunk_keys(self) -> Iterator[str]:
        return map(self._get_key, itertools.product(*map(range, self._grid)))

    def read_all(self) -> np.ndarray:
        if math.prod(self.shape) * self.dtype.itemsize > _MAX_WHOLE_ARRAY_BYTES:
            raise InputError(
                f"{self._name} has shape {self.shape}, which exceeds {_MAX_WHOLE_ARRAY_BYTES} bytes."
            )
        values = np.empty(self.shape, self.dtype)
        for position in itertools.product(*map(range, self._grid)):
            _paste_chunk(values, position, self._chunk_shape, self._decode_chunk(position))
        return values

    def read_frame(self, index: int) -> np.ndarray:
        """`array[index]`."""
        chunk_index, index_in_chunk = divmod(index, self._chunk_shape[0])
        values = np.empty(self.shape[1:], self.dtype)
        for position in itertools.product(*map(range, self._grid[1:])):
            part = self._read_chunk_frame((chunk_index, *position), index_in_chunk)
            _paste_chunk(values, position, self._chunk_shape[1:], part)
        return values

    def _read_chunk_frame(self, position: tuple[int, ...], index: int) -> np.ndarray | None:
        """A chunk of several frames is decoded once into a scratch file, so that memory stays constant."""
        if self._chunk_shape[0] == 1:
            chunk = self._decode_chunk(position)
            return None if chunk is None else chunk[0]
        with self._lock:
            self._scratch = self._scratch or open_scratch_file(self)
            if position not in self._scratch_offsets:
                if (chunk := self._decode_chunk(position)) is None:
                    return None
                offset = self._scratch.seek(len(self._scratch_offsets) * self._chunk_bytes)
                self._scratch.write(np.ascontiguousarray(chunk).data)
                self._scratch_offsets[position] = offset
            offset = self._scratch_offsets[position] + index * self._chunk_bytes // self._chunk_shape[0]
            return read_array(self._scratch, offset, self._chunk_shape[1:], self.dtype)

    def _get_key(self, position: tuple[int, ...]) -> str:
        return f"{self._name}/{self._separator.join([*self._key_prefix, *map(str, position)])}"

    def _decode_chunk(self, position: tuple[int, ...]) -> np.ndarray | None:
        key = self._get_key(position)
        data = self._store.read_value(key, self._chunk_bytes * 9 // 8 + 4096)
        if data is None:
            return None
        if self._codecs:
            data = _decompress(self._codecs[0], data, self._chunk_bytes)
        if len(data) != self._chunk_bytes:
            raise InputError(f"{key} does not hold the {self._chunk_bytes} bytes that its header promises.")
        return np.frombuffer(data, self.dtype).reshape(self._chunk_shape, order=self._order)


def _paste_chunk(
    target: np.ndarray, position: tuple[int, ...], chunk_shape: tuple[int, ...], chunk: np.ndarray | None
) -> None:
    region = target[
        tuple(slice(k * size, (k + 1) * size) for k, size in zip(position, chunk_shape, strict=True))
    ]
    region[...] = 0 if chunk is None else chunk[tuple(map(slice, region.shape))]


def _decompress(codec: str, data: bytes, expected_bytes: int) -> bytes:
    """Decode at most one byte more than `expected_bytes`. Empty if the stream is not complete by then."""
    stream: Any
    match codec.removeprefix("numcodecs."):
        case "blosc":
            from numcodecs import blosc

            decoded_bytes, _, encoded_bytes = struct.unpack_from("<III", data, 4)
            return (
                blosc.decompress(data)
                if (decoded_bytes, encoded_bytes) == (expected_bytes, len(data))
                else b""
            )
        case "lz4":
            from numcodecs import lz4

            return lz4.decompress(data) if struct.unpack_from("<I", data) == (expected_bytes,) else b""
        case "zlib" | "gzip":
            stream = zlib.decompressobj(GZIP_OR_ZLIB)
        case "zstd":
            from compression import zstd  # optional in Python builds, as bz2 is

            stream = zstd.ZstdDecompressor()
        case "bz2":
            import bz2

            stream = bz2.BZ2Decompressor()
        case _:
            raise InputError(f"its codec, {codec[:40]}, is not supported. Store it with blosc, zstd or zlib.")
    decoded: bytes = stream.decompress(data, expected_bytes + 1)
    return decoded if stream.eof else b""
