"""Fingerprints of a loop's images, and of the files that store them.

`LoopFingerprint` identifies the images, in any format. `compute_fingerprint` detects a replaced file without
decoding it. Results store both, so the digests must not change between versions.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastcrc
import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.files import echoxflow
from stream_lv.files.directories import is_input
from stream_lv.files.formats import detect_format, open_file
from stream_lv.files.limits import MAX_HEADER_BYTES
from stream_lv.files.recording import wrap_read_errors

_TOLERANCES = {"geometry_mm": 1e-3, "intervals_s": 1e-4}
_START_BYTES, _SAMPLE_BYTES = 2**16, 2**14
# Evenly spaced samples could all fall on the blank slices at the start of each volume.
_SAMPLE_FRACTIONS = sorted(n * (math.sqrt(5) - 1) / 2 % 1 for n in range(1, 17))


class LoopFingerprint:
    """A loop's voxels, geometry and frame intervals. `str` gives a digest of the voxels alone.

    Each format rounds lengths and times differently, so those are compared within a tolerance.
    """

    def __init__(self, frames: Iterable[Frame] = ()) -> None:
        self._digest = hashlib.sha256()
        self._geometry_mm: list[float] = []
        self._times_s: list[float] = []
        for frame in frames:
            self.add(frame)

    def add(self, frame: Frame) -> None:
        """Append `frame`, whose geometry must be that of the earlier frames."""
        checksum = fastcrc.crc64.ecma_182(np.ascontiguousarray(frame.voxels).data.cast("B"))  # type: ignore[arg-type]
        self._digest.update(f"{checksum} {frame.voxels.shape}".encode())
        self._geometry_mm = np.append(frame.geometry.steps, frame.geometry.origin_mm).tolist()
        self._times_s.append(frame.time_s or 0.0)

    def __str__(self) -> str:
        return self._digest.hexdigest()[:12]

    def to_json(self) -> dict[str, Any]:
        intervals_s = np.diff(self._times_s).tolist()
        return {"voxels": str(self), "geometry_mm": self._geometry_mm, "intervals_s": intervals_s}

    def matches(self, stored: Mapping[str, Any], *, compare_times: bool = True) -> bool:
        """Whether `stored`, an output of `to_json`, describes the same loop. False if it is malformed."""
        current = self.to_json()
        try:
            return stored["voxels"] == current["voxels"] and all(
                len(stored[key]) == len(current[key])
                and np.allclose(stored[key], current[key], rtol=0, atol=tolerance)
                for key, tolerance in _TOLERANCES.items()
                if compare_times or key != "intervals_s"
            )
        except ValueError, KeyError, TypeError:
            return False


def compute_fingerprint(path: Path, *, every_volume: bool = False) -> str | None:
    """A digest of the size and 17 samples of a recording's files, or None if they are unreadable.

    Of a directory, only the first volume is included unless `every_volume` is set, so that it may grow.
    """
    digest = hashlib.sha256()
    try:
        if path.is_dir() and echoxflow.is_store(path):
            for file_path in echoxflow.list_sample_files(path, every_chunk=every_volume):
                digest.update(b"".join(_read_samples(file_path)))
            return digest.hexdigest()[:32]
        volume_paths = sorted(filter(is_input, path.iterdir())) if path.is_dir() else [path]
        for volume_path in volume_paths if every_volume else volume_paths[:1]:
            for file_path in (volume_path, *_find_data_files(volume_path)):
                digest.update(b"".join(_read_samples(file_path)))
    except OSError:
        return None
    return digest.hexdigest()[:32] if volume_paths else None


def _find_data_files(path: Path) -> tuple[Path, ...]:
    """The data files of a detached header. The headers of different patients can be identical."""
    if path.stat().st_size <= MAX_HEADER_BYTES and detect_format(path) in ("nrrd", "metaimage", "nifti"):
        with suppress(InputError), wrap_read_errors(path):
            return open_file(path).data_files
    return ()


def _read_samples(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield file.read(_START_BYTES)
        size = file.seek(0, os.SEEK_END)
        yield size.to_bytes(8, "little")
        for fraction in _SAMPLE_FRACTIONS:
            file.seek(int(fraction * size))
            yield file.read(_SAMPLE_BYTES)
