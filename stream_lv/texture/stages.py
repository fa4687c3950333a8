"""The stages between `locate` and `mesh`. Each object serves one stream."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from stream_lv.core.frame import Frame, compute_elapsed_s
from stream_lv.core.messages import Boundaries, Classes, Ellipses, Evidence
from stream_lv.core.settings import Settings
from stream_lv.core.surface import Pose, Ventricle
from stream_lv.models.onnx_models import OnnxSegmenter
from stream_lv.models.protocols import Segmenter
from stream_lv.models.ray_grid import VENTRICLE_RAYS
from stream_lv.texture import naive_bayes
from stream_lv.texture.class_maps import rasterize_boundaries
from stream_lv.texture.denoise import Method, denoise_volume
from stream_lv.texture.ellipses import fit_ellipse_stack
from stream_lv.texture.features import sample_features
from stream_lv.texture.incremental_variogram import IncrementalVariogram
from stream_lv.texture.labels import CAVITY, MAX_LOG_ODDS, MYOCARDIUM, label_tissue
from stream_lv.texture.tissue_model import TissueModel
from stream_lv.texture.variogram import MAX_WINDOW, VariogramKernel
from stream_lv.tracking.segmentation import (
    CONVERGED_TOLERANCE,
    TRACKING_TOLERANCE,
    choose_base_position,
    segment_region,
    update_pose,
)

_STRIDE = 2
_COARSE_MM = 2.5
_LONG_INTERVAL_S = 0.15
"""In this time the base can move through most of its descent."""


def _require_odd(width: int) -> int:
    if width % 2 == 0:
        raise ValueError("must be odd")
    return width


Width = Annotated[int, Field(ge=1, le=MAX_WINDOW), AfterValidator(_require_odd)]


def _choose_stride(region: Frame, requested: int) -> int:
    """Voxels that are as coarse as cells already are not subsampled."""
    return 1 if math.prod(region.spacing_mm) > _COARSE_MM**3 else requested


class _ExponentialDecay:
    """The weight of the past in each frame of a stream."""

    def __init__(self, memory_s: float) -> None:
        self._memory_s = memory_s
        self._stamp: tuple[int, float | None] | None = None

    def compute_weight(self, evidence: Evidence) -> float:
        before, self._stamp = self._stamp, (evidence.index, evidence.region.time_s)
        if before is None or evidence.fresh:
            return 0.0
        return math.exp(-compute_elapsed_s(before, self._stamp) / self._memory_s)


class DenoiseSettings(Settings):
    method: Method = "total_variation"
    width: Width = Field(5, le=15)
    """The medians' window, in voxels."""

    weight: float = Field(0.2, gt=0)
    """Total variation's strength."""


class DenoiseStage:
    """Filters the region, on the array's slices that are nearest to short-axis slices."""

    def __init__(self, settings: DenoiseSettings) -> None:
        self._settings = settings

    def process(self, evidence: Evidence) -> Evidence:
        if evidence.guide is None:
            return evidence
        region, settings = evidence.region, self._settings
        axis = int(np.abs(np.array(region.geometry.direction) @ evidence.guide.endo.axes[2]).argmax())
        voxels = denoise_volume(
            region.voxels, settings.method, axis=axis, width=settings.width, weight=settings.weight
        )
        return replace(evidence, region=replace(region, voxels=voxels))


class HurstSettings(Settings):
    window: Width = 7
    """The window's width in voxels."""

    window_mm: float | None = Field(None, gt=0)
    """The window's width in mm, in place of `window`."""

    stride: int = Field(_STRIDE, ge=1, le=4)
    """The maps hold every stride-th voxel along each axis."""

    blend: float = Field(0.6, ge=0, lt=1)
    """The most that running sums keep; 0 turns them off."""

    memory_s: float = Field(0.25, gt=0)
    """The blend fades with this time constant."""

    still_mm: float = Field(3.0, gt=0)
    """The blend fades to nothing when the base or the apex moves this far."""


class HurstStage:
    """Adds the variogram fit, in a band around the guide's pose."""

    def __init__(self, settings: HurstSettings) -> None:
        self._settings = settings
        self._decay = _ExponentialDecay(settings.memory_s)
        self._pose: Pose | None = None
        self.fit: IncrementalVariogram | None = None

    def process(self, evidence: Evidence) -> Evidence:
        if evidence.guide is None:
            return evidence
        region, settings = evidence.region, self._settings
        if self.fit is None or not self.fit.is_compatible(region):
            window = VariogramKernel.choose(region.spacing_mm, settings.window, settings.window_mm)
            self.fit = IncrementalVariogram(region, window, _choose_stride(region, settings.stride))
        pose, previous, self._pose = evidence.guide.pose, self._pose, evidence.guide.pose
        moved_mm = pose.length_mm * pose.compute_distance(previous or pose)
        blend = (
            settings.blend * self._decay.compute_weight(evidence) * max(1 - moved_mm / settings.still_mm, 0)
        )
        return replace(evidence, texture=self.fit.update(region, pose, blend))


class ClassifySettings(Settings):
    model: str = "default"
    """`default` or a file from `stream-lv train`: a segmenter, or as `paper` or `.npz` a tissue model."""

    segment: bool = True
    """Run a segmenter: beside a tissue model, the shipped one. Otherwise `default` is a tissue model too."""

    patch: Width = 3
    """For a tissue model, the width in cells of the fractal features' patch."""

    adapt: bool = True
    """For a tissue model, learn the class statistics from the stream."""

    memory_s: float = Field(0.1, gt=0)
    """What was learned fades with this time constant."""

    @property
    def is_tissue_model(self) -> bool:
        return not self.segment or self.model == "paper" or self.model.lower().endswith(".npz")


class ClassifyStage:
    """Adds the tissue classes. Without a texture it uses the gray values alone.

    The segmenter is given the guide's pose and nothing else of it, so its output is independent of the
    prediction that the filter compares it with.
    """

    def __init__(self, settings: ClassifySettings, segmenter: Segmenter | None = None) -> None:
        self._tissue_classifier, model = None, settings.model
        if settings.is_tissue_model:
            self._tissue_classifier, model = TissueClassifier(TissueModel.load(model), settings), "default"
        if segmenter is None and settings.segment:
            segmenter = OnnxSegmenter(model, "segmenter", VENTRICLE_RAYS)
        self._segmenter = segmenter
        self._previous: tuple[tuple[int, float | None], Pose] | None = None

    def process(self, evidence: Evidence) -> Evidence:
        if (guide := evidence.guide) is None:
            return evidence
        boundaries = self._segment(self._segmenter, evidence, guide.pose) if self._segmenter else None
        if self._tissue_classifier is not None:
            classes = replace(self._tissue_classifier.classify(evidence, guide), boundaries=boundaries)
        else:
            assert boundaries is not None
            classes = rasterize_boundaries(boundaries)
        return replace(evidence, classes=classes)

    def _segment(self, segmenter: Segmenter, evidence: Evidence, pose: Pose) -> Boundaries:
        stamp, tolerance = (evidence.index, evidence.region.time_s), CONVERGED_TOLERANCE
        inputs = (segmenter, evidence.region, evidence.texture)
        previous = None if evidence.fresh else self._previous
        if previous is not None:
            pose = update_pose(previous[1], pose)
            if stamp[1] is not None and compute_elapsed_s(previous[0], stamp) < _LONG_INTERVAL_S:
                tolerance = TRACKING_TOLERANCE
            else:
                pose = choose_base_position(*inputs, pose)
        hold_axis = previous is not None or evidence.refining
        boundaries = segment_region(*inputs, pose, tolerance, hold_axis, evidence.refining)
        self._previous = stamp, boundaries.pose
        return boundaries


class TissueClassifier:
    """Naive Bayes on the texture's grid, near the guide's walls."""

    def __init__(self, model: TissueModel, settings: ClassifySettings) -> None:
        self._model, self._settings = model, settings
        self._statistics = np.zeros(())
        self._decay = _ExponentialDecay(settings.memory_s)

    def classify(self, evidence: Evidence, guide: Ventricle) -> Classes:
        settings = self._settings
        stride = (
            _choose_stride(evidence.region, _STRIDE) if evidence.texture is None else evidence.texture.stride
        )
        samples = sample_features(evidence, guide, stride, settings.patch)
        statistics = naive_bayes.accumulate_statistics(samples)
        if settings.adapt:
            statistics = self._statistics = statistics + self._statistics * min(
                self._decay.compute_weight(evidence), 0.9
            )
        ratios = (naive_bayes.compute_adapted_ratios if settings.adapt else naive_bayes.compute_fixed_ratios)(
            self._model, statistics
        )
        odds = naive_bayes.compute_log_odds(samples, ratios, self._model.weight).clip(
            -MAX_LOG_ODDS, MAX_LOG_ODDS
        )
        blood = np.full(samples.wall_distances.zone.shape, 0.5, np.float32)
        blood.ravel()[samples.cells] = 1 / (1 + np.exp(-odds[0]))
        labels = label_tissue(samples, odds, evidence.reach_mm)
        return Classes(blood, labels, samples.grid, from_tissue_model=True)


class EllipsesSettings(Settings):
    slices: int = Field(12, ge=3, le=200)
    """The number of short-axis slices from base to apex."""


class EllipsesStage:
    """Adds moment ellipses of the cavity, and of the cavity with its wall. It needs the classes."""

    def __init__(self, settings: EllipsesSettings) -> None:
        self._slices = settings.slices

    def process(self, evidence: Evidence) -> Evidence:
        guide, classes = evidence.guide, evidence.classes
        if guide is None or classes is None:
            return evidence
        pose, outer_apex = guide.pose, guide.epi.apex
        if classes.boundaries is not None and not classes.from_tissue_model:
            pose = classes.boundaries.measured_pose
            outer_apex = pose.apex + guide.epi.apex - guide.endo.apex
        endo, epi = (
            fit_ellipse_stack(classes.labels, classes.geometry, lowest, each, self._slices)
            for lowest, each in ((CAVITY, pose), (MYOCARDIUM, replace(pose, apex=outer_apex)))
        )
        return replace(evidence, ellipses=Ellipses(endo, epi))
