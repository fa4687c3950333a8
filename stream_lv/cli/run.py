"""`stream-lv run`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError

if TYPE_CHECKING:
    from stream_lv.cli.streaming import Producer
    from stream_lv.pipeline.job import Job
    from stream_lv.runtime.graph import Graph


def run(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A shipped graph, or your own TOML file.")],
    path: Annotated[
        Path | None, typer.Argument(metavar="INPUT", help="A recording, in place of source.path.")
    ] = None,
    igtl: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="An OpenIGTLink server, in place of source.igtl.")
    ] = None,
    out: options.OptionalOut = None,
    scheduler: options.Scheduler = None,
    view: options.View = False,
    publish: options.Publish = None,
    keys: options.Keys = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    overrides: options.Set = None,
    force: options.Force = False,
    as_json: options.Json = False,
    show: Annotated[
        bool, options.make_flag_option("--show", help="Print every setting as TOML, and stop.")
    ] = False,
) -> None:
    """Run any graph. Its groups become local processes, or go to a scheduler's workers."""
    from stream_lv.cli.console import open_observers
    from stream_lv.cli.streaming import report_result, run_stream
    from stream_lv.pipeline.config import load_config

    graph = load_config(config, overrides)
    if show:
        print(_format_toml(graph.describe()), end="")
        return
    if scheduler and not graph.groups:
        raise InputError(f"no node of '{config}' has a group to place on a worker. Try the graph 'remote'")
    job, produce = _open_source(graph, path, igtl, spacing, frame_rate)
    recorders = [spec.settings for spec in graph.nodes.values() if spec.wiring.type == "recorder"]
    out = out or (recorders[0].out if recorders else None)
    with open_observers(view, publish, keys) as (broadcast, window):
        job = replace(job, output_directory=out, force=force, broadcast=broadcast)
        report_result(run_stream(graph, job, produce, scheduler=scheduler, keys=keys), window, as_json)


def _open_source(
    graph: Graph, path: Path | None, igtl: str | None, spacing: str | None, frame_rate: float | None
) -> tuple[Job, Producer | None]:
    from stream_lv.cli.console import open_recording
    from stream_lv.cli.streaming import make_playback_producer
    from stream_lv.pipeline.feeds import LiveFeed
    from stream_lv.pipeline.job import Job
    from stream_lv.pipeline.session import create_live_feed, create_recording_job

    sources = [spec.settings for spec in graph.nodes.values() if spec.wiring.type == "source"]
    if not sources:
        if path or igtl:
            raise InputError("this graph has no node of type 'source' to take the input")
        return Job(LiveFeed(1)), None
    source = sources[0]
    path, igtl = (path, igtl) if path or igtl else (source.path, source.igtl)
    if igtl and not path:
        from stream_lv.files.limits import check_overrides
        from stream_lv.scanner.openigtlink.receiver import receive_frames

        read_overrides = options.parse_spacing_mm(spacing), frame_rate
        check_overrides(*read_overrides)
        return Job(create_live_feed(graph)), lambda feed: receive_frames(igtl, feed, *read_overrides)
    if igtl or not path:
        raise InputError("name one input: a recording (INPUT or source.path), or --igtl (source.igtl)")
    recording = open_recording(path, spacing, frame_rate)
    if source.speed or source.loop:
        return make_playback_producer(recording, graph, source.speed or 1.0, source.loop)
    return create_recording_job(recording, graph), None


def _format_toml(tables: dict[str, Any]) -> str:
    """TOML has no null, so settings that are None are listed in comments."""
    import tomli_w

    return "\n".join(
        tomli_w.dumps({name: {key: value for key, value in table.items() if value is not None}})
        + "".join(f"# {name}.{key} is not set\n" for key, value in table.items() if value is None)
        for name, table in tables.items()
    )
