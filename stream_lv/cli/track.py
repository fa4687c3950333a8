"""`stream-lv track`."""

from typing import Annotated

import typer

from stream_lv.cli import options


def track(
    path: options.Input,
    out: options.Out,
    view: options.View = False,
    ed_frame: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Take this frame, from 0, as end diastole.")
    ] = None,
    es_frame: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Take this frame, from 0, as end systole.")
    ] = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    label: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The case's heading, in place of the file name.")
    ] = None,
    height: Annotated[float | None, typer.Option(metavar="CM", help="The patient's height in cm.")] = None,
    weight: Annotated[float | None, typer.Option(metavar="KG", help="The patient's weight in kg.")] = None,
    sex: Annotated[str | None, typer.Option(metavar="F|M", help="Selects the reference limits.")] = None,
    age: Annotated[float | None, typer.Option(metavar="YEARS", help="The patient's age.")] = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Analyze every frame of one recording, and write its meshes, measures and report."""
    from stream_lv.cli.console import open_observers, open_recording
    from stream_lv.pipeline.case_metadata import parse_case_metadata
    from stream_lv.results.layout import check_output_directory

    metadata = parse_case_metadata(
        {"label": label, "height_cm": height, "weight_kg": weight, "sex": sex, "age_years": age}
    )
    recording = open_recording(path, spacing, frame_rate)
    check_output_directory(out, force)

    from stream_lv.cli.streaming import report_result, run_stream
    from stream_lv.pipeline.config import find_node_by_type, load_config
    from stream_lv.pipeline.session import create_recording_job

    named_frames = {"ed_frame": ed_frame, "es_frame": es_frame}
    graph = load_config(config, overrides)
    recorder = find_node_by_type(graph, "recorder")
    graph = load_config(
        graph, {f"{recorder}.{key}": index for key, index in named_frames.items() if index is not None}
    )
    with open_observers(view) as (broadcast, window):
        job = create_recording_job(
            recording, graph, out, force=force, broadcast=broadcast, extra=metadata.to_summary_fields()
        )
        report_result(run_stream(graph, job, split=False), window, as_json)
