"""`stream-lv simulate`"""

from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli.options import make_flag_option
from stream_lv.errors import InputError


def simulate(
    out: Annotated[
        Path, typer.Argument(metavar="FILE", help="The loop to write: .seq.nrrd, .dcm or .nii.gz.")
    ],
    heart: Annotated[
        str,
        typer.Option(
            help="normal, dilated, hypertrophic, or an infarct: lad-proximal, lad-distal, rca, lcx."
        ),
    ] = "normal",
    quality: Annotated[str, typer.Option(help="good, fair or poor.")] = "good",
    view: Annotated[str, typer.Option(help="apical, or tee for transesophageal.")] = "apical",
    frames: Annotated[int, typer.Option(min=1, max=10_000, help="The number of volumes.")] = 20,
    size: Annotated[
        str,
        typer.Option(
            metavar="X,Y,Z", help="Voxels along columns, rows and slices, or `full` for 224,176,208."
        ),
    ] = "112,88,104",
    frame_rate: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Volumes per second. By default the frames cover one beat."),
    ] = None,
    heart_rate: Annotated[float | None, typer.Option(metavar="BPM", help="By default, 55 to 90.")] = None,
    scale: Annotated[float, typer.Option(min=0.15, max=1.5, help="Heart size relative to an adult's.")] = 1.0,
    depth_axis: Annotated[
        int, typer.Option(help="The array axis (0 is slices) along which the probe is directed.")
    ] = 0,
    twist: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="Peak twist. By default, 2 to 7.")
    ] = None,
    bundle_branch_delay: Annotated[
        float, typer.Option(metavar="MS", help="The lateral wall's delay after the septum.")
    ] = 0.0,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    force: Annotated[bool, make_flag_option("--force", help="Replace existing files.")] = False,
) -> None:
    """Simulate a beating heart, and write its true surfaces to NAME.truth.npz."""
    from stream_lv.cli.console import iterate_with_progress
    from stream_lv.simulate import FULL_SIZE, SimulatedLoop
    from stream_lv.simulate.saving import get_truth_path, save_loop

    try:
        z, y, x = FULL_SIZE if size == "full" else map(int, size.lower().replace("x", ",").split(",")[::-1])
    except ValueError:
        raise InputError(f"--size needs three integers, such as 112,88,104, not {size!r}") from None
    loop = SimulatedLoop(
        heart,
        quality,
        seed,
        frames,
        (z, y, x),
        view=view,
        frame_rate=frame_rate,
        heart_rate=heart_rate,
        depth_axis=depth_axis,
        scale=scale,
        twist_deg=twist,
        bundle_branch_delay_ms=bundle_branch_delay,
    )
    truth = get_truth_path(out)
    for path in (out, truth):
        if path.exists() and not force:
            raise InputError(f"{path} exists already; choose another name, or replace it with --force")
    save_loop(out, loop, iterate_with_progress("Simulating", loop))
    typer.echo(f"Wrote {out} and {truth}: {frames} volumes, {loop.heart_rate:.0f} beats/min")
