"""A batch's tables: a row for each input, and a row for each segment of each result."""

import csv
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from stream_lv.core.summary import SegmentSummary
from stream_lv.pipeline.batch_case import NUMERIC_COLUMNS, Row, make_result_row
from stream_lv.results.audit_log import get_current_directory
from stream_lv.results.stored import read_document
from stream_lv.results.tables import escape_row, write_table

TABLE = "batch.csv"
SEGMENT_TABLE = "batch-segments.csv"
COLUMNS = (
    *("input", "result", "status", *NUMERIC_COLUMNS),
    *("corrected", "reasons", "notes", "label", "review", "reader"),
)
SEGMENT_COLUMNS = (
    *("input", "result", "label", "status", "segments_oriented"),
    *(key for key in SegmentSummary.model_fields if key != "volume_ml"),
)
OWN_OPTIONS_NOTE = "tracked with its own "

_refresh_lock = threading.Lock()


def write_batch_tables(output_directory: Path, rows: Iterable[Row]) -> None:
    rows = list(rows)
    write_table(output_directory / TABLE, COLUMNS, map(escape_row, rows))
    segment_rows = (
        segment_row
        for row in rows
        if row["status"] not in ("pending", "failed")
        for segment_row in _make_segment_rows(output_directory / row["result"], row)
    )
    write_table(output_directory / SEGMENT_TABLE, SEGMENT_COLUMNS, segment_rows)


def _make_segment_rows(directory: Path, case_row: Row) -> Iterator[Row]:
    document = read_document(get_current_directory(directory))
    case_columns = {key: case_row.get(key) for key in ("input", "result", "label", "status")}
    case_columns["segments_oriented"] = "yes" if document.segments_oriented else "no"
    return (escape_row(case_columns | segment.to_json()) for segment in document.segments)


def refresh_batch_row(result_directory: Path) -> None:
    """Update a result's rows in the tables beside it. Nothing happens if no batch lists the result."""
    directory = result_directory.resolve()
    table_path, segment_path = directory.parent / TABLE, directory.parent / SEGMENT_TABLE
    name = escape_row({"result": directory.name})["result"]
    with _refresh_lock, suppress(FileNotFoundError, UnicodeError):
        columns, rows = _read_table(table_path)
        row = next((row for row in rows if row.get("result") == name and row.get("frames")), None)
        if row is None:
            return
        update = make_result_row(directory)
        if (first_note := (row.get("notes") or "").partition("; ")[0]).startswith(OWN_OPTIONS_NOTE):
            update["notes"] = "; ".join(filter(None, [first_note, update["notes"]]))
        row |= escape_row(update)
        write_table(table_path, list(dict.fromkeys([*columns, *COLUMNS])), rows)
        columns, segment_rows = _read_table(segment_path)
        positions = [n for n, each in enumerate(segment_rows) if each.get("result") == name]
        start = positions[0] if positions else len(segment_rows)
        segment_rows = [each for each in segment_rows if each.get("result") != name]
        segment_rows[start:start] = _make_segment_rows(directory, row)
        write_table(segment_path, columns, segment_rows)


def _read_table(path: Path) -> tuple[list[str], list[Row]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        return list(reader.fieldnames or ()), list(reader)
