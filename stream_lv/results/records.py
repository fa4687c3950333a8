"""A frame's stored `Result`: a row of `frames.csv`, and records of `surfaces.bin` and `arrays.bin`."""

import csv
import io
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from stream_lv.core.messages import LEFT_ATRIUM, ChamberMesh, MaterialPoints, Quality, Result
from stream_lv.core.surface import RAYS, RINGS, SECTORS, Surface
from stream_lv.core.text import escape_csv_text
from stream_lv.results import layout

COLUMNS = (
    *("frame", "time_s", "status", "endo_ml", "epi_ml", "confidence", "latency_ms", "reasons"),
    *("volume_error", "la_ml"),
)
_REASON_SEPARATOR = " | "

_SURFACE = np.dtype([("base", "<f8", 3), ("axes", "<f8", (3, 3)), ("radii", "<f4", len(RAYS))])
_QUALITY_SCALARS = ("epi_error_mm", "epi_visible", "base_error_mm")
RECORD = np.dtype(
    [
        ("frame", "<i8"),
        ("endo", _SURFACE),
        ("epi", _SURFACE),
        ("septum", "<f8", 2),
        ("outflow", "<f8", 2),
        *((name, "<f8") for name in _QUALITY_SCALARS),
        ("error_mm", "<f4", (RINGS, SECTORS)),
        ("visible", "?", (RINGS, SECTORS)),
        ("has_quality", "?"),
    ],
    align=True,
)
_ARRAYS_HEADER = struct.Struct("<qQ")
"""The frame index, and the size of the `.npz` archive that follows."""


def encode_row(result: Result, latency_ms: float | None) -> list[str]:
    def format_cell(value: float | None, decimals: int) -> str:
        return "" if value is None else f"{value:.{decimals}f}"

    atrium = result.chambers.get(LEFT_ATRIUM)
    return [
        str(result.index),
        format_cell(result.time_s, 6),
        result.status,
        format_cell(result.endo_ml, 4),
        format_cell(result.epi_ml, 4),
        format_cell(None if result.status == "dropped" else result.confidence, 4),
        format_cell(latency_ms, 3),
        escape_csv_text(_REASON_SEPARATOR.join(result.reasons)),
        format_cell(result.quality.volume_error if result.quality else None, 8),
        format_cell(atrium.volume_ml if atrium else None, 4),
    ]


def read_rows(directory: Path) -> list[dict[str, str]]:
    with open(directory / layout.FRAMES, newline="", encoding="utf-8-sig") as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["frame"]))


def encode_surfaces(result: Result) -> bytes:
    record: Any = np.zeros((), RECORD)
    record["frame"], record["septum"], record["outflow"] = result.index, result.septum, result.outflow
    for wall in layout.WALLS:
        surface = getattr(result, wall)
        record[wall] = (surface.base, surface.axes, surface.radii)
    if result.quality is not None:
        record["has_quality"] = True
        for name in (*_QUALITY_SCALARS, "error_mm", "visible"):
            record[name] = getattr(result.quality, name)
    return record.tobytes()


def _decode_surfaces(record: Any, volume_error: float | None) -> dict[str, Any]:
    fields: dict[str, Any] = {name: tuple(record[name].tolist()) for name in ("septum", "outflow")}
    for wall in layout.WALLS:
        fields[wall] = Surface(*(np.array(part, float) for part in record[wall]))
    if record["has_quality"]:
        fields["quality"] = Quality(
            record["error_mm"].astype(float),
            record["visible"].copy(),
            volume_error=volume_error,
            **{name: float(record[name]) for name in _QUALITY_SCALARS},
        )
    return fields


def encode_arrays(result: Result) -> bytes:
    """The fields whose size varies: material points, further chambers and the image signature."""
    values: dict[str, Any] = {"signature": result.signature, "motion_reason": result.motion_reason}
    values["chambers"] = list(result.chambers) or None
    for prefix, message in {"motion": result.motion, **result.chambers}.items():
        if message is not None:
            values |= {f"{prefix}.{name}": getattr(message, name) for name in message.__dataclass_fields__}
    if not (values := {key: value for key, value in values.items() if value is not None}):
        return b""
    np.savez(archive := io.BytesIO(), allow_pickle=False, **values)
    return _ARRAYS_HEADER.pack(result.index, len(archive.getvalue())) + archive.getvalue()


def _decode_arrays(content: bytes) -> dict[str, Any]:
    groups: dict[str, dict[str, Any]] = {"": {}}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for key, array in archive.items():
            prefix, _, name = key.rpartition(".")
            groups.setdefault(prefix, {})[name] = array if array.ndim else array.item()
    return groups[""] | {
        "motion": MaterialPoints(**groups["motion"]) if "motion" in groups else None,
        "chambers": {
            str(key): ChamberMesh(**groups[key]) if key in groups else None
            for key in groups[""].get("chambers", ())
        },
    }


class StoredFrames(Sequence[Result]):
    """A directory's results in frame order, read lazily.

    `rows` are those of `frames.csv`, and `positions` maps each frame index to its index in `rows`.
    No file stays open, so that the result can be replaced meanwhile on any operating system.
    """

    def __init__(self, directory: Path) -> None:
        self._surfaces_path, self._arrays_path = directory / layout.SURFACES, directory / layout.ARRAYS
        self.rows = read_rows(directory)
        self.positions = {int(row["frame"]): n for n, row in enumerate(self.rows)}
        self._surface_offsets: dict[int, int] = {}
        self._array_extents: dict[int, tuple[int, int]] = {}
        with open(self._surfaces_path, "rb", buffering=0) as file:
            for n in range(self._surfaces_path.stat().st_size // RECORD.itemsize):
                offset = file.seek(n * RECORD.itemsize)
                self._surface_offsets[int.from_bytes(file.read(8), "little")] = offset
        if self._arrays_path.exists():
            file_size = self._arrays_path.stat().st_size
            with open(self._arrays_path, "rb", buffering=0) as file:
                while len(header := file.read(_ARRAYS_HEADER.size)) == _ARRAYS_HEADER.size:
                    index, size = _ARRAYS_HEADER.unpack(header)
                    if size > file_size - file.tell():
                        raise ValueError(f"{layout.ARRAYS} is truncated at frame {index}")
                    self._array_extents[index] = file.tell(), size
                    file.seek(size, io.SEEK_CUR)

    def __len__(self) -> int:
        return len(self.rows)

    def has_surfaces(self, frame_index: int) -> bool:
        return frame_index in self._surface_offsets

    def get_frame(self, frame_index: int) -> Result:
        return self[self.positions[frame_index]]

    @overload
    def __getitem__(self, position: int) -> Result: ...
    @overload
    def __getitem__(self, position: slice) -> list[Result]: ...
    def __getitem__(self, position: int | slice) -> Result | list[Result]:
        if isinstance(position, slice):
            return [self[n] for n in range(len(self))[position]]
        row: Any = self.rows[position]
        index = int(row["frame"])
        fields = {}
        if index in self._surface_offsets:
            record = np.fromfile(self._surfaces_path, RECORD, 1, offset=self._surface_offsets[index])[0]
            fields = _decode_surfaces(record, float(row["volume_error"]) if row.get("volume_error") else None)
        if index in self._array_extents:
            offset, size = self._array_extents[index]
            fields |= _decode_arrays(np.fromfile(self._arrays_path, np.uint8, size, offset=offset).tobytes())
        return Result(
            index,
            float(row["time_s"]) if row["time_s"] else None,
            row["status"],
            confidence=float(row["confidence"] or 0),
            reasons=tuple(row["reasons"].split(_REASON_SEPARATOR)) if row["reasons"] else (),
            **fields,
        )
