import numpy as np
import pytest

from stream_lv.core.frame import Frame, Geometry
from stream_lv.measures.segments import Orientation
from stream_lv.results.reslicing import Plane, build_standard_planes, compute_contours, reslice_frame


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f8"])
def test_a_linear_image_is_resliced_exactly(dtype):
    geometry = Geometry((2.0, 1.0, 1.5), (5.0, -3.0, 1.0), ((0, 1, 0), (-1, 0, 0), (0, 0, 1)))
    weights = np.array([3, 2, 1])
    frame = Frame((np.moveaxis(np.indices((20, 30, 25)), 0, -1) @ weights).astype(dtype), None, geometry)
    plane = Plane(
        geometry.to_mm(np.array([9, 14, 12])), np.array([0.6, 0.8, 0]), np.array([0, 0, 1.0]), 1.1, 48
    )
    image = reslice_frame(frame, plane)
    index = geometry.to_index(plane.to_mm(np.moveaxis(np.indices((48, 48))[::-1], 0, -1)))
    inside = ((index >= 0) & (index <= np.array([19, 29, 24]))).all(axis=-1)
    assert 0.2 < inside.mean() < 0.9
    assert (np.isfinite(image) == inside).all()
    assert image[inside] == pytest.approx(index[inside] @ weights, abs=1e-3)


def test_contours_are_single_ordered_lines_on_the_surface(make_half_ellipsoids):
    ventricle = make_half_ellipsoids()
    for plane in build_standard_planes(ventricle, Orientation(0.4)).values():
        (line,) = compute_contours(ventricle.endo.vertices, ventricle.endo.faces, plane)
        assert 0 < line.min() < line.max() < plane.pixels
        local = ventricle.endo.to_local(plane.to_mm(line))
        assert np.linalg.norm(local[local[:, 2] > 1e-6], axis=1) == pytest.approx(1, abs=0.005)
        x, y = (line * plane.pixel_mm).T
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        radius = np.linalg.norm(local[0, :2]) * 25
        assert area == pytest.approx(np.pi * (radius**2 if plane.down[2] == 0 else 25 * 85 / 2), rel=0.01)


def test_a_plane_that_misses_gives_no_line(make_half_ellipsoids):
    endo = make_half_ellipsoids().endo
    assert (
        compute_contours(endo.vertices, endo.faces, Plane(np.array([0, 0, 99.0]), *np.eye(3)[:2], 1.0, 64))
        == []
    )


@pytest.mark.parametrize("mirrored", [False, True])
def test_views_have_the_apex_up_and_the_septum_left(make_half_ellipsoids, mirrored):
    ventricle = make_half_ellipsoids()
    planes = build_standard_planes(ventricle, Orientation(0.0, mirrored), 101)
    septum, anterior = np.array([25.0, 0, 40]), np.array([0, 25.0 if mirrored else -25.0, 40])
    assert planes["4-chamber"].to_pixels(ventricle.endo.apex)[1] < 25
    assert planes["4-chamber"].to_pixels(septum)[0] < 40
    assert planes["2-chamber"].to_pixels(anterior)[0] > 60
    assert planes["short axis"].to_pixels(septum)[0] < 40
    assert planes["short axis"].to_pixels(anterior)[1] < 40
