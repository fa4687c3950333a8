"""Fits both surfaces, and says where they will be next."""

from stream_lv.core.messages import Evidence, Feedback, Result
from stream_lv.runtime.node import StageNode
from stream_lv.tracking.mesh_stage import MeshSettings, MeshStage


class MeshNode(StageNode):
    settings: MeshSettings
    stage_type = MeshStage

    def process(self, evidence: Evidence) -> tuple[Result, Feedback]:
        return self.stage.process(evidence)
