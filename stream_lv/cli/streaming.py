"""Runs a graph for the tracking commands, and prints its outcome."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from stream_lv.cli.console import open_progress_bar, print_message
from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.files import get_context
from stream_lv.pipeline.feeds import LiveFeed, RecordingFeed
from stream_lv.pipeline.job import Job, JobOutcome
from stream_lv.pipeline.result_recorder import get_source_reference
from stream_lv.pipeline.session import ExecutorFactory, Session, create_live_feed
from stream_lv.pipeline.warmup import notify_on_compile, warm_up
from stream_lv.results import layout
from stream_lv.results.text import format_summary
from stream_lv.runtime.async_executor import AsyncExecutor
from stream_lv.runtime.graph import Graph
from stream_lv.viewer.launch import ViewerProcess

Producer = Callable[[LiveFeed], None]
"""Puts frames into a feed until they end or the feed is stopped."""


def make_playback_producer(
    frames: Sequence[Frame], graph: Graph, speed: float, loop: bool, **fields: Any
) -> tuple[Job, Producer]:
    """A recording as a live stream, at its own frame rate. `fields` are further attributes of `Job`."""
    from stream_lv.scanner.pacing import paced

    images = None if loop else frames
    job = Job(feed := create_live_feed(graph), source=get_source_reference(images), images=images, **fields)
    if loop:  # the result has no images to take these from
        feed.add_remarks(get_context(frames).review_reasons, get_context(frames).notes)
    paced_frames = paced(frames, speed, loop, feed.stopped)

    def produce(feed: LiveFeed) -> None:
        for frame in paced_frames:
            feed.put(frame)

    return job, produce


def run_stream(
    graph: Graph,
    job: Job,
    produce: Producer | None = None,
    *,
    split: bool = True,
    scheduler: str | None = None,
    keys: Path | None = None,
    until: Callable[[], bool] = lambda: False,
) -> JobOutcome:
    """Run until the frames end, `until` is true or Ctrl-C is pressed. `split` runs groups on workers."""
    with ExitStack() as stack:
        create_executor: ExecutorFactory = AsyncExecutor
        if split and graph.groups:
            from stream_lv.runtime.distributed.coordinator import Coordinator
            from stream_lv.runtime.distributed.worker_pools import open_worker_pool

            workers = stack.enter_context(open_worker_pool(len(graph.groups), scheduler, keys))
            create_executor = partial(Coordinator, workers=workers, keys=keys)
        if produce:
            warm_up(graph)
        stack.enter_context(notify_on_compile())
        total = len(job.feed.frames) if isinstance(job.feed, RecordingFeed) else None
        update_progress = stack.enter_context(open_progress_bar("Tracking", total))

        def on_result(result: Result) -> None:
            update_progress(result.index + 1, "Finishing" if result.index + 1 == total else None)

        session = Session(graph, replace(job, on_result=on_result), create_executor)
        if scheduler:
            print_message(f"Placing groups on workers that offer these resources: {', '.join(graph.groups)}")
        producer = stack.enter_context(ThreadPoolExecutor(1, "frames")).submit(
            _run_producer, session, produce
        )
        outcome = session.wait(until)
    producer.result()
    return outcome


def report_result(outcome: JobOutcome, window: ViewerProcess | None = None, as_json: bool = False) -> None:
    """Print the summary, show the result in `window` until that is closed, and set the exit status."""
    summary, output_directory = outcome.summary, outcome.job.output_directory
    if summary is None:
        return
    print(json.dumps(summary.to_json(), indent=2) if as_json else format_summary(summary), flush=True)
    if output_directory:
        print_message(f"Report: {output_directory / layout.REPORT}")
    if outcome.interrupted and isinstance(outcome.job.feed, RecordingFeed):
        raise KeyboardInterrupt
    if output_directory and window and window.is_open and not outcome.interrupted:
        window.show_result(output_directory)
        window.wait()
    if summary.status == "no-lv":
        raise typer.Exit(3)


def _run_producer(session: Session, produce: Producer | None) -> None:
    feed = session.job.feed
    if produce and isinstance(feed, LiveFeed):
        try:
            while session.get_status().waiting and not feed.stopped.wait(0.05):
                pass
            produce(feed)
        except Exception:
            feed.add_remarks(["the input failed before its end"])
            raise
        finally:
            feed.stop()
