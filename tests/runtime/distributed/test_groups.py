import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from toy_nodes import EventLog, build_loop_tables

from stream_lv.errors import InputError
from stream_lv.pipeline.config import load_config
from stream_lv.runtime.async_executor import AsyncExecutor, run_event_loop
from stream_lv.runtime.distributed import coordinator
from stream_lv.runtime.distributed.compatibility import rebuild_graph
from stream_lv.runtime.distributed.coordinator import Coordinator
from stream_lv.runtime.distributed.worker_pools import open_worker_pool
from stream_lv.runtime.errors import NodeError

TRACKER = "relay.group=tracker", "total.group=tracker"
SLOW = "count.count=60", "count.pause_s=0.02"


def get_totals(log):
    return [(item.number, item.total) for item in log.received]


def run_in_one_process(count=20):
    run_event_loop(
        AsyncExecutor(load_config(build_loop_tables(2), {"count.count": count}), log := EventLog()).run()
    )
    return get_totals(log)


def run_split(workers, *overrides, keys=None, inject_fault=None):
    log = EventLog()
    runner = Coordinator(load_config(build_loop_tables(2), overrides), log, workers, keys)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_event_loop, asyncio.wait_for(runner.run(), 90))
        if inject_fault:
            while len(log.received) < 5 and not running.done():
                time.sleep(0.01)
            inject_fault(log.received[0].pid)
        running.result()
    return log, runner.get_status()


def test_two_local_processes_give_what_one_gives():
    with open_worker_pool(2, None, None) as workers:
        log, status = run_split(workers, "relay.group=a", "total.group=b")
    assert get_totals(log) == run_in_one_process()
    assert log.received[0].pid != os.getpid()
    assert log.events == ["finish", "close"]
    assert [node.group for node in status.nodes] == ["", "", "a", "b", ""]


def test_a_killed_process_loses_and_doubles_nothing():
    with open_worker_pool(1, None, None) as workers:
        log, status = run_split(
            workers, *TRACKER, *SLOW, inject_fault=lambda pid: os.kill(pid, signal.SIGTERM)
        )
    assert get_totals(log) == run_in_one_process(60)
    assert status.restarts >= 1


def test_a_group_that_always_crashes_ends_the_run(monkeypatch):
    monkeypatch.setattr(coordinator, "MAX_WORKER_FAILURES", 1)
    with (
        open_worker_pool(1, None, None) as workers,
        pytest.raises(NodeError, match="group 'tracker' has died"),
    ):
        run_split(workers, *TRACKER, "relay.crash_at=3")


def test_a_bad_stream_on_dask_harms_no_other(cluster, keys_directory):
    keys = keys_directory / "scanner"
    with open_worker_pool(0, cluster.address, keys) as workers, ThreadPoolExecutor(2) as threads:
        good = threads.submit(run_split, workers, *TRACKER, *SLOW, keys=keys)
        bad = threads.submit(run_split, workers, *TRACKER, "relay.fail_at=3", keys=keys)
        with pytest.raises(NodeError, match="node 'relay' failed: ZeroDivisionError"):
            bad.result()
        assert get_totals(good.result()[0]) == run_in_one_process(60)


def test_a_killed_dask_worker_is_replaced_by_one_that_starts_later(cluster, keys_directory):
    keys, first, later = keys_directory / "scanner", cluster.add_worker("mortal=1"), []

    def replace(pid):
        assert pid == first.pid
        first.kill()
        later.append(cluster.add_worker("mortal=1"))

    with open_worker_pool(0, cluster.address, keys) as workers:
        log, _ = run_split(workers, "total.group=mortal", *SLOW, keys=keys, inject_fault=replace)
    later[0].kill()
    assert get_totals(log) == run_in_one_process(60)
    assert {item.pid for item in log.received} == {later[0].pid}


def test_stopping_ends_the_wait_for_a_missing_group(cluster, keys_directory):
    with open_worker_pool(0, cluster.address, keys_directory / "scanner") as workers:
        runner = Coordinator(
            load_config(build_loop_tables(), ["total.group=nobody"]), log := EventLog(), workers
        )
        run_event_loop(asyncio.wait_for(runner.run(runner.stop), 60))
    assert runner.get_status().waiting == ("nobody",)
    assert log.events == ["finish", "close"]


def test_another_version_is_refused_by_name(cluster, keys_directory, monkeypatch):
    monkeypatch.setattr(coordinator, "__version__", "0.0.1")
    refusal = pytest.raises(InputError, match=r"group 'tracker' has stream-lv .*the command has 0\.0\.1")
    with open_worker_pool(0, cluster.address, keys_directory / "scanner") as workers, refusal:
        run_split(workers, *TRACKER, keys=keys_directory / "scanner")


def test_other_settings_are_refused_by_name():
    tables = load_config(build_loop_tables()).describe()
    del tables["relay"]["pause_s"]
    with pytest.raises(InputError, match=r"other settings for relay\.pause_s"):
        rebuild_graph(json.dumps(tables), "a worker")
