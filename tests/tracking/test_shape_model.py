import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from stream_lv.core.surface import Surface, Ventricle, compute_directions
from stream_lv.simulate import SimulatedLoop
from stream_lv.tracking.shape_model import enforce_wall_thickness, fit_ventricle
from stream_lv.tracking.surface_sampling import contains_points, interpolate_radii
from stream_lv.tracking.temporal_smoothing import smooth_track

UP = np.array([0.0, 0.0, 1.0])


def distances(surface, points):
    rays = compute_directions(
        np.linspace(0, np.pi / 2, 240)[:, None], np.linspace(0, 2 * np.pi, 360)
    ).reshape(-1, 3)
    dense = (rays * interpolate_radii(surface, rays)[:, None]) @ surface.axes + surface.base
    return KDTree(dense).query(points)[0]


@pytest.mark.parametrize("size", [0.3, 1.0])
def test_a_turned_ventricle_is_recovered_from_noisy_points(size):
    rng, turn = np.random.default_rng(0), Rotation.from_rotvec((1, -2, 0.5))
    truth = SimulatedLoop("rca", seed=2).ventricle(0)
    endo, epi = (size * turn.apply(wall.vertices[:-1]) for wall in (truth.endo, truth.epi))
    normal = turn.apply(np.cross(*truth.endo.axes[:2]))
    fitted = fit_ventricle(endo + rng.normal(0, 0.5 * size, endo.shape), epi, endo[-1], normal)
    assert distances(fitted.endo, endo).mean() < 0.3 * size
    assert fitted.endo.volume_ml == pytest.approx(truth.endo.volume_ml * size**3, rel=0.01)


def test_the_prior_carries_the_wall_across_a_gap(make_half_ellipsoids):
    points = make_half_ellipsoids().endo.vertices[:-1]
    gap = (points[:, 0] > 15) & (points[:, 2] > 20)
    wrong = np.where(gap[:, None], points * (0.6, 1, 1), points)
    fitted = fit_ventricle(wrong, None, np.zeros(3), UP, endo_weights=np.where(gap, 1e-4, 1))
    assert distances(fitted.endo, points[gap]).max() < 1


def test_the_epicardium_is_kept_outside(make_half_ellipsoids):
    ventricle = make_half_ellipsoids()
    sunken = Surface(ventricle.epi.base, ventricle.epi.axes, np.random.default_rng(1).uniform(0.4, 1.1, 1537))
    epi = enforce_wall_thickness(ventricle.endo, sunken).epi
    assert not contains_points(ventricle.endo, epi.vertices[:-1] + 1e-6 * UP).any()
    assert distances(ventricle.endo, epi.vertices[:-1]).min() > 0.5


def test_real_shapes_are_represented_within_a_millimetre(echo_directory):
    atlas = np.load(echo_directory / "shapes" / "lv-pca.npz")
    rim = np.argsort(atlas["points"][0, 0, :, 0])[:29]
    for phase in (0, 1):
        for scores in atlas["scores"][phase, ::200]:
            endo, epi = atlas["points"][phase] + np.tensordot(scores, atlas["modes"][phase], 1)
            normal = np.linalg.svd(endo[rim] - endo[rim].mean(axis=0))[2][2]
            fitted = fit_ventricle(endo, epi, endo[rim].mean(axis=0), normal * np.sign(normal[0]))
            assert distances(fitted.endo, endo).mean() < 0.5
            assert distances(fitted.epi, epi).mean() < 0.5


def test_smoothing_removes_jitter_and_keeps_the_extremes(make_half_ellipsoids):
    times = np.arange(60) / 60
    radii = 21 + 4 * np.cos(2 * np.pi * (times - 0.2))
    noisy = radii + np.random.default_rng(0).normal(0, 0.3, 60)

    def heart(radius):  # The wall thickens as the cavity narrows, so that the muscle keeps its volume.
        cavity, outer = (
            make_half_ellipsoids(radius),
            make_half_ellipsoids(np.sqrt(radius**2 * 85 / 94 + 500), 94),
        )
        return Ventricle(cavity.endo, outer.endo)

    true, seen = (np.array([make_half_ellipsoids(r).endo.volume_ml for r in each]) for each in (radii, noisy))
    smoothed = np.array([each.endo.volume_ml for each in smooth_track([heart(r) for r in noisy], times)])
    assert np.std(smoothed - true) < 0.7 * np.std(seen - true)
    clean = [each.endo.volume_ml for each in smooth_track([heart(r) for r in radii], times)]
    assert np.ptp(clean) == pytest.approx(np.ptp(true), rel=0.005)
