import json

import pytest
from toy_nodes import build_loop_tables

from stream_lv.errors import InputError
from stream_lv.pipeline.config import load_config
from stream_lv.runtime.graph import Graph


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("relay.pause=1", "relay: unknown key 'pause'. Did you mean 'pause_s'"),
        ("relay.count=many", "relay.count = 'many'"),
        ("relay.type=toy-relai", r"\[relay\]: unknown node type 'toy-relai'"),
        ("relai.count=1", "unknown node type 'relai'"),
        ("relay.inputs.iten=join", "unknown input 'iten'"),
        ("relay.inputs.item=joim", "unknown node 'joim'. Did you mean 'join'"),
        ("relay.inputs.item=join.out", "unknown output of join 'out'"),
        ("relay.inputs.item.qeue=3", "relay.inputs.item: unknown key 'qeue'"),
        ("relay.inputs.item.queue=0", "relay.inputs.item.queue = 0"),
        ("sink.inputs.item=total.echo", "needs a Item, which 'total.echo' does not send"),
        ("join.inputs.echo.lag=0", "needs an edge with a lag"),
        ("sink.inputs.item.lag=1", "cannot have a lag"),
        ("relay.inputs.item.policy=drop-oldest", "must be 'block', because join"),
        ("count.enabled=false", "needs the node 'count', which is disabled"),
        ("sink.group=far", "Remove sink.group"),
        ("count.group=far", "Remove count.group"),
        ("extra.type=toy-relay", "extra.inputs.item is not connected"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config(build_loop_tables(), [override])


def test_a_disabled_node_is_bypassed():
    graph = load_config(build_loop_tables(), ["relay.enabled=false"])
    assert list(graph.nodes) == ["count", "join", "total", "sink"]
    assert [edge.source for edge in graph.inputs("total")] == ["join"]


def test_an_optional_node_is_disabled_with_the_node_that_it_needs(monkeypatch):
    tables = {
        "count": {"type": "toy-count"},
        "clock": {"type": "toy-clock", "enabled": False},
        "extra": {
            "type": "toy-two-sources",
            "hook_log": "unused",
            "inputs": {"item": "count", "echo": "clock"},
        },
        "sink": {"type": "toy-sink", "inputs": {"item": "extra"}},
    }
    with pytest.raises(InputError, match="needs the node 'clock'"):
        Graph(tables)
    monkeypatch.setattr("toy_nodes.TwoSourcesForm.optional", True)
    assert [(edge.source, edge.target) for edge in Graph(tables).edges] == [("count", "sink")]


def test_a_description_builds_the_same_graph():
    graph = load_config(build_loop_tables(3), {"relay.pause_s": 0.5})
    again = Graph(json.loads(json.dumps(graph.describe())))
    assert again.edges == graph.edges
    assert again.nodes["relay"].settings.pause_s == 0.5
