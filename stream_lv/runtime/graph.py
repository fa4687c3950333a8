"""A graph of nodes, built and checked from the tables of a configuration."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from stream_lv.core.settings import Settings
from stream_lv.errors import InputError
from stream_lv.runtime.node import Node, NodeSignature, find_node_type, inspect_signature

MAIN_GROUP = ""
"""The group of the nodes that stay in the process which started the run."""

Policy = Literal["block", "drop-oldest"]


class _DisabledNodeError(InputError):
    """An input needs a disabled node that cannot be bypassed."""


class _InputConnection(Settings):
    origin: str = Field(alias="from")
    lag: int = Field(0, ge=0, le=64)
    queue: int = Field(2, ge=1, le=4096)
    policy: Policy = "block"


def normalize_input(value: Any) -> Any:
    """An input as a table, since `"node"` is short for `{from = "node"}`."""
    return {"from": value} if isinstance(value, str) else value


class _Wiring(Settings):
    """The keys of a node's table that are not its own settings."""

    type: str
    enabled: bool = True
    group: str = Field(MAIN_GROUP, pattern=r"^[\w-]*$")
    inputs: dict[str, Annotated[_InputConnection, BeforeValidator(normalize_input)]] = Field(
        default_factory=dict
    )


WIRING_KEYS = frozenset(_Wiring.model_fields)


@dataclass(frozen=True)
class NodeSpec:
    node_type: type[Node]
    settings: Any
    wiring: _Wiring
    ports: NodeSignature


@dataclass(frozen=True)
class Edge:
    """The first `lag` steps of the target get None, and step n then gets the source's message n − lag."""

    source: str
    output: str
    target: str
    input: str
    kind: type
    lag: int
    queue: int
    policy: Policy

    @property
    def name(self) -> str:
        return f"{self.target}.{self.input}"


class Graph:
    """A checked graph. It holds no running state, so any number of runs may share it.

    Attributes
    ----------
    nodes
        The enabled nodes by name, each after those that it reads without a lag.
    edges
        One for each connected input, in the order of each node's parameters.
    """

    def __init__(
        self, tables: Mapping[str, Any], find_type: Callable[[str], type[Node]] = find_node_type
    ) -> None:
        self.tables = deepcopy(dict(tables))
        self._specs = {name: _parse_node(name, table, find_type) for name, table in tables.items()}
        for name, spec in self._specs.items():
            if spec.node_type.optional and spec.wiring.enabled:
                try:
                    list(self._build_edges(name))
                except _DisabledNodeError:
                    self._specs[name] = replace(
                        spec, wiring=spec.wiring.model_copy(update={"enabled": False})
                    )
        enabled = [name for name, spec in self._specs.items() if spec.wiring.enabled]
        self.edges = tuple(edge for name in enabled for edge in self._build_edges(name))
        order = TopologicalSorter(
            {name: [edge.source for edge in self.inputs(name) if not edge.lag] for name in enabled}
        )
        try:
            self.nodes = {name: self._specs[name] for name in order.static_order()}
        except CycleError as error:
            raise InputError(f"the cycle {' > '.join(error.args[1])} needs an edge with a lag") from None
        self._check_nodes()

    @property
    def groups(self) -> list[str]:
        """The named groups, which `MAIN_GROUP` is not."""
        return sorted({spec.wiring.group for spec in self.nodes.values()} - {MAIN_GROUP})

    def inputs(self, name: str) -> list[Edge]:
        return [edge for edge in self.edges if edge.target == name]

    def upstream(self, name: str) -> set[str]:
        """This node and every node whose messages reach it."""
        found, pending = {name}, [name]
        while pending:
            sources = {edge.source for edge in self.inputs(pending.pop())} - found
            found |= sources
            pending += sources
        return found

    def describe(self) -> dict[str, Any]:
        """Tables that build this graph again, with every default written out. Ready for JSON."""
        return {
            name: spec.wiring.model_dump(by_alias=True) | spec.settings.model_dump(mode="json")
            for name, spec in self._specs.items()
        }

    def _build_edges(self, name: str) -> Iterable[Edge]:
        spec = self._specs[name]
        for port in spec.wiring.inputs.keys() - spec.ports.inputs.keys():
            raise _build_unknown_error(f"{name}.inputs", "input", port, spec.ports.inputs)
        for port, kind in spec.ports.inputs.items():
            location, connection = f"{name}.inputs.{port}", spec.wiring.inputs.get(port)
            if connection is None:
                raise InputError(
                    f"{location} is not connected. Name the node that sends it a {kind.__name__}"
                )
            if connection.lag and port not in spec.ports.optional:
                raise InputError(f"{location} cannot have a lag, because it needs a message at every step")
            source, output = self._resolve_origin(location, connection.origin, kind)
            yield Edge(
                source,
                output,
                name,
                port,
                kind,
                connection.lag,
                connection.queue + connection.lag,
                connection.policy,
            )

    def _resolve_origin(
        self, location: str, origin: str, kind: type, visited: tuple[str, ...] = ()
    ) -> tuple[str, str]:
        """The node and output that `origin` means, bypassing disabled nodes."""
        name, _, output = origin.partition(".")
        if name not in self._specs:
            raise _build_unknown_error(location, "node", name, self._specs)
        spec = self._specs[name]
        if output and output not in spec.ports.outputs:
            raise _build_unknown_error(location, f"output of {name}", output, spec.ports.outputs)
        matching = [port for port, sent in spec.ports.outputs.items() if issubclass(sent, kind)]
        if not matching or (output and output not in matching):
            raise InputError(f"{location} needs a {kind.__name__}, which '{origin}' does not send")
        if spec.wiring.enabled:
            return name, output or matching[0]
        for port, connection in spec.wiring.inputs.items():
            if spec.ports.inputs.get(port) is kind and name not in visited:
                return self._resolve_origin(location, connection.origin, kind, (*visited, name))
        raise _DisabledNodeError(f"{location} needs the node '{name}', which is disabled")

    def _check_nodes(self) -> None:
        for name, spec in self.nodes.items():
            inputs, upstream = self.inputs(name), self.upstream(name)
            if (spec.node_type.requires_main_process or not inputs) and spec.wiring.group != MAIN_GROUP:
                raise InputError(f"{name} runs in the command's own process. Remove {name}.group")
            if inputs and all(edge.lag for edge in inputs):
                raise InputError(f"{name} needs an input without a lag")
            for edge in self.edges:
                needs_every_message = len(inputs) > 1 or spec.node_type.lossless
                if edge.policy != "block" and edge.target in upstream and needs_every_message:
                    raise InputError(
                        f"{edge.target}.inputs.{edge.input}.policy must be 'block', "
                        f"because {name} needs every message"
                    )


def _parse_node(name: str, table: Any, find_type: Callable[[str], type[Node]]) -> NodeSpec:
    if not isinstance(table, Mapping):
        raise InputError(f"unknown key '{name}'. Settings belong under their node, as in node.{name}")
    if "." in name:
        raise InputError(f"the node name '{name}' may not contain a dot")
    wiring = _validate_table(
        _Wiring, name, {"type": name} | {k: v for k, v in table.items() if k in WIRING_KEYS}
    )
    try:
        node_type = find_type(wiring.type)
    except InputError as error:
        raise InputError(f"[{name}]: {error}") from error
    settings = {key: value for key, value in table.items() if key not in WIRING_KEYS}
    ports = inspect_signature(node_type)
    return NodeSpec(node_type, _validate_table(ports.settings, name, settings), wiring, ports)


def _validate_table[Model: Settings](model: type[Model], name: str, values: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
    *parents, key = [name, *map(str, detail["loc"])]
    if detail["type"] == "extra_forbidden":
        known = [*model.model_fields, *sorted(WIRING_KEYS)] if len(parents) == 1 else []
        raise _build_unknown_error(".".join(parents), "key", key, known)
    value = "" if detail["type"] == "missing" else f" = {detail['input']!r}"
    raise InputError(f"{'.'.join([*parents, key])}{value}: {detail['msg']}")


def _build_unknown_error(location: str, category: str, name: str, known: Iterable[str]) -> InputError:
    known = list(known)
    matches = get_close_matches(name, known, n=1)
    hint = f" Did you mean '{matches[0]}'?" if matches else f" Known: {', '.join(known)}" if known else ""
    return InputError(f"{location}: unknown {category} '{name}'.{hint}")
