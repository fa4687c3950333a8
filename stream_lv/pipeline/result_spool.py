"""A list of results on disk, so that memory does not grow with a recording's length."""

import os
import pickle
from collections.abc import Sequence
from tempfile import SpooledTemporaryFile
from typing import Any

from stream_lv.core.messages import Result

_MAX_MEMORY_BYTES = 4 * 2**20


class ResultSpool(Sequence[Result]):
    """Append-only, for one thread. The file has no name, so only this process's own data is unpickled."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: list[int] = []

    def append(self, result: Result) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(result, self._file)

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)
