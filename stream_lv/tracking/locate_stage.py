"""The first stage: decide where the ventricle is expected, and crop to it."""

import math
from concurrent.futures import Future, ThreadPoolExecutor

from pydantic import Field

from stream_lv.core.frame import Frame, compute_elapsed_s
from stream_lv.core.messages import Arrival, Evidence, Feedback
from stream_lv.core.settings import Settings
from stream_lv.core.signature import compute_signature
from stream_lv.core.surface import Pose, Ventricle
from stream_lv.models.onnx_models import OnnxDetector, OnnxSegmenter
from stream_lv.models.protocols import Detector, Segmenter
from stream_lv.models.ray_grid import VENTRICLE_RAYS
from stream_lv.tracking.detection import Detection, build_detector_input, run_detector
from stream_lv.tracking.initialization import find_initial_ventricle, is_same_chamber
from stream_lv.tracking.region import WORKING_VOXEL_MM, RegionCropper

INITIAL_REACH_MM = 8.0
"""How far the walls of an adult heart may lie from a new start."""

_RETRY_INTERVAL_S = 0.15
_CHECK_LAG_S = 0.6


class CropSettings(Settings):
    voxel_mm: float = Field(WORKING_VOXEL_MM, ge=0, le=10)
    """The voxel size that the region is binned to, for an adult heart. 0 keeps the frame's own."""


class GuideStage:
    """What every first stage does: choose between a start and the mesh's feedback, and crop around it.

    A start remains the guide until feedback from its own frame arrives, however long the feedback's lag.
    """

    def __init__(self, settings: CropSettings) -> None:
        self._cropper = RegionCropper(settings.voxel_mm)
        self._start: tuple[int, Feedback] | None = None
        self._trusted = False

    def find_start(self, arrival: Arrival, guide: Ventricle | None) -> Ventricle | None:
        """A ventricle to start from, or None to follow `guide`, which is None while the track is lost."""
        raise NotImplementedError

    def process(self, arrival: Arrival, feedback: Feedback | None) -> Evidence:
        if arrival.refining:
            feedback = self._start = None
        elif self._start is not None:
            if feedback is None or (feedback.index is not None and feedback.index < self._start[0]):
                feedback = self._start[1]
            else:
                self._start = None
        feedback = feedback or Feedback(None)
        start = arrival.start
        if start is not None:
            self._trusted = arrival.trusted
        elif feedback.ventricle is None or not self._trusted:
            self._trusted = False
            start = self.find_start(arrival, feedback.ventricle)
        if start is not None:
            feedback = Feedback(start, INITIAL_REACH_MM * start.scale)
            self._start = arrival.index, feedback
            self._cropper.reset()
        guide = feedback.ventricle
        return Evidence(
            arrival.index,
            arrival.received_s,
            self._cropper.crop(arrival.frame, guide.pose if guide else None),
            guide,
            feedback.reach_mm,
            fresh=start is not None,
            trusted=self._trusted,
            signature=compute_signature(arrival.frame),
            refining=arrival.refining,
        )


class LocateSettings(CropSettings):
    detector: str = "default"
    """`default`, or an ONNX file that finds the ventricle in the whole sector."""

    segmenter: str = "default"
    """`default`, or an ONNX file that verifies each detection."""

    check_every_s: float = Field(1.5, ge=0)
    """How often the track is checked against the detector, in the frames' time. 0 never checks."""

    warm_start: bool = True
    """Start from the last frame's pose and surfaces. Otherwise every frame is detected anew."""


class LocateStage(GuideStage):
    """Runs the detector on the first frame and while lost, and periodically in the background as a check.

    A check's result is applied a fixed time after its frame, so that results never depend on timing.
    A start that the user gave is never checked.
    """

    def __init__(
        self,
        settings: LocateSettings | None = None,
        detector: Detector | None = None,
        segmenter: Segmenter | None = None,
    ) -> None:
        self._settings = settings = settings or LocateSettings()
        super().__init__(settings)
        self._detector = detector or OnnxDetector(settings.detector)
        self._segmenter = segmenter or OnnxSegmenter(settings.segmenter, "segmenter", VENTRICLE_RAYS)
        self._background = ThreadPoolExecutor(1, "detector")
        self._check: tuple[Future[Detection | None], Pose] | None = None
        self._last_attempt: tuple[int, float | None] | None = None
        self._was_found = False
        self._disagreements = 0

    def find_start(self, arrival: Arrival, guide: Ventricle | None) -> Ventricle | None:
        stamp = (arrival.index, arrival.frame.time_s)
        elapsed_s = math.inf if self._last_attempt is None else compute_elapsed_s(self._last_attempt, stamp)
        if guide is None or not self._settings.warm_start:
            self._check, self._disagreements = None, 0
            if self._was_found or arrival.refining or elapsed_s >= _RETRY_INTERVAL_S:
                self._last_attempt = stamp
                return self._detect(arrival.frame)
        elif self._check is not None:
            if elapsed_s >= _CHECK_LAG_S and self._finish_check(*self._check):
                return self._detect(arrival.frame)
        elif self._disagreements or elapsed_s >= self._settings.check_every_s > 0:
            self._last_attempt = stamp
            cube = build_detector_input(arrival.frame)
            self._check = self._background.submit(run_detector, cube, self._detector), guide.pose
        return None

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)

    def _detect(self, frame: Frame) -> Ventricle | None:
        start = find_initial_ventricle(frame, self._detector, self._segmenter)
        self._was_found = start is not None
        return start

    def _finish_check(self, future: Future[Detection | None], tracked: Pose) -> bool:
        """Whether two checks in a row have detected the ventricle elsewhere."""
        self._check, detection = None, future.result()
        if detection is None or detection.lv_probability < 0.9 or is_same_chamber(detection.pose, tracked):
            self._disagreements = 0
            return False
        self._disagreements = (self._disagreements + 1) % 2
        return not self._disagreements
