"""`stream-lv info`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options


def info(
    path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A recording, or a directory of its volumes.")
    ],
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    as_json: options.Json = False,
) -> None:
    """Describe a recording: its format, size, spacing and times."""
    from stream_lv.files import read

    recording = read(path, spacing_mm=options.parse_spacing_mm(spacing), frame_rate=frame_rate)
    size, spacing_mm = recording.shape[::-1], recording.geometry.spacing_mm[::-1]
    field_mm = [voxels * step for voxels, step in zip(size, spacing_mm, strict=True)]
    times, rate, context = recording.times_s, recording.frame_rate, recording.context
    if as_json:
        description = {
            "path": str(path),
            "format": recording.format,
            "frames": len(recording),
            "size_xyz": size,
            "dtype": recording.dtype.name,
            "spacing_xyz_mm": spacing_mm,
            "field_xyz_mm": field_mm,
            "origin_lps_mm": recording.geometry.origin_mm,
            "axes_xyz_lps": recording.geometry.direction[::-1],
            "frame_rate": rate,
            "times_s": times,
            "r_wave_times_s": context.r_wave_times_s,
            "has_ecg": context.ecg is not None,
            "handedness_known": context.handedness_known,
            "review_reasons": context.review_reasons,
            "notes": recording.notes,
        }
        typer.echo(json.dumps(description))
        return
    timing = "one volume" if len(recording) == 1 else "no time unit; give --frame-rate to get rates"
    if times and rate:
        timing = f"{rate:.4g} volumes/s, {times[-1] - times[0] + 1 / rate:.3f} s"
    rows = [
        ("Format", recording.format),
        ("Frames", f"{len(recording)} ({timing})"),
        ("Size", f"{' x '.join(map(str, size))} voxels (x, y, z) of {recording.dtype.name}"),
        ("Spacing", f"{' x '.join(f'{step:.4g}' for step in spacing_mm)} mm"),
        ("Field", f"{' x '.join(f'{length:.0f}' for length in field_mm)} mm"),
        ("Origin", f"{', '.join(f'{value:.4g}' for value in recording.geometry.origin_mm)} mm (LPS)"),
    ]
    if context.ecg or context.r_wave_times_s:
        sample_count = len(context.ecg.values) if context.ecg else 0
        rows.append(("ECG", f"{sample_count} samples, {len(context.r_wave_times_s)} R waves"))
    rows += [("Note", note) for note in recording.notes]
    rows += [("Review", reason) for reason in context.review_reasons]
    typer.echo("\n".join(f"{label:<8} {text}" for label, text in rows))
