"""Schedules the analysis of whole loops, and retries those that fail for a local cause."""

import sched
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from stream_lv.core.messages import Result
from stream_lv.core.summary import SummaryDocument
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files import Recording, read
from stream_lv.files.fingerprint import LoopFingerprint
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.session import Session, create_recording_job
from stream_lv.runtime.errors import NodeError, format_exception
from stream_lv.runtime.graph import Graph
from stream_lv.scanner.logger import log
from stream_lv.scanner.output_directory import OutputDirectory
from stream_lv.scanner.settings import MAX_LIVE_STREAMS, ListenSettings

Task = Callable[[], object]


class AnalysisScheduler:
    """Analyzes whole loops one at a time, and runs live streams' tasks concurrently. Every input shares it.

    Attributes
    ----------
    on_mesh
        Called with every tracked frame's result, of every loop and stream.
    live_slots
        Acquired by each stream while it is tracked.
    """

    def __init__(
        self,
        graph: Graph,
        output: OutputDirectory,
        settings: ListenSettings,
        broadcast: Broadcast | None = None,
        on_mesh: Callable[[Result], object] = lambda _: None,
    ) -> None:
        self.graph, self.output, self.settings = graph, output, settings
        self.broadcast, self.on_mesh = broadcast, on_mesh
        self.live_slots = threading.BoundedSemaphore(MAX_LIVE_STREAMS)
        self.stopping = threading.Event()
        self._serial_executor = ThreadPoolExecutor(1, "loops")
        self._concurrent_executor = ThreadPoolExecutor(MAX_LIVE_STREAMS, "streams")
        self._retries = sched.scheduler()

    def read(self, path: Path, wait: Callable[[], bool] | None = None) -> Recording:
        return read(path, spacing_mm=self.settings.spacing_mm, frame_rate=self.settings.frame_rate, wait=wait)

    def submit_serial(self, task: Task) -> None:
        self._serial_executor.submit(_run_task, task)

    def submit_concurrent(self, task: Task) -> None:
        self._concurrent_executor.submit(_run_task, task)

    def record_failure(self, source: Path, error: Exception, retry: Task | None, version: str = "") -> None:
        """Record a local fault, and submit `retry` after a backoff. The next start also retries `source`."""
        self.output.log_outcome(source, "failed", format_error(error), version=version)
        delay_s = self.settings.compute_backoff_s(self.output.get_input_state(source, version).attempt_count)
        if retry:
            self._retries.enter(delay_s, 0, self.submit_serial, (retry,))

    def poll(self) -> None:
        self._retries.run(blocking=False)

    def close(self) -> None:
        """Finish the submitted tasks."""
        self._concurrent_executor.shutdown()
        self._serial_executor.shutdown()

    def analyze(
        self,
        source: Path | Recording,
        label: str,
        source_name: str,
        *,
        get_version: Callable[[], str | None] = lambda: "",
        version: str | None = "",
        growing: bool = False,
    ) -> None:
        """Publish a loop's result, or record why it has none.

        Parameters
        ----------
        label, source_name
            The start of the result's name, and the name that viewers show.
        get_version, version
            The current and the expected version of a watched file. If they differ at any point, nothing is
            recorded, since the watcher submits the file again.
        growing
            Track the file while it is being written, and expect the version that it has afterwards.
        """
        output, path = self.output, source if isinstance(source, Path) else source.path
        staging_directory, is_readable, summary = output.allocate_staging_path(), False, None
        try:
            if not growing and get_version() != version:
                return
            recording = self.read(source) if isinstance(source, Path) else source
            if growing:
                summary, version = self._track(recording, staging_directory, source_name), get_version()
            fingerprint, attributes, is_readable = LoopFingerprint(recording), recording.attributes, True
            if version is None or get_version() != version:
                return
            if not output.resolve_duplicate(path, fingerprint, attributes, version):
                summary = summary or self._track(recording, staging_directory, source_name)
                if summary and get_version() == version:
                    output.publish(staging_directory, path, label, summary, fingerprint, attributes, version)
        except Exception as error:
            if growing or version is None or get_version() != version:
                return
            if is_bad_input(error) and not is_readable:
                output.log_outcome(path, "refused", str(error), version=version)
            else:
                retry = partial(
                    self.analyze, path, label, source_name, get_version=get_version, version=version
                )
                self.record_failure(path, error, retry, version)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def _track(self, recording: Recording, directory: Path, source_name: str) -> SummaryDocument | None:
        """None if the listener was stopped while it waited for disk space."""
        if not self.output.has_free_space_for_measures():
            log.warning("the disk is full, so analysis waits for space")
            while not self.output.has_free_space_for_measures():
                if self.stopping.wait(1):
                    return None
        job = create_recording_job(
            recording,
            self.graph,
            directory,
            broadcast=self.broadcast,
            on_mesh=self.on_mesh,
            source_name=source_name,
        )
        return Session(self.graph, job).wait().summary


def is_bad_input(error: Exception) -> bool:
    """Whether a retry would fail in the same way."""
    return isinstance(error, InputError) and not isinstance(error, LocalFaultError)


def format_error(error: Exception) -> str:
    return str(error) if isinstance(error, InputError | NodeError | OSError) else format_exception(error)


def _run_task(task: Task) -> None:
    try:
        task()
    except Exception as error:
        log.error("unexpected failure: %s", format_exception(error))
