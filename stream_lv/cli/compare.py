"""`stream-lv compare`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError


def compare(
    native_path: Annotated[Path, typer.Argument(metavar="NATIVE", help="A native Philips or Kretz file.")],
    export_path: Annotated[
        Path, typer.Argument(metavar="EXPORT", help="The vendor's Cartesian export of the same loop.")
    ],
    confirm: Annotated[
        bool,
        options.make_flag_option(
            "--confirm", help="If they agree, trust this scanner's native files from now on."
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check a native file's scale and handedness against its export. Exits with 1 if they differ."""
    from stream_lv.files import calibration, kretz, philips_native, read
    from stream_lv.files.comparison import compare_recordings

    native, export = read(native_path), read(export_path)
    native_formats = (philips_native.FORMAT, kretz.FORMAT)
    if export.format in native_formats:
        raise InputError(
            f"{export_path} is a native file. Give the native file first, and its export second."
        )
    if confirm and native.format not in native_formats:
        raise InputError(
            f"--confirm applies to native Philips and Kretz files, and {native_path} is {native.format}."
        )
    agreement = compare_recordings(native, export)
    agrees, scanner = (
        not agreement.disagreements,
        calibration.describe_scanner(native.format, native.attributes),
    )
    confirmation_path = None
    if confirm and agrees:
        confirmation_path = calibration.save_confirmation(
            scanner, includes_handedness=agreement.mirrored is False
        )
    if as_json:
        typer.echo(json.dumps({"scanner": scanner, "agrees": agrees, **asdict(agreement)}))
    else:
        rate_ratio = agreement.frame_rate_ratio
        rows = {
            "Scanner": scanner,
            "Frames": f"native frame 0 is export frame {agreement.export_frame}",
            "Correlation": f"{agreement.correlation:.3f} (mirrored: {agreement.opposite_correlation:.3f})",
            "Scale": f"{' x '.join(f'{scale:.3f}' for scale in agreement.scale_xyz)} (export / native)",
            "Volume": f"{agreement.volume_ratio:.3f} (export / native)",
            "Distortion": f"{agreement.distortion_mm:.1f} mm",
            "Handedness": {False: "the same", True: "mirrored", None: "undetermined"}[agreement.mirrored],
            "Volume rate": "not compared" if rate_ratio is None else f"{rate_ratio:.3f} (export / native)",
            "Result": "they agree" if agrees else f"they disagree: {'; '.join(agreement.disagreements)}",
        }
        if confirmation_path:
            rows["Confirmed"] = f"delete {confirmation_path} to undo this"
        typer.echo("\n".join(f"{label:<12} {text}" for label, text in rows.items()))
    if not agrees:
        raise typer.Exit(1)
