"""The mesh stage: predict, filter the candidates, and fit the shape model."""

from dataclasses import dataclass

from pydantic import Field

from stream_lv.core.frame import compute_elapsed_s
from stream_lv.core.messages import Evidence, Feedback, Result
from stream_lv.core.settings import Settings
from stream_lv.tracking.candidates import find_candidates, predict_boundaries
from stream_lv.tracking.measurement_update import INITIAL_VARIANCE, FitResult, update_walls
from stream_lv.tracking.prediction import correct_with_ellipses, move_to_pose
from stream_lv.tracking.quality import assess_fit_quality, make_lost_result

_PROCESS_VARIANCE_PER_S = 30.0
"""The variance, in squared samples, that a vertex gains each second apart from the whole wall's motion."""

_REACH_MM = 6.0


class MeshSettings(Settings):
    edge_weight: float = Field(0.0, ge=0, le=100)
    """How much a step from dark to bright in the image strengthens a candidate."""

    class_weight: float = Field(0.5, ge=0, le=100)
    """How much a change from blood to muscle in a tissue model's classes strengthens a candidate."""

    ellipse_weight: float = Field(1.0, ge=0, le=1)
    """How far the ellipses move the predicted long axis and width."""

    pdaf: bool = True
    """Weigh patches of candidates. Otherwise each vertex takes its nearest."""


@dataclass(frozen=True, eq=False)
class _FilterState:
    stamp: tuple[int, float | None]
    fit: FitResult


class MeshStage:
    """Follows both walls from frame to frame, starting from its own last solution and covariance."""

    def __init__(self, settings: MeshSettings | None = None) -> None:
        self._settings = settings or MeshSettings()
        self._state: _FilterState | None = None

    def process(self, evidence: Evidence) -> tuple[Result, Feedback]:
        settings, stamp = self._settings, (evidence.index, evidence.region.time_s)
        state, self._state = None if evidence.fresh else self._state, None
        if evidence.guide is None:
            return make_lost_result(*stamp, evidence.received_s), Feedback(None, index=evidence.index)

        classes, edge_weight = evidence.classes, settings.edge_weight
        if classes is None or (boundaries := classes.boundaries) is None:
            boundaries, edge_weight = (
                predict_boundaries(evidence.region, evidence.guide),
                max(edge_weight, 10),
            )
        prediction, variance = None, INITIAL_VARIANCE
        if state is not None:
            prediction = move_to_pose(state.fit.ventricle, boundaries.measured_pose, boundaries.normal)
            if evidence.ellipses is not None:
                prediction = correct_with_ellipses(prediction, evidence.ellipses, settings.ellipse_weight)
            variance = state.fit.variance + _PROCESS_VARIANCE_PER_S * compute_elapsed_s(state.stamp, stamp)
        class_weight = settings.class_weight if classes is not None and classes.from_tissue_model else 0
        peaks = find_candidates(boundaries, classes, edge_weight, class_weight)
        fit = update_walls(prediction, variance, boundaries, peaks, settings.pdaf)

        result = assess_fit_quality(evidence, boundaries, fit)
        if result.endo is not None:
            self._state = _FilterState(stamp, fit)
        return result, Feedback(result.ventricle, _REACH_MM * fit.ventricle.scale, evidence.index)
