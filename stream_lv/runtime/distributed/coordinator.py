"""Runs a graph whose groups are on workers. It distributes their addresses, and restarts after a fault.

Dask places the groups and moves them when a worker dies. Frames go from node to node, never through here.
"""

import itertools
import json
import logging
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq
import zmq.asyncio

from stream_lv import __version__
from stream_lv.runtime.async_executor import AsyncExecutor
from stream_lv.runtime.distributed.group_worker import serve_group
from stream_lv.runtime.distributed.partition import (
    REPORT_INTERVAL_S,
    ExecutionPlan,
    GraphPartition,
    PartitionReport,
)
from stream_lv.runtime.distributed.worker_pools import LocalWorkerPool, WorkerPool, get_future_result
from stream_lv.runtime.errors import NodeError
from stream_lv.runtime.graph import MAIN_GROUP, Graph
from stream_lv.runtime.links import HEARTBEAT_TIMEOUT_S
from stream_lv.runtime.network import Network
from stream_lv.runtime.status import GraphStatus
from stream_lv.runtime.wire import Codec

MAX_WORKER_FAILURES, FAILURE_WINDOW_S = 30, 600.0
"""A group that dies more often than this is assumed to be the cause, and the run fails."""

FINISH_TIMEOUT_S = 30.0
"""How long the run waits for its groups to finish, once their streams have ended."""

_log = logging.getLogger(__name__)
_report_codec, _plan_codec = Codec(PartitionReport), Codec(ExecutionPlan)


@dataclass
class _GroupState:
    """`tasks` are the calls that may host it, by task ID. `report` is None while none of them does."""

    tasks: dict[int, Future] = field(default_factory=dict)
    report: PartitionReport | None = None
    last_heartbeat_s: float = 0.0
    submit_times_s: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_WORKER_FAILURES + 1))


class Coordinator:
    """Hosts the nodes that have no group, and has the workers host the rest."""

    def __init__(self, graph: Graph, context: Any, workers: WorkerPool, keys: Path | None = None) -> None:
        self._graph, self._workers, self._keys = graph, workers, keys
        self._executor = AsyncExecutor(graph, context, MAIN_GROUP)
        self._groups = {name: _GroupState() for name in graph.groups}
        self._run_id, self._attempt, self._restarts = uuid.uuid4().hex, 1, 0
        self._plan, self._task_ids = ExecutionPlan("run", 1, {}), itertools.count()
        self._stopping = False

    def stop(self) -> None:
        self._stopping = True
        self._executor.stop()

    def get_status(self) -> GraphStatus:
        reports = {name: group.report for name, group in self._groups.items()}
        parts = [self._executor.get_status(), *(report.status for report in reports.values() if report)]
        nodes = {node.node: node for part in parts for node in part.nodes}
        return GraphStatus(
            tuple(nodes[name] for name in self._graph.nodes if name in nodes),
            tuple(name for name, report in reports.items() if report is None),
            self._restarts,
        )

    async def run(self, on_start: Callable[[], None] = lambda: None) -> None:
        async with self._executor:
            with (
                closing(Network(self._keys)) as network,
                zmq.asyncio.Context(shadow=network.context).socket(zmq.ROUTER) as self._socket,
            ):
                self._address = str(network.bind(self._socket, self._workers.host))
                main_partition = GraphPartition(
                    self._graph, self._executor, network, self._workers.host, self._run_id
                )
                on_start()
                completed = False
                try:
                    completed = await self._supervise_groups(main_partition)
                finally:
                    await self._shut_down_groups(
                        ExecutionPlan("finish" if completed else "quit", self._attempt, {})
                    )
                    await main_partition.cancel_attempt()
            await self._executor.finish()

    async def _supervise_groups(self, main_partition: GraphPartition) -> bool:
        """True when every group has ended its stream, and False when stopped with one missing."""
        while True:
            for name, group in self._groups.items():
                self._check_group(name, group)
            reports = [
                main_partition.build_report(MAIN_GROUP, 0, ""),
                *(group.report for group in self._groups.values()),
            ]
            current = [report for report in reports if report and report.attempt == self._attempt]
            if any(report.state == "broken" for report in current):
                self._restart_graph("a link was lost")
                continue
            if len(current) == len(reports) and all(report.state == "done" for report in current):
                return True
            if self._stopping and (None in reports or self._attempt > self._plan.attempt):
                return False
            addresses = {edge: address for report in current for edge, address in report.addresses.items()}
            self._plan = ExecutionPlan("run", self._attempt, addresses)
            await main_partition.apply_plan(self._plan)
            await self._reply_to_reports()

    def _check_group(self, name: str, group: _GroupState) -> None:
        for task_id, task in list(group.tasks.items()):
            if task.done() and not self._workers.is_worker_failure(group.tasks.pop(task_id)):
                get_future_result(task, f"group '{name}'")
        lost = group.report and (
            not group.tasks or time.monotonic() - group.last_heartbeat_s > HEARTBEAT_TIMEOUT_S
        )
        if lost:
            group.report = None
            self._restart_graph(f"group '{name}' was lost")
        # A worker that timed out may only be unreachable, which Dask detects slowly, so submit a second task.
        if lost or not group.tasks:
            self._submit_group(name, group)

    def _submit_group(self, name: str, group: _GroupState) -> None:
        if (
            len(group.submit_times_s) > MAX_WORKER_FAILURES
            and time.monotonic() - group.submit_times_s[0] < FAILURE_WINDOW_S
        ):
            raise NodeError(f"group '{name}' has died over {MAX_WORKER_FAILURES} times. See its worker's log")
        group.submit_times_s.append(time.monotonic())
        # Workers on other machines have their own keys, which their environment names.
        keys = str(self._keys) if self._keys and isinstance(self._workers, LocalWorkerPool) else None
        tables, task_id = json.dumps(self._graph.describe()), next(self._task_ids)
        group.tasks[task_id] = self._workers.submit(
            serve_group, __version__, tables, name, task_id, self._run_id, self._address, keys, resource=name
        )

    def _restart_graph(self, cause: str) -> None:
        _log.warning("%s, so the graph restarts", cause)
        self._attempt += 1
        self._restarts += 1

    async def _reply_to_reports(self) -> None:
        """Receive the reports of one interval, and reply to each with the plan."""
        timeout_ms = int(1000 * REPORT_INTERVAL_S)
        while await self._socket.poll(timeout_ms):
            timeout_ms = 0
            peer, run, *frames = await self._socket.recv_multipart()
            if run == self._run_id.encode():
                report = _report_codec.decode(frames)
                if report.task_id not in self._groups[report.group].tasks:
                    await self._socket.send_multipart(
                        [peer, *_plan_codec.encode(ExecutionPlan("quit", 0, {}))]
                    )
                elif self._accept_report(report):
                    await self._socket.send_multipart([peer, *_plan_codec.encode(self._plan)])

    def _accept_report(self, report: PartitionReport) -> bool:
        """The first process to report for a missing group becomes its host. Other instances get no plan."""
        group = self._groups[report.group]
        if group.report and group.report.instance != report.instance:
            return False
        for task_id in group.tasks.keys() - {report.task_id}:
            group.tasks.pop(task_id).cancel()
        group.report, group.last_heartbeat_s = report, time.monotonic()
        return True

    async def _shut_down_groups(self, plan: ExecutionPlan) -> None:
        """Send the final command, and wait for the reachable groups to exit."""
        self._plan, finishing = plan, plan.command == "finish"
        tasks = [(name, task) for name, group in self._groups.items() for task in group.tasks.values()]
        hosting = [task for name, task in tasks if self._groups[name].report]
        deadline_s = time.monotonic() + (FINISH_TIMEOUT_S if finishing else HEARTBEAT_TIMEOUT_S)
        while time.monotonic() < deadline_s and not all(task.done() for task in hosting):
            await self._reply_to_reports()
        for name, task in tasks:
            if not task.cancel() and finishing and task.done() and not self._workers.is_worker_failure(task):
                get_future_result(task, f"group '{name}'")
