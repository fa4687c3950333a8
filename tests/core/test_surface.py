from collections import Counter

import numpy as np
import pytest

from stream_lv.core.frame import Geometry
from stream_lv.core.surface import FACES, RAYS, Surface, compute_enclosed_volume_ml
from stream_lv.tracking.surface_sampling import contains_points, voxelise_surface

LEANING = Surface(
    np.array([1.0, 2, 3.5]), np.array([[25.0, 0, 0], [0, 25, 0], [5, 3, 85]]), 1 + 0.1 * RAYS[:, 0]
)


def test_every_edge_is_shared_by_two_faces_that_wind_alike():
    edges = Counter((face[k], face[(k + 1) % 3]) for face in FACES.tolist() for k in range(3))
    assert set(edges.values()) == {1}
    assert all((b, a) in edges for a, b in edges)


def test_a_half_ellipsoid_has_its_analytic_volume(make_half_ellipsoids):
    endo = make_half_ellipsoids(radius=25, length=85).endo
    assert endo.volume_ml == pytest.approx(2 / 3 * np.pi * 25**2 * 85 / 1000, rel=0.005)
    assert compute_enclosed_volume_ml(endo.vertices, endo.faces) == pytest.approx(endo.volume_ml)


def test_the_mask_holds_the_volume_and_agrees_with_the_point_test():
    geometry, shape = Geometry((1.0, 1.5, 1.0), (-40.0, -40.0, -10.0)), (110, 60, 90)
    mask = voxelise_surface(LEANING, geometry, shape)
    assert mask.sum() * 1.5 / 1000 == pytest.approx(LEANING.volume_ml, rel=0.01)
    assert (
        np.mean(mask != contains_points(LEANING, geometry.to_mm(np.moveaxis(np.indices(shape), 0, -1))))
        < 1e-5
    )
