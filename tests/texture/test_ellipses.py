import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stream_lv.core.frame import Geometry
from stream_lv.core.surface import RAYS, Pose, Surface
from stream_lv.texture.ellipses import fit_ellipse_stack, fit_moment_ellipse
from stream_lv.texture.stages import ClassifySettings, ClassifyStage, EllipsesSettings, EllipsesStage
from stream_lv.tracking.surface_sampling import voxelise_surface

GRID, SHAPE = Geometry((1.5, 2.0, 1.7), (-90.0, -90.0, -90.0)), (120, 90, 106)


@pytest.mark.parametrize("angle", [0.0, 0.4, -1.1])
def test_a_drawn_ellipse_is_recovered(angle):
    v, u = np.indices((100, 120)) - np.array([48.3, 61.6])[:, None, None]
    drawn = (
        np.hypot((v * np.cos(angle) + u * np.sin(angle)) / 35, (u * np.cos(angle) - v * np.sin(angle)) / 16)
        < 1
    )
    *shape, found_angle, fit = fit_moment_ellipse(np.flatnonzero(drawn).astype(np.int32), 120)
    assert shape == pytest.approx([48.3, 61.6, 35, 16], abs=0.1)
    assert found_angle == pytest.approx(angle, abs=0.005)
    assert fit > 0.98


def test_a_ring_fits_badly():
    distance = np.hypot(*(np.indices((60, 60)) - 30))
    assert fit_moment_ellipse(np.flatnonzero(abs(distance - 20) < 4).astype(np.int32), 60)[-1] < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_slices_cross_the_ventricles_own_axis(seed):
    turn = Rotation.random(random_state=seed).as_matrix()
    truth = Surface(np.array([3.0, -2, 1]), np.diag([28.0, 19, 80]) @ turn, np.ones(len(RAYS)))
    pose = Pose(truth.base + 3 * turn[1], truth.apex + 3 * turn[1], turn[0])
    stack = fit_ellipse_stack(2 * voxelise_surface(truth, GRID, SHAPE).astype(np.uint8), GRID, 2, pose, 12)
    up = (np.arange(12) + 0.5) / 12
    np.testing.assert_allclose(stack.centres, truth.base + np.outer(up, truth.axes[2]), atol=0.5)
    np.testing.assert_allclose(
        np.linalg.norm(stack.semi_axes, axis=2), np.outer(np.sqrt(1 - up**2), (28, 19)), atol=0.8
    )
    np.testing.assert_allclose(stack.semi_axes @ turn[2], 0, atol=1e-9)
    assert abs(stack.semi_axes[3, 0] @ turn[1]) < 1
    assert stack.volume_ml == pytest.approx(2 / 3 * np.pi * 28 * 19 * 80 / 1000, 0.015)


def test_the_centroid_is_followed_past_a_larger_neighbor():
    x, y, z = np.moveaxis(GRID.to_mm(np.moveaxis(np.indices(SHAPE), 0, -1)), -1, 0)
    leaning, neighbor = np.hypot(x - z / 3, y) < 7, (np.hypot(x + 9, y) < 14) & (z > 50)
    labels = ((leaning | neighbor) & (z < 66)).astype(np.uint8)
    pose = Pose(np.zeros(3), np.array([0, 0, 80.0]), np.array([1.0, 0, 0]))
    stack = fit_ellipse_stack(labels, GRID, 1, pose, 8)
    np.testing.assert_allclose(stack.centres[:6, 0], stack.centres[:6, 2] / 3, atol=1)
    assert not stack.semi_axes[-1].any() and stack.fit[-1] == 0


def test_the_stage_finds_both_walls_from_a_displaced_guide(make_phantom):
    evidence = ClassifyStage(ClassifySettings(segment=False)).process(make_phantom(shift=(3, 0, 0)))
    ellipses = EllipsesStage(EllipsesSettings()).process(evidence).ellipses
    assert abs(ellipses.endo.centres[:9, 0].mean()) < 1
    assert ellipses.endo.volume_ml == pytest.approx(evidence.guide.endo.volume_ml, 0.06)
    assert ellipses.epi.volume_ml == pytest.approx(evidence.guide.epi.volume_ml, 0.06)


def test_a_slice_that_leaks_into_another_chamber_is_an_outlier():
    x, y, z = np.moveaxis(GRID.to_mm(np.moveaxis(np.indices(SHAPE), 0, -1)), -1, 0)
    labels = ((np.hypot(x, y) < 15) | ((np.hypot(x - 22, y) < 20) & (abs(z - 35) < 4))).astype(np.uint8)
    stack = fit_ellipse_stack(
        labels, GRID, 1, Pose(np.zeros(3), np.array([0, 0, 80.0]), np.array([1.0, 0, 0])), 8
    )
    assert (stack.fit == 0).tolist() == [n == 3 for n in range(8)]
