"""Delivers each result's DICOM SR to a PACS, with retries that continue across restarts."""

import json
import sqlite3
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_lv.results.export import writers
from stream_lv.results.stored import load
from stream_lv.scanner.database import Delivery
from stream_lv.scanner.dicom.sender import send_files
from stream_lv.scanner.logger import log
from stream_lv.scanner.output_directory import OutputDirectory, log_event
from stream_lv.scanner.scheduler import format_error
from stream_lv.scanner.settings import ListenSettings

_POLL_INTERVAL_S = 0.2


class PacsDeliveryQueue:
    """Sends the database's deliveries on its own thread, so that a slow PACS delays no analysis."""

    def __init__(self, url: str, output: OutputDirectory, settings: ListenSettings) -> None:
        self._url, self._output, self._settings = url, output, settings
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pacs", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Send the reports that are due, up to the first failure. The next start sends the rest."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            was_closing = self._closing.is_set()
            try:
                delivery = self._output.database.get_next_delivery()
                if delivery and delivery.due_s <= time.time() and self._deliver(delivery):
                    continue
            except sqlite3.Error as error:
                log.warning("cannot record a delivery: %s", error)
                self._closing.wait(self._settings.retry_delay_s)
            if was_closing:
                return
            self._closing.wait(_POLL_INTERVAL_S)

    def _deliver(self, delivery: Delivery) -> bool:
        """Whether the delivery has left the queue."""
        output, database = self._output, self._output.database
        result_directory = output.path / delivery.result
        if delivery.report is None and not result_directory.exists():
            event = output.create_event(result_directory, "not sent", "the result has been removed")
        else:
            try:
                with TemporaryDirectory(dir=database.path.parent, prefix="outgoing-") as directory:
                    path = Path(directory, "report.dcm")
                    if delivery.report is None:
                        _write_report(result_directory, delivery.attributes, path)
                        database.update_delivery(stored := delivery._replace(report=path.read_bytes()))
                        delivery = stored
                    else:
                        path.write_bytes(delivery.report)
                    send_files([path], self._url)
            except Exception as error:
                self._schedule_retry(delivery, error)
                return False
            event = output.create_event(result_directory, "sent")
        database.remove_delivery(delivery, event)
        log_event(event)
        return True

    def _schedule_retry(self, delivery: Delivery, error: Exception) -> None:
        """A failure that repeats the previous one gets no row in `listen.csv`."""
        cause, attempt_count = format_error(error), delivery.attempt_count + 1
        event = self._output.create_event(delivery.result, "not sent", f"{cause} It will be retried.")
        due_s = time.time() + self._settings.compute_backoff_s(attempt_count)
        self._output.database.update_delivery(
            delivery._replace(attempt_count=attempt_count, error=event.detail, due_s=due_s),
            None if event.detail == delivery.error else event,
        )
        log_event(event)


def _write_report(result_directory: Path, attributes: str | None, path: Path) -> None:
    stored = load(result_directory)
    study = json.loads(attributes) if attributes else writers.get_study_attributes(stored)
    writers.write_dicom_report(stored, path, study)
