"""Adds the Hurst map near the walls."""

from stream_lv.core.messages import Evidence
from stream_lv.runtime.node import StageNode
from stream_lv.texture.stages import HurstSettings, HurstStage


class HurstNode(StageNode):
    settings: HurstSettings
    stage_type = HurstStage

    def process(self, evidence: Evidence) -> Evidence:
        return self.stage.process(evidence)
