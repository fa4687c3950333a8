"""One process's partition of a split graph, and the messages that it exchanges with the coordinator.

A run is a series of attempts. Each has new links, and restarts every stage. Any fault ends the
attempt everywhere, so no stage ever continues from a state that has missed a message.
"""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

import zmq
import zmq.asyncio

from stream_lv.runtime.async_executor import AsyncExecutor, run_concurrently
from stream_lv.runtime.errors import LinkLostError
from stream_lv.runtime.graph import Edge, Graph
from stream_lv.runtime.links import receive_messages, send_messages
from stream_lv.runtime.network import Address, Network, is_loopback
from stream_lv.runtime.status import GraphStatus

REPORT_INTERVAL_S = 0.1
"""How often a group reports, and so gets the plan."""

PartitionState = Literal["running", "broken", "done"]


@dataclass(frozen=True)
class ExecutionPlan:
    """`addresses` holds the receiving address of each cross-group edge that is known in this attempt."""

    command: Literal["run", "finish", "quit"]
    attempt: int
    addresses: dict[str, str]


@dataclass(frozen=True)
class PartitionReport:
    """`task_id` identifies the call that started the group, and `instance` each of Dask's retries of it."""

    group: str
    task_id: int
    instance: str
    attempt: int
    state: PartitionState
    addresses: dict[str, str]
    status: GraphStatus


def find_cross_group_edges(graph: Graph) -> list[Edge]:
    group = {name: spec.wiring.group for name, spec in graph.nodes.items()}
    return [edge for edge in graph.edges if group[edge.source] != group[edge.target]]


class GraphPartition:
    """Runs the nodes of a started executor, through successive attempts."""

    def __init__(
        self, graph: Graph, executor: AsyncExecutor, network: Network, own_host: str, run_id: str
    ) -> None:
        self._executor, self._network, self._own_host, self._run_id = executor, network, own_host, run_id
        self._cross_group_edges = find_cross_group_edges(graph)
        self._attempt, self._needs_restart = 0, False
        self._state: PartitionState = "running"
        self._bound_addresses: dict[str, str] = {}
        self._task: asyncio.Task[None] | None = None

    def build_report(self, group: str, task_id: int, instance: str) -> PartitionReport:
        """Raises the failure of a node, if there has been one."""
        if (task := self._task) and task.done():
            self._task = None
            task.result()
        return PartitionReport(
            group,
            task_id,
            instance,
            self._attempt,
            self._state,
            dict(self._bound_addresses),
            self._executor.get_status(),
        )

    async def apply_plan(self, plan: ExecutionPlan) -> None:
        if plan.attempt > self._attempt:
            await self.cancel_attempt()
            self._attempt, self._state, self._bound_addresses = plan.attempt, "running", {}
            self._addresses: asyncio.Future[dict[str, str]] = asyncio.Future()
            self._task = asyncio.create_task(self._run_attempt())
        complete = plan.attempt == self._attempt and len(plan.addresses) == len(self._cross_group_edges)
        if complete and not self._addresses.done():
            self._addresses.set_result(plan.addresses)

    async def cancel_attempt(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _run_attempt(self) -> None:
        if self._needs_restart:
            await self._executor.restart()
            self._needs_restart = False
        context = zmq.asyncio.Context(shadow=self._network.context)
        with self._executor.open_links(self._network.context) as links, ExitStack() as stack:
            sockets = {}
            for edge in (edge for edge in self._cross_group_edges if edge in links):
                is_incoming = edge.target in self._executor.meters
                sockets[edge] = socket = stack.enter_context(
                    context.socket(zmq.PULL if is_incoming else zmq.PUSH)
                )
                socket.hwm, socket.linger = 2, 0
                if is_incoming:
                    self._bound_addresses[edge.name] = str(self._network.bind(socket, self._own_host))
            addresses = await self._addresses
            self._needs_restart, receivers, senders = True, [], []
            for edge, socket in sockets.items():
                token = f"{self._run_id}/{self._attempt}/{edge.name}".encode()
                if edge.name in self._bound_addresses:
                    receivers.append(
                        receive_messages(links[edge], socket, token, self._executor.meters[edge.target])
                    )
                else:
                    self._network.connect(socket, address := Address.parse(addresses[edge.name]))
                    senders.append(send_messages(links[edge], socket, token, not is_loopback(address.host)))

            async def process_stream() -> None:
                await run_concurrently([*receivers, *self._executor.create_coroutines(links)])
                self._state = "done"

            # The senders run until the run ends, since only a receiver knows that it has every message.
            with suppress(LinkLostError):
                await run_concurrently([process_stream(), *senders, asyncio.Event().wait()])
            self._state = "broken"
