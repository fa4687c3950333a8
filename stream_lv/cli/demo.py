"""`stream-lv demo`."""

from typing import TYPE_CHECKING, Annotated

from stream_lv.cli import options
from stream_lv.errors import InputError

if TYPE_CHECKING:
    from stream_lv.simulate import SimulatedLoop

FRAME_COUNT = 24
IMAGES = "simulated.seq.nrrd"


def demo(
    view: Annotated[
        bool,
        options.make_flag_option(
            "--view/--no-view", help="Keep the heart beating in a window, given a display."
        ),
    ] = True,
    out: options.OptionalOut = None,
    config: options.Config = "default",
    overrides: options.Set = None,
    force: options.Force = False,
) -> None:
    """Simulate a beating heart, track it, and compare the result with the truth."""
    from stream_lv import files
    from stream_lv.cli.console import iterate_with_progress, open_observers, print_message
    from stream_lv.cli.streaming import make_playback_producer, report_result, run_stream
    from stream_lv.pipeline.config import load_config
    from stream_lv.pipeline.session import create_recording_job
    from stream_lv.results.layout import check_output_directory
    from stream_lv.results.source import SourceReference
    from stream_lv.simulate import SimulatedLoop
    from stream_lv.viewer.launch import has_display

    graph = load_config(config, overrides)
    if out:
        check_output_directory(out, force)
        if (out / IMAGES).exists() and not force:
            raise InputError(f"{out / IMAGES} exists already; use --force to replace it")
    loop = SimulatedLoop(frames=FRAME_COUNT, heart_rate=60)
    frames = list(iterate_with_progress("Simulating a heart", loop))

    if out:
        out.mkdir(parents=True, exist_ok=True)
        files.write(out / IMAGES, frames)
    source = SourceReference(out / IMAGES) if out else None
    report_result(run_stream(graph, create_recording_job(frames, graph, out, force=force, source=source)))
    print(_format_ground_truth(loop), flush=True)

    with open_observers(view and has_display()) as (broadcast, window):
        if window:
            print_message("The same heart is now streaming live. Close the window to end.")
            job, produce = make_playback_producer(frames, graph, speed=1.0, loop=True, broadcast=broadcast)
            run_stream(graph, job, produce, until=lambda: not window.is_open)
        elif view and not has_display():
            print_message("There is no display for the live view. Add --out DIR for a report with pictures.")


def _format_ground_truth(loop: SimulatedLoop) -> str:
    from stream_lv.core.surface import compute_enclosed_volume_ml

    volumes_ml = [compute_enclosed_volume_ml(loop.truth(index)[0], loop.faces) for index in range(len(loop))]
    edv_ml, esv_ml = max(volumes_ml), min(volumes_ml)
    ef_percent = 100 * (1 - esv_ml / edv_ml)
    return f"The simulated truth: EDV {edv_ml:.0f} ml, ESV {esv_ml:.0f} ml, EF {ef_percent:.0f} %"
