"""Opening the window in a separate process, so that drawing never blocks tracking."""

import contextlib
import json
import os
import sys
from pathlib import Path

from stream_lv.pipeline.child_process import ChildProcess

NO_DISPLAY = (
    "There is no display to open the viewer on. Use a desktop session or `ssh -X`, "
    "or open report.html from the result directory in a browser."
)
OPENED = "opened"
"""The line that the window's process prints once it is drawn and subscribed."""


def has_display() -> bool:
    """Whether this session has a display. VTK draws through X11 on Linux, also under Wayland."""
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY"))


class ViewerProcess(ChildProcess):
    """A viewer process that is subscribed to a running graph."""

    def __init__(self, address: str, keys: Path | None = None) -> None:
        super().__init__("stream_lv.viewer", address, *([str(keys)] if keys else []))

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def wait_until_open(self) -> bool:
        """Block until the window is drawn and subscribed. False if it could not be opened."""
        return any(line.strip() == OPENED for line in self._output)

    def show_result(self, directory: Path) -> None:
        """Switch from the live graph to a finished result."""
        with contextlib.suppress(OSError):  # the user has closed the window
            print(json.dumps(str(directory)), file=self._input, flush=True)

    def wait(self) -> None:
        """Block until the user closes the window."""
        self._process.wait()
