"""A low-priority child process for an interface, so that drawing or serving never blocks tracking."""

import os
import subprocess
import sys
from typing import Self

CLOSE_TIMEOUT_S = 30.0


def lower_priority() -> None:
    """Lower this process's priority, so that a tracker on the same machine always runs first."""
    if hasattr(os, "nice"):
        os.nice(10)


class ChildProcess:
    """Runs `python -m module`. The child calls `lower_priority`, and exits when its standard input closes."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),  # Windows has no `os.nice`
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def close(self) -> None:
        """Ask the child to exit, which lets it save pending edits. It is killed after a timeout."""
        try:
            self._process.communicate(timeout=CLOSE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
