"""Every documented node form behaves the same under every executor."""

import asyncio
from contextlib import closing

import numpy as np
import pytest
from toy_nodes import EventLog, Item

from stream_lv.runtime.async_executor import AsyncExecutor
from stream_lv.runtime.distributed.coordinator import Coordinator
from stream_lv.runtime.distributed.worker_pools import open_worker_pool
from stream_lv.runtime.errors import NodeError
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.synchronous_executor import SynchronousExecutor

pytestmark = pytest.mark.asyncio

FORMS = ["toy-threaded", "toy-quick", "toy-async", "toy-async-hooks", "toy-two-sources"]


@pytest.fixture(scope="module")
def workers():
    with open_worker_pool(1, None, None) as pool:
        yield pool


@pytest.fixture(params=["synchronous", "async", "distributed"])
def run_form(request, tmp_path, workers):
    """Runs five items through a node and returns their totals. An event loop is running, as in Jupyter."""

    async def run(form, **settings):
        tables = {
            "count": {"type": "toy-count", "count": 5},
            "form": {
                "type": form,
                "hook_log": str(tmp_path / "hooks"),
                "inputs": {"item": "count"},
                **settings,
            },
            "sink": {"type": "toy-sink", "inputs": {"item": "form"}},
        }
        if form == "toy-two-sources":
            tables["clock"], tables["form"]["inputs"]["echo"] = {"type": "toy-clock"}, "clock"
        if request.param == "synchronous":
            with closing(SynchronousExecutor(Graph(tables), "form")) as executor:
                steps = [executor.step({"count": {"item": Item(n, np.zeros(1))}}) for n in range(5)]
            return [messages["form"]["item"].total for messages in steps]
        log = EventLog()
        async with asyncio.timeout(90):
            if request.param == "async":
                await AsyncExecutor(Graph(tables), log).run()
            else:
                tables["form"]["group"] = "worker"
                await Coordinator(Graph(tables), log, workers).run()
        return [item.total for item in log.received]

    return run


@pytest.mark.parametrize("form", FORMS)
async def test_outputs_and_hooks_are_the_same(run_form, form, tmp_path):
    assert await run_form(form) == [0, 1, 2, 3, 4]
    assert (tmp_path / "hooks").read_text().split() == ["start", "finish", "close"]


@pytest.mark.parametrize("form", ["toy-quick", "toy-async"])
async def test_a_failure_names_the_node_and_skips_finish(run_form, form, tmp_path):
    with pytest.raises(NodeError, match=r"node 'form' failed: ZeroDivisionError: as asked \(toy_nodes.py"):
        await run_form(form, fail_at=2)
    assert (tmp_path / "hooks").read_text().split() == ["start", "close"]
