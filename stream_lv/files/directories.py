"""Find the recordings under a directory, and join a directory of single volumes into one loop."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_lv.core.frame import Frame, Geometry
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files import echoxflow
from stream_lv.files.formats import detect_format, open_file
from stream_lv.files.limits import NotVolumetricError, check_size
from stream_lv.files.recording import RawRecording, wrap_read_errors
from stream_lv.files.zarr_store import ROOT_FILES

_SUFFIXES = (".dcm", ".dicom", ".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd", ".vol")
_UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "~")
_DATA_FILE_SUFFIXES = (".raw", ".zraw", ".raw.gz", ".img", ".img.gz")
_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9]*$)")
_NUMBERED_PATIENT = re.compile(
    r"(patient|subject|case|study|exam|(\b|_)(pat|pt|sub|subj))[-_ ]*#", re.IGNORECASE
)
_PATIENT_KEYWORDS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
_BATCH_REMEDY = "Name one file, or analyze them all with `stream-lv batch`."

_CONTINUOUS_DISSIMILARITY = 0.3
"""Consecutive volumes of a loop are usually below this, and volumes of two patients above it."""
_MAX_DISSIMILARITY = 0.6
_MAX_LAG_RATIO = 0.8
_MIN_VOLUMES_FOR_LAG_RATIO = 6
_MAX_CHECKED_VOLUMES = 64


class NotSingleLoopError(InputError):
    """The directory holds separate recordings, or none."""


class _VolumeFile(NamedTuple):
    path: Path
    recording: RawRecording


def is_input(path: Path) -> bool:
    """Whether a file is meant as a recording, by its name or else by its first bytes."""
    name = path.name.lower()
    if (
        name.startswith(".")
        or name == "dicomdir"
        or name.endswith(_UNFINISHED_SUFFIXES + _DATA_FILE_SUFFIXES)
    ):
        return False
    try:
        if not path.is_file():
            return False
        if name.endswith(_SUFFIXES):
            return True
        file_format = detect_format(path)
        return echoxflow.has_volumes(path) if file_format == "zarr" else file_format not in (None, "picture")
    except OSError:
        return False


def make_natural_sort_key(path: Path) -> list[int | str]:
    """A sort key that puts 2 before 10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def get_patient_key(attributes: dict[str, str]) -> tuple[str, ...]:
    """The DICOM attributes that identify a patient. UIDs may be empty, so they cannot separate patients."""
    return tuple(attributes.get(keyword, "").rstrip("^ ") for keyword in _PATIENT_KEYWORDS)


def walk_directories(top: Path, skip: Path | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each directory under `top` with its file names, except hidden directories and results.

    A Zarr store is listed with no file names.
    """
    for parent, directory_names, file_names in os.walk(top):
        if parent == str(skip) or ("summary.json" in file_names and "frames.csv" in file_names):
            directory_names.clear()
        elif any(name in file_names for name in ROOT_FILES):
            directory_names.clear()
            yield parent, []
        else:
            directory_names[:] = [name for name in directory_names if not name.startswith(".")]
            yield parent, file_names


def find_inputs(directory: str | os.PathLike[str]) -> list[Path]:
    """Every input under `directory`, readable or not. A directory of one volume per file is one input."""
    inputs: list[Path] = []
    for parent_name, file_names in walk_directories(top := Path(directory)):
        parent = Path(parent_name)
        if echoxflow.is_store(parent):
            inputs += filter(echoxflow.has_volumes, [parent])
        elif parent != top and is_single_input(parent):
            inputs.append(parent)
        else:
            inputs += filter(is_input, map(parent.joinpath, file_names))
    return sorted(inputs, key=make_natural_sort_key)


def is_single_input(directory: Path) -> bool:
    """Whether a directory's files belong together, as the volumes of a loop or the slices of a volume."""
    try:
        return sum(map(is_input, directory.iterdir())) > 2 and open_directory(directory).count > 0
    except NotSingleLoopError, LocalFaultError, OSError:
        return False
    except InputError:
        return True


def open_directory(directory: Path, *, check_continuity: bool = True) -> RawRecording:
    if echoxflow.is_store(directory):
        return echoxflow.open_echoxflow(directory)
    paths = sorted(filter(is_input, directory.iterdir()), key=make_natural_sort_key)
    only_slices = "it holds single 2D slices or clips, not volumes. Export the loop as 3D volumes instead."
    if not paths:
        has_pictures = any(
            path.is_file() and detect_format(path) == "picture" for path in directory.iterdir()
        )
        raise NotSingleLoopError(
            only_slices if has_pictures else "there is no recording directly in this directory."
        )
    volumes = []
    for path in paths:
        try:
            with wrap_read_errors(Path(path.name)):
                recording = open_file(path)
        except NotVolumetricError:
            continue
        except LocalFaultError:
            raise
        except InputError as error:
            raise NotSingleLoopError(str(error)) from None
        if recording.count > 1 and len(paths) > 1:
            raise NotSingleLoopError(f"it holds several recordings, such as {path.name}. {_BATCH_REMEDY}")
        # A loader may hold a scratch file, so each volume of a long loop is opened again when it is read.
        volumes.append(_VolumeFile(path, recording if len(paths) == 1 else _reopen_on_load(path, recording)))
    if not volumes:
        raise InputError(only_slices)
    if len(volumes) < len(paths):
        raise NotSingleLoopError(f"it mixes volumes with 2D images. {_BATCH_REMEDY}")
    return volumes[0].recording if len(volumes) == 1 else _join_volumes(volumes, check_continuity)


def _reopen_on_load(path: Path, recording: RawRecording) -> RawRecording:
    shape = recording.shape

    def load(index: int) -> np.ndarray:
        with wrap_read_errors(Path(path.name)):
            return open_file(path).load(index).reshape(shape)

    return replace(recording, load=load)


def _join_volumes(volumes: list[_VolumeFile], check_continuity: bool) -> RawRecording:
    first_path, first = volumes[0]
    check_size(len(volumes), first.shape, first.dtype)
    series_key = _get_series_key(volumes[0])
    for volume in volumes:
        if _get_series_key(volume) != series_key or not _have_same_grid(volume.recording, first):
            raise _create_join_error(volume.path, first_path, "their patient, series, name or grid differs")
    if first.attributes:
        volumes, numbers, times_s = _sort_instances(volumes)
    else:
        if check_continuity and _NUMBERED_PATIENT.search(series_key[0]):
            raise _create_join_error(first_path, volumes[1].path, "their names number patients")
        numbers = np.array([_parse_last_number(path.name) for path, _ in volumes])
        times_s = _get_stated_times(volumes)
    # A series is the sender's statement that the volumes belong together. The measures still detect a jump.
    if check_continuity and "SeriesInstanceUID" not in first.attributes:
        _check_continuity(volumes)
    recordings = [volume.recording for volume in volumes]
    notes = tuple(dict.fromkeys(note for recording in recordings for note in recording.context.notes))
    return replace(
        recordings[0],
        format=f"directory of {first.format}",
        count=len(recordings),
        load=lambda index: recordings[index].load(0),
        times_s=times_s,
        frame_numbers=numbers,
        context=replace(recordings[0].context, notes=notes),
    )


def _create_join_error(first: Path, second: Path, cause: str) -> NotSingleLoopError:
    return NotSingleLoopError(
        f"{first.name} and {second.name} are not volumes of one loop: {cause}. {_BATCH_REMEDY}"
    )


def _get_series_key(volume: _VolumeFile) -> tuple[str, ...]:
    """What the files of one loop share: a patient and a series, or else a name without its last number."""
    if attributes := volume.recording.attributes:
        return attributes.get("SeriesInstanceUID", ""), *get_patient_key(attributes)
    return (_LAST_NUMBER.sub("#", volume.path.name),)


def _parse_last_number(name: str) -> float:
    match = _LAST_NUMBER.search(name)
    return float(match[0]) if match else 0.0


def _have_same_grid(first: RawRecording, second: RawRecording) -> bool:
    steps_mm = [np.nan if each.steps_mm is None else each.steps_mm for each in (first, second)]
    return (
        (first.shape, first.dtype) == (second.shape, second.dtype)
        and np.allclose(steps_mm[0], steps_mm[1], atol=1e-4, equal_nan=True)
        and np.allclose(first.origin_mm, second.origin_mm, atol=1e-2)
    )


def _check_continuity(volumes: list[_VolumeFile]) -> None:
    """Raise if consecutive volumes show different anatomy. The measures detect later jumps in a long loop."""
    from stream_lv.core.signature import BLOCKS_PER_AXIS, compute_dissimilarity, compute_signature

    first = volumes[0].recording
    if min(first.shape) < 2 * BLOCKS_PER_AXIS:  # too small to show anatomy
        return
    arrays = (
        each.load(0).astype(first.dtype.newbyteorder("=")) for _, each in volumes[:_MAX_CHECKED_VOLUMES]
    )
    signatures = np.array([compute_signature(Frame(voxels, None, Geometry((1, 1, 1)))) for voxels in arrays])
    lag_1, lag_2 = (compute_dissimilarity(signatures[lag:], signatures[:-lag]) for lag in (1, 2))
    # Fast motion changes the image more, but then volumes differ more the further apart they are.
    is_ordered = len(volumes) >= _MIN_VOLUMES_FOR_LAG_RATIO and lag_1.mean() < _MAX_LAG_RATIO * lag_2.mean()
    motion_limit = min(2 * np.median(lag_1), _MAX_DISSIMILARITY) if is_ordered else 0
    index = int(lag_1.argmax())
    if lag_1[index] > max(_CONTINUOUS_DISSIMILARITY, motion_limit):
        raise _create_join_error(volumes[index].path, volumes[index + 1].path, "the images are discontinuous")


def _get_stated_times(volumes: list[_VolumeFile]) -> np.ndarray | None:
    """The time that each file states for its one frame, if those increase."""
    times_s = np.array([np.nan if each.times_s is None else each.times_s[0] for _, each in volumes])
    return times_s if (np.diff(times_s) > 0).all() else None


def _sort_instances(volumes: list[_VolumeFile]) -> tuple[list[_VolumeFile], np.ndarray, np.ndarray | None]:
    """DICOM volumes sorted by number and time and without duplicates, with their numbers and times."""
    from stream_lv.files.dicom import get_instance_number, get_instance_time_s

    by_position: dict[tuple[int, float, int], _VolumeFile] = {}
    for index, volume in enumerate(volumes):
        attributes = volume.recording.attributes
        time_s = get_instance_time_s(attributes, volumes[0].recording.attributes)
        position = (get_instance_number(attributes) or 0, time_s or 0.0, 0)
        existing = by_position.get(position)
        if existing and not np.array_equal(existing.recording.load(0), volume.recording.load(0)):
            position = (*position[:2], index)
        by_position.setdefault(position, volume)
    positions = sorted(by_position)
    volumes = [by_position[position] for position in positions]
    return volumes, np.array([position[0] for position in positions]), _get_instance_times(volumes)


def _get_instance_times(volumes: list[_VolumeFile]) -> np.ndarray | None:
    """From the first source whose times increase. Failing that, timestamps that may be coarse."""
    from stream_lv.files.dicom import get_instance_time_s, parse_timestamp

    instances = [volume.recording.attributes for volume in volumes]
    instance_times_s = np.array([get_instance_time_s(each, instances[0]) for each in instances], float)
    trigger_times_s = np.array([each.get("TriggerTime") for each in instances], float) / 1000
    for times_s in (instance_times_s, _get_stated_times(volumes), trigger_times_s):
        if times_s is not None and (np.diff(times_s) > 0).all():
            return times_s
    if not np.isnan(instance_times_s).any():
        return instance_times_s
    timestamps = [parse_timestamp(each.get("AcquisitionDateTime", "")) for each in instances]
    times_s = np.array([timestamp and timestamp.timestamp() for timestamp in timestamps], float)
    return times_s - times_s[0] if np.ptp(times_s) > 0 else None
