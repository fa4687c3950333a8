"""Recording a live stream as a detached NRRD sequence, which needs no second copy when it ends.

The header is written at the end. Until then a journal of JSON lines holds its fields: first the volumes'
shape, type and geometry, then each frame's time once its voxels are stored. A kill loses no listed frame.
"""

import json
import math
import os
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.files import nrrd
from stream_lv.files.writing import VoxelSpool

IMAGES = "images.seq.nhdr"
_VOXELS = "images.raw"
_JOURNAL = "images.journal"


class NrrdStreamWriter:
    """Once it is closed, `finalize_recording` makes it readable.

    Attributes
    ----------
    size_bytes
        The bytes of voxels so far.
    """

    def __init__(self, directory: Path, first: Frame) -> None:
        directory.mkdir(exist_ok=True)
        open_private = partial(os.open, mode=0o600)
        self._spool = spool = VoxelSpool(open(directory / _VOXELS, "wb", opener=open_private), first)  # noqa: SIM115
        self._journal = (directory / _JOURNAL).open("w", encoding="utf-8")
        self._journal.write(json.dumps([spool.shape, spool.dtype.str, *astuple(spool.geometry)]) + "\n")
        self._stopped = False
        self.size_bytes = 0

    def add(self, frame: Frame) -> None:
        """After a frame that raises, all others are ignored."""
        if self._stopped:
            return
        self._stopped = True
        self._spool.add(frame)
        self._spool.file.flush()
        print(json.dumps(frame.time_s), file=self._journal, flush=True)
        self.size_bytes += frame.voxels.nbytes
        self._stopped = False

    def close(self) -> None:
        for file in self._spool.file, self._journal:
            with suppress(OSError):  # the disk is full, and only an unlisted frame is lost
                file.close()


def finalize_recording(directory: Path) -> Path | None:
    """Write the header of a closed or interrupted recording, and return its path. None if it is empty."""
    journal, voxels = directory / _JOURNAL, directory / _VOXELS
    if not journal.exists():
        return None
    lines = [json.loads(line) for line in journal.read_text(encoding="utf-8").split("\n")[:-1]]
    count = 0
    if lines:
        (shape, code, spacing_mm, origin_mm, direction), *times_s = lines
        volume_bytes = math.prod(shape) * np.dtype(code).itemsize
        count = min(len(times_s), voxels.stat().st_size // volume_bytes)
    if count:
        os.truncate(voxels, count * volume_bytes)
        geometry = Geometry(tuple(spacing_mm), tuple(origin_mm), tuple(map(tuple, direction)))  # type: ignore[arg-type]
        known_times_s = None if None in times_s else times_s[:count]
        storage = f"encoding: raw\ndata file: {_VOXELS}"
        (directory / IMAGES).write_bytes(
            nrrd.build_header(count, shape, np.dtype(code), geometry, known_times_s, storage)
        )
    else:
        voxels.unlink(missing_ok=True)
    journal.unlink()
    return directory / IMAGES if count else None
