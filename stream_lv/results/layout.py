"""The files of a result directory."""

import re
from pathlib import Path

from stream_lv.errors import InputError

SUMMARY = "summary.json"
FRAMES = "frames.csv"
CURVES = "curves.csv"
ECG = "ecg.csv"
SURFACES = "surfaces.bin"
ARRAYS = "arrays.bin"
SERIES = "lv.pvd"
REPORT = "report.html"
MESHES = "meshes"
CORRECTED = "corrected"
RESULT_FILES = (SUMMARY, FRAMES, CURVES, ECG, SURFACES, ARRAYS, SERIES, REPORT)

EXPORTS = "export"
IMAGE = "image.seq.nrrd"
LABEL_NAMES = "labels.ctbl"
EXPORT_FILES = {
    "sr": ("measures.dcm",),
    "labels": ("labels.seq.nrrd", IMAGE, LABEL_NAMES),
    "contours": ("contours.dcm",),
    "mp4": ("contours.mp4",),
    "pdf": ("report.pdf",),
}
"""The files of each export format but STL."""

WALLS = ("endo", "epi")


def format_mesh_name(surface_name: str, frame_index: int, suffix: str = "vtp") -> str:
    return f"{surface_name}_{frame_index:04d}.{suffix}"


def list_mesh_files(directory: Path, suffix: str = "vtp") -> list[Path]:
    pattern = re.compile(rf"(endo|epi|la)_[0-9]{{4,}}\.{suffix}")
    return [path for path in directory.glob(f"*.{suffix}") if pattern.fullmatch(path.name)]


def list_result_files(directory: Path) -> list[Path]:
    """The result's files that exist, with the summary first."""
    paths = [directory / name for name in RESULT_FILES]
    return [path for path in paths if path.exists()] + list_mesh_files(directory / MESHES)


def is_corrected_directory(directory: Path) -> bool:
    return directory.name == CORRECTED and (directory.parent / SURFACES).exists()


def check_output_directory(directory: Path | str, force: bool = False) -> None:
    """Raise `InputError` if `directory` is a file, or holds a result and `force` is not set."""
    directory = Path(directory)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory for the result.")
    if not force and (paths := list_result_files(directory)):
        content = "a result" if paths[0].name == SUMMARY else f"{paths[0].name}, from an unfinished run"
        raise InputError(
            f"{directory} already holds {content}. Choose another directory, or replace it with --force."
        )


def remove_exports(directory: Path) -> None:
    """Remove the exports in a result's `export/`. Other files stay."""
    exports = directory / EXPORTS
    paths = [exports / name for names in EXPORT_FILES.values() for name in names]
    for path in paths + list_mesh_files(exports, "stl"):
        path.unlink(missing_ok=True)
    remove_if_empty(exports)


def remove_derived_files(directory: Path) -> None:
    """Remove what becomes stale when the result in `directory` changes: its correction and its exports."""
    remove_exports(directory)
    if is_corrected_directory(directory):
        remove_exports(directory.parent)
    elif (directory / CORRECTED / SURFACES).exists():
        remove_result(directory / CORRECTED)


def remove_result(directory: Path) -> None:
    """Remove a result and its derived files. Other files stay. Unlinking the summary is the commit point."""
    if paths := list_result_files(directory):
        remove_derived_files(directory)
    for path in paths:
        path.unlink()
    remove_if_empty(directory / MESHES)
    if is_corrected_directory(directory):
        remove_if_empty(directory)


def remove_if_empty(directory: Path) -> None:
    if directory.is_dir() and not directory.is_symlink() and not any(directory.iterdir()):
        directory.rmdir()
