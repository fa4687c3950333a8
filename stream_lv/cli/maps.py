"""`stream-lv maps`"""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stream_lv.cli import options
from stream_lv.errors import InputError


class MapKind(StrEnum):
    hurst = "hurst"
    dimension = "dimension"
    residual = "residual"
    level = "level"
    classes = "classes"
    blood = "blood"


class Format(StrEnum):
    nrrd = "nrrd"
    nifti = "nifti"


_SUFFIXES = {Format.nrrd: ".seq.nrrd", Format.nifti: ".nii.gz"}
_USUAL = (MapKind.hurst, MapKind.dimension, MapKind.residual, MapKind.classes)
_TRACKED = {MapKind.classes, MapKind.blood}


def maps(
    path: Annotated[Path, typer.Argument(metavar="INPUT", help="A recording.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Folder for the maps.")],
    only: Annotated[
        list[MapKind] | None,
        typer.Option("--map", help="May be repeated. By default: hurst, dimension, residual and classes."),
    ] = None,
    frame: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only this frame, from 0.")] = None,
    kind: Annotated[Format, typer.Option("--format", help="The maps' file format.")] = Format.nrrd,
    config: options.Config = "default",
    overrides: options.Set = None,
    spacing: options.Spacing = None,
    frame_rate: options.FrameRate = None,
    force: options.Force = False,
) -> None:
    """Export the Hurst, fractal-dimension, residual and class maps, on the recording's own grid."""
    from dataclasses import replace

    from stream_lv import files
    from stream_lv.core.frame import Frame
    from stream_lv.pipeline.config import find_node_by_type, load_config
    from stream_lv.pipeline.tracker import Tracker
    from stream_lv.pipeline.warmup import warm_up
    from stream_lv.texture.maps import compute_class_map, compute_texture_map
    from stream_lv.texture.stages import HurstSettings

    targets = {name: out / f"{name}{_SUFFIXES[kind]}" for name in only or _USUAL}
    for target in targets.values():
        if target.exists() and target.samefile(path):
            raise InputError(f"{target} is the input itself; choose another --out")
        if target.exists() and not force:
            raise InputError(f"{target} exists already; use --force to replace it")
    graph = load_config(config, overrides)
    settings = graph.nodes[find_node_by_type(graph, "hurst")].settings
    assert isinstance(settings, HurstSettings)
    recording = files.read(path, spacing_mm=options.parse_spacing_mm(spacing), frame_rate=frame_rate)
    if frame is not None and frame >= len(recording):
        raise InputError(f"there is no frame {frame}; {path} has frames 0 to {len(recording) - 1}")
    numbers = range(len(recording)) if frame is None else range(frame, frame + 1)
    out.mkdir(parents=True, exist_ok=True)

    found = False

    def generate_map_frames(name: MapKind) -> Iterator[Frame]:
        nonlocal found
        if name not in _TRACKED:
            for number in numbers:
                image = recording[number]
                yield replace(image, voxels=compute_texture_map(name, image, settings))
            return
        find_node_by_type(graph, "classify")
        warm_up(graph)
        with Tracker(graph) as tracker:
            for number in range(numbers.stop):
                image = recording[number]
                tracked = tracker.update(image).endo is not None
                if number in numbers:
                    classes = tracker.evidence.classes if tracked and tracker.evidence else None
                    found |= tracked
                    yield replace(image, voxels=compute_class_map(name, image, classes))

    for name, target in targets.items():
        files.write(target, generate_map_frames(name))
        typer.echo(target)
    if _TRACKED & targets.keys() and not found:
        typer.echo("No left ventricle was found, so the class maps are empty.", err=True)
        raise typer.Exit(3)
