"""The base class of nodes, and their discovery through entry points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from types import NoneType, UnionType
from typing import Any, ClassVar, Union, get_args, get_origin, get_type_hints

from stream_lv.core.settings import Settings
from stream_lv.errors import InputError
from stream_lv.runtime.errors import NodeError, format_exception

ENTRY_POINT_GROUP = "stream_lv.nodes"


class Node:
    """One step of a graph. A subclass defines `process`, whose annotations are its ports.

    Each parameter is an input, and one that may be None can take a lagged edge. The return type is the
    output, or a tuple of outputs, each named as its class in lower case. `process` gets one message from
    every input and returns one for every output. With no inputs it is called until it raises
    `EndOfStream`. It may be `async`.

    Attributes
    ----------
    settings
        Annotate this with your own `Settings` class to give the node settings.
    context
        The object that the application passed to the executor. None in worker processes.
    quick
        `process` takes a few milliseconds at most and never blocks, so it may run on the event loop.
        Any other node has a thread of its own.
    requires_main_process
        The node needs `context`, so it cannot be placed in a group. Nor can any source.
    lossless
        No edge on the way to this node may drop messages.
    optional
        The node is disabled, and so bypassed, in a graph that disables a node that it needs.
    """

    quick: ClassVar[bool] = False
    requires_main_process: ClassVar[bool] = False
    lossless: ClassVar[bool] = False
    optional: ClassVar[bool] = False
    settings: Settings
    process: Callable[..., Any]

    def __init__(self, settings: Settings, context: Any = None) -> None:
        self.settings = settings
        self.context = context

    def start(self) -> None:
        """Open resources, in the process that hosts the node."""

    def restart(self) -> None:
        """A worker or link failed, and its messages were lost. A recording restarts from frame 0."""

    def get_backlog(self) -> tuple[int, int]:
        """The counts of queued and of dropped messages, for a node with its own queue."""
        return 0, 0

    def finish(self) -> None:
        """The stream has ended, and every message has been processed."""

    def close(self) -> None:
        """Release resources. Called once `start` has succeeded, whether or not the run did."""


class StageNode(Node):
    """A node that wraps a stage: a plain object made from the settings, which holds one stream's state."""

    quick = True
    stage_type: ClassVar[type[Any]]

    def start(self) -> None:
        self.stage = self.stage_type(self.settings)

    def restart(self) -> None:
        self.close()
        self.start()

    def close(self) -> None:
        if hasattr(self.stage, "close"):
            self.stage.close()


@dataclass(frozen=True)
class NodeSignature:
    """A node class's settings and ports. `optional` names the inputs that accept None."""

    settings: type[Settings]
    inputs: dict[str, type]
    optional: frozenset[str]
    outputs: dict[str, type]


def inspect_signature(node_type: type[Node]) -> NodeSignature:
    hints = get_type_hints(node_type.process)
    returned = hints.pop("return", NoneType)
    outputs = get_args(returned) if get_origin(returned) is tuple else (returned,)
    optional = frozenset(port for port, hint in hints.items() if get_origin(hint) in (UnionType, Union))
    return NodeSignature(
        get_type_hints(node_type)["settings"],
        {port: get_args(hint)[0] if port in optional else hint for port, hint in hints.items()},
        optional,
        {
            message_type.__name__.lower(): message_type
            for message_type in outputs
            if message_type is not NoneType
        },
    )


def split_outputs(name: str, outputs: dict[str, type], returned: Any) -> dict[str, Any]:
    """What `process` returned, by port, checked against its return annotation."""
    if not outputs:
        return {}
    messages = returned if len(outputs) > 1 and isinstance(returned, tuple) else (returned,)
    if len(messages) != len(outputs) or not all(map(isinstance, messages, outputs.values(), strict=False)):
        expected = ", ".join(message_type.__name__ for message_type in outputs.values())
        actual = ", ".join(type(message).__name__ for message in messages)
        raise NodeError(f"node '{name}' failed: process must return {expected}, not {actual}")
    return dict(zip(outputs, messages, strict=True))


@cache
def _get_entry_points() -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)


def find_node_type(name: str) -> type[Node]:
    """The class that an installed package has registered under this name."""
    if name not in _get_entry_points().names:
        _get_entry_points.cache_clear()  # it may have been installed since
    registered = _get_entry_points()
    if name not in registered.names:
        raise InputError(f"unknown node type '{name}'. Installed: {', '.join(sorted(registered.names))}")
    try:
        node_type: type[Node] = registered[name].load()
        inspect_signature(node_type)
    except Exception as error:
        raise InputError(f"node type '{name}' cannot be loaded: {format_exception(error)}") from error
    return node_type
