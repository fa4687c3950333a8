"""The published simplex and conic meshes."""

from stream_lv.core.messages import Evidence, Feedback, Result
from stream_lv.runtime.node import StageNode
from stream_lv.tracking.published.mesh_stage import PaperMeshSettings, PaperMeshStage


class PaperMeshNode(StageNode):
    settings: PaperMeshSettings
    stage_type = PaperMeshStage

    def process(self, evidence: Evidence) -> tuple[Result, Feedback]:
        return self.stage.process(evidence)
