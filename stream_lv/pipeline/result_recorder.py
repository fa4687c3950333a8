"""Writes the graph's results to a result directory, with a row for every frame, and refines them."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from pydantic import Field

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.core.settings import Settings
from stream_lv.files.recording import Recording
from stream_lv.pipeline.feeds import LiveFeed, StreamTrailer
from stream_lv.pipeline.job import JobContext
from stream_lv.pipeline.refinement import MAX_LOOP_FRAMES, refine_results, strip_result
from stream_lv.pipeline.result_spool import ResultSpool
from stream_lv.results.source import SourceReference
from stream_lv.results.writer import ResultWriter


class RecorderSettings(Settings):
    refine: bool = Field(True, description="Give a finished recording the refining pass")
    ed_frame: int | None = Field(None, ge=0, description="End diastole, in place of the largest cavity")
    es_frame: int | None = Field(None, ge=0, description="End systole, in place of the smallest cavity")
    out: Path | None = Field(None, description="The result directory of `stream-lv run`")


def get_source_reference(frames: Sequence[Frame] | None) -> SourceReference | None:
    """How to read `frames` again, if they came from a file."""
    return SourceReference(frames.path, *frames.overrides) if isinstance(frames, Recording) else None


class ResultRecorder:
    """One stream's result directory, while it is being written."""

    def __init__(self, settings: RecorderSettings, context: JobContext) -> None:
        self._context, self._job, self._last_index = context, context.job, -1
        tables = context.settings.values()
        self._has_publisher = any(table["type"] == "publisher" and table["enabled"] for table in tables)
        with ExitStack() as stack:
            self._causal_results = stack.enter_context(closing(ResultSpool())) if settings.refine else None
            job = context.job
            directory = job.output_directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            writer = ResultWriter(
                directory,
                force=job.force,
                source=job.source,
                settings=context.settings,
                ed_frame=settings.ed_frame,
                es_frame=settings.es_frame,
            )
            self._writer = stack.enter_context(writer)
            if job.output_directory is None:
                writer.stop_meshes("no output directory was given")
            self._stack = stack.pop_all()

    def add(self, result: Result) -> None:
        if result.index <= self._last_index:  # after a worker failure, a recording restarts from frame 0
            return
        self._last_index = result.index
        if self._job.on_mesh and not self._has_publisher:
            self._job.on_mesh(result)
        self._write_dropped(result.index)
        self._write(result)

    def finish(self) -> None:
        feed, images = self._job.feed, self._job.images
        self._write_dropped()
        if isinstance(feed, LiveFeed):
            self._refine(feed.trailer.recording)
            self._commit(feed.trailer.recording or images, feed.trailer)
        elif self._last_index + 1 < len(feed.frames):
            reason = f"stopped after {self._last_index + 1} of {len(feed.frames)} frames"
            self._commit(images, StreamTrailer(reasons=[reason]), incomplete=True)
        else:
            self._refine(images)
            self._commit(images, StreamTrailer())

    def close(self) -> None:
        """A live stream cannot be tracked again, so after a failure its partial result is kept."""
        feed = self._job.feed
        with self._stack:
            if isinstance(feed, LiveFeed) and self._last_index >= 0 and not self._context.summary.done():
                feed.stop()
                self._write_dropped()
                self._commit(None, feed.trailer, "tracking failed before the stream ended")

    def _refine(self, images: Sequence[Frame] | None) -> None:
        if images is None or not self._causal_results:
            return
        refined = refine_results(self._context.settings, images, self._causal_results)
        if isinstance(self._job.feed, LiveFeed):  # its rows are replaced only once refinement has succeeded
            spool = self._stack.enter_context(closing(ResultSpool()))
            for result in refined:
                spool.append(result)
            refined = iter(spool)
        self._writer.replace(refined)

    def _commit(
        self, images: Sequence[Frame] | None, trailer: StreamTrailer, *reasons: str, incomplete: bool = False
    ) -> None:
        job = self._job
        self._writer.source = get_source_reference(trailer.recording) or job.source
        summary = self._writer.finish(
            images,
            reasons=[*job.reasons, *trailer.reasons, *reasons],
            notes=trailer.notes,
            extra={**job.extra, **trailer.extra},
            temporary=job.output_directory is None,
            incomplete=incomplete,
        )
        self._context.summary.set_result((summary, self._writer.document))

    def _write_dropped(self, before_index: int | None = None) -> None:
        if isinstance(self._job.feed, LiveFeed):
            for dropped in self._job.feed.pop_dropped(before_index):
                self._write(dropped)

    def _write(self, result: Result) -> None:
        if isinstance(feed := self._job.feed, LiveFeed):
            if feed.stop_meshes_reason:
                self._writer.stop_meshes(feed.stop_meshes_reason)
            if result.index >= MAX_LOOP_FRAMES:
                self._causal_results = None
        if self._causal_results is not None:
            self._causal_results.append(strip_result(result))
        self._writer.add(result)
        if self._job.on_result:
            self._job.on_result(result)
