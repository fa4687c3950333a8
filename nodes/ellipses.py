"""Adds the moment ellipses of both walls."""

from stream_lv.core.messages import Evidence
from stream_lv.runtime.node import StageNode
from stream_lv.texture.stages import EllipsesSettings, EllipsesStage


class EllipsesNode(StageNode):
    settings: EllipsesSettings
    stage_type = EllipsesStage

    def process(self, evidence: Evidence) -> Evidence:
        return self.stage.process(evidence)
