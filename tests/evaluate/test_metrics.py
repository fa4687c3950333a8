import numpy as np
import pytest

from stream_lv.evaluate.metrics import compare_meshes, compare_surface

CORNERS = np.array([(x, y, z) for x in (0, 1) for y in (0, 1) for z in (0, 1)], float)
SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
CUBE = np.array([half for a, b, c, d in SIDES for half in ((a, b, c), (a, c, d))])


def test_a_surface_agrees_with_itself_wound_either_way(make_half_ellipsoids):
    endo = make_half_ellipsoids().endo
    score = compare_surface(endo, endo.vertices, endo.faces[:, ::-1])
    assert score.dice == pytest.approx(1, abs=1e-4)
    assert score.hausdorff_mm < 1e-6
    assert score.true_ml == pytest.approx(endo.volume_ml)


def test_nested_cubes_have_their_analytic_scores():
    score = compare_meshes(CORNERS * 40 + 2, CUBE, CORNERS * 44, CUBE)
    assert score.dice == pytest.approx(2 * 40**3 / (40**3 + 44**3), abs=0.015)
    # Inner points lie 2 mm away. On each outer face, a 2 mm border lies 2.296 mm away and its corners 2.562.
    outer = 40**2 * 2 + 4 * 80 * 2.296 + 16 * 2.562
    assert score.mean_mm == pytest.approx((40**2 * 2 + outer) / (40**2 + 44**2), abs=0.01)
    assert 2.6 < score.hausdorff_mm <= 2 * 3**0.5
    assert (score.ml, score.true_ml) == pytest.approx((64, 85.184))


def test_nested_cups_overlap_by_the_smaller_volume(make_half_ellipsoids):
    ventricle = make_half_ellipsoids()
    score = compare_surface(ventricle.endo, ventricle.epi.vertices, ventricle.epi.faces)
    assert score.dice == pytest.approx(2 * score.ml / (score.ml + score.true_ml), abs=0.002)


def test_separate_surfaces_do_not_overlap(make_half_ellipsoids):
    here, there = make_half_ellipsoids().endo, make_half_ellipsoids(base=(100, 0, 0)).endo
    score = compare_surface(here, there.vertices, there.faces)
    assert score.dice == 0
    assert score.hausdorff_mm == pytest.approx(100, abs=1)
