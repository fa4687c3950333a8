"""Runs part of a graph step by step in the caller's thread, without sockets."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import CoroutineType
from typing import Any

from stream_lv.runtime.errors import wrap_node_errors
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.node import Node, split_outputs

Messages = dict[str, dict[str, Any]]
"""One step's messages, by node name and output port."""


class SynchronousExecutor:
    """Runs the nodes named in `targets` and everything upstream. The caller replaces the graph's source.

    Nodes get the same hooks, messages and error handling as under an `AsyncExecutor`, lags included.
    Coroutines run on a private event loop in a helper thread, since the caller's thread may be running one.
    """

    def __init__(self, graph: Graph, *targets: str) -> None:
        required = set().union(*map(graph.upstream, targets))
        self._graph, self._failed = graph, False
        self._inputs = {name: graph.inputs(name) for name in graph.nodes if name in required}
        self._lagged: dict[Any, deque[Any]] = {
            edge: deque([None] * edge.lag, edge.lag)
            for edges in self._inputs.values()
            for edge in edges
            if edge.lag
        }
        self._nodes: dict[str, Node] = {}
        self._runner: asyncio.Runner | None = None
        self._loop_thread = ThreadPoolExecutor(1, "async-nodes")
        with ExitStack() as stack:
            stack.callback(self._close_event_loop)
            for name, edges in self._inputs.items():
                spec = graph.nodes[name]
                if edges or not spec.node_type.requires_main_process:
                    self._nodes[name] = node = self._call_node(name, spec.node_type, spec.settings)
                    self._call_node(name, node.start)
                    stack.callback(self._call_node, name, node.close)
            stack.callback(self._finish_nodes)
            self.close = stack.pop_all().close

    def step(self, messages: Messages) -> Messages:
        """Add the outputs of every node that `messages` does not hold yet, and return it."""
        failed_before, self._failed = self._failed, True
        for name, node in self._nodes.items():
            if name not in messages:
                inputs = [
                    self._lagged[edge][0] if edge.lag else messages[edge.source][edge.output]
                    for edge in self._inputs[name]
                ]
                returned = self._call_node(name, node.process, *inputs)
                messages[name] = split_outputs(name, self._graph.nodes[name].ports.outputs, returned)
        for edge, queue in self._lagged.items():
            queue.append(messages[edge.source][edge.output])
        self._failed = failed_before
        return messages

    def _call_node(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with wrap_node_errors(name):
            returned = function(*arguments)
            if not isinstance(returned, CoroutineType):
                return returned
            self._runner = self._runner or asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
            return self._loop_thread.submit(self._runner.run, returned).result()

    def _finish_nodes(self) -> None:
        if not self._failed:
            for name, node in self._nodes.items():
                self._call_node(name, node.finish)

    def _close_event_loop(self) -> None:
        with self._loop_thread:
            if self._runner:
                self._loop_thread.submit(self._runner.close).result()
