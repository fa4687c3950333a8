"""Publishes each frame to viewers. The message is built on another thread, and only for a subscriber."""

from functools import partial

from stream_lv.core.messages import Evidence, Result
from stream_lv.measures.stage import Measured
from stream_lv.pipeline.gaps import GapDetector
from stream_lv.pipeline.job import JobContext
from stream_lv.pipeline.viewer_message import StreamOutcome, ViewerMessage, ViewerMessageBuilder
from stream_lv.runtime.node import Node

REPEAT_INTERVAL_S = 1.0
"""A slow subscriber loses messages, so the final one is repeated at this interval."""


class PublisherNode(Node):
    context: JobContext
    quick = requires_main_process = True

    def start(self) -> None:
        self._builder, self._gap_detector = (
            ViewerMessageBuilder(self.context.stream_name, self.context.job.source_name),
            GapDetector(),
        )
        self._build_last_message: partial[ViewerMessage] | None = None

    def process(self, evidence: Evidence, result: Result, measured: Measured | None) -> None:
        if self.context.job.on_mesh:
            self.context.job.on_mesh(result)
        if broadcast := self.context.job.broadcast:
            for each in *self._gap_detector.find_dropped_before(result), result:
                self._builder.record_result(each)
            beat = measured.beat if measured else None
            self._build_last_message = partial(self._builder.build_message, evidence, result, beat)
            broadcast.publish("view", self._build_last_message)

    def close(self) -> None:
        """Not in `finish`, which may come before the recorder has made the summary."""
        broadcast, summary = self.context.job.broadcast, self.context.summary
        if broadcast and summary.done() and self._build_last_message:
            outcome = StreamOutcome.from_summary(summary.result()[0])
            broadcast.publish("view", partial(self._build_last_message, outcome), every_s=REPEAT_INTERVAL_S)
