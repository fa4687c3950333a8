"""Find labeled recordings on disk."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from stream_lv import files
from stream_lv.core.frame import Frame
from stream_lv.errors import InputError
from stream_lv.evaluate import ground_truth, label_files
from stream_lv.evaluate.echoxflow_truth import find_annotated_store, load_mesh_truth
from stream_lv.evaluate.ground_truth import GroundTruth, LabelValues, TriangleMesh, WallMeshes
from stream_lv.evaluate.label_files import CETUS_TIMES_SUFFIX, get_stem
from stream_lv.files.directories import make_natural_sort_key
from stream_lv.files.echoxflow import is_store
from stream_lv.results import audit_log, layout
from stream_lv.results.stored import load

_PHASE_NAME = re.compile(r"(?P<name>.+)_(?P<phase>ED|ES)", re.IGNORECASE)
_CETUS_NAME = re.compile(r"patient[0-9]+_E[DS]", re.IGNORECASE)
_LAYOUTS = (
    "Labels lie beside NAME as NAME.truth.npz, NAME.labels.npz or NAME_gt, in labels/ beside images/, in an "
    "EchoXFlow store, or in an accepted result. For one recording, name them with --labels."
)


@dataclass(frozen=True, eq=False)
class LabelledRecording:
    """A recording with its ground truth. `phases` names each frame "ED" or "ES" if it is not a loop."""

    frames: Sequence[Frame]
    truth: GroundTruth
    phases: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class EvaluationCase:
    """A labeled recording that is not read until it is opened."""

    name: str
    open: Callable[[], LabelledRecording]


def find_cases(
    paths: Sequence[Path], labels: Path | None = None, values: LabelValues | None = None, **read_options: Any
) -> list[EvaluationCase]:
    """The labeled recordings that `paths` are, or that lie under them.

    `labels` belongs to a single recording. `read_options` are passed to `stream_lv.read`.
    """
    finder = _CaseFinder(values or LabelValues(), read_options)
    for path in (*paths, *filter(None, [labels])):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if labels:
        if len(paths) > 1:
            raise InputError("--labels belongs to one recording, but several were given")
        return [EvaluationCase(_get_case_name(paths[0]), partial(finder.open_case, [(paths[0], labels)]))]
    cases: list[EvaluationCase] = []
    for path in paths:
        if not (found := list(finder.find_at(path))):
            raise InputError(f"no labelled recording was found at {path}. {_LAYOUTS}")
        cases += found
    if finder.unaccepted_count:
        logging.getLogger(__name__).warning(
            "Skipped %d result(s) that are not accepted.", finder.unaccepted_count
        )
    name_counts: Counter[str] = Counter()
    for index, case in enumerate(cases):
        name_counts[key := case.name.lower()] += 1
        if name_counts[key] > 1:
            cases[index] = replace(case, name=f"{case.name} ({name_counts[key]})")
    return cases


def _get_case_name(path: Path) -> str:
    return get_stem(path) or path.resolve().name


class _CaseFinder:
    def __init__(self, values: LabelValues, read_options: dict[str, Any]) -> None:
        self._values, self._read_options = values, read_options
        self.unaccepted_count = 0

    def find_at(self, path: Path) -> Iterator[EvaluationCase]:
        if is_store(path):
            yield from list(self._find_in_store(path)) or self._find_linked_meshes(path)
        elif path.is_dir():
            yield from self._find_in_tree(path)
        else:
            yield from self._find_in_files([path])

    def _find_in_tree(self, top: Path) -> Iterator[EvaluationCase]:
        for parent, directory_names, file_names in os.walk(top):
            directory = Path(parent)
            is_result = layout.SUMMARY in file_names and layout.FRAMES in file_names
            if is_result or is_store(directory):
                directory_names.clear()
                yield from self._find_in_result(directory) if is_result else self._find_in_store(directory)
                continue
            directory_names[:] = sorted(
                (name for name in directory_names if not name.startswith(".")),
                key=lambda name: make_natural_sort_key(Path(name)),
            )
            paths = sorted(
                (directory / name for name in file_names if name[0] != "."), key=make_natural_sort_key
            )
            yield from self._find_in_files(paths)
            for path in paths:
                if path.name.endswith(CETUS_TIMES_SUFFIX):
                    name = path.name.removesuffix(CETUS_TIMES_SUFFIX)
                    yield EvaluationCase(name, partial(self._open_cetus_loop, path))
                elif is_store(path):
                    yield from self._find_in_store(path)

    def _find_in_files(self, paths: list[Path]) -> Iterator[EvaluationCase]:
        """The cases among the files of one directory. NAME_ED and NAME_ES form one case."""
        if not paths:
            return
        find_labels = label_files.create_label_finder(paths[0].absolute().parent)
        groups: dict[str, dict[str, tuple[Path, Path]]] = {}
        for path in paths:
            if (stem := get_stem(path)) and (labels := find_labels(stem)):
                match = _PHASE_NAME.fullmatch(stem) if labels.suffix != ".npz" else None
                name, phase = (match["name"], match["phase"].upper()) if match else (path.name, "")
                groups.setdefault(name, {})[phase] = (path, labels)
        for name, group in groups.items():
            phases = tuple(sorted(filter(None, group)))
            pairs = [group[phase] for phase in sorted(group)]
            yield EvaluationCase(
                name if phases else str(get_stem(Path(name))), partial(self.open_case, pairs, phases)
            )

    def _find_in_store(self, mesh_path: Path) -> Iterator[EvaluationCase]:
        try:
            if volume_path := find_annotated_store(mesh_path):
                yield EvaluationCase(
                    _get_case_name(volume_path), partial(self.open_case, [(volume_path, mesh_path)])
                )
        except InputError as error:  # reported as this case's status, so that the others are still scored
            yield EvaluationCase(_get_case_name(mesh_path), partial(_raise_error, error))

    def _find_linked_meshes(self, volume_path: Path) -> Iterator[EvaluationCase]:
        volume_path = Path(os.path.abspath(volume_path))
        for sibling in sorted(filter(is_store, volume_path.parent.iterdir())):
            with suppress(InputError):
                if find_annotated_store(sibling) == volume_path:
                    yield from self._find_in_store(sibling)

    def _find_in_result(self, directory: Path) -> Iterator[EvaluationCase]:
        if audit_log.read_review(directory).state == "accepted":
            yield EvaluationCase(directory.resolve().name, partial(_open_accepted_result, directory))
        else:
            self.unaccepted_count += 1

    def open_case(self, pairs: list[tuple[Path, Path]], phases: tuple[str, ...] = ()) -> LabelledRecording:
        """Open (image, label) files: one pair for a loop, or one for each of `phases`."""
        is_cetus = bool(_CETUS_NAME.fullmatch(get_stem(pairs[0][0]) or ""))
        read: Callable[..., files.Recording] = partial(
            files.read, tiny_spacing_is_meters=is_cetus, **self._read_options
        )
        recordings = [read(image_path) for image_path, _ in pairs]
        first, label_path = recordings[0], pairs[0][1]
        if is_store(label_path):
            return LabelledRecording(first, load_mesh_truth(label_path, first), (), first.notes)
        if label_path.suffix == ".npz":
            truth = ground_truth.load_archive_truth(label_path, first, self._values)
            if label_path.name.endswith(".labels.npz") and len(truth.walls) == len(first) <= 2:
                phases, truth = (
                    ("ED", "ES")[: len(first)],
                    replace(truth, ed_frame=0, es_frame=len(first) - 1),
                )
            return LabelledRecording(first, truth, phases, first.notes)
        truths = [
            ground_truth.build_truth_from_labels(
                label_files.align_labels(read(path, trust_header=True), images), self._values
            )
            for (_, path), images in zip(pairs, recordings, strict=True)
        ]
        if not phases or len(first) > 1:
            return LabelledRecording(first, truths[0], ("ED",) if len(first) == 1 else (), first.notes)
        walls = {index: truth.walls[0] for index, truth in enumerate(truths)}
        atria = {index: truth.atria[0] for index, truth in enumerate(truths) if truth.atria}
        frames = [replace(recording[0], time_s=None) for recording in recordings]
        return LabelledRecording(
            frames, GroundTruth(0, len(frames) - 1, walls, atria=atria), phases, first.notes
        )

    def _open_cetus_loop(self, times_path: Path) -> LabelledRecording:
        recording = files.read(times_path.parent, tiny_spacing_is_meters=True, **self._read_options)
        return LabelledRecording(recording, label_files.load_cetus_truth(times_path), (), recording.notes)


def _raise_error(error: InputError) -> LabelledRecording:
    raise error


def _open_accepted_result(directory: Path) -> LabelledRecording:
    """The surfaces that a reader accepted at ED and ES, with any corrections."""
    stored = load(audit_log.get_current_directory(directory))
    walls, positions = {}, stored.results.positions
    for frame_index in (stored.document.ed_frame, stored.document.es_frame):
        if frame_index is None or frame_index not in positions:
            continue
        result = stored.results[positions[frame_index]]
        if result.endo is not None:
            epi = None if result.epi is None else TriangleMesh(result.epi.vertices, result.epi.faces)
            walls[frame_index] = WallMeshes(TriangleMesh(result.endo.vertices, result.endo.faces), epi)
    if not walls:
        raise InputError(f"{directory} is accepted, but has no surface at ED or ES to use as a label.")
    images, indices = stored.images(), list(walls)
    note = "The labels are the tracker's own surfaces, as a reader corrected and accepted them."
    phases = ("ED",) if len(images) == 1 else ()
    return LabelledRecording(
        images, GroundTruth(indices[0], indices[-1], walls), phases, (*images.notes, note)
    )
