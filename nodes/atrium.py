"""Adds the left atrium to each result."""

from stream_lv.core.messages import Arrival, Result
from stream_lv.motion.atrium import AtriumSettings, AtriumStage
from stream_lv.runtime.node import StageNode


class AtriumNode(StageNode):
    settings: AtriumSettings
    stage_type = AtriumStage
    optional = True
    quick = False  # on its own thread, so that the next mesh does not wait

    def process(self, arrival: Arrival, result: Result) -> Result:
        return self.stage.process(arrival.frame, result)
