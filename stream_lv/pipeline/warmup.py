"""Loading or compiling the kernels, and telling the user when that takes long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numba.core import event

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.kernels import is_cached
from stream_lv.core.surface import RAYS, Surface, Ventricle
from stream_lv.pipeline.config import find_node_by_type
from stream_lv.pipeline.refinement import refine_results
from stream_lv.pipeline.tracker import Tracker
from stream_lv.runtime.graph import Graph

NOTICE = "Compiling the kernels for this processor. This happens once, and takes up to a minute."
UNCACHED_NOTICE = "Compiling the kernels for this processor. This takes up to a minute."


class _CompileListener(event.Listener):
    """Numba sends this event when it compiles, and not when it loads from its cache."""

    def __init__(self, is_enabled: Callable[[], bool]) -> None:
        self._is_enabled, self._has_printed = is_enabled, False

    def on_start(self, _: event.Event) -> None:
        if not self._has_printed:
            self._has_printed = True
            if self._is_enabled():
                print(NOTICE if is_cached() else UNCACHED_NOTICE, file=sys.stderr, flush=True)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def notify_on_compile(is_enabled: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Print a notice on standard error, once, if any thread compiles a kernel while `is_enabled()`."""
    with event.install_listener("numba:compile", _CompileListener(is_enabled)):
        yield


def warm_up(graph: Graph) -> None:
    """Load or compile what this graph needs, so that a stream's first frames do not wait for it."""
    frames, ventricle = _build_phantom()
    with notify_on_compile():
        with Tracker(graph) as tracker:
            tracker.update(frames[0])
        with Tracker(graph, mesh_only=False) as tracker:
            results = [tracker.update(frame, None if n else ventricle) for n, frame in enumerate(frames)]
        if graph.nodes[find_node_by_type(graph, "recorder")].settings.refine:
            list(refine_results(graph, frames, results))


def _build_phantom() -> tuple[list[Frame], Ventricle]:
    """A few frames of a bright, speckled cup, and its walls."""
    geometry, shape = Geometry((2.0, 2.0, 2.0)), (64, 48, 48)
    base = np.array([48.0, 48.0, 20.0])
    endo, epi = (Surface(base, np.diag([r, r, r + 55]), np.ones(len(RAYS))) for r in (24.0, 34.0))
    points = geometry.to_mm(np.moveaxis(np.indices(shape), 0, -1))
    inner, outer = (np.linalg.norm(wall.to_local(points), axis=-1) for wall in (endo, epi))
    level = np.where((inner > 1) & (outer < 1), 150, 30)
    random = np.random.default_rng(0)
    volumes = [(level * random.uniform(0.5, 1.5, shape)).astype(np.uint8) for _ in range(4)]
    return [Frame(voxels, n / 25, geometry) for n, voxels in enumerate(volumes)], Ventricle(endo, epi)
