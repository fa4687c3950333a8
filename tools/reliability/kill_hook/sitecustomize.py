"""Kills its process group just before a chosen rename or deletion. See `kill_process.py`."""

import itertools
import os
import signal
import sys

_ROOT, _KILL_AT = os.environ["KILL_HOOK_ROOT"], int(os.environ["KILL_HOOK_OPERATION"])
_counter = itertools.count(1)


def _count_operation(event: str, arguments: tuple) -> None:
    is_change = event in ("os.rename", "os.remove", "os.rmdir") and str(arguments[0]).startswith(_ROOT)
    if is_change and "/meshes/" not in str(arguments[0]) and next(_counter) == _KILL_AT:
        os.killpg(0, signal.SIGKILL)


if os.getpgrp() == os.getsid(0) != int(os.environ["KILL_HOOK_PARENT_SESSION"]):
    sys.addaudithook(_count_operation)
