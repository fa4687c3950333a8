"""Writes the result directory."""

from stream_lv.core.messages import Result
from stream_lv.pipeline.job import JobContext
from stream_lv.pipeline.result_recorder import RecorderSettings, ResultRecorder
from stream_lv.runtime.node import Node


class RecorderNode(Node):
    settings: RecorderSettings
    context: JobContext
    requires_main_process = lossless = True

    def start(self) -> None:
        self._recorder = ResultRecorder(self.settings, self.context)

    def process(self, result: Result) -> None:
        self._recorder.add(result)

    def finish(self) -> None:
        self._recorder.finish()

    def close(self) -> None:
        self._recorder.close()
