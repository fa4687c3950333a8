"""Pair images with their label files, and open the layouts that store labels as files."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_lv.errors import InputError
from stream_lv.evaluate.ground_truth import GroundTruth, WallMeshes, read_mesh
from stream_lv.files import Recording
from stream_lv.files.limits import describe_spacing_conflict, has_unit_spacing

CETUS_TIMES_SUFFIX = "_ED_ES_time.txt"

_VOLUME_NAME = re.compile(
    r"(?P<stem>[^.].*?)(\.seq)?\.(nrrd|nhdr|nii|nii\.gz|hdr|mha|mhd|dcm|vol|zarr(\.zip)?)", re.IGNORECASE
)
_LABEL_SUFFIXES = ("_gt", ".labels", "_labels", "_label", "_seg", ".seg")
_IMAGE_DIRECTORY = re.compile(r"images?(.*)", re.IGNORECASE)
_LABEL_DIRECTORY_PREFIX = r"(labels?|masks?|(ground[ _-]?)?truths?)"


def get_stem(path: Path) -> str | None:
    """The name of a volume file without its suffixes. None for other files."""
    match = _VOLUME_NAME.fullmatch(path.name)
    return match["stem"] if match else None


def find_label_directories(directory: Path) -> list[Path]:
    """The counterparts of `images/` or `images/PATIENT/`, such as `labels/` and `Truth/PATIENT/`."""
    directory = directory.absolute()
    counterparts: list[Path] = []
    for root in (directory, directory.parent):
        if match := _IMAGE_DIRECTORY.fullmatch(root.name):
            pattern = re.compile(_LABEL_DIRECTORY_PREFIX + re.escape(match[1]), re.IGNORECASE)
            for sibling in sorted(path for path in root.parent.iterdir() if pattern.fullmatch(path.name)):
                counterparts += dict.fromkeys([sibling / directory.relative_to(root), sibling])
    return [path for path in counterparts if path.is_dir()]


def create_label_finder(directory: Path) -> Callable[[str], Path | None]:
    """A function from the stem of an image in `directory` to its label file."""

    def index_volumes(path: Path) -> dict[str, Path]:
        return {stem: each for each in sorted(path.glob("*")) if (stem := get_stem(each))}

    adjacent, separate = index_volumes(directory), list(map(index_volumes, find_label_directories(directory)))

    def find_labels(stem: str) -> Path | None:
        candidates = [
            directory / f"{stem}.truth.npz",
            directory / f"{stem}.labels.npz",
            *(volumes.get(stem + suffix) for volumes in separate for suffix in ("", *_LABEL_SUFFIXES)),
            *(adjacent.get(stem + suffix) for suffix in _LABEL_SUFFIXES),
        ]
        return next((path for path in candidates if path and path.exists()), None)

    return find_labels


def align_labels(labels: Recording, images: Recording) -> Recording:
    """`labels` in the coordinates of `images`. Raises if they do not belong to them."""
    if len(labels) != len(images):
        raise InputError(
            f"{labels.path} has {len(labels)} frames for the {len(images)} of {images.path.name}. "
            "Give one for each, and leave those without a label empty."
        )
    if labels.shape == images.shape:
        # Viewers disagree on the position of a QLAB file, and labels saved from an array have no spacing.
        is_unscaled = has_unit_spacing(labels.geometry.steps) and not has_unit_spacing(images.geometry.steps)
        if "QLAB" in images.format or is_unscaled:
            return replace(labels, geometry=images.geometry)
        spacings_mm = {"the labels": labels.geometry.spacing_mm, images.path.name: images.geometry.spacing_mm}
        if conflict := describe_spacing_conflict(
            {name: np.array(each) for name, each in spacings_mm.items()}
        ):
            raise InputError(f"{labels.path}: {conflict}")
    center = images.geometry.to_index(labels.geometry.to_mm(np.array(labels.shape) / 2))
    if (center < 0).any() or (center > images.shape).any():
        raise InputError(f"{labels.path} lies outside {images.path.name}. Check its origin and its axes.")
    return labels


def load_cetus_truth(times_path: Path) -> GroundTruth:
    """The layout of the 2014 challenge: one volume per file, and meshes for two frames."""
    name, directory = times_path.name.removesuffix(CETUS_TIMES_SUFFIX), times_path.parent
    pattern = re.compile(rf"{re.escape(name)}_frame([0-9]+)\.mh[ad]")
    numbers = sorted(int(match[1]) for path in directory.iterdir() if (match := pattern.fullmatch(path.name)))
    text = times_path.read_text(encoding="utf-8-sig", errors="replace")
    phase_numbers = [
        int(each) for each in re.findall(r"frame\s*([0-9]+)\s*$", text, re.IGNORECASE | re.MULTILINE)
    ]
    if len(phase_numbers) != 2 or not set(phase_numbers) <= set(numbers):
        raise InputError(
            f"{times_path} must have a line for ED and one for ES, each ending in `frame N` of this loop"
        )
    ed, es = map(numbers.index, phase_numbers)
    walls = {}
    for frame_index, phase in ((ed, "ED"), (es, "ES")):
        paths = [
            each / f"{name}_{phase}_truth.vtk" for each in (directory, *find_label_directories(directory))
        ]
        mesh = read_mesh(next(filter(Path.is_file, paths), paths[0]))
        is_in_meters = np.ptp(mesh.vertices, axis=0).max() < 1
        walls[frame_index] = WallMeshes(mesh._replace(vertices=mesh.vertices * (1000 if is_in_meters else 1)))
    return GroundTruth(ed, es, walls)
