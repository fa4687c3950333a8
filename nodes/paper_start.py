"""The published starts: a circular template, or carved outlines."""

from stream_lv.core.messages import Arrival, Evidence, Feedback
from stream_lv.runtime.node import StageNode
from stream_lv.tracking.published.initialization_stage import PaperStartSettings, PaperStartStage


class PaperStartNode(StageNode):
    settings: PaperStartSettings
    stage_type = PaperStartStage

    def process(self, arrival: Arrival, feedback: Feedback | None) -> Evidence:
        return self.stage.process(arrival, feedback)
