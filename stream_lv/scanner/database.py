"""The listener's durable state in SQLite: its events, the outcome of each input, and undelivered reports."""

import json
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stream_lv.errors import InputError
from stream_lv.scanner.ingest_log import INGEST_LOG, IngestEvent, read_events, write_events
from stream_lv.scanner.logger import log

_SCHEMA_VERSION = 1
_SCHEMA = (
    "CREATE TABLE events (time, input, version, outcome, result, status, detail)",
    "CREATE TABLE inputs (name PRIMARY KEY, version, outcome, detail, attempt_count)",
    # `staged` is set from just before a result directory is renamed until its event is recorded.
    "CREATE TABLE results (name PRIMARY KEY, patient_digest, staged)",
    "CREATE TABLE deliveries (result PRIMARY KEY, attributes, report, attempt_count, error, due_s)",
)
_INSERT_DELIVERY = "REPLACE INTO deliveries VALUES (?, ?, NULL, 0, '', 0)"


class InputState(NamedTuple):
    """`attempt_count` is the number of consecutive failures."""

    outcome: str | None = None
    detail: str = ""
    attempt_count: int = 0


class Delivery(NamedTuple):
    """A report that the PACS has not acknowledged.

    Attributes
    ----------
    attributes
        The source's DICOM attributes as JSON. None for a delivery that was migrated from `listen.csv`.
    report
        The DICOM SR file, stored before the first attempt, so that every attempt sends the same UID.
    due_s
        The Unix time of the next attempt.
    """

    result: str
    attributes: str | None
    report: bytes | None
    attempt_count: int
    error: str
    due_s: float


class ListenerDatabase:
    """Thread-safe. Each method is one transaction, after which its events are exported to `listen.csv`."""

    def __init__(self, output_directory: Path) -> None:
        self._log_path, self._lock = output_directory / INGEST_LOG, threading.RLock()
        self._exported_count: int | None = None
        self.path = path = output_directory / ".state" / "listen.sqlite"
        path.parent.mkdir(mode=0o700, exist_ok=True)  # undelivered reports hold patient data
        for directory in path.parent.glob("outgoing-*"):
            shutil.rmtree(directory)
        try:
            self._connection = sqlite3.connect(path, check_same_thread=False, autocommit=True)
            self._connection.execute("PRAGMA secure_delete = ON")
            self._connection.autocommit = False
            with self._transaction():
                (version,) = self._query_one("PRAGMA user_version")
                if version > _SCHEMA_VERSION:
                    raise InputError(
                        f"{path} has version {version}, from a later stream-lv. Upgrade this one"
                    )
                if version == 0:
                    self._create_schema()
                self._connection.execute("UPDATE deliveries SET due_s = 0")
        except sqlite3.Error as error:
            raise InputError(f"cannot open the listener's database {path}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def get_input_state(self, name: str, version: str) -> InputState:
        query = "SELECT outcome, detail, attempt_count FROM inputs WHERE name = ? AND version = ?"
        return InputState(*self._query_one(query, name, version))

    def record_event(self, event: IngestEvent) -> None:
        """A failure that repeats the previous one is counted, and gets no row."""
        with self._transaction():
            self._insert_event(event)

    def get_patient_digest(self, result: str) -> str | None:
        """None for a result that predates the database."""
        return next(iter(self._query_one("SELECT patient_digest FROM results WHERE name = ?", result)), None)

    def stage_result(
        self, event: IngestEvent, patient_digest: str, attributes: dict[str, str] | None
    ) -> None:
        """Store what `commit_result` records. With `attributes`, that includes a delivery."""
        with self._transaction():
            staged = json.dumps([event, attributes])
            self._connection.execute(
                "REPLACE INTO results VALUES (?, ?, ?)", (event.result, patient_digest, staged)
            )

    def list_staged_results(self) -> list[str]:
        with self._transaction():
            return [
                name for (name,) in self._connection.execute("SELECT name FROM results WHERE staged NOTNULL")
            ]

    def commit_result(self, name: str) -> IngestEvent:
        with self._transaction():
            row, attributes = json.loads(
                self._query_one("SELECT staged FROM results WHERE name = ?", name)[0]
            )
            self._insert_event(event := IngestEvent(*row))
            self._connection.execute("UPDATE results SET staged = NULL WHERE name = ?", [name])
            if attributes:
                self._connection.execute(_INSERT_DELIVERY, (name, json.dumps(attributes)))
        return event

    def discard_result(self, name: str) -> None:
        with self._transaction():
            self._connection.execute("DELETE FROM results WHERE name = ?", [name])

    def get_next_delivery(self) -> Delivery | None:
        row = self._query_one("SELECT * FROM deliveries ORDER BY due_s, rowid LIMIT 1")
        return Delivery(*row) if row else None

    def update_delivery(self, delivery: Delivery, event: IngestEvent | None = None) -> None:
        with self._transaction():
            self._connection.execute("REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?)", delivery)
            if event:
                self._insert_event(event)

    def remove_delivery(self, delivery: Delivery, event: IngestEvent) -> None:
        with self._transaction():
            self._connection.execute("DELETE FROM deliveries WHERE result = ?", [delivery.result])
            self._insert_event(event)

    def _query_one(self, query: str, *parameters: str) -> tuple[Any, ...]:
        with self._lock:
            return next(iter(self._connection.execute(query, parameters).fetchall()), ())

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            with self._connection:
                yield
            self._export_events()

    def _insert_event(self, event: IngestEvent) -> None:
        if event.outcome in ("analysed", "duplicate", "refused", "failed"):
            previous, failed = self.get_input_state(event.input, event.version), event.outcome == "failed"
            state = InputState(event.outcome, event.detail, previous.attempt_count + 1 if failed else 0)
            self._connection.execute("REPLACE INTO inputs VALUES (?, ?, ?, ?, ?)", (*event[1:3], *state))
            is_stream = event.input.startswith("igtl://")  # each of its failures is a different segment's
            if failed and previous[:2] == state[:2] and not is_stream:
                return
        self._connection.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", event)

    def _create_schema(self) -> None:
        """Also migrates an output directory whose only state is `listen.csv`."""
        for statement in (*_SCHEMA, f"PRAGMA user_version = {_SCHEMA_VERSION}"):
            self._connection.execute(statement)
        for event in read_events(self._log_path) if self._log_path.exists() else ():
            self._insert_event(event)
            if event.outcome == "not sent":
                self._connection.execute(_INSERT_DELIVERY, (event.input, None))
            elif event.outcome == "sent":
                self._connection.execute("DELETE FROM deliveries WHERE result = ?", [event.input])
        # Such a log does not distinguish local faults from bad input, so its refused objects are read again.
        self._connection.execute("DELETE FROM inputs WHERE outcome = 'refused' AND name LIKE '.received/%'")

    def _export_events(self) -> None:
        """Append the new events. The first export, and the one after a failure, rewrites the whole file."""
        (count,) = self._query_one("SELECT coalesce(max(rowid), 0) FROM events")
        if count == (self._exported_count or 0):
            return
        start, self._exported_count = self._exported_count if self._log_path.exists() else None, None
        rows = self._connection.execute("SELECT * FROM events WHERE rowid > ? ORDER BY rowid", [start or 0])
        path = self._log_path if start else self._log_path.with_name(f".{INGEST_LOG}.part")
        try:
            write_events(path, map(IngestEvent._make, rows), append=bool(start))
            path.replace(self._log_path)
            self._exported_count = count
        except OSError as error:
            log.warning("cannot write %s: %s", INGEST_LOG, error)
