"""`listen.csv`: the export of the listener's events."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from stream_lv.core.text import escape_control_characters, escape_csv_text

INGEST_LOG = "listen.csv"

IngestOutcome = Literal["analysed", "duplicate", "refused", "failed", "turned away", "sent", "not sent"]


class IngestEvent(NamedTuple):
    """One row. docs/live.md defines the columns."""

    time: str
    input: str
    version: str
    outcome: str
    result: str
    status: str
    detail: str


def write_events(path: Path, events: Iterable[IngestEvent], *, append: bool = False) -> None:
    with path.open("a" if append else "w", newline="", encoding="utf-8-sig") as file:  # Excel needs the BOM
        writer = csv.writer(file)
        if not append:
            writer.writerow(IngestEvent._fields)
        writer.writerows(map(escape_csv_text, event) for event in events)


def read_events(path: Path) -> Iterator[IngestEvent]:
    """The rows of a log that has no database. Its file names may not be UTF-8, and its last row cut short."""
    with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        for row in csv.reader(file):
            if len(row) == len(IngestEvent._fields) and tuple(row) != IngestEvent._fields:
                yield IngestEvent(*map(escape_control_characters, row))
