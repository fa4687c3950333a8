import asyncio
import threading

import pytest
from toy_nodes import EventLog, build_loop_tables

from stream_lv.pipeline.config import load_config
from stream_lv.runtime.async_executor import AsyncExecutor
from stream_lv.runtime.errors import NodeError
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.synchronous_executor import SynchronousExecutor

pytestmark = pytest.mark.asyncio


async def run_graph(tables, *overrides):
    log = EventLog()
    executor = AsyncExecutor(load_config(tables, overrides), log)
    await asyncio.wait_for(executor.run(), 60)
    return log, {node.node: node for node in executor.get_status().nodes}


def build_chain_tables(**edge):
    return {
        "count": {"type": "toy-count", "count": 60},
        "sink": {"type": "toy-sink", "pause_s": 0.005, "inputs": {"item": {"from": "count", **edge}}},
    }


@pytest.mark.parametrize("lag", [1, 2, 5, 30])
async def test_feedback_comes_from_exactly_lag_steps_earlier(lag):
    log, status = await run_graph(build_loop_tables(lag))
    assert [item.seen for item in log.received] == [n - lag if n >= lag else None for n in range(20)]
    assert log.events == ["finish", "close"]
    assert {node.processed for node in status.values()} == {20}


@pytest.mark.parametrize("lag", [1, 3])
async def test_the_synchronous_executor_gives_the_same_lagged_results(lag):
    log, _ = await run_graph(build_loop_tables(lag))
    executor = SynchronousExecutor(Graph(build_loop_tables(lag)), "total")
    totals = [executor.step({"count": {"item": item}})["total"]["item"].total for item in log.sent]
    assert totals == [item.total for item in log.received]


async def test_arrays_are_not_copied_within_a_process():
    log, _ = await run_graph(build_loop_tables())
    assert all(sent.values is received.values for sent, received in zip(log.sent, log.received, strict=True))


async def test_an_empty_stream_ends():
    log, _ = await run_graph(build_loop_tables(), "count.count=0")
    assert (log.received, log.events) == ([], ["finish", "close"])


async def test_a_full_queue_blocks_the_sender():
    log, queue_depths = EventLog(), []

    class Sent(list):
        def append(self, item):
            queue_depths.append(len(self) - len(log.received))
            super().append(item)

    log.sent = Sent()
    await AsyncExecutor(Graph(build_chain_tables(queue=3)), log).run()
    assert len(log.received) == 60
    assert max(queue_depths) == 3


async def test_drop_oldest_keeps_the_newest_and_counts_the_rest():
    log, status = await run_graph(build_chain_tables(queue=1, policy="drop-oldest"), "sink.pause_s=0.1")
    numbers = [item.number for item in log.received]
    assert numbers == sorted(set(numbers)) and numbers[-1] == 59
    assert 0 < status["sink"].dropped == 60 - len(numbers)


async def test_a_failure_names_its_node_and_closes_the_others():
    log, before = EventLog(), threading.active_count()
    with pytest.raises(NodeError, match=r"node 'relay' failed: ZeroDivisionError: as asked \(toy_nodes.py"):
        await AsyncExecutor(load_config(build_loop_tables(), ["relay.fail_at=7"]), log).run()
    assert log.events == ["close"]
    assert threading.active_count() <= before


async def test_a_wrong_output_is_a_failure(monkeypatch):
    graph = Graph(build_loop_tables())
    monkeypatch.setattr("toy_nodes.Relay.process", lambda self, item: None)
    with pytest.raises(NodeError, match=r"'relay'.*must return Item, not NoneType"):
        await AsyncExecutor(graph, EventLog()).run()


async def test_stopping_finishes_what_has_entered():
    log = EventLog()
    executor = AsyncExecutor(load_config(build_loop_tables(), ["count.count=-1", "count.pause_s=0.002"]), log)
    await executor.run(threading.Timer(0.2, executor.stop).start)
    assert len(log.received) == len(log.sent)
    assert log.events == ["finish", "close"]
