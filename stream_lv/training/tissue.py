"""Fitting a tissue model to frames whose walls are known."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Evidence
from stream_lv.core.surface import Ventricle
from stream_lv.errors import InputError
from stream_lv.texture import naive_bayes
from stream_lv.texture.features import FEATURES, FRACTAL, FeatureSamples, sample_features
from stream_lv.texture.stages import ClassifySettings, HurstSettings, HurstStage
from stream_lv.texture.tissue_model import TissueModel
from stream_lv.texture.wall_distance import WallDistanceField, compute_wall_distances
from stream_lv.tracking.region import WORKING_VOXEL_MM, RegionCropper

_GUIDES = 3  # for each frame
_CELLS_PER_CLASS = 1000  # for each guide
_REACH_MM = 6.0
_GUIDE_ERROR = np.array([0.1, 0.1, 0.03])
"""A perturbed guide's shift and growth along its axes, as fractions of them: about 2.5 mm in an adult."""


def train_tissue_model(
    volumes: Iterable[tuple[Frame, Ventricle]], settings: Sequence[object]
) -> tuple[TissueModel, float]:
    """Fit naive Bayes to blood and muscle.

    Naive Bayes counts correlated features several times over, so logistic regression then weighs them, as
    they behave under a slightly wrong guide. In place of the model `paper`, the five fractal features
    count equally, as published.

    Parameters
    ----------
    volumes
        Frames with their true walls.
    settings
        Those of the stages that the model will run with.

    Returns
    -------
    The model, and its balanced accuracy on these volumes.
    """
    hurst = next((each for each in settings if isinstance(each, HurstSettings)), None)
    classify = next((each for each in settings if isinstance(each, ClassifySettings)), None)
    if hurst is None or classify is None:
        raise InputError("training needs a configuration with a hurst node and a classify node")
    voxel_mm = next((each.voxel_mm for each in settings if hasattr(each, "voxel_mm")), WORKING_VOXEL_MM)
    rng = np.random.default_rng(0)
    batches: list[tuple[FeatureSamples, np.ndarray, np.ndarray]] = []
    for frame, truth in volumes:
        region = RegionCropper(voxel_mm).crop(frame, truth.pose)
        sampled = (
            _sample_training_frame(region, truth, hurst, classify, rng)
            for _ in range(_GUIDES if classify.adapt else 1)
        )
        batches += filter(None, sampled)
    if not batches:
        raise InputError("no labelled cavity and wall lie inside the images; check that they belong together")
    muscle = np.concatenate([muscle for _, _, muscle in batches])
    moments = [naive_bayes.compute_feature_moments(statistics) for _, statistics, _ in batches]
    standard = [
        (samples.features.T - mean) / np.sqrt(variance)
        for (samples, _, _), (mean, variance) in zip(batches, moments, strict=True)
    ]
    gaussians = GaussianNB(var_smoothing=1e-3).fit(np.concatenate(standard), muscle)
    model = TissueModel(gaussians.theta_, gaussians.var_, np.isin(FEATURES, FRACTAL).astype(float))

    ratios = naive_bayes.compute_adapted_ratios if classify.adapt else naive_bayes.compute_fixed_ratios
    log_ratios = np.hstack(
        [
            [
                naive_bayes.compute_log_odds(samples, ratios(model, statistics), one_hot)[0]
                for one_hot in np.eye(len(FEATURES))
            ]
            for samples, statistics, _ in batches
        ]
    ).T
    if classify.model != "paper":
        model = replace(model, weight=_fit_feature_weights(log_ratios, ~muscle))
    return model, float(balanced_accuracy_score(muscle, log_ratios @ model.weight < 0))


def _sample_training_frame(
    region: Frame,
    truth: Ventricle,
    hurst: HurstSettings,
    classify: ClassifySettings,
    rng: np.random.Generator,
) -> tuple[FeatureSamples, np.ndarray, np.ndarray] | None:
    """Equally many blood and muscle samples of one frame, its statistics, and which samples are muscle."""
    base = truth.endo.base + rng.normal(0, _GUIDE_ERROR) @ truth.endo.axes
    growth = (rng.normal() * _GUIDE_ERROR)[:, None] * truth.endo.axes
    guide = Ventricle(
        *(replace(wall, base=base, axes=wall.axes + growth) for wall in (truth.endo, truth.epi))
    )
    evidence = HurstStage(hurst).process(Evidence(0, 0.0, region, guide, _REACH_MM * truth.scale, True))
    assert evidence.texture is not None
    samples = sample_features(evidence, guide, evidence.texture.stride, classify.patch)
    inner, outer, height, _ = (
        part.ravel()[samples.cells]
        for part in compute_wall_distances(truth, samples.grid, samples.wall_distances.zone.shape)
    )
    classes = [
        np.flatnonzero(kind & (height > 0) & (samples.usable[0] > 0))
        for kind in (inner < 0, (inner > 0) & (outer < 0))
    ]
    count = min(_CELLS_PER_CLASS, *map(len, classes))
    if count < 10:
        return None
    chosen = np.sort(np.concatenate([rng.choice(cells, count, replace=False) for cells in classes]))
    subset = samples._replace(
        cells=samples.cells[chosen],
        starts=np.searchsorted(chosen, samples.starts),
        features=samples.features.take(chosen, axis=1),
        usable=samples.usable.take(chosen, axis=1),
        wall_distances=WallDistanceField._make(np.empty((4, 0))),
    )
    return subset, naive_bayes.accumulate_statistics(samples), inner[chosen] > 0


def _fit_feature_weights(log_ratios: np.ndarray, blood: np.ndarray) -> np.ndarray:
    """Logistic weights of the features' log-likelihood ratios, without any that would be negative."""
    weight, used = np.zeros(len(FEATURES)), np.ones(len(FEATURES), bool)
    while used.any():
        weight[used] = LogisticRegression(fit_intercept=False).fit(log_ratios[:, used], blood).coef_[0]
        if weight.min() >= 0:
            break
        used[weight.argmin()], weight[weight.argmin()] = False, 0
    return weight
