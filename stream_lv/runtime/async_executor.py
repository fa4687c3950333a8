"""Runs nodes on one event loop."""

import asyncio
import itertools
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager, suppress
from types import CoroutineType
from typing import Any, Self

import zmq

from stream_lv.runtime.errors import EndOfStream, wrap_node_errors
from stream_lv.runtime.graph import MAIN_GROUP, Edge, Graph
from stream_lv.runtime.links import END, Link
from stream_lv.runtime.node import Node, split_outputs
from stream_lv.runtime.status import GraphStatus, NodeMetrics


def run_event_loop[Value](main: Coroutine[Any, Any, Value]) -> Value:
    """`asyncio.run` on a loop that can poll ZeroMQ sockets, which the default on Windows cannot."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(main)


async def run_concurrently(coroutines: Iterable[Coroutine[Any, Any, Any]]) -> None:
    """Run until all have returned. The first failure cancels the others, and is raised without its group."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for coroutine in coroutines:
                tasks.create_task(coroutine)
    except ExceptionGroup as group:
        raise group.exceptions[0] from group.exceptions[0].__cause__


class AsyncExecutor:
    """The nodes of one group, or with `group=None` of the whole graph. Entering it starts them."""

    def __init__(self, graph: Graph, context: Any = None, group: str | None = None) -> None:
        self._graph, self._context, self._is_partition = graph, context, group is not None
        self.meters = {
            name: NodeMetrics() for name, spec in graph.nodes.items() if group in (None, spec.wiring.group)
        }
        self._nodes: dict[str, Node] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._links: dict[Edge, Link] = {}
        self._stopping = False

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for name in self.meters:
                spec = self._graph.nodes[name]
                # A split graph's loop must never block, or its links and heartbeats time out.
                if self._is_partition or not spec.node_type.quick:
                    self._threads[name] = stack.enter_context(ThreadPoolExecutor(1, name))
                self._nodes[name] = node = await self._call_node(
                    name, spec.node_type, spec.settings, self._context
                )
                await self._call_node(name, node.start)
                stack.push_async_callback(self._call_node, name, node.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @contextmanager
    def open_links(self, context: zmq.Context) -> Iterator[dict[Edge, Link]]:
        """New links for every edge to or from these nodes."""
        with ExitStack() as stack:
            self._links = {
                edge: stack.enter_context(closing(Link(context, edge, meter)))
                for edge in self._graph.edges
                if (meter := self.meters.get(edge.target) or self.meters.get(edge.source))
            }
            yield self._links

    def create_coroutines(self, links: Mapping[Edge, Link]) -> list[Coroutine[Any, Any, None]]:
        """One coroutine for each node, which ends with its stream."""
        return [self._run_node(name, links) for name in self._nodes]

    async def restart(self) -> None:
        for name, node in self._nodes.items():
            await self._call_node(name, node.restart)

    async def finish(self) -> None:
        for name, node in self._nodes.items():
            await self._call_node(name, node.finish)

    async def run(self, on_start: Callable[[], None] = lambda: None) -> None:
        """Run a whole graph in this process, to the end of its stream."""
        async with self:
            with zmq.Context() as context, self.open_links(context) as links:
                on_start()
                await run_concurrently(self.create_coroutines(links))
            await self.finish()

    def stop(self) -> None:
        """End the stream at its sources, from any thread. Main-process sources stop through their feed."""
        self._stopping = True

    def get_status(self) -> GraphStatus:
        """May be called from any thread."""
        nodes = []
        for name, node in self._nodes.copy().items():
            queued, dropped = node.get_backlog()
            queued += sum(link.queued for edge, link in self._links.items() if edge.target == name)
            group = self._graph.nodes[name].wiring.group if self._is_partition else MAIN_GROUP
            nodes.append(self.meters[name].get_status(name, group, queued, dropped))
        return GraphStatus(tuple(nodes))

    async def _call_node(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with wrap_node_errors(name):
            if thread := self._threads.get(name):
                returned = await asyncio.wrap_future(thread.submit(function, *arguments))
            else:
                returned = function(*arguments)
            return await returned if isinstance(returned, CoroutineType) else returned

    async def _run_node(self, name: str, links: Mapping[Edge, Link]) -> None:
        node, meter, ports = self._nodes[name], self.meters[name], self._graph.nodes[name].ports
        inputs = [links[edge] for edge in self._graph.inputs(name)]
        outputs = [link for edge, link in links.items() if edge.source == name]
        # Lagged inputs come first, so that new messages wait in their queue and not in this node.
        read_order = sorted(enumerate(inputs), key=lambda item: -item[1].edge.lag)
        with suppress(EndOfStream):
            for step in itertools.count():
                if not inputs:  # wait before reading, so that a live source sends its newest frame
                    await asyncio.sleep(0)
                    for link in outputs:
                        await link.wait_for_capacity()
                    if self._stopping and not node.requires_main_process:
                        break
                messages = [None] * len(inputs)
                for index, link in read_order:
                    if step >= link.edge.lag:
                        messages[index] = await link.get()
                        if messages[index] is END:
                            inputs.remove(link)
                            raise EndOfStream
                start_s = time.perf_counter()
                returned = await self._call_node(name, node.process, *messages)
                meter.add(start_s)
                sent = split_outputs(name, ports.outputs, returned)
                for link in outputs:
                    await link.put(sent[link.edge.output])
        for link in outputs:
            await link.put(END)
        await run_concurrently(map(_drain_link, inputs))


async def _drain_link(link: Link) -> None:
    while await link.get() is not END:
        pass
