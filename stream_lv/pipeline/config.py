"""Reading a configuration: a shipped graph or a TOML file, what it extends, and the user's changes."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from stream_lv.errors import InputError
from stream_lv.runtime.graph import WIRING_KEYS, Graph, normalize_input

FORMAT = 1
MAX_BYTES = 1 << 20
MAX_DEPTH = 32
"""The limit on nested tables and arrays, and on a chain of `extends`."""
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
BUILTIN_CONFIG_DIRECTORY = Path(str(resources.files("stream_lv.configs")))

Configuration = str | os.PathLike[str] | Mapping[str, Any] | Graph
Overrides = Iterable[str] | Mapping[str, Any] | None


def load_config(config: Configuration = "default", overrides: Overrides = None) -> Graph:
    """Build and check a graph.

    Parameters
    ----------
    config
        A shipped graph's name, a TOML file, a graph, or tables such as a result's `settings`.
    overrides
        Either texts like `"hurst.window=5"`, or a mapping like `{"hurst.window": 5}`.
    """
    if isinstance(config, Graph):
        tables = config.tables
    elif isinstance(config, Mapping):
        tables = _resolve_extends(dict(config), Path(), ())
    else:
        tables = _read_tables(config, Path(), ())
    overrides = [overrides] if isinstance(overrides, str) else overrides or ()
    for key, value in (
        overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    ):
        if "." not in key:
            raise InputError(f"a setting is named NODE.KEY, not '{key}'. The nodes: {', '.join(tables)}")
        for part in reversed(key.split(".")):
            value = {part: value}
        tables = _merge_nodes(tables, _check_depth(value, f"the setting '{key[:60]}'"))
    return Graph(tables)


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise InputError(f"write a setting as NODE.KEY=VALUE, not '{override}'")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise InputError(f"the setting '{key}' {_TOO_DEEP}") from None
    except tomllib.TOMLDecodeError:
        return key, text  # text needs no quotes on a command line


def _read_tables(
    name: str | os.PathLike[str], directory: Path, ancestors: tuple[Path, ...]
) -> dict[str, Any]:
    builtin = {path.stem: path for path in sorted(BUILTIN_CONFIG_DIRECTORY.glob("*.toml"))}
    path = builtin[name] if isinstance(name, str) and name in builtin else directory / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"no configuration file {path}. The shipped graphs: {', '.join(builtin)}")
    if path.resolve() in ancestors:
        raise InputError(f"{path} extends itself")
    if len(ancestors) > MAX_DEPTH:
        raise InputError(f"{path} ends a chain of more than {MAX_DEPTH} files that extend each other")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES} bytes, so it is not a configuration")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except RecursionError:
        raise InputError(f"{path} {_TOO_DEEP}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, a Windows path "
            "'single' ones, and a decimal number a point"
        ) from None
    return _resolve_extends(_check_depth(document, str(path)), path.parent, (*ancestors, path.resolve()))


def _check_depth(document: dict[str, Any], name: str) -> dict[str, Any]:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [
            item for value in containers for item in (value.values() if isinstance(value, dict) else value)
        ]
    if level:
        raise InputError(f"{name} {_TOO_DEEP}")
    return document


def _resolve_extends(
    document: dict[str, Any], directory: Path, ancestors: tuple[Path, ...]
) -> dict[str, Any]:
    if (version := document.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"the configuration has format {version!r}; this program reads format = {FORMAT}")
    base = document.pop("extends", None)
    tables = _merge_nodes({} if base is None else _read_tables(str(base), directory, ancestors), document)
    if base is None and not any(isinstance(table, dict) and "inputs" in table for table in tables.values()):
        raise InputError(
            'the configuration has no edges. To change settings, begin it with extends = "default"'
        )
    return tables


def _merge_nodes(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, table in changes.items():
        old = merged.get(name)
        if isinstance(table, Mapping):
            if isinstance(inputs := table.get("inputs"), Mapping):
                table = {**table, "inputs": {port: normalize_input(value) for port, value in inputs.items()}}
            if isinstance(old, Mapping) and table.get("type") not in (None, old.get("type", name)):
                old = {key: old[key] for key in WIRING_KEYS & old.keys()}  # the rest were the old type's
        merged[name] = _merge_values(old, table)
    return merged


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{key: _merge_values(old.get(key), value) for key, value in new.items()}}
    return new


def find_node_by_type(graph: Graph, node_type: str) -> str:
    """The name of the graph's one node of this type."""
    names = [name for name, spec in graph.nodes.items() if spec.wiring.type == node_type]
    if len(names) != 1:
        raise InputError(f"this needs a graph with one node of type '{node_type}', and it has {len(names)}")
    return names[0]
