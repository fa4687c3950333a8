"""Adds the blood and muscle classes."""

from stream_lv.core.messages import Evidence
from stream_lv.runtime.node import StageNode
from stream_lv.texture.stages import ClassifySettings, ClassifyStage


class ClassifyNode(StageNode):
    settings: ClassifySettings
    stage_type = ClassifyStage

    def process(self, evidence: Evidence) -> Evidence:
        return self.stage.process(evidence)
