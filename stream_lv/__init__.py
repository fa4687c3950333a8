"""Streaming left-ventricle tracking for 4D echocardiography. Research use only."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_lv.core.frame import Frame, Geometry
    from stream_lv.errors import InputError
    from stream_lv.files import read
    from stream_lv.pipeline.tracker import Tracker
    from stream_lv.texture.hurst import hurst_map

__version__ = "0.1.0"
__all__ = ["Frame", "Geometry", "InputError", "Tracker", "__version__", "hurst_map", "read"]

# Imported on first use, so that the command line starts without numpy or numba.
_HOMES = {
    "Frame": "core.frame",
    "Geometry": "core.frame",
    "InputError": "errors",
    "Tracker": "pipeline.tracker",
    "hurst_map": "texture.hurst",
    "read": "files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
