"""What the kill tools share. They need a POSIX system."""

import os
from pathlib import Path

from stream_lv.errors import InputError
from stream_lv.results.stored import load


def build_kill_environment(root: Path, operation_number: int) -> dict[str, str]:
    """Makes a command that is started in a new session kill itself at its n-th rename or deletion in `root`.

    A kill at a random time seldom hits the few milliseconds in which a result is replaced.
    """
    return os.environ | {
        "PYTHONPATH": str(Path(__file__).with_name("kill_hook")),
        "KILL_HOOK_ROOT": str(root),
        "KILL_HOOK_OPERATION": str(operation_number),
        "KILL_HOOK_PARENT_SESSION": str(os.getsid(0)),
    }


def is_complete_result(directory: Path) -> bool:
    try:
        result = load(directory)
        mesh_count = sum(frame.endo is not None for frame in result.results)
        image_count = len(result.images())
    except InputError, OSError:
        return False
    return (
        len(result.results) == result.document.frames == image_count
        and len(list(directory.glob("meshes/endo_*.vtp"))) == mesh_count
        and (directory / "report.html").exists()
    )
