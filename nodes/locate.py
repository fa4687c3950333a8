"""Finds the ventricle, and crops each frame to it."""

from stream_lv.core.messages import Arrival, Evidence, Feedback
from stream_lv.runtime.node import StageNode
from stream_lv.tracking.locate_stage import LocateSettings, LocateStage


class LocateNode(StageNode):
    settings: LocateSettings
    stage_type = LocateStage

    def process(self, arrival: Arrival, feedback: Feedback | None) -> Evidence:
        return self.stage.process(arrival, feedback)
