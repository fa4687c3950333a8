from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.messages import Classes, Evidence
from stream_lv.texture.stages import ClassifySettings, ClassifyStage, EllipsesSettings, EllipsesStage
from stream_lv.tracking.published.deformable_meshes import ConicMesh, SimplexMesh
from stream_lv.tracking.published.edge_detection import compute_step_response, find_peaks
from stream_lv.tracking.published.mesh_stage import PaperMeshSettings, PaperMeshStage
from stream_lv.tracking.surface_sampling import contains_points, interpolate_radii

KINDS = pytest.mark.parametrize("kind", ["simplex", "conic"])


def run(frame, guide, **settings):
    return PaperMeshStage(PaperMeshSettings(**settings)).process(Evidence(0, 0.0, frame, guide, 8.0, True))


def compute_surface_distance_mm(surface, truth):
    local = truth.to_local(surface.vertices[:-1])
    share = 1 - interpolate_radii(truth, local) / np.linalg.norm(local, axis=1)
    return np.abs(share * np.linalg.norm(surface.vertices[:-1] - truth.base, axis=1)).mean()


@pytest.mark.parametrize("form", [SimplexMesh, ConicMesh])
def test_normals_point_outwards_and_the_internal_force_removes_a_spike(make_half_ellipsoids, form):
    surface = make_half_ellipsoids().endo
    mesh = form(surface, 16)
    normals = mesh.compute_normals(mesh.vertices)
    assert not contains_points(surface, mesh.vertices + normals).any()
    assert contains_points(surface, mesh.vertices - normals)[20:].all()
    spiked = mesh.vertices.copy()
    spiked[110] += 5 * normals[110]
    assert mesh.compute_internal_force(spiked)[110] @ normals[110] < -4
    assert np.median(np.abs((mesh.compute_internal_force(mesh.vertices) * normals).sum(axis=1))) < 0.2


def test_conic_rings_stay_in_their_planes(make_half_ellipsoids):
    mesh = ConicMesh(make_half_ellipsoids().endo, 12)
    shaken = mesh.vertices + np.random.default_rng(0).normal(size=mesh.vertices.shape) * (1, 1, 0)
    assert (
        np.abs([mesh.compute_normals(shaken)[:-1, 2], mesh.compute_internal_force(shaken)[:-1, 2]]).max()
        < 1e-9
    )


def test_one_line_gives_several_candidates_and_classes_add_one(render_ventricle, make_half_ellipsoids):
    frame = render_ventricle(make_half_ellipsoids())
    x = frame.geometry.origin_mm[0] + 1.5 * np.arange(80)
    frame.voxels[:] = 50 + 60 * (x > -6.5) + 50 * (x > 5)
    line = np.zeros((1, 3)), np.array([[1.0, 0, 0]])
    offsets, found = find_peaks(compute_step_response(frame, None, 0, *line, 24), 24)
    assert offsets[found] == pytest.approx([-6.75, 5.25], abs=0.5)
    frame.voxels[:] = 50
    classes = Classes(
        np.broadcast_to(x < 2, frame.voxels.shape).astype(np.float32), frame.voxels, frame.geometry
    )
    offsets, found = find_peaks(compute_step_response(frame, classes, 0.5, *line, 24), 24)
    assert offsets[found] == pytest.approx([2.25], abs=0.5)


@KINDS
@pytest.mark.parametrize(
    "start", [{"radius": 21, "base": (2, -2, 0)}, {"radius": 28, "length": 82, "base": (0, 0, 3)}]
)
def test_both_walls_are_found_from_a_rough_start(render_ventricle, make_half_ellipsoids, kind, start):
    truth = make_half_ellipsoids()
    result, feedback = run(render_ventricle(truth), make_half_ellipsoids(**start), kind=kind)
    assert compute_surface_distance_mm(result.endo, truth.endo) < 0.8
    assert compute_surface_distance_mm(result.epi, truth.epi) < 1.0
    assert result.endo_ml == pytest.approx(truth.endo.volume_ml, 0.05)
    assert feedback.ventricle.endo is result.endo
    assert result.patches.probability.max() > 0.9


@KINDS
def test_clutter_nearer_than_the_wall_is_ignored(render_ventricle, make_half_ellipsoids, kind):
    truth = make_half_ellipsoids()
    frame = render_ventricle(truth)
    frame.voxels[33:38, 38:43, 49:51] = 220
    result, _ = run(frame, make_half_ellipsoids(radius=19), kind=kind)
    assert contains_points(result.endo, np.array([21.0, 0, 22]))
    assert compute_surface_distance_mm(result.endo, truth.endo) < 0.8


def test_ellipses_move_the_prediction(render_ventricle, make_half_ellipsoids):
    evidence = Evidence(
        0, 0.0, render_ventricle(make_half_ellipsoids()), make_half_ellipsoids(base=(5, 0, 0)), 8.0, True
    )
    evidence = EllipsesStage(EllipsesSettings()).process(ClassifyStage(ClassifySettings()).process(evidence))
    without, with_them = (
        PaperMeshStage(PaperMeshSettings(iterations=1, ellipse_weight=weight)).process(evidence)[0]
        for weight in (0, 1)
    )
    assert with_them.endo.base[0] < without.endo.base[0] - 1.5


@KINDS
def test_blank_and_noisy_frames_are_lost(render_ventricle, make_half_ellipsoids, kind):
    guide = make_half_ellipsoids()
    frame = render_ventricle(guide)
    noise = np.random.default_rng(1).integers(1, 255, frame.voxels.shape, np.uint8)
    for voxels in (0 * noise, 0 * noise + 90, noise):
        result, feedback = run(replace(frame, voxels=voxels), guide, kind=kind)
        assert (result.status, result.endo, feedback.ventricle) == ("lost", None, None)
    assert run(frame, None)[0].status == "lost"
