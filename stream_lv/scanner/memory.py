"""Bounds the resident memory of a process that runs for weeks.

glibc gives threads their own arenas and retains the memory freed in them. Every stream has new threads, so
memory would grow by hundreds of megabytes. Other C libraries are left as they are.
"""

import ctypes
import sys

_M_ARENA_MAX = -8
_LIBRARY = ctypes.CDLL(None) if sys.platform == "linux" else None


def limit_malloc_arenas() -> None:
    """Call this before starting threads."""
    if mallopt := getattr(_LIBRARY, "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


def trim_heap() -> None:
    """Return free pages to the system."""
    if trim := getattr(_LIBRARY, "malloc_trim", None):
        trim(0)
