"""Filters the speckle in the region."""

from stream_lv.core.messages import Evidence
from stream_lv.runtime.node import StageNode
from stream_lv.texture.stages import DenoiseSettings, DenoiseStage


class DenoiseNode(StageNode):
    settings: DenoiseSettings
    stage_type = DenoiseStage

    def process(self, evidence: Evidence) -> Evidence:
        return self.stage.process(evidence)
