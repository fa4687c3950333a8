"""The atrium stage: the left atrium behind each frame's mitral plane."""

from dataclasses import replace

from stream_lv.core.frame import Frame
from stream_lv.core.messages import LEFT_ATRIUM, Result
from stream_lv.core.settings import Settings
from stream_lv.models.onnx_models import OnnxSegmenter
from stream_lv.models.ray_grid import ATRIUM_RAYS
from stream_lv.tracking.atrium import segment_atrium


class AtriumSettings(Settings):
    model: str = "default"
    """The atrium's segmenter: `default`, or an ONNX file."""


class AtriumStage:
    """Adds the left atrium to each result that has surfaces. Frames are independent, so any order will do."""

    def __init__(self, settings: AtriumSettings | None = None) -> None:
        self._segmenter = OnnxSegmenter((settings or AtriumSettings()).model, "atrium", ATRIUM_RAYS)

    def process(self, frame: Frame, result: Result) -> Result:
        if (ventricle := result.ventricle) is None:
            return result
        atrium = segment_atrium(frame, ventricle, self._segmenter)
        return replace(result, chambers=result.chambers | {LEFT_ATRIUM: atrium})
