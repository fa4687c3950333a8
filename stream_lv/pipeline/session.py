"""Runs the graph over one recording or one live stream. Any number of sessions may run concurrently."""

import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol, Self

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.errors import InputError
from stream_lv.pipeline.broadcast import Broadcast
from stream_lv.pipeline.config import find_node_by_type
from stream_lv.pipeline.feeds import LiveFeed, RecordingFeed
from stream_lv.pipeline.job import Job, JobContext, JobOutcome
from stream_lv.pipeline.result_recorder import get_source_reference
from stream_lv.runtime.async_executor import AsyncExecutor, run_event_loop
from stream_lv.runtime.graph import Graph
from stream_lv.runtime.status import GraphStatus

_POLL_INTERVAL_S = 0.1


class GraphExecutor(Protocol):
    """An `AsyncExecutor` in one process, or a `Coordinator` across several."""

    def run(self, on_start: Callable[[], None]) -> Coroutine[Any, Any, None]: ...

    def stop(self) -> None: ...

    def get_status(self) -> GraphStatus: ...


ExecutorFactory = Callable[[Graph, JobContext], GraphExecutor]


class Session:
    """A graph running on its own thread. The constructor returns once every node has started."""

    def __init__(self, graph: Graph, job: Job, create_executor: ExecutorFactory = AsyncExecutor) -> None:
        self.job = job
        stream_name = job.broadcast.allocate_stream_name() if job.broadcast else ""
        self._context = JobContext(job, graph.describe(), stream_name)
        self._executor = create_executor(graph, self._context)
        self._error: BaseException | None = None
        self._started, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="graph", daemon=True).start()
        self._started.wait()
        self.raise_if_failed()

    def get_status(self) -> GraphStatus:
        return self._executor.get_status()

    def stop(self) -> None:
        """End the stream. Frames already in the graph are still processed."""
        self.job.feed.stop()
        self._executor.stop()

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def wait(self, until: Callable[[], bool] = lambda: False) -> JobOutcome:
        """Wait for the run to end. `until` or Ctrl-C stops the stream early, and a second Ctrl-C raises."""
        interrupted = False
        while not self._ended.is_set():
            try:
                if until():
                    self.stop()
                self._ended.wait(_POLL_INTERVAL_S)
            except KeyboardInterrupt:
                if interrupted:
                    raise
                interrupted = True
                self.stop()
        self.raise_if_failed()
        summary = self._context.summary
        return JobOutcome(self.job, summary.result()[1] if summary.done() else None, interrupted)

    def _run(self) -> None:
        broadcast, stream_name = self.job.broadcast, self._context.stream_name
        try:
            with broadcast.register_stream(stream_name, self.get_status) if broadcast else nullcontext():
                run_event_loop(self._executor.run(self._started.set))
        except BaseException as error:
            self._error = error
        finally:
            self.job.feed.stop()
            self._ended.set()
            self._started.set()


def create_recording_job(
    frames: Sequence[Frame], graph: Graph, out: Path | str | None = None, **fields: Any
) -> Job:
    """A job that tracks every frame into the directory `out`. `fields` are further attributes of `Job`."""
    settings = graph.nodes[find_node_by_type(graph, "recorder")].settings
    for name in "ed_frame", "es_frame":
        if (getattr(settings, name) or 0) >= len(frames):
            raise InputError(f"{name} is {getattr(settings, name)}, but the last frame is {len(frames) - 1}")
    fields = {"images": frames, "source": get_source_reference(frames), **fields}
    return Job(RecordingFeed(frames), None if out is None else Path(out), **fields)


def create_live_feed(graph: Graph) -> LiveFeed:
    has_recorder = any(spec.wiring.type == "recorder" for spec in graph.nodes.values())
    return LiveFeed(graph.nodes[find_node_by_type(graph, "source")].settings.queue, has_recorder)


def track_recording(
    recording: Sequence[Frame],
    out: Path | str | None,
    graph: Graph,
    *,
    force: bool = False,
    broadcast: Broadcast | None = None,
    on_result: Callable[[Result], object] | None = None,
    stop: threading.Event | None = None,
) -> dict[str, Any]:
    """Track every frame, refine, write the result directory `out`, and return the contents of summary.json.

    `stop` or Ctrl-C ends the run early, with a result for the processed frames. Ctrl-C is then re-raised.
    `Job` describes the other arguments.
    """
    job = create_recording_job(recording, graph, out, force=force, broadcast=broadcast, on_result=on_result)
    outcome = Session(graph, job).wait((stop or threading.Event()).is_set)
    if outcome.interrupted:
        raise KeyboardInterrupt
    return _convert_to_json(outcome)


def _convert_to_json(outcome: JobOutcome) -> dict[str, Any]:
    return outcome.summary.to_json() if outcome.summary else {}


class LiveSession(Session):
    """Tracks frames as they arrive. Under overload, the oldest queued frame is dropped."""

    def __init__(self, out: Path | str | None, graph: Graph, **fields: Any) -> None:
        """`fields` are further attributes of `Job`, such as `force`, `broadcast` and `on_result`."""
        self.feed = create_live_feed(graph)
        super().__init__(graph, Job(self.feed, None if out is None else Path(out), **fields))

    def put(self, frame: Frame, received_s: float | None = None) -> None:
        """Never blocks. Raises if a node has failed. The caller must not modify the array afterwards."""
        self.raise_if_failed()
        self.feed.put(frame, received_s)

    def stop_meshes(self, reason: str) -> None:
        """Store only measures from now on."""
        self.feed.stop_meshes_reason = reason

    def close(
        self,
        recording: Sequence[Frame] | None = None,
        *,
        reasons: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """End the stream, finish the result, and return the contents of summary.json.

        `StreamTrailer` describes the arguments.
        """
        self.feed.add_remarks(reasons)
        self.feed.stop(recording, extra)
        self.stop()
        return _convert_to_json(self.wait())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
