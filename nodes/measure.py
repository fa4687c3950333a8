"""Measures each beat as it ends."""

from stream_lv.core.messages import Result
from stream_lv.measures.stage import Measured, MeasureSettings, MeasureStage
from stream_lv.runtime.node import StageNode


class MeasureNode(StageNode):
    settings: MeasureSettings
    stage_type = MeasureStage
    quick = False

    def process(self, result: Result) -> Measured:
        return self.stage.process(result)
