"""The graph's stages as one object, for scripts and notebooks."""

import time
from typing import Self

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Arrival, Evidence, Result
from stream_lv.core.surface import Ventricle
from stream_lv.pipeline.config import Configuration, Overrides, find_node_by_type, load_config
from stream_lv.runtime.synchronous_executor import SynchronousExecutor

_AFTER_MESH = ("motion", "atrium")


class Tracker:
    """Follows the left ventricle through one stream of frames, in the caller's thread.

    It runs the nodes between the source and the recorder, and gives the surfaces of the graph's causal pass.

    Parameters
    ----------
    config
        A shipped graph's name, a TOML file, or a result's `settings`.
    overrides
        Changed settings, such as `{"hurst.window": 5}`.
    mesh_only
        Skip the `motion` and `atrium` nodes, which run behind the mesh and do not change it.

    Attributes
    ----------
    evidence
        The region, texture, classes and ellipses of the last frame.
    """

    def __init__(
        self, config: Configuration = "default", overrides: Overrides = None, *, mesh_only: bool = True
    ) -> None:
        self.graph = graph = load_config(config, overrides)
        self.evidence: Evidence | None = None
        bypassed = [name for name, spec in graph.nodes.items() if spec.wiring.type in _AFTER_MESH]
        if mesh_only and bypassed:
            graph = load_config(graph, {f"{name}.enabled": False for name in bypassed})
        self._source = find_node_by_type(graph, "source")
        (self._last,) = graph.inputs(find_node_by_type(graph, "recorder"))
        self._executor = SynchronousExecutor(graph, self._last.source)
        self._count = 0

    def update(self, frame: Frame, start: Ventricle | None = None) -> Result:
        """Track the next frame. `start` replaces the automatic start or the prediction."""
        if not isinstance(frame, Frame):
            raise TypeError("update needs a Frame, such as Frame(voxels, time_s, Geometry(spacing_mm))")
        result = self.process(Arrival(self._count, frame, time.time(), start))
        self._count += 1
        return result

    def process(self, arrival: Arrival) -> Result:
        """Run the nodes on one message from the source."""
        sent = self._executor.step({self._source: {"arrival": arrival}})
        for messages in sent.values():
            self.evidence = messages.get("evidence", self.evidence)
        result: Result = sent[self._last.source][self._last.output]
        return result

    def close(self) -> None:
        """Stop the stages' background threads."""
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
