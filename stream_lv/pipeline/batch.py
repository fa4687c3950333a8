"""Tracking every recording of a study, and resuming an interrupted run."""

import itertools
import json
import re
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_lv import __version__, files
from stream_lv.core.frame import Triple
from stream_lv.errors import InputError
from stream_lv.pipeline.batch_case import (
    BatchCase,
    CaseOptions,
    Row,
    has_input_changed,
    make_failure_row,
    make_result_row,
    track_case,
)
from stream_lv.pipeline.batch_table import OWN_OPTIONS_NOTE, SEGMENT_TABLE, TABLE, write_batch_tables
from stream_lv.pipeline.case_metadata import CaseMetadata, read_case_table
from stream_lv.pipeline.config import find_node_by_type
from stream_lv.results.source import find_source, redact_settings, save_location
from stream_lv.results.stored import has_result, read_document
from stream_lv.results.tables import wrap_write_errors
from stream_lv.runtime.distributed.compatibility import find_setting_differences
from stream_lv.runtime.distributed.worker_pools import WorkerPool, get_future_result
from stream_lv.runtime.graph import Graph

_NOTICE_TOKEN = ".compile-notice"
_SUFFIX = re.compile(r"(\.seq)?\.(nrrd|nhdr|nii|nii\.gz|dcm|mha|mhd|vol|zarr|zarr\.zip)$", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOverrides:
    """The overrides for every input that has no options of its own."""

    spacing_mm: Triple | None = None
    frame_rate: float | None = None


class Batch:
    """One study's inputs and their result directories.

    Attributes
    ----------
    rows
        By the input's path within the study. The status is a summary's, or `failed`, or `pending`.
    """

    def __init__(
        self,
        study: Path,
        output_directory: Path,
        graph: Graph,
        overrides: ReadOverrides,
        force: bool = False,
        case_table: Path | None = None,
    ) -> None:
        if not study.is_dir():
            raise InputError(f"{study} is not a directory. Use `stream-lv track` for one recording")
        self._study, self._output_directory = study.resolve(), output_directory.resolve()
        self._settings, self._recorder = graph.describe(), find_node_by_type(graph, "recorder")
        recorder = self._settings[self._recorder]
        self._options = CaseOptions(recorder["ed_frame"], recorder["es_frame"], **vars(overrides))
        inputs = {
            path.relative_to(self._study).as_posix(): path
            for path in files.find_inputs(self._study)
            if not self._is_output(path) and path != (case_table and case_table.resolve())
        }
        if not inputs:
            raise InputError(f"there are no recordings under {study}")
        metadata = read_case_table(case_table, inputs) if case_table else {}
        self.rows: dict[str, Row] = {}
        self._cases: dict[str, BatchCase] = {}
        output_directory.mkdir(parents=True, exist_ok=True)
        finished, reserved_names = self._scan_results(inputs)
        for name, path in inputs.items():
            directory_name = finished.get(name) or _make_unique_directory_name(name, reserved_names)
            self.rows[name] = {"input": name, "result": directory_name, "status": "pending"}
            directory = self._output_directory / directory_name
            self._cases[name] = BatchCase(
                name, path, directory, self._options, metadata=metadata.get(name, CaseMetadata())
            )
            if name in finished:
                self._adopt_result(name, force)

    @property
    def pending(self) -> list[str]:
        return [name for name, row in self.rows.items() if row["status"] == "pending"]

    def run(self, workers: WorkerPool) -> Iterator[Row]:
        """Track the pending cases, and yield each row as it is completed."""
        queue = self.pending[::-1]
        running: dict[Future, BatchCase] = {}
        with wrap_write_errors(self._output_directory):
            (notice_token := self._output_directory / _NOTICE_TOKEN).touch()
        try:
            while queue or running:
                for _ in range(min(len(queue), 2 * workers.count_slots() + 1 - len(running))):
                    case = self._cases[queue.pop()]
                    tables = json.dumps(self._get_case_settings(case))
                    running[workers.submit(track_case, __version__, tables, case, notice_token)] = case
                for future in wait(running, 1.0, FIRST_COMPLETED).done:
                    yield self._finish_case(
                        running.pop(future),
                        make_failure_row("its worker process died, perhaps out of memory")
                        if workers.is_worker_failure(future)
                        else get_future_result(future, "a worker"),
                    )
        finally:
            notice_token.unlink(missing_ok=True)

    def write_tables(self) -> None:
        write_batch_tables(self._output_directory, self.rows.values())

    def _is_output(self, path: Path) -> bool:
        directory = self._output_directory
        is_table = path in (directory / TABLE, directory / SEGMENT_TABLE)
        return is_table or (self._study in directory.parents and directory in path.parents)

    def _get_case_settings(self, case: BatchCase) -> dict[str, Any]:
        named_frames = {"ed_frame": case.options.ed_frame, "es_frame": case.options.es_frame}
        return self._settings | {self._recorder: self._settings[self._recorder] | named_frames}

    def _scan_results(self, inputs: dict[str, Path]) -> tuple[dict[str, str], set[str]]:
        """The directory name of each input that has a result, and the names that a new result may not take.

        A result from `track` is matched by its source, unless the input also has one from a batch.
        """
        names = {path.resolve(): name for name, path in inputs.items()}
        finished: dict[str, str] = {}
        reserved_names = {TABLE, SEGMENT_TABLE}
        for entry in sorted(self._output_directory.iterdir()):
            if has_result(entry):
                reserved_names.add(entry.name.lower())
                document = read_document(entry)
                if document.batch:
                    finished[document.batch.input] = entry.name
                elif document.source:
                    finished.setdefault(names.get(find_source(document.source, entry).path, ""), entry.name)
            elif not entry.is_dir() or self._output_directory == self._study:
                reserved_names.add(entry.name.lower())
        return finished, reserved_names

    def _adopt_result(self, name: str, force: bool) -> None:
        """Keep an existing result's own options and metadata. Without `force`, also fill in its row."""
        case = self._cases[name]
        document = read_document(case.directory)
        stored_options = CaseOptions.from_document(document)
        stored_metadata = CaseMetadata(document.label, document.patient_overrides)
        has_own_options = document.batch is None or document.batch.own
        has_own_values = has_own_options or stored_metadata != CaseMetadata()
        if has_own_values and not (force and has_input_changed(case.path, document)):
            case = replace(case, metadata=case.metadata.with_defaults(stored_metadata))
            if has_own_options:
                case = replace(case, options=stored_options, has_own_options=True)
            self._cases[name] = case
        if force:
            return
        keys = find_setting_differences(
            redact_settings(document.settings), redact_settings(self._get_case_settings(case))
        )
        keys += stored_options.list_differences(case.options)
        keys += ["its row in --cases"] * (case.metadata != stored_metadata)
        if keys:
            raise InputError(
                f"{case.directory} was made with other settings ({', '.join(keys[:5])}). "
                "Choose another --out, or add --force to track everything again"
            )
        if has_input_changed(case.path, document):
            cause = f"the input has changed since. Remove {case.directory.name} to track it again"
            self._update_row(case, make_failure_row(cause))
        else:
            self._update_row(case, make_result_row(case.directory))

    def _finish_case(self, case: BatchCase, columns: Row) -> Row:
        if not has_result(case.directory):
            columns["result"] = ""
        elif columns["status"] == "failed":
            columns["notes"] = "the earlier result is unchanged"
        elif record := read_document(case.directory).source:  # a remote worker has its own state directory
            save_location(record, case.directory, case.path)
        return self._update_row(case, columns)

    def _update_row(self, case: BatchCase, columns: Row) -> Row:
        """Complete a row, with a note of the options in which the case differs from the batch."""
        row = self.rows[case.name]
        row |= {"label": case.metadata.label} | columns
        if keys := case.options.list_differences(self._options):
            row["notes"] = "; ".join(filter(None, [OWN_OPTIONS_NOTE + ", ".join(keys), row.get("notes")]))
        return row


def _make_unique_directory_name(name: str, reserved_names: set[str]) -> str:
    """A printable name like the input's, unique also on file systems that ignore case."""
    characters = (each if each.isprintable() and each != "/" else "_" for each in _SUFFIX.sub("", name))
    stem = "".join(characters)[-60:].strip(". ") or "recording"
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    chosen = next(candidate for candidate in candidates if candidate.lower() not in reserved_names)
    reserved_names.add(chosen.lower())
    return chosen
