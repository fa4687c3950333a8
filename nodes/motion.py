"""Adds speckle-tracked material points to each result."""

from stream_lv.core.messages import Arrival, Result
from stream_lv.motion.settings import MotionSettings
from stream_lv.motion.stage import MotionStage
from stream_lv.runtime.node import StageNode


class MotionNode(StageNode):
    settings: MotionSettings
    stage_type = MotionStage
    optional = True
    quick = False  # on its own thread, so that the next mesh does not wait

    def process(self, arrival: Arrival, result: Result) -> Result:
        return self.stage.process(arrival.frame, result)
