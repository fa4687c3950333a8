"""Checks that a worker would run exactly the graph that the command describes."""

import json
from typing import Any

from stream_lv import __version__
from stream_lv.errors import InputError
from stream_lv.runtime.graph import Graph


def check_version(version: str, worker_name: str) -> None:
    if version != __version__:
        raise InputError(
            f"{worker_name} has stream-lv {__version__}, and the command has {version}. Use one version"
        )


def rebuild_graph(tables: str, worker_name: str) -> Graph:
    """The graph that this JSON from `Graph.describe` builds here, provided that it is the same one."""
    expected = json.loads(tables)
    try:
        graph = Graph(expected)
    except InputError as error:
        raise InputError(f"{worker_name} cannot build the graph: {error}") from None
    if keys := find_setting_differences(expected, graph.describe()):
        raise InputError(
            f"{worker_name} has other settings for {', '.join(keys)}. Install the same nodes everywhere"
        )
    return graph


def find_setting_differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The `node.key` of every setting in which two descriptions of a graph differ."""
    first_values, second_values = (
        {f"{node}.{key}": value for node, table in tables.items() for key, value in table.items()}
        for tables in (first, second)
    )
    return sorted(
        key
        for key in first_values | second_values
        if first_values.get(key, ...) != second_values.get(key, ...)
    )
