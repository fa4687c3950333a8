"""Temporary files for decompressed data."""

import os
import tempfile
import weakref
from contextlib import suppress
from typing import IO


def get_scratch_directory() -> str:
    """`TMPDIR`, or else /var/tmp, because /tmp is often a file system in memory."""
    use_var_tmp = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if use_var_tmp else tempfile.gettempdir()


def open_scratch_file(owner: object) -> IO[bytes]:
    """A private, unnamed file that is deleted when `owner` is garbage collected."""
    file = tempfile.TemporaryFile(dir=get_scratch_directory())  # noqa: SIM115
    weakref.finalize(owner, _discard_file, file)
    return file


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # flushing fails on a full disk
        file.close()
