"""Packs and unpacks OpenIGTLink messages. Everything is big-endian, except perhaps the voxels."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import fastcrc
import numpy as np

from stream_lv.core.frame import Frame, Triple
from stream_lv.errors import InputError
from stream_lv.files.limits import (
    MAX_HEADER_BYTES,
    MAX_VOLUME_BYTES,
    build_validated_geometry,
    check_size,
    has_unit_spacing,
)

HEADER = struct.Struct(">H12s20sIIQQ")
MAX_BODY_BYTES = MAX_VOLUME_BYTES + MAX_HEADER_BYTES

_EXTENDED = struct.Struct(">HHII")
_IMAGE = struct.Struct(">HBBBB3H12f3H3H")
_TRANSFORM = struct.Struct(">12f")
_TYPES = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_CODES = {name: code for code, name in _TYPES.items()}
_BIG, _LITTLE = 1, 2
_RAS, _LPS = 1, 2
_FLIP = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True)
class MessageHeader:
    """`timestamp_s` is Unix time, or None where the sender gives none."""

    version: int
    kind: str
    device: str
    timestamp_s: float | None
    size: int
    crc: int

    @classmethod
    def unpack(cls, data: Any) -> Self:
        version, kind, device, seconds, fraction, size, crc = HEADER.unpack(data)
        kind, device = (
            "".join(filter(str.isprintable, name.partition(b"\0")[0].decode("latin-1")))
            for name in (kind, device)
        )
        return cls(version, kind, device, seconds + fraction / 2**32 or None, size, crc)


@dataclass(frozen=True, eq=False)
class SubVolume:
    """An IMAGE message: the voxels from index `start` of a volume whose shape and geometry are `grid`."""

    voxels: np.ndarray
    start: tuple[int, ...]
    grid: tuple[tuple[int, ...], Any]
    timestamp_s: float | None

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(
            slice(offset, offset + size) for offset, size in zip(self.start, self.voxels.shape, strict=True)
        )


def _extract_content(header: MessageHeader, body: memoryview) -> memoryview:
    if header.version not in (1, 2):
        raise InputError(f"header version {header.version} is unknown")
    if header.crc and _compute_checksum(body) != header.crc:  # senders that compute no CRC send 0
        raise InputError("its checksum is wrong")
    if header.version == 2 and len(body) >= _EXTENDED.size:
        start, index_size, metadata_size, _ = _EXTENDED.unpack_from(body)
        return body[start : max(len(body) - index_size - metadata_size, 0)]
    return body


def unpack_transform_scale(header: MessageHeader, body: memoryview) -> Triple:
    """The lengths of a TRANSFORM's three axes, in array order (z, y, x)."""
    if len(content := _extract_content(header, body)) != _TRANSFORM.size:
        raise InputError(f"a transform has {_TRANSFORM.size} bytes, not {len(content)}")
    values = _TRANSFORM.unpack(content)
    x, y, z = (round(math.hypot(*values[start : start + 3]), 5) for start in (0, 3, 6))
    return z, y, x


def unpack_image(
    header: MessageHeader,
    body: memoryview,
    spacing_mm: Triple | None = None,
    fallback_mm: Triple | None = None,
) -> SubVolume:
    """The voxels share `body`'s memory. Raises `InputError` for anything invalid.

    `spacing_mm` replaces the message's spacing, and `fallback_mm` replaces only a placeholder.
    """
    body = _extract_content(header, body)
    if len(body) < _IMAGE.size:
        raise InputError("it is too short for an image")
    _, components, scalar, endian, space, *rest = _IMAGE.unpack_from(body)
    shape, start, sub_shape = (tuple(rest[k : k + 3][::-1]) for k in (0, 15, 18))
    if components != 1 or scalar not in _TYPES:
        raise InputError("its voxels are not single gray values")
    dtype = np.dtype((">" if endian == _BIG else "<") + _TYPES[scalar])
    check_size(1, shape, dtype)
    if not all(
        size > 0 and offset + size <= side for offset, size, side in zip(start, sub_shape, shape, strict=True)
    ):
        raise InputError("its sub-volume lies outside the volume")
    expected, actual = math.prod(sub_shape) * dtype.itemsize, len(body) - _IMAGE.size
    if actual != expected:
        raise InputError(f"its header declares {expected} bytes of voxels, but it holds {actual}")
    with np.errstate(all="ignore"):
        vectors = np.reshape(rest[3:15], (4, 3)) * (1 if space == _LPS else _FLIP)
        steps = vectors[2::-1]
        if spacing_mm is None and has_unit_spacing(steps):
            spacing_mm = fallback_mm
        geometry = build_validated_geometry(
            shape, steps, vectors[3] - (np.array(shape) - 1) / 2 @ steps, spacing_mm
        )
    voxels = np.frombuffer(body, dtype, offset=_IMAGE.size).reshape(sub_shape)
    native = np.require(voxels, dtype.newbyteorder("="), "A")
    return SubVolume(native, start, (shape, geometry), header.timestamp_s)


class VolumeAssembler:
    """Assembles one device's sub-volumes. Voxels that they omit keep their previous values.

    A volume is complete when its sub-volumes cover it, or when one overlaps them. After the first complete
    volume, a new time stamp also ends one, as when a stitched image renews one wedge at a time.
    """

    def __init__(self) -> None:
        self._last: Frame | None = None
        self._pending: Frame | None = None
        self._covered = np.zeros((0, 0, 0), bool)
        self._missing_count = 0
        self._invalid_timestamp_s: float | None = None

    def add(self, sub_volume: SubVolume) -> Iterator[Frame]:
        shape, geometry = sub_volume.grid
        if not _has_same_grid(self._last, sub_volume):
            self._last = None
        if not _has_same_grid(self._pending, sub_volume):
            self._pending = None
        if self._pending and (
            self._covered[sub_volume.region].any()
            or (self._last and sub_volume.timestamp_s != self._pending.time_s)
        ):
            yield from self.flush()
        if sub_volume.voxels.shape == shape:
            self._last = Frame(sub_volume.voxels, sub_volume.timestamp_s, geometry)
            yield self._last
            return
        if self._pending is None:
            voxels = self._last.voxels.copy() if self._last else np.zeros(shape, sub_volume.voxels.dtype)
            self._pending = Frame(voxels, sub_volume.timestamp_s, geometry)
            self._covered, self._missing_count = np.zeros(shape, bool), voxels.size
        self._pending.voxels[sub_volume.region] = sub_volume.voxels
        self._covered[sub_volume.region] = True
        self._missing_count -= sub_volume.voxels.size
        if not self._missing_count:
            self._invalid_timestamp_s = None
            yield from self.flush()

    def invalidate(self, timestamp_s: float | None) -> None:
        """A sub-volume with this timestamp was lost, so its volume must not be tracked."""
        self._invalid_timestamp_s = timestamp_s
        if timestamp_s is None:
            self._pending = None

    def flush(self) -> Iterator[Frame]:
        """Yield the partly assembled volume."""
        frame, self._pending = self._pending, None
        if frame and (self._invalid_timestamp_s is None or frame.time_s != self._invalid_timestamp_s):
            self._last = frame
            yield frame

    @property
    def has_complete_volume(self) -> bool:
        return self._last is not None


def _has_same_grid(frame: Frame | None, sub_volume: SubVolume) -> bool:
    return frame is not None and (frame.voxels.shape, frame.geometry, frame.voxels.dtype) == (
        *sub_volume.grid,
        sub_volume.voxels.dtype,
    )


def pack_image(frame: Frame, device: str, timestamp_s: float) -> list[Any]:
    """Buffers to send in turn. Coordinates are RAS, which 3D Slicer assumes whatever the message says."""
    name = frame.voxels.dtype.str[1:]
    name = name if name in _CODES else "f4"
    voxels = np.ascontiguousarray(frame.voxels, "<" + name)
    size = voxels.shape[::-1]
    center = frame.geometry.to_mm((np.array(voxels.shape) - 1) / 2)
    vectors = np.vstack([frame.geometry.steps[::-1], center]) * _FLIP
    head = _IMAGE.pack(1, 1, _CODES[name], _LITTLE, _RAS, *size, *vectors.ravel(), 0, 0, 0, *size)
    return _pack_message("IMAGE", device, timestamp_s, [head, voxels.data.cast("B")])


def pack_polydata(vertices_mm: np.ndarray, faces: np.ndarray, device: str, timestamp_s: float) -> list[Any]:
    """A triangle mesh, from LPS to RAS."""
    cells = np.insert(faces, 0, 3, axis=1).astype(">u4")
    head = struct.pack(">10I", len(vertices_mm), 0, 0, 0, 0, len(faces), cells.nbytes, 0, 0, 0)
    points = (vertices_mm * _FLIP).astype(">f4")
    return _pack_message("POLYDATA", device, timestamp_s, [head + points.tobytes() + cells.tobytes()])


def _pack_message(kind: str, device: str, timestamp_s: float, body: list[Any]) -> list[Any]:
    seconds, fraction = divmod(round(timestamp_s * 2**32), 2**32)
    size = sum(len(part) for part in body)
    return [
        HEADER.pack(1, kind.encode(), device.encode(), seconds, fraction, size, _compute_checksum(*body)),
        *body,
    ]


def _compute_checksum(*parts: Any) -> int:
    crc = 0
    for part in parts:
        crc = fastcrc.crc64.ecma_182(part, crc)
    return crc
