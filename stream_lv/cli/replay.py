"""`stream-lv replay`."""

import logging
from dataclasses import replace
from typing import Annotated

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError


def replay(
    path: options.Input,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Act as a scanner: send to dicom://HOST:PORT (add ?per=volume for single volumes), "
            "or serve at igtl://HOST:PORT.",
        ),
    ] = None,
    speed: Annotated[float, typer.Option(metavar="X", help="Play this many times as fast.")] = 1.0,
    loop: Annotated[bool, options.make_flag_option("--loop", help="Repeat until Ctrl-C.")] = False,
    out: options.OptionalOut = None,
    view: options.View = False,
    publish: options.Publish = None,
    keys: options.Keys = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Play a recording at its own frame rate: into the live graph, or out as a scanner would send it."""
    from stream_lv.cli.console import open_observers, open_recording

    recording = open_recording(path, spacing, frame_rate)
    if to:
        from stream_lv.scanner.replay import log, replay_recording

        if out or view or publish or overrides or config != "default":
            raise InputError("--to only sends. Give the options for tracking to the `listen` that receives")
        log.handlers = [logging.StreamHandler()]  # not on the root, which would show pynetdicom's tracebacks
        log.setLevel(logging.INFO)
        return replay_recording(recording, to, speed=speed, loop=loop)

    from stream_lv.cli.streaming import make_playback_producer, report_result, run_stream
    from stream_lv.pipeline.config import load_config

    graph = load_config(config, overrides)
    job, produce = make_playback_producer(recording, graph, speed, loop, output_directory=out, force=force)
    with open_observers(view, publish, keys) as (broadcast, window):
        job = replace(job, broadcast=broadcast)
        outcome = run_stream(
            graph, job, produce, keys=keys, until=lambda: bool(window and not window.is_open)
        )
        report_result(outcome, window, as_json)
