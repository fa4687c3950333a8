from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

from stream_lv.core.messages import Evidence
from stream_lv.errors import InputError
from stream_lv.simulate import SimulatedLoop
from stream_lv.texture import naive_bayes
from stream_lv.texture.features import sample_features
from stream_lv.texture.labels import clean_labels
from stream_lv.texture.stages import (
    ClassifySettings,
    ClassifyStage,
    DenoiseSettings,
    DenoiseStage,
    EllipsesSettings,
    EllipsesStage,
    HurstSettings,
    HurstStage,
)
from stream_lv.texture.tissue_model import TissueModel
from stream_lv.texture.wall_distance import compute_wall_distances
from stream_lv.tracking.surface_sampling import voxelise_surface


def add_texture(evidence):
    return HurstStage(HurstSettings()).process(evidence)


def add_classes(evidence, **settings):
    return ClassifyStage(ClassifySettings(segment=False, **settings)).process(evidence)


def compute_dice(classes, wall, lowest=2):
    truth, found = voxelise_surface(wall, classes.geometry, classes.labels.shape), classes.labels >= lowest
    return 2 * (truth & found).sum() / (truth.sum() + found.sum())


def test_wall_distances_match_a_sphere(make_phantom, make_half_ellipsoids):
    region = make_phantom().region
    distances = compute_wall_distances(make_half_ellipsoids(30, 30, 8), region.geometry, region.voxels.shape)
    points = region.geometry.to_mm(np.moveaxis(np.indices(region.voxels.shape), 0, -1))
    distance = np.linalg.norm(np.maximum(points, (-np.inf, -np.inf, 0)), axis=-1)
    np.testing.assert_allclose(distances.inner, distance - 30, atol=1e-3)
    np.testing.assert_allclose(distances.outer, distance - 38, atol=1e-3)
    np.testing.assert_allclose(distances.height, points[..., 2], atol=1e-3)


@pytest.mark.parametrize("patch", [3, 9])
def test_features_match_plain_statistics(make_phantom, patch):
    evidence = add_texture(make_phantom())
    samples, texture = sample_features(evidence, evidence.guide, 2, patch), evidence.texture
    imaged = np.pad(np.ones(np.subtract(evidence.region.voxels.shape, 2), bool), 1)[::2, ::2, ::2]
    for n in range(0, len(samples.cells), 499):
        cell = np.unravel_index(samples.cells[n], texture.band.shape)
        box = tuple(slice(max(at - patch // 2, 0), at + patch // 2 + 1) for at in cell)
        around = 3 - texture.hurst[box][(texture.band & imaged)[box]].astype(float)
        gray = evidence.region.voxels[tuple(slice(2 * at - 1, 2 * at + 2) for at in cell)].mean()
        mean, variance, lacunarity, skewness, kurtosis, *added = samples.features[:, n]
        assert (mean, lacunarity) == pytest.approx(
            (around.mean(), (around**2).mean() / around.mean() ** 2), 1e-5
        )
        assert added[:2] == pytest.approx([texture.level[cell], gray], 1e-5)
        if around.var() > 1e-3:
            assert variance == pytest.approx(around.var(), 1e-3)
            assert (skewness, kurtosis) == pytest.approx(
                (stats.skew(around), stats.kurtosis(around) + 3), abs=0.05
            )


def test_the_kernel_agrees_with_scikit_learn(make_phantom):
    evidence = add_texture(make_phantom(noise=45))
    samples = sample_features(evidence, evidence.guide, 2, 3)
    statistics, usable = naive_bayes.accumulate_statistics(samples), samples.usable[0] > 0
    mean, variance = naive_bayes.compute_feature_moments(statistics)
    standard = ((samples.features.T - mean) / np.sqrt(variance))[usable]
    fitted = GaussianNB(priors=[0.5, 0.5]).fit(
        standard, samples.wall_distances.inner.ravel()[samples.cells][usable] > 0
    )
    model = TissueModel(fitted.theta_, fitted.var_, np.ones(8))
    odds = naive_bayes.compute_log_odds(
        samples, naive_bayes.compute_fixed_ratios(model, statistics), model.weight
    )[0]
    np.testing.assert_allclose(
        odds[usable], -np.diff(fitted.predict_joint_log_proba(standard))[:, 0], atol=0.02, rtol=1e-3
    )


@pytest.mark.parametrize("with_texture", [True, False])
@pytest.mark.parametrize("gray", [(40, 130, 80), (110, 190, 240), (130, 60, 130)])
def test_classes_correct_a_displaced_guide(make_phantom, with_texture, gray):
    truth, evidence = make_phantom().guide, make_phantom(shift=(3, -2, 0), gray=gray)
    classes = add_classes(add_texture(evidence) if with_texture else evidence).classes
    assert compute_dice(classes, truth.endo) > max(0.93, compute_dice(classes, evidence.guide.endo))
    assert compute_dice(classes, truth.epi, 1) > 0.94


def test_statistics_vary_with_depth(make_phantom):
    evidence = make_phantom(gray=(20, 70, 45), noise=8)
    fog = np.linspace(0, 160, len(evidence.region.voxels)).astype(np.uint8)[:, None, None]
    evidence = replace(evidence, region=replace(evidence.region, voxels=evidence.region.voxels + fog))
    classes = add_classes(evidence).classes
    distances = compute_wall_distances(evidence.guide, classes.geometry, classes.blood.shape)
    known = (
        (classes.blood != 0.5) & (distances.height > 3) & (distances.outer < -2) & (abs(distances.inner) > 2)
    )
    assert np.mean((classes.blood > 0.5)[known] == (distances.inner < 0)[known]) > 0.95


def test_without_evidence_the_labels_follow_the_guide(make_phantom):
    for evidence in (make_phantom(gray=(90, 90, 90)), make_phantom(gray=(90, 90, 90), noise=0)):
        classes = add_classes(add_texture(evidence)).classes
        assert abs(classes.blood - 0.5).mean() < 0.04
        assert compute_dice(classes, evidence.guide.endo) > 0.92


def test_nothing_is_known_outside_the_sector(make_phantom):
    evidence = make_phantom()
    evidence.region.voxels[:, :, :30] = 0
    assert (add_classes(add_texture(evidence)).classes.blood[:, :, :15] == 0.5).all()
    evidence.region.voxels[:] = 0
    assert (add_classes(add_texture(evidence)).classes.blood == 0.5).all()


def test_statistics_persist_in_a_stream_and_reset_at_a_fresh_start(make_phantom):
    second = add_texture(make_phantom(1, 0.02))
    alone = add_classes(second).classes.blood
    for fresh in (True, False):
        stage = ClassifyStage(ClassifySettings(segment=False))
        stage.process(add_texture(make_phantom(gray=(90, 200, 20))))
        assert np.array_equal(stage.process(replace(second, fresh=fresh)).classes.blood, alone) == fresh


def test_the_shipped_model_tells_blood_from_muscle_in_a_simulated_loop():
    loop = SimulatedLoop("dilated", "fair", seed=77, frames=1)
    truth = loop.ventricle(0)
    classes = add_classes(add_texture(Evidence(0, 0.0, loop[0], truth, 6.0, True))).classes
    distances = compute_wall_distances(truth, classes.geometry, classes.blood.shape)
    known = (classes.blood != 0.5) & (distances.height > 0) & (distances.outer < 0)
    assert (classes.blood[known & (distances.inner < 0)] > 0.5).mean() > 0.8
    assert (classes.blood[known & (distances.inner > 0)] < 0.5).mean() > 0.8


def test_holes_are_filled_and_islands_removed():
    expected = np.zeros((20, 20, 20), np.uint8)
    expected[2:14, 2:14, 2:14] = 1
    expected[5:11, 5:11, 2:11] = 2
    labels = expected.copy()
    labels[7:9, 7, 7] = 1
    labels[3, 3, 3] = labels[17, 17, 5] = 2
    labels[16:18, 16, 16] = 1
    clean_labels(labels)
    np.testing.assert_array_equal(labels, expected)


def test_stages_add_nothing_without_a_guide(make_phantom):
    lost = replace(make_phantom(), guide=None)
    stages = (
        DenoiseStage(DenoiseSettings()),
        HurstStage(HurstSettings()),
        ClassifyStage(ClassifySettings()),
        EllipsesStage(EllipsesSettings()),
    )
    assert all(stage.process(lost) is lost for stage in stages)


def test_a_model_survives_a_round_trip_and_the_paper_has_five_features(tmp_path):
    model = TissueModel.load("paper")
    assert model.weight.tolist() == [1] * 5 + [0] * 3
    model.save(tmp_path / "mine")
    np.testing.assert_array_equal(TissueModel.load(str(tmp_path / "mine")).variance, model.variance)


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"mean": np.zeros(3)},
        {"variance": np.zeros((2, 8))},
        {"weight": np.array([{}] * 8)},
        {"mean": np.zeros(10**5)},
    ],
)
def test_bad_models_are_refused(tmp_path, change):
    path = tmp_path / "model.npz"
    TissueModel.load("default").save(path)
    with np.load(path) as good:
        arrays = dict(good) | change
    np.savez(path, **arrays)
    with pytest.raises(InputError, match=r"model\.npz"):
        TissueModel.load(str(path))


def test_missing_and_foreign_files_are_refused(tmp_path):
    (tmp_path / "notes.npz").write_text("hello")
    for name in ("notes.npz", "absent.npz"):
        with pytest.raises(InputError, match="stream-lv train"):
            TissueModel.load(str(tmp_path / name))
