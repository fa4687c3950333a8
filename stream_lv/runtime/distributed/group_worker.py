"""The worker's task: runs one group of a graph until the coordinator ends it."""

import asyncio
import sys
import time
import uuid
from contextlib import closing, suppress

import zmq
import zmq.asyncio

from stream_lv.runtime.async_executor import AsyncExecutor, run_event_loop
from stream_lv.runtime.distributed.compatibility import check_version, rebuild_graph
from stream_lv.runtime.distributed.partition import (
    REPORT_INTERVAL_S,
    ExecutionPlan,
    GraphPartition,
    PartitionReport,
)
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.links import HEARTBEAT_TIMEOUT_S
from stream_lv.runtime.network import LOOPBACK, Address, Network
from stream_lv.runtime.wire import Codec

COORDINATOR_TIMEOUT_S = 30.0
"""A group that receives no plan for this long releases its worker."""


def serve_group(
    version: str, tables: str, group: str, task_id: int, run_id: str, coordinator: str, keys: str | None
) -> None:
    """Returns when the run has ended, or has replaced this process."""
    worker_name = f"the worker of group '{group}'"
    check_version(version, worker_name)
    graph = rebuild_graph(tables, worker_name)
    with closing(Network(keys)) as network:
        run_event_loop(_serve_partition(graph, group, task_id, run_id, Address.parse(coordinator), network))


async def _serve_partition(
    graph: Graph, group: str, task_id: int, run_id: str, coordinator: Address, network: Network
) -> None:
    reports, plans, instance = Codec(PartitionReport), Codec(ExecutionPlan), uuid.uuid4().hex
    with zmq.asyncio.Context(shadow=network.context).socket(zmq.DEALER) as socket:
        socket.hwm, socket.immediate, socket.tcp_maxrt = 4, True, int(1000 * HEARTBEAT_TIMEOUT_S)
        network.connect(socket, coordinator)
        async with AsyncExecutor(graph, group=group) as executor:
            partition = GraphPartition(graph, executor, network, _get_own_host(), run_id)
            last_heartbeat_s, command = time.monotonic(), "run"
            try:
                while command == "run" and time.monotonic() - last_heartbeat_s < COORDINATOR_TIMEOUT_S:
                    frames = [
                        run_id.encode(),
                        *reports.encode(partition.build_report(group, task_id, instance)),
                    ]
                    with suppress(zmq.Again):
                        await socket.send_multipart(frames, zmq.NOBLOCK)
                    await asyncio.sleep(REPORT_INTERVAL_S)
                    while command == "run" and await socket.poll(0):
                        plan = plans.decode(await socket.recv_multipart())
                        last_heartbeat_s, command = time.monotonic(), plan.command
                        if command == "run":
                            await partition.apply_plan(plan)
            finally:
                await partition.cancel_attempt()
            if command == "finish":
                await executor.finish()


def _get_own_host() -> str:
    """The address that this Dask worker was started on. A local process has loopback."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().ip)
    return LOOPBACK
