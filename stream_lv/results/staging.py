"""Atomic replacement of a result.

A result directory may hold the user's files, or be a mount point or the working directory, so it cannot be
renamed. The new result is built in `.staging/new` inside it. Renaming that to `.staging/committed` is the
commit point: before it the old result is intact, and after it any process can complete the replacement.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from stream_lv.errors import InputError
from stream_lv.results import layout
from stream_lv.results.edit_binding import bind_edits

STAGING = ".staging"
_NEW, _COMMITTED, _OLD = "new", "committed", "old"
_LOCK_TIMEOUT_S = 5.0


class StagingDirectory:
    """Exclusive write access to the result in `directory`, until `close`.

    Attributes
    ----------
    path
        Where to build the new result. The directory is not created.
    """

    def __init__(self, directory: Path) -> None:
        from filelock import FileLock, Timeout

        self._directory, self._root = directory, directory / STAGING
        self._is_new_directory = not directory.exists()
        self.path = self._root / _NEW
        self._root.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._root / "lock", thread_local=False)
        try:
            self._lock.acquire(timeout=_LOCK_TIMEOUT_S)
        except Timeout:
            raise InputError(f"another process is writing a result to {directory}") from None
        try:
            self._apply_commit()
            shutil.rmtree(self.path, ignore_errors=True)
        except OSError:
            self.close()
            raise

    def commit(self) -> None:
        """Replace the result by the one in `path`."""
        for name in layout.RESULT_FILES:
            with suppress(FileNotFoundError), open(self.path / name, "r+b") as file:
                os.fsync(file.fileno())
        recover_result(self._directory / layout.CORRECTED)  # so that it is removed with the old result
        bind_edits(self._directory)
        self.path.rename(self._root / _COMMITTED)
        self._apply_commit()

    def close(self) -> None:
        """Discard an uncommitted result, and release the lock."""
        if not self._lock.is_locked:
            return
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):  # Windows cannot unlink an open file
            (self._root / "lock").unlink()
        self._lock.release()
        with suppress(OSError):
            self._root.rmdir()
            if self._is_new_directory:
                layout.remove_if_empty(self._directory)

    def _apply_commit(self) -> None:
        """Move a committed result into the directory. Every step can be repeated after a kill."""
        directory, committed, old = self._directory, self._root / _COMMITTED, self._root / _OLD
        if (committed / layout.SUMMARY).exists():
            layout.remove_derived_files(directory)
            if (committed / layout.FRAMES).exists():  # it moves first, so no file has moved yet
                for name in layout.RESULT_FILES:
                    (directory / name).unlink(missing_ok=True)
            for name in layout.RESULT_FILES[1:]:
                with suppress(FileNotFoundError):
                    (committed / name).rename(directory / name)
            if (committed / layout.MESHES).exists():
                _replace_meshes(committed / layout.MESHES, directory / layout.MESHES, old)
            (committed / layout.SUMMARY).rename(directory / layout.SUMMARY)
        for path in (committed, old):
            shutil.rmtree(path, ignore_errors=True)


def _replace_meshes(new: Path, current: Path, old: Path) -> None:
    """Swap whole directories, which takes constant time. The user's files in `current` are carried over."""
    if current.is_dir():
        for path in set(current.iterdir()) - set(layout.list_mesh_files(current)):
            shutil.move(path, new / path.name)
        old.mkdir(exist_ok=True)
        current.rename(old / current.name)
    new.rename(current)


def recover_result(directory: Path) -> None:
    """Complete a replacement that was committed and then interrupted."""
    if (directory / STAGING / _COMMITTED / layout.SUMMARY).exists():
        StagingDirectory(directory).close()
