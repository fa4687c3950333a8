"""`stream-lv status`."""

import dataclasses
import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from stream_lv.pipeline.broadcast import BroadcastStatus

TIMEOUT_S = 5.0
FORMAT = 1


def status(
    address: Annotated[str, typer.Argument(help="What the running command printed: [NAME@]HOST:PORT.")],
    as_json: options.Json = False,
    follow: Annotated[
        bool | None,
        options.make_flag_option(
            "--follow/--once", help="Keep updating. Default: on a terminal, without --json."
        ),
    ] = None,
    keys: options.Keys = None,
) -> None:
    """Show each node's rate, latency, queue and drops in a running graph."""
    from rich.live import Live

    from stream_lv.pipeline.broadcast import STATUS_TOPIC, BroadcastStatus
    from stream_lv.runtime.topics import TopicSubscriber

    follow = sys.stdout.isatty() and not as_json if follow is None else follow
    with TopicSubscriber(address, STATUS_TOPIC, BroadcastStatus, keys) as subscriber:

        def receive_status() -> BroadcastStatus:
            if message := subscriber.receive(TIMEOUT_S):
                return message
            raise InputError(
                f"no answer from {address}. Check that a command runs with --publish there, "
                "as the same user or with keys that trust this machine's"
            )

        if as_json:
            while True:
                print(json.dumps({"format": FORMAT} | dataclasses.asdict(receive_status())), flush=True)
                if not follow:
                    return
        with Live(_render_tables(receive_status()), auto_refresh=False) as screen:
            while follow:
                screen.update(_render_tables(receive_status()), refresh=True)
    if not sys.stdout.isatty():
        print()


def _render_tables(message: BroadcastStatus) -> RenderableType:
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    tables = []
    for name, graph in message.streams.items():
        notes = [name, *(f"waiting for group '{group}'" for group in graph.waiting)]
        notes += [f"{graph.restarts} restarts"] if graph.restarts else []
        numeric_columns = (
            Column(title, justify="right") for title in ("Frames", "Per s", "ms", "Queue", "Dropped")
        )
        table = Table(
            "Node", "Group", *numeric_columns, title=Text(", ".join(notes)), title_justify="left", box=None
        )
        for node in graph.nodes:
            cells = node.processed, f"{node.rate_hz:.1f}", f"{node.latency_ms:.2f}", node.queued, node.dropped
            table.add_row(*(Text(str(cell)) for cell in (node.node, node.group, *cells)))
        tables.append(table)
    return Group(*tables, f"{len(tables)} running, {message.ended} ended")
